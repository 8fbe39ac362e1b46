//! The usual search: shares the planner's runs among workers, and adds them up in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::guide::Guide;
use super::planner::Planner;
use super::worker::Order;
use super::{Budget, Tally, Timekeeper, UNLIMITED, Workers};
use crate::exec::Options;
use crate::trace::{Record, lock};

/// The most runs that are planned before the earliest of them has been learned from.
const MAX_LEAD: u64 = 128;

struct Progress<'a> {
    tally: Tally,
    timekeeper: Timekeeper<'a>,
    planner: Planner<'a>,
    /// Runs that are planned and not yet started, with their numbers.
    orders: VecDeque<(u64, Order)>,
    /// Runs that finished before an earlier one did.
    early: BTreeMap<u64, Record>,
    idle_workers: usize,
    /// Why no more runs may start, though those under way still count.
    closed: Option<Result<&'static str, String>>,
}

impl Progress<'_> {
    /// How far ahead depends only on how many runs have been added, never on the workers (E7).
    fn plan_ahead(&mut self, budget: &Budget) {
        let added = self.tally.runs;
        let until = budget.own_runs().min(added + MAX_LEAD.min(2 + added / 8));
        while self.planner.planned() < until {
            self.orders
                .push_back((self.planner.planned(), self.planner.next()));
        }
    }
}

struct Search<'a> {
    workers: &'a Workers,
    budget: Budget,
    guide: Arc<Guide>,
    progress: Mutex<Progress<'a>>,
    changed: Condvar,
}

pub(super) fn search<'a>(
    workers: &'a Workers,
    budget: Budget,
    timekeeper: Timekeeper<'a>,
) -> Result<Tally, String> {
    // Every shard needs the plain run to aim by, but only the first counts it.
    let options = Options {
        keeps_output: true,
        ..Options::default()
    };
    let mut plain = workers.replay(&budget.seeds(0, workers.mode), options)?;
    let counts = budget.index(0) == 0
        || plain.ends_search.is_some()
        || plain.needs_process.is_some() && !workers.mode.isolated;
    let (mut tally, planner) = (
        Tally::default(),
        Planner::new(workers, budget, &plain, counts.into()),
    );
    tally.output = std::mem::take(&mut plain.output);
    if counts {
        tally.add(1, plain, workers);
    }
    let guide = planner.guide.clone();
    let mut progress = Progress {
        tally,
        timekeeper,
        planner,
        orders: VecDeque::new(),
        early: BTreeMap::new(),
        idle_workers: 0,
        closed: None,
    };
    progress.plan_ahead(&budget);
    let search = &Search {
        workers,
        budget,
        guide,
        progress: Mutex::new(progress),
        changed: Condvar::new(),
    };
    std::thread::scope(|scope| {
        for job in 1..budget.jobs.min(budget.runs.min(MAX_LEAD) as usize) {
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
        while let Some((nth, order)) = self.exchange(finished) {
            finished = Some((nth, self.workers.run(job, &order, Some(&self.guide))));
        }
    }

    /// Hands in a finished run, and takes the next if there is one.
    fn exchange(&self, finished: Option<(u64, Result<Record, String>)>) -> Option<(u64, Order)> {
        let mut progress = lock(&self.progress);
        match finished {
            Some((nth, Ok(record))) => drop(progress.early.insert(nth, record)),
            Some((_, Err(error))) => progress.closed = Some(Err(error)),
            None => {}
        }
        self.add_up(&mut progress);
        if progress.idle_workers > 0 {
            self.changed.notify_all();
        }
        while progress.closed.is_none()
            && progress.orders.is_empty()
            && progress.planner.planned() < self.budget.own_runs()
        {
            progress.idle_workers += 1;
            progress = self
                .changed
                .wait(progress)
                .unwrap_or_else(PoisonError::into_inner);
            progress.idle_workers -= 1;
        }
        let is_open = progress.closed.is_none();
        progress.orders.pop_front().filter(|_| is_open)
    }

    fn add_up(&self, progress: &mut Progress<'_>) {
        while progress.tally.cut_short.is_none()
            && let Some(record) = progress.early.remove(&progress.tally.runs)
        {
            progress.planner.learn(&record);
            let number = self.budget.index(progress.tally.runs) + 1;
            progress.tally.add(number, record, self.workers);
            progress.plan_ahead(&self.budget);
        }
        if progress.closed.is_none() {
            let is_ending = progress.tally.cut_short.is_some()
                || progress
                    .early
                    .values()
                    .any(|record| record.ends_search.is_some());
            let objection = progress.timekeeper.objection(&progress.tally);
            progress.closed = objection.or(is_ending.then_some("")).map(Ok);
        }
    }
}
