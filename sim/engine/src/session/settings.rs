//! The settings of a search, as the code gives them and as the environment overrides them.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::{Duration, UNIX_EPOCH};

use super::env::Env;
use crate::exec::MAX_WORKERS;
use crate::search::{Budget, Exhaustive, Part, UNLIMITED};
use crate::trace::{Genre, Mode, Profile, Rules, Service};

/// Longer than anyone sits at a breakpoint.
const NO_WATCHDOG: Duration = Duration::from_secs(365 * 86_400);

/// What this build lets the engine see, as a front end's self-test has found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sight {
    /// Atomic operations are instrumented.
    pub atomics: bool,
    /// So are `fetch_max` and `fetch_min`, which take a second pass.
    pub extrema: bool,
}

/// What the code asks of a search. `Lab` documents those that users set.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Settings {
    pub rules: Rules,
    pub runs: u64,
    pub seed: Option<u64>,
    pub jobs: Option<usize>,
    pub time: Option<Duration>,
    pub name: Option<String>,
    pub command: Option<String>,
    pub isolate: Option<bool>,
    pub parallel: Option<bool>,
    pub exhaustive: Option<Exhaustive>,
    pub services: Vec<String>,
    /// Saved cases are replayed first, and new failures are saved.
    pub keeps_cases: bool,
    /// The test does nothing but this search, so it can be started again to serve isolated runs.
    pub is_whole_test: bool,
    /// For a test: its runtime has several threads.
    pub is_multi_thread: bool,
    /// For a test: it fails for what it leaves alive.
    pub leaks: bool,
    /// For a test: `lastorders hunt` hosts its binary.
    pub is_hunted: bool,
    /// For a hunted test: the front end reorders tasks that their runtime would keep in order.
    pub any_order: bool,
    /// The code is a closure that has captured something, in which it may count.
    pub captures: bool,
    /// For benchmarks: a part of the search to leave out, and whether to end at the first failure.
    pub without: Option<Part>,
    pub is_hasty: bool,
    /// For the check that a run is the same either way: no worker rewinds.
    pub always_forks: bool,
    pub sight: Sight,
}

impl Default for Settings {
    fn default() -> Self {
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
            services: Vec::new(),
            keeps_cases: false,
            is_whole_test: false,
            is_multi_thread: false,
            leaks: false,
            is_hunted: false,
            any_order: false,
            captures: false,
            without: None,
            is_hasty: false,
            always_forks: false,
            sight: Sight::default(),
        }
    }
}

impl Settings {
    pub(super) fn rules_under(&self, env: &Env) -> Result<Rules, String> {
        let mut rules = Rules {
            workspace: env.workspace.clone(),
            ..self.rules.clone()
        };
        rules.watchdog = match self.makes_one_run(env) {
            true => NO_WATCHDOG,
            false => env.watchdog.unwrap_or(rules.watchdog),
        };
        rules.profile = env
            .profile
            .filter(|_| env.replay.is_none())
            .unwrap_or(rules.profile);
        for service in self.services(env) {
            rules.services.extend(Service::resolve(service)?);
        }
        if rules.watchdog.is_zero() {
            return Err("`watchdog` must be above zero".into());
        }
        Ok(rules)
    }

    fn services<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = &'a str> {
        let listed = env.services.iter().flat_map(|list| list.split(','));
        let all = self.services.iter().map(String::as_str).chain(listed);
        all.map(str::trim)
    }

    /// A debugger's breakpoints are in this process, and must fire once. A hosted `main` can run in
    /// it only once, so there it takes more than some tracer to ask for that.
    pub(super) fn makes_one_run(&self, env: &Env) -> bool {
        let is_asked = env.breakpoint.is_some() || env.is_debugged && !self.is_hunted;
        is_asked && env.replay.is_some() && !env.verifies
    }

    pub(super) fn mode(&self, env: &Env) -> Mode {
        let parallel = env
            .parallel
            .or(self.parallel)
            .unwrap_or(self.is_multi_thread);
        let is_test = self.rules.genre == Genre::Test;
        Mode {
            isolated: self.isolate.unwrap_or(true),
            parallel,
            instrumented: self.sight.atomics,
            optimised: env.is_optimised,
            hunted: self.is_hunted,
            any_order: self.any_order,
            leaks: is_test && (self.leaks || env.leaks),
            overloaded: env.profile == Some(Profile::Ci),
            ..Mode::default()
        }
    }

    pub(super) fn budget(&self, env: &Env) -> Result<Budget, String> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        // Shards are parts of one search only if they agree on its seed.
        let fresh_seed = || {
            env.shard
                .map_or(RandomState::new().hash_one(0) >> 24, |_| 0)
        };
        let budget = Budget {
            seed: env.seed.or(self.seed).unwrap_or_else(fresh_seed),
            // The next one, so that no real file or certificate is from a run's future.
            minute: UNIX_EPOCH
                .elapsed()
                .map_or(0, |now| now.as_secs().div_ceil(60) as u32),
            runs: env.runs.unwrap_or(self.runs),
            // Runs would meet in a real service.
            jobs: if self.exhaustive.is_some() || self.services(env).next().is_some() {
                1
            } else {
                env.jobs
                    .or(self.jobs)
                    .unwrap_or_else(cores)
                    .min(MAX_WORKERS)
            },
            without: self.without,
            is_hasty: self.is_hasty,
            time: env.time.or(self.time),
            max_stall: env.max_stall,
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
