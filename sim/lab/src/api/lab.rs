use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use super::captures::may_count;
use lastorders_engine::{
    Exhaustive, Kind, Outcome, Profile, Settings, Site, conduct, enforce, millis,
};
use tracing::subscriber::NoSubscriber;

use super::sim::erase;
use super::{Finish, Sim};
use crate::lanes::{Subject, Tokio, ensure_control};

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
#[derive(Clone, Debug, Default)]
#[must_use = "a lab does nothing until `check` or `explore` is called"]
pub struct Lab(pub(super) Settings);

impl Lab {
    /// 1,000 runs from a fresh seed, under [`Profile::Jitter`], on every core.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many runs to make. The search goes on after a failure, to count it and to find others.
    pub fn runs(mut self, runs: u64) -> Self {
        self.0.runs = runs;
        self
    }

    /// Fixes the whole search. A seed gives the same runs on any number of threads.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = Some(seed);
        self
    }

    /// How many runs to make at once. By default, one for each core.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.0.jobs = Some(jobs);
        self
    }

    /// Cuts the search short after this much real time.
    pub fn time(mut self, time: Duration) -> Self {
        self.0.time = Some(time);
        self
    }

    /// How long a server may take from the stop to its return, injected stalls aside.
    /// By default, 60 virtual seconds.
    pub fn stop_within(mut self, limit: Duration) -> Self {
        self.0.rules.stop_within = millis(limit);
        self
    }

    /// How long timers may keep a run going before it counts as quiet: once before the stop, and
    /// again after the last server returns. By default, 120 virtual seconds.
    pub fn horizon(mut self, horizon: Duration) -> Self {
        self.0.rules.horizon = millis(horizon);
        self
    }

    /// Forgives a task that ends this soon after its server, injected stalls aside.
    /// By default there is no grace, so even an `abort()` must be awaited.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.0.rules.grace = Some(millis(grace));
        self
    }

    /// Holds the stop until [`Sim::reached`] is called with `label`, or until all is quiet.
    /// With several labels, it waits for all of them.
    pub fn stop_after(mut self, label: impl AsRef<str>) -> Self {
        self.0.rules.stop_after.push(label.as_ref().to_owned());
        self
    }

    /// Fails the search if no run calls [`Sim::reached`] with `label`.
    pub fn must_reach(mut self, label: impl AsRef<str>) -> Self {
        self.0.rules.must_reach.push(label.as_ref().to_owned());
        self
    }

    /// How much delay the lab may inject.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.0.rules.profile = profile;
        self
    }

    /// By default every run starts from the same memory, in a process apart, so statics are fresh
    /// and an abort or `exit` ends only that run. If the scenario is a closure that has captured
    /// something, each run is also made again in this process, so that it can count there.
    ///
    /// `true` leaves that second run out, which is faster. `false` makes runs in this process alone,
    /// where they share its statics.
    pub fn isolate(mut self, isolate: bool) -> Self {
        self.0.isolate = Some(isolate);
        self
    }

    /// Interleaves tasks as a multi-thread runtime would: in the middle of a poll too. They switch
    /// at spawns, wakes and system calls, and in an instrumented build at every atomic operation.
    pub fn parallel(mut self, parallel: bool) -> Self {
        self.0.parallel = Some(parallel);
        self
    }

    /// Searches every schedule with up to this many preemptions, in place of a sample, and with no
    /// injected delay. A later call of [`runs`](Self::runs) caps it; by default 2,000,000 do.
    /// [`check`](Self::check) fails if the proof does not finish.
    pub fn exhaustive(mut self, preemptions: u32) -> Self {
        self.0.exhaustive = Some(Exhaustive {
            preemptions,
            reduces: true,
        });
        self.0.runs = MOST_SCHEDULES;
        self
    }

    /// Only counts faults of this kind. They neither fail the test nor appear in the findings.
    pub fn allow(mut self, kind: Kind) -> Self {
        self.0.rules.allowed.push((kind, None));
        self
    }

    /// Allows faults of this kind at one spawn site, written as a report prints it
    /// (`"src/pool.rs:40"`), or at every site in a file, folder or crate (`"pool.rs"`, `"h2"`).
    pub fn allow_at(mut self, kind: Kind, site: impl AsRef<str>) -> Self {
        self.0
            .rules
            .allowed
            .push((kind, Some(site.as_ref().to_owned())));
        self
    }

    /// Makes TCP connections to `HOST:PORT` real, for a service such as a database. By default
    /// nothing real is reached. Runs then go one at a time, and the service keeps what each leaves.
    pub fn allow_service(mut self, address: impl ToString) -> Self {
        self.0.services.push(address.to_string());
        self
    }

    /// How many polls at one instant count as a spin. By default, 250,000, and 64 for each task.
    pub fn spin_limit(mut self, polls: u64) -> Self {
        self.0.rules.spin_limit = polls;
        self
    }

    /// How much real time one poll may take before the run is cut off. By default, 10 seconds.
    pub fn watchdog(mut self, limit: Duration) -> Self {
        self.0.rules.watchdog = limit;
        self
    }

    /// Names the scenario, for its reports, tokens and saved cases. The test's own name is enough
    /// unless it explores several scenarios.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.0.name = Some(name.as_ref().to_owned());
        self
    }

    /// The command in replay lines, for a search that `cargo test` does not run.
    pub fn replay_command(mut self, command: impl AsRef<str>) -> Self {
        self.0.command = Some(command.as_ref().to_owned());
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
        enforce(
            &self
                .capturing(&scenario)
                .conduct(subject(scenario), type_name, true),
        );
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
        self.capturing(&scenario)
            .conduct(subject(scenario), type_name, false)
    }

    /// A subscriber may be collecting events in memory, which is much like counting.
    fn capturing<T>(&self, scenario: &T) -> Self {
        let mut lab = self.clone();
        let is_heard = tracing::dispatcher::get_default(|own| !own.is::<NoSubscriber>());
        lab.0.captures =
            self.0.isolate.is_none() && (may_count(scenario) || is_heard && !self.0.is_whole_test);
        lab
    }

    #[track_caller]
    pub(super) fn conduct(&self, subject: Subject, type_name: &str, keeps_cases: bool) -> Outcome {
        let site = Site::caller();
        let search = || {
            let mut settings = self.0.clone();
            settings.keeps_cases = keeps_cases;
            if !lastorders_engine::is_under_a_hunt() {
                settings.sight = ensure_control()?;
            }
            settings.sight.atomics |= self.0.sight.atomics;
            conduct(&settings, Tokio::new(subject)?, site, type_name)
        };
        match search() {
            Ok(outcome) => outcome,
            Err(why) => panic!("lastorders cannot run: {why}\n"),
        }
    }
}

fn subject<F>(scenario: impl Fn(Sim) -> F + Send + Sync + 'static) -> Subject
where
    F: Future<Output: Finish> + Send + 'static,
{
    Subject::Scenario(Arc::new(move |run| erase(scenario(Sim::new(run)))))
}
