//! The search: one plain run, then runs that vary everything in turn with runs of the sweep.

pub(crate) mod investigate;
mod mix;
mod pilot;
mod shrink;
pub(crate) mod tally;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::mix::Mix;
use self::pilot::Pilot;
use self::tally::Tally;
use crate::engine::record::Record;
use crate::engine::supervisor::{Bench, Care};
use crate::env::{Shard, UNLIMITED};
use crate::plan::{Choice, Plan};
use crate::rng::{Rng, fold};
use crate::sync::lock;

/// How often the observer hears of progress.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) seed: u64,
    pub(crate) runs: u64,
    pub(crate) jobs: usize,
    pub(crate) time: Option<Duration>,
    pub(crate) shard: Option<Shard>,
}

impl Budget {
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

    fn seeds(&self, index: u64) -> Plan {
        let seed = fold(self.seed, index);
        Plan {
            entropy: fold(seed, 1),
            input_seed: fold(seed, 2) >> 36,
            ..Plan::default()
        }
    }
}

/// Told of progress now and then. Returns whether the search should go on.
pub(crate) type Observer<'a> = &'a (dyn Fn(&Tally) -> bool + Sync);

struct Progress {
    tally: Tally,
    started: u64,
    /// Runs that finished before an earlier one did.
    early: BTreeMap<u64, Arc<Record>>,
    observed_at: Instant,
    /// No more runs may start, though those under way still count.
    is_closed: bool,
    error: Option<String>,
}

struct Search<'a> {
    bench: &'a Bench,
    budget: Budget,
    pilot: Arc<Pilot>,
    observer: Observer<'a>,
    began: Instant,
    progress: Mutex<Progress>,
}

pub(crate) fn search(
    bench: &Bench,
    budget: Budget,
    observer: Observer<'_>,
) -> Result<Tally, String> {
    let began = Instant::now();
    // Every shard needs the plain run to aim by, but only the first counts it.
    let plain = Arc::new(bench.replay(&budget.seeds(0), Care::Fast)?);
    let pilot = Arc::new(Pilot::new(&plain, budget.seed));
    let mut tally = Tally::default();
    if budget.index(0) == 0 || plain.ends_search.is_some() {
        tally.add(1, plain, &bench.rules);
    }
    let search = Search {
        bench,
        budget,
        pilot,
        observer,
        began,
        progress: Mutex::new(Progress {
            started: tally.runs,
            tally,
            early: BTreeMap::new(),
            observed_at: began,
            is_closed: false,
            error: None,
        }),
    };
    std::thread::scope(|scope| {
        for _ in 1..budget
            .jobs
            .min(usize::try_from(budget.runs).unwrap_or(usize::MAX))
        {
            scope.spawn(|| search.work());
        }
        search.work();
    });
    let mut progress = lock(&search.progress);
    let mut tally = std::mem::take(&mut progress.tally);
    let is_out_of_time = budget.time.is_some_and(|time| began.elapsed() >= time);
    if tally.runs >= budget.own_runs() {
        tally.cut_short = None;
    } else if tally.cut_short.is_none() && !(is_out_of_time && budget.runs == UNLIMITED) {
        let why = if is_out_of_time {
            "its time ran out"
        } else {
            "it was interrupted"
        };
        tally.cut_short = Some(why.into());
    }
    progress.error.take().map_or(Ok(tally), Err)
}

impl Search<'_> {
    fn work(&self) {
        let mut finished = None;
        while let Some(nth) = self.exchange(finished) {
            finished = Some((nth, self.run(self.budget.index(nth))));
        }
    }

    /// Hands in a finished run, and takes the next if there is one.
    fn exchange(&self, finished: Option<(u64, Result<Record, String>)>) -> Option<u64> {
        let progress = &mut *lock(&self.progress);
        match finished {
            Some((nth, Ok(mut record))) => {
                progress.is_closed |= record.ends_search.is_some();
                if record.faults.is_empty() {
                    (record.steps, record.tasks, record.plan) = Default::default();
                }
                progress.early.insert(nth, Arc::new(record));
            }
            Some((_, Err(error))) => (progress.error, progress.is_closed) = (Some(error), true),
            None => {}
        }
        let tally = &mut progress.tally;
        while tally.cut_short.is_none()
            && let Some(record) = progress.early.remove(&tally.runs)
        {
            tally.add(self.budget.index(tally.runs) + 1, record, &self.bench.rules);
        }
        let now = Instant::now();
        if now - progress.observed_at >= PROGRESS_EVERY {
            progress.observed_at = now;
            progress.is_closed |= !(self.observer)(tally);
        }
        progress.is_closed |= tally.cut_short.is_some()
            || progress.started >= self.budget.own_runs()
            || self
                .budget
                .time
                .is_some_and(|time| now - self.began >= time);
        (!progress.is_closed).then(|| {
            progress.started += 1;
            progress.started - 1
        })
    }

    fn run(&self, index: u64) -> Result<Record, String> {
        let mut seeds = self.budget.seeds(index);
        let mut rng = Rng::new(fold(seeds.entropy, 3));
        let mut mix = Mix::new(rng.word(), self.pilot.clone(), self.bench.rules.profile);
        let landing = index
            .is_multiple_of(2)
            .then(|| self.pilot.sweep(index / 2 - 1));
        if let Some((moment, spot, is_first_lap)) = landing.flatten() {
            if is_first_lap {
                let at = spot.position(&mut rng);
                // The positions are those of the plain run's inputs.
                seeds.input_seed = self.budget.seeds(0).input_seed;
                seeds.choices.push(Choice::Land { moment, at });
                return self.bench.replay(&seeds, Care::Fast);
            }
            mix = mix.landing(moment, spot);
        } else if index % 2 == 1 {
            mix = mix.opening(index / 2);
        }
        self.bench.run(seeds, Box::new(mix), Care::Fast)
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
                let budget = Budget {
                    seed: 0,
                    runs,
                    jobs: 1,
                    time: None,
                    shard: Some(Shard { index, count }),
                };
                indexes.extend((0..budget.own_runs()).map(|nth| budget.index(nth)));
            }
            indexes.sort_unstable();
            assert_eq!(indexes, Vec::from_iter(0..runs));
        }
    }
}
