//! Shares the planner's runs among workers, and adds them up in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Condvar, Mutex, PoisonError};

use super::planner::Planner;
use crate::exec::Options;
use crate::search::worker::Order;
use crate::search::{Budget, Tally, Timekeeper, UNLIMITED, Workers};
use crate::trace::{Record, lock};

/// The most runs that are planned before the earliest of them has been learned from.
const MAX_LEAD: u64 = 128;
/// Short runs go to a worker in batches of about this many steps, which saves round trips.
const BATCH_STEPS: u64 = 4_000;
const MAX_BATCH: u64 = 16;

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
    /// The most orders that a worker takes at once.
    batch: usize,
    progress: Mutex<Progress<'a>>,
    changed: Condvar,
}

pub(in crate::search) fn search<'a>(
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
    let counts = budget.index(0) == 0 || plain.ends_search.is_some();
    let batch = (BATCH_STEPS / plain.step_count.max(1)).clamp(1, MAX_BATCH) as usize;
    let (mut tally, planner) = (
        Tally::default(),
        Planner::new(workers, budget, &plain, counts.into()),
    );
    tally.output = std::mem::take(&mut plain.output);
    if counts {
        tally.add(1, workers.echo(plain)?, workers);
    }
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
        batch,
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
        let mut finished = (0, Ok(Vec::new()));
        while let Some((first, orders)) = self.exchange(finished) {
            let echo_all = |records: Vec<_>| {
                records
                    .into_iter()
                    .map(|record| self.workers.echo(record))
                    .collect()
            };
            finished = (first, self.workers.run_all(job, &orders).and_then(echo_all));
        }
    }

    /// Hands in finished runs, and takes the next if there are any. Each come with their first's number.
    fn exchange(&self, finished: (u64, Result<Vec<Record>, String>)) -> Option<(u64, Vec<Order>)> {
        let mut progress = lock(&self.progress);
        match finished {
            (first, Ok(records)) => progress.early.extend((first..).zip(records)),
            (_, Err(error)) => progress.closed = Some(Err(error)),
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
        let first = progress.orders.front().filter(|_| is_open)?.0;
        let share = progress
            .orders
            .len()
            .div_ceil(self.budget.jobs)
            .min(self.batch);
        Some((
            first,
            progress
                .orders
                .drain(..share)
                .map(|(_, order)| order)
                .collect(),
        ))
    }

    fn add_up(&self, progress: &mut Progress<'_>) {
        while progress.tally.cut_short.is_none()
            && let Some(record) = progress.early.remove(&progress.tally.runs)
        {
            progress.planner.learn(&record);
            let number = self.budget.index(progress.tally.runs) + 1;
            progress.tally.add(number, record, self.workers);
            progress.plan_ahead(&self.budget);
            if self.budget.is_hasty && progress.tally.failing_runs > 0 {
                progress.tally.cut_short = Some("it has found a fault".into());
            }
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
