//! Searches for a race's first failure, and what they cost.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

/// A search that has not failed after this many runs is a miss.
pub const RUN_BUDGET: u64 = 10_000;
/// No further base seed is tried on a race that has taken this many runs: misses are slow.
const RUNS_PER_RACE: u64 = 3 * RUN_BUDGET;
/// How many runs of each repaired twin must pass.
const TWIN_RUNS: u64 = 300;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Races {
    Planted,
    Tuning,
    HeldOut,
    NoAwait,
}

impl Races {
    /// The tuning set takes far more runs for each seed.
    fn seeds(self) -> u64 {
        match self {
            Self::Tuning => 20,
            _ => 200,
        }
    }
}

/// One search, from one base seed.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// The number of the first run that failed.
    pub first_failure: Option<u64>,
    pub cpu_seconds: f64,
}

impl Attempt {
    pub fn timed(search: impl FnOnce() -> Option<u64>) -> Self {
        let (first_failure, cpu_seconds) = timed(search);
        Self {
            first_failure,
            cpu_seconds,
        }
    }

    pub fn runs(&self) -> u64 {
        self.first_failure.unwrap_or(RUN_BUDGET)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Hunt {
    pub race: String,
    pub attempts: Vec<Attempt>,
}

impl Hunt {
    /// `search` takes whether to repair the race, a base seed and a budget of runs.
    pub fn new(
        races: Races,
        race: impl ToString,
        search: impl Fn(bool, u64, u64) -> Attempt,
    ) -> Self {
        let race = race.to_string();
        assert_eq!(
            search(true, 0, TWIN_RUNS).first_failure,
            None,
            "repaired {race} fails"
        );
        let mut attempts = Vec::new();
        for seed in 0..races.seeds() {
            attempts.push(search(false, seed, RUN_BUDGET));
            if attempts.iter().map(Attempt::runs).sum::<u64>() >= RUNS_PER_RACE {
                break;
            }
        }
        Self { race, attempts }
    }
}

/// A search of every schedule within a bound.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    pub race: String,
    pub schedules: u64,
    pub cpu_seconds: f64,
}

impl Proof {
    pub fn timed(race: &str, search: impl FnOnce() -> u64) -> Self {
        let (schedules, cpu_seconds) = timed(search);
        Self {
            race: race.into(),
            schedules,
            cpu_seconds,
        }
    }
}

/// The search of a simulator that takes one seed a run. No two base seeds share a run.
pub fn first_failure(base_seed: u64, budget: u64, fails: impl Fn(u64) -> bool) -> Attempt {
    Attempt::timed(|| (1..=budget).find(|run| fails(base_seed * RUN_BUDGET + run)))
}

/// User and system time.
pub fn cpu_seconds(who: UsageWho) -> f64 {
    let usage = getrusage(who).expect("getrusage cannot fail on a valid argument");
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn timed<R>(work: impl FnOnce() -> R) -> (R, f64) {
    let spent = || cpu_seconds(UsageWho::RUSAGE_SELF) + cpu_seconds(UsageWho::RUSAGE_CHILDREN);
    let before = spent();
    (work(), spent() - before)
}
