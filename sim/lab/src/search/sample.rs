//! The usual search: one plain run, then runs that vary everything in turn with runs of the sweep.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::guide::Guide;
use super::lessons::Lessons;
use super::varied::Recipe;
use super::worker::Order;
use super::{Budget, Tally, Timekeeper, UNLIMITED, Workers};
use crate::model::{Choice, Record, Rng, fold, lock};
use crate::run::Care;

struct Progress<'a> {
    tally: Tally,
    timekeeper: Timekeeper<'a>,
    started: u64,
    /// Runs that finished before an earlier one did.
    early: BTreeMap<u64, Record>,
    learning: Lessons,
    /// What had been learned when the count of runs was last a power of two.
    lessons: Arc<Lessons>,
    /// Why no more runs may start, though those under way still count.
    closed: Option<Result<&'static str, String>>,
}

struct Search<'a> {
    workers: &'a Workers,
    budget: Budget,
    guide: Arc<Guide>,
    progress: Mutex<Progress<'a>>,
    counted: Condvar,
}

pub(super) fn search<'a>(
    workers: &'a Workers,
    budget: Budget,
    timekeeper: Timekeeper<'a>,
) -> Result<Tally, String> {
    // Every shard needs the plain run to aim by, but only the first counts it.
    let care = Care {
        keeps_output: true,
        ..Care::default()
    };
    let mut plain = workers.replay(&budget.seeds(0, workers.mode), care)?;
    let guide = Arc::new(Guide::new(&plain, budget.seed));
    let (mut tally, mut learning) = (Tally::default(), Lessons::default());
    tally.output = std::mem::take(&mut plain.output);
    learning.learn(&plain, &workers.setup.rules);
    if budget.index(0) == 0
        || plain.ends_search.is_some()
        || plain.needs_process.is_some() && !workers.mode.isolated
    {
        tally.add(1, plain, workers);
    }
    let (started, lessons) = (tally.runs, Arc::new(learning.clone()));
    let progress = Mutex::new(Progress {
        tally,
        timekeeper,
        started,
        early: BTreeMap::new(),
        learning,
        lessons,
        closed: None,
    });
    let search = &Search {
        workers,
        budget,
        guide,
        progress,
        counted: Condvar::new(),
    };
    std::thread::scope(|scope| {
        for job in 1..budget
            .jobs
            .min(usize::try_from(budget.runs).unwrap_or(usize::MAX))
        {
            scope.spawn(move || search.work(job));
        }
        search.work(0);
    });
    let mut progress = lock(&search.progress);
    let (mut tally, why) = (
        std::mem::take(&mut progress.tally),
        progress.closed.take().transpose()?,
    );
    let is_all_it_had = budget.runs == UNLIMITED && why == Some(Timekeeper::OUT_OF_TIME);
    if tally.runs >= budget.own_runs() {
        tally.cut_short = None;
    } else if tally.cut_short.is_none() && !is_all_it_had {
        tally.cut_short = why.map(str::to_owned);
    }
    Ok(tally)
}

impl Search<'_> {
    fn work(&self, job: usize) {
        let mut finished = None;
        while let Some((nth, lessons)) = self.exchange(finished) {
            let order = order(
                self.workers,
                &self.budget,
                &self.guide,
                &lessons,
                self.budget.index(nth),
            );
            finished = Some((nth, self.workers.run(job, &order, Some(&self.guide))));
        }
    }

    /// Hands in a finished run, and takes the next if there is one.
    fn exchange(
        &self,
        finished: Option<(u64, Result<Record, String>)>,
    ) -> Option<(u64, Arc<Lessons>)> {
        let mut guard = lock(&self.progress);
        let progress = &mut *guard;
        match finished {
            Some((nth, Ok(record))) => drop(progress.early.insert(nth, record)),
            Some((_, Err(error))) => progress.closed = Some(Err(error)),
            None => {}
        }
        while progress.tally.cut_short.is_none()
            && let Some(record) = progress.early.remove(&progress.tally.runs)
        {
            progress.learning.learn(&record, &self.workers.setup.rules);
            progress.tally.add(
                self.budget.index(progress.tally.runs) + 1,
                record,
                self.workers,
            );
            if progress.tally.runs.is_power_of_two() {
                progress.lessons = Arc::new(progress.learning.clone());
                self.counted.notify_all();
            }
        }
        if progress.closed.is_none() {
            let is_ending = progress.tally.cut_short.is_some()
                || progress
                    .early
                    .values()
                    .any(|record| record.ends_search.is_some());
            progress.closed = progress
                .timekeeper
                .objection(&progress.tally)
                .or(is_ending.then_some(""))
                .map(Ok);
        }
        let is_open = |progress: &Progress<'_>| {
            progress.closed.is_none() && progress.started < self.budget.own_runs()
        };
        let is_early = |progress: &mut Progress<'_>| {
            is_open(progress)
                && progress.started.is_power_of_two()
                && progress.tally.runs < progress.started
        };
        let mut progress = self
            .counted
            .wait_while(guard, is_early)
            .unwrap_or_else(PoisonError::into_inner);
        if !is_open(&progress) {
            self.counted.notify_all();
            return None;
        }
        progress.started += 1;
        Some((progress.started - 1, progress.lessons.clone()))
    }
}

/// The run of that index, which must not be 0.
pub(super) fn order(
    workers: &Workers,
    budget: &Budget,
    guide: &Guide,
    lessons: &Lessons,
    index: u64,
) -> Order {
    let mut plan = budget.seeds(index, workers.mode);
    plan.mode.impatient = lessons.is_impatient;
    let care = Care {
        known_leaks: lessons.known_leaks.clone(),
        ..Care::default()
    };
    let mut rng = Rng::new(fold(plan.entropy, 3));
    let mut recipe = Recipe {
        seed: rng.word(),
        keeps_time: lessons.pauses_clock,
        ..Recipe::default()
    };
    // In a parallel search, half of the runs vary little but their switches.
    if workers.mode.parallel && index % 4 >= 2 {
        (recipe.aims, recipe.is_focused) =
            (lessons.aims(index / 4 * 2 + index % 2, &mut rng), true);
        return Order {
            plan,
            recipe: Some(recipe),
            care,
        };
    }
    let index = if workers.mode.parallel {
        index / 4 * 2 + index % 2
    } else {
        index
    };
    let landing = index.is_multiple_of(2).then(|| guide.sweep(index / 2 - 1));
    match landing.flatten() {
        Some((moment, spot, true)) => {
            // The positions are those of the plain run's inputs.
            plan.input_seed = budget.seeds(0, workers.mode).input_seed;
            plan.choices.push(Choice::Land {
                moment,
                at: spot.position(&mut rng),
            });
            return Order {
                plan,
                recipe: None,
                care,
            };
        }
        Some((moment, spot, false)) => recipe.landing = Some((moment, spot)),
        None => recipe.opening = (index % 2 == 1).then_some(index / 2),
    }
    if rng.chance(if workers.mode.parallel { 0.9 } else { 0.4 }) {
        recipe.aims = lessons.aims(index / 2, &mut rng);
    }
    Order {
        plan,
        recipe: Some(recipe),
        care,
    }
}
