//! Which runs to make: strategies, shrinking and workers.
//!
//! `sampled` is the usual search, and has a file for each random strategy. `exhaustive` is the proof.

mod exhaustive;
mod investigate;
mod near;
mod pause;
mod sampled;
mod shrink;
mod tally;
mod trials;
mod worker;

use std::time::{Duration, Instant};

pub(crate) use self::investigate::{Case, investigate};
pub(crate) use self::near::search_near;
pub(crate) use self::pause::search_longer;
pub use self::sampled::Part;
pub(crate) use self::shrink::fewest_choices;
pub use self::tally::Summary;
pub(crate) use self::tally::{Suspect, Tally};
pub(crate) use self::trials::Trials;
pub(crate) use self::worker::{Workers, failure, job};
use crate::trace::{Millis, Mode, Plan, fold};

/// Stands for `LASTORDERS_RUNS=unlimited`.
pub(crate) const UNLIMITED: u64 = u64::MAX;
/// How often the observer hears of progress.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

/// One of `count` equal parts of a search. `index` starts at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

/// The bound of an exhaustive search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhaustive {
    /// The most that one schedule may have.
    pub preemptions: u32,
    /// Skip schedules that differ only in the order of independent operations.
    pub reduces: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) seed: u64,
    /// The minute since 1970 in which each run's wall clock starts.
    pub(crate) minute: u32,
    pub(crate) runs: u64,
    pub(crate) jobs: usize,
    pub(crate) time: Option<Duration>,
    /// The most that a run is delayed in all.
    pub(crate) max_stall: Option<Millis>,
    pub(crate) shard: Option<Shard>,
    pub(crate) exhaustive: Option<Exhaustive>,
    pub(crate) without: Option<Part>,
    /// The search ends at its first failure, which is not shrunk.
    pub(crate) is_hasty: bool,
}

impl Budget {
    /// For a search that is part of a report, and so is the same whatever led to that.
    pub(crate) fn of_runs(runs: u64, max_stall: Option<Millis>) -> Self {
        Self {
            seed: 0,
            minute: Default::default(),
            runs,
            jobs: 1,
            time: None,
            max_stall,
            shard: None,
            exhaustive: None,
            without: None,
            is_hasty: false,
        }
    }

    /// The index in the whole search of this shard's `nth` run. Shards take runs in pairs, so that
    /// each gets both kinds.
    fn index(&self, nth: u64) -> u64 {
        match self.shard {
            Some(Shard { index, count }) => (nth / 2 * count + index) * 2 + nth % 2,
            None => nth,
        }
    }

    /// How many runs this shard makes.
    pub(crate) fn own_runs(&self) -> u64 {
        let Some(Shard { index, count }) = self.shard.filter(|_| self.runs != UNLIMITED) else {
            return self.runs;
        };
        let (rounds, rest) = (self.runs / (2 * count), self.runs % (2 * count));
        2 * rounds + rest.saturating_sub(2 * index).min(2)
    }

    fn seeds(&self, index: u64, mode: Mode) -> Plan {
        let seed = fold(self.seed, index);
        Plan {
            mode,
            entropy: fold(seed, 1),
            minute: self.minute,
            input_seed: fold(seed, 2) >> 36,
            ..Plan::default()
        }
    }
}

/// Told of progress now and then. Returns whether the search should go on.
pub(crate) type Observer<'a> = &'a (dyn Fn(&Tally) -> bool + Sync);

/// Keeps an eye on the time, and on the observer.
struct Timekeeper<'a> {
    observer: Observer<'a>,
    limit: Option<Duration>,
    began: Instant,
    observed_at: Instant,
}

impl Timekeeper<'_> {
    const OUT_OF_TIME: &'static str = "its time ran out";

    /// Why the search must stop now, if it must.
    fn objection(&mut self, tally: &Tally) -> Option<&'static str> {
        let now = Instant::now();
        if now - self.observed_at >= PROGRESS_EVERY {
            self.observed_at = now;
            if !(self.observer)(tally) {
                return Some("it was interrupted");
            }
        }
        self.limit
            .is_some_and(|limit| now - self.began >= limit)
            .then_some(Self::OUT_OF_TIME)
    }
}

pub(crate) fn search(
    workers: &Workers,
    budget: Budget,
    observer: Observer<'_>,
) -> Result<Tally, String> {
    let began = Instant::now();
    let timekeeper = Timekeeper {
        observer,
        limit: budget.time,
        began,
        observed_at: began,
    };
    match budget.exhaustive {
        Some(bound) => exhaustive::search(workers, budget, bound, timekeeper),
        None => sampled::search(workers, budget, timekeeper),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_share_no_runs_and_cover_the_search() {
        for (runs, count) in [(1, 3), (7, 2), (100, 8), (101, 7)] {
            let mut indexes = Vec::new();
            for index in 0..count {
                let shard = Some(Shard { index, count });
                let budget = Budget {
                    seed: 0,
                    minute: 0,
                    runs,
                    jobs: 1,
                    time: None,
                    max_stall: None,
                    shard,
                    exhaustive: None,
                    without: None,
                    is_hasty: false,
                };
                indexes.extend((0..budget.own_runs()).map(|nth| budget.index(nth)));
            }
            indexes.sort_unstable();
            assert_eq!(indexes, Vec::from_iter(0..runs));
        }
    }
}
