use std::future::Future;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::subscriber;
use crate::engine::supervisor::{Bench, Scenario};
use crate::env::{Env, UNLIMITED};
use crate::identity::{Identity, count_passed_check};
use crate::kind::Kind;
use crate::report::{Context, Outcome};
use crate::rules::{Profile, Rules, millis};
use crate::search::Budget;
use crate::self_test::ensure_control;
use crate::session::Session;
use crate::sim::{Finish, Sim, erase};
use crate::site::Site;
use crate::text::shell_word;

/// The settings of a search. The `LASTORDERS_*` variables override them.
///
/// ```
/// use lastorders::{Kind, Lab, Sim};
///
/// let outcome = Lab::new().runs(50).explore(|sim: Sim| async move {
///     sim.server("server", |stop| async move {
///         tokio::spawn(std::future::pending::<()>());
///         stop.await;
///     });
/// });
/// assert_eq!(outcome.findings()[0].kind(), Kind::Leak);
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lab does nothing until `check` or `explore` is called"]
pub struct Lab {
    rules: Rules,
    runs: u64,
    seed: Option<u64>,
    jobs: Option<usize>,
    time: Option<Duration>,
    name: Option<String>,
    command: Option<String>,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    /// 1,000 runs from a fresh seed, under [`Profile::Jitter`], on every core.
    pub fn new() -> Self {
        Self {
            rules: Rules::default(),
            runs: 1_000,
            seed: None,
            jobs: None,
            time: None,
            name: None,
            command: None,
        }
    }

    /// How many runs to make. The search goes on after a failure, to count it and to find others.
    pub fn runs(mut self, runs: u64) -> Self {
        self.runs = runs;
        self
    }

    /// Fixes the whole search. A seed gives the same runs on any number of threads.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// How many runs to make at once. By default, one for each core.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.jobs = Some(jobs);
        self
    }

    /// Cuts the search short after this much real time.
    pub fn time(mut self, time: Duration) -> Self {
        self.time = Some(time);
        self
    }

    /// How long a server may take from the stop to its return, injected stalls aside.
    /// By default, 60 virtual seconds.
    pub fn stop_within(mut self, limit: Duration) -> Self {
        self.rules.stop_within = millis(limit);
        self
    }

    /// How long timers may keep a run going before it counts as quiet: once before the stop, and
    /// again after the last server returns. By default, 120 virtual seconds.
    pub fn horizon(mut self, horizon: Duration) -> Self {
        self.rules.horizon = millis(horizon);
        self
    }

    /// Forgives a task that ends this soon after its server, injected stalls aside.
    /// By default there is no grace, so even an `abort()` must be awaited.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.rules.grace = Some(millis(grace));
        self
    }

    /// Holds the stop until [`Sim::reached`] is called with `label`, or until all is quiet.
    /// With several labels, it waits for all of them.
    pub fn stop_after(mut self, label: impl AsRef<str>) -> Self {
        self.rules.stop_after.push(label.as_ref().to_owned());
        self
    }

    /// Fails the search if no run calls [`Sim::reached`] with `label`.
    pub fn must_reach(mut self, label: impl AsRef<str>) -> Self {
        self.rules.must_reach.push(label.as_ref().to_owned());
        self
    }

    /// How much delay the lab may inject.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.rules.profile = profile;
        self
    }

    /// Only counts faults of this kind. They neither fail the test nor appear in the findings.
    pub fn allow(mut self, kind: Kind) -> Self {
        self.rules.allowed.push((kind, None));
        self
    }

    /// Allows faults of this kind at one spawn site, written as a report prints it
    /// (`"src/pool.rs:40"`), or at every site in a file or folder (`"pool.rs"`, `"h2-0.4.21"`).
    pub fn allow_at(mut self, kind: Kind, site: impl AsRef<str>) -> Self {
        self.rules
            .allowed
            .push((kind, Some(site.as_ref().to_owned())));
        self
    }

    /// How many polls at one instant count as a spin. By default, 250,000, and 64 for each task.
    pub fn spin_limit(mut self, polls: u64) -> Self {
        self.rules.spin_limit = polls;
        self
    }

    /// How much real time one poll may take before the run is cut off. By default, 10 seconds.
    pub fn watchdog(mut self, limit: Duration) -> Self {
        self.rules.watchdog = limit;
        self
    }

    /// Names the scenario, for its reports, tokens and saved cases. The test's own name is enough
    /// unless it explores several scenarios.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().to_owned());
        self
    }

    /// The command in replay lines, for a search that `cargo test` does not run.
    pub fn replay_command(mut self, command: impl AsRef<str>) -> Self {
        self.command = Some(command.as_ref().to_owned());
        self
    }

    /// Runs the test's saved cases and then searches. New failures are saved under
    /// `proptest-regressions/` at the workspace root, or under `target/` when `CI` is set.
    ///
    /// # Panics
    ///
    /// With the report, if there is a finding; and if the lab cannot run at all.
    #[track_caller]
    pub fn check<F>(&self, scenario: impl Fn(Sim) -> F + Send + Sync + 'static)
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        let outcome = self.conduct(scenario, true);
        if !outcome.findings.is_empty() || outcome.error.is_some() {
            panic!("{outcome}\n");
        }
        count_passed_check();
        if !outcome.skipped && (!outcome.is_complete() || !outcome.notes.is_empty()) {
            announce(&outcome);
        } else {
            println!("{outcome}");
        }
    }

    /// Searches, and returns what it found. It reads and writes no saved cases.
    ///
    /// # Panics
    ///
    /// Only if the lab cannot run at all: a missing flag, a failed self-test or a bad setting.
    #[track_caller]
    pub fn explore<F>(&self, scenario: impl Fn(Sim) -> F + Send + Sync + 'static) -> Outcome
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        self.conduct(scenario, false)
    }

    #[track_caller]
    fn conduct<S, F>(&self, scenario: S, keeps_cases: bool) -> Outcome
    where
        S: Fn(Sim) -> F + Send + Sync + 'static,
        F: Future<Output: Finish> + Send + 'static,
    {
        let identity = Identity::new(self.name.as_deref(), std::any::type_name::<S>());
        let scenario = Arc::new(move |run| erase(scenario(Sim::new(run))));
        match self.run_session(&identity, scenario, Site::caller(), keeps_cases) {
            Ok(outcome) => outcome,
            Err(why) => panic!("lastorders cannot run: {why}\n"),
        }
    }

    fn run_session(
        &self,
        identity: &Identity,
        scenario: Scenario,
        site: Site,
        keeps_cases: bool,
    ) -> Result<Outcome, String> {
        ensure_control()?;
        let env = Env::read()?;
        let mut rules = self.rules.clone();
        rules.watchdog = env.watchdog.unwrap_or(rules.watchdog);
        if rules.watchdog.is_zero() {
            return Err("`watchdog` must be above zero".into());
        }
        let test = identity.test.as_deref().map(shell_word);
        let cargo_test = || {
            format!("cargo test {}", test.unwrap_or_default())
                .trim_end()
                .to_owned()
        };
        let session = Session {
            env: &env,
            bench: Bench {
                rules: Arc::new(rules),
                scenario,
                site,
                dispatch: subscriber::for_search(env.replay.is_some()),
            },
            budget: self.budget(&env)?,
            context: Context {
                identity,
                workspace: &env.workspace,
                command: self.command.clone().unwrap_or_else(cargo_test),
            },
            keeps_cases,
        };
        session.run().inspect(|outcome| {
            if outcome.skipped {
                announce(outcome);
            }
        })
    }

    fn budget(&self, env: &Env) -> Result<Budget, String> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        // Shards are parts of one search only if they agree on its seed.
        let fresh_seed = || {
            env.shard
                .map_or(RandomState::new().hash_one(0) >> 24, |_| 0)
        };
        let budget = Budget {
            seed: env.seed.or(self.seed).unwrap_or_else(fresh_seed),
            runs: env.runs.unwrap_or(self.runs),
            jobs: env.jobs.or(self.jobs).unwrap_or_else(cores),
            time: env.time.or(self.time),
            shard: env.shard,
        };
        if budget.runs == 0 || budget.jobs == 0 {
            return Err("`runs` and `jobs` must be at least 1".into());
        }
        if budget.runs == UNLIMITED && budget.time.is_none() {
            return Err("LASTORDERS_RUNS=unlimited needs LASTORDERS_TIME".into());
        }
        Ok(budget)
    }
}

/// Writes past the test harness, which hides the output of a test that passes.
fn announce(outcome: &Outcome) {
    let _ = std::io::stderr().write_all(format!("lastorders: {outcome}\n").as_bytes());
}
