use std::future::Future;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lastorders_format::text::shell_word;

use super::env::{Env, Hunt};
use super::session::Session;
use super::sim::erase;
use super::{Finish, Sim};
use crate::model::{Genre, Kind, Mode, Profile, Rules, Site, millis};
use crate::report::{Context, Identity, Outcome, count_passed_check};
use crate::run::{Member, Setup, Subject, ensure_control, is_instrumented};
use crate::search::{Budget, Exhaustive, Nursery, UNLIMITED, Workers, serve_parent};
use crate::tokio_rt::for_search;

/// An exhaustive search that has no other limit gives up here.
const MOST_SCHEDULES: u64 = 2_000_000;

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
    pub(super) rules: Rules,
    runs: u64,
    seed: Option<u64>,
    jobs: Option<usize>,
    time: Option<Duration>,
    name: Option<String>,
    command: Option<String>,
    isolate: Option<bool>,
    parallel: Option<bool>,
    pub(super) exhaustive: Option<Exhaustive>,
    /// The test does nothing but this search, so it can be started again to serve isolated runs.
    pub(super) is_whole_test: bool,
    /// For a test with no `Sim`: its runtime has several threads, and it fails for what it leaves.
    pub(super) is_multi_thread: bool,
    pub(super) leaks: bool,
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
            isolate: None,
            parallel: None,
            exhaustive: None,
            is_whole_test: false,
            is_multi_thread: false,
            leaks: false,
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

    /// Gives each run a forked process, so that statics start fresh, and an abort or `exit` ends
    /// only that run. What a run does to captured state is then lost with its process.
    ///
    /// By default the lab isolates a search by itself if it has to, and says so. `false` forbids that.
    pub fn isolate(mut self, isolate: bool) -> Self {
        self.isolate = Some(isolate);
        self
    }

    /// Interleaves tasks as a multi-thread runtime would: in the middle of a poll too. They switch
    /// at spawns, wakes and system calls, and in an instrumented build at every atomic operation.
    pub fn parallel(mut self, parallel: bool) -> Self {
        self.parallel = Some(parallel);
        self
    }

    /// Searches every schedule with up to this many preemptions, in place of a sample, and with no
    /// injected delay. A later call of [`runs`](Self::runs) caps it; by default 2,000,000 do.
    pub fn exhaustive(mut self, preemptions: u32) -> Self {
        (self.exhaustive, self.runs) = (
            Some(Exhaustive {
                preemptions,
                reduces: true,
            }),
            MOST_SCHEDULES,
        );
        self
    }

    /// Only counts faults of this kind. They neither fail the test nor appear in the findings.
    pub fn allow(mut self, kind: Kind) -> Self {
        self.rules.allowed.push((kind, None));
        self
    }

    /// Allows faults of this kind at one spawn site, written as a report prints it
    /// (`"src/pool.rs:40"`), or at every site in a file, folder or crate (`"pool.rs"`, `"h2"`).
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
        let type_name = std::any::type_name_of_val(&scenario);
        Self::enforce(&self.conduct(subject(scenario), type_name, true));
    }

    #[track_caller]
    pub(super) fn enforce(outcome: &Outcome) {
        if !outcome.findings.is_empty() || outcome.error.is_some() {
            panic!("{outcome}\n");
        }
        count_passed_check();
        if !outcome.skipped && (!outcome.is_complete() || !outcome.notes.is_empty()) {
            announce(outcome);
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
        let type_name = std::any::type_name_of_val(&scenario);
        self.conduct(subject(scenario), type_name, false)
    }

    #[track_caller]
    pub(super) fn conduct(&self, subject: Subject, type_name: &str, keeps_cases: bool) -> Outcome {
        match self.run_session(subject, type_name, Site::caller(), keeps_cases) {
            Ok(outcome) => outcome,
            Err(why) => panic!("lastorders cannot run: {why}\n"),
        }
    }

    fn run_session(
        &self,
        subject: Subject,
        type_name: &str,
        site: Site,
        keeps_cases: bool,
    ) -> Result<Outcome, String> {
        ensure_control(super::env::overriding_rustflags())?;
        let env = Env::read()?;
        let identity = &Identity::new(env.package.clone(), self.name.as_deref(), type_name);
        // A hunt is for tests with no `Sim`, and must save no case in the user's files.
        if env.hunt.is_some() && self.rules.genre == Genre::Scenario {
            let mut outcome = Outcome::new(identity);
            outcome.skipped = true;
            return Ok(outcome);
        }
        let rules = Arc::new(self.rules_under(&env)?);
        let setup = Setup {
            rules,
            subject,
            site,
            dispatch: for_search::<Member>(env.logs.clone()),
        };
        if env.is_server && self.is_whole_test {
            serve_parent(&setup);
        }
        let (budget, mode) = (self.budget(&env)?, self.mode(&env));
        let needs_nursery = match &env.replay {
            Some(tokens) => tokens
                .iter()
                .any(|token| token.scenario == identity.code && token.plan.mode.isolated),
            None => self.isolate != Some(false),
        };
        // The command has given the test a process to itself already.
        let restartable = identity
            .test
            .as_deref()
            .filter(|_| self.is_whole_test && !mode.hunted);
        let nursery = needs_nursery
            .then(|| Nursery::open(&setup, restartable, budget.jobs))
            .transpose()?;
        let test = identity.test.as_deref().map(shell_word).unwrap_or_default();
        let command = self
            .command
            .clone()
            .unwrap_or_else(|| format!("cargo test {test}").trim_end().to_owned());
        let mut session = Session {
            env: &env,
            workers: Workers::new(setup, mode, nursery),
            budget,
            context: Context {
                identity,
                workspace: &env.workspace,
                command,
            },
            keeps_cases: keeps_cases && !mode.hunted,
        };
        session.run().inspect(|outcome| {
            if outcome.skipped {
                announce(outcome);
            }
        })
    }

    fn rules_under(&self, env: &Env) -> Result<Rules, String> {
        let mut rules = Rules {
            workspace: env.workspace.clone(),
            ..self.rules.clone()
        };
        rules.watchdog = env.watchdog.unwrap_or(rules.watchdog);
        rules.profile = env
            .profile
            .filter(|_| env.replay.is_none())
            .unwrap_or(rules.profile);
        if rules.watchdog.is_zero() {
            return Err("`watchdog` must be above zero".into());
        }
        Ok(rules)
    }

    fn mode(&self, env: &Env) -> Mode {
        let parallel = env
            .parallel
            .or(self.parallel)
            .unwrap_or(self.is_multi_thread);
        let is_test = self.rules.genre == Genre::Test;
        Mode {
            isolated: self.isolate.unwrap_or(is_test),
            parallel,
            instrumented: is_instrumented() && (parallel || self.exhaustive.is_some()),
            optimised: env.is_optimised,
            hunted: is_test && env.hunt == Some(Hunt::Search),
            any_order: is_test && env.any_order && !self.is_multi_thread,
            leaks: is_test && (self.leaks || env.leaks),
            overloaded: env.profile == Some(Profile::Ci),
            ..Mode::default()
        }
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
            shard: env.shard.filter(|_| self.exhaustive.is_none()),
            exhaustive: self.exhaustive,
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

fn subject<F>(scenario: impl Fn(Sim) -> F + Send + Sync + 'static) -> Subject
where
    F: Future<Output: Finish> + Send + 'static,
{
    Subject::Scenario(Arc::new(move |run| erase(scenario(Sim::new(run)))))
}

/// Writes past the test harness, which hides the output of a test that passes.
fn announce(outcome: &Outcome) {
    let _ = std::io::stderr().write_all(format!("lastorders: {outcome}\n").as_bytes());
}
