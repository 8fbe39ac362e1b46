//! Every schedule within a bound on preemptions.
//!
//! Each run lists its forks, and each other way from a fork becomes a plan. Two reductions apply
//! where atomic operations are in view: a checkpoint is taken only if it is contested, and a run is
//! not followed past a state that another has reached with no more preemptions.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::worker::Order;
use super::{Budget, Exhaustive, Tally, Timekeeper, Workers};
use crate::exec::Options;
use crate::trace::{Choice, Record};

/// Runs are made this many at a time, however many workers there are.
const BATCH: usize = 32;
/// With a fault in hand, the search goes on only for this many more runs.
const RUNS_AFTER_A_FAULT: u64 = 20_000;
const MAX_WAITING: usize = 4_000_000;

#[derive(Default)]
struct Branch {
    /// It makes the first `made` choices of the run that it comes from, and then `way`.
    inherited: Arc<[Choice]>,
    made: usize,
    way: Option<Choice>,
    /// The forks before this one belong to its ancestors.
    first_fork: usize,
    preemptions: u32,
}

impl Branch {
    fn choices(&self) -> Vec<Choice> {
        [&self.inherited[..self.made], self.way.as_slice()].concat()
    }
}

#[derive(Default)]
struct Frontier {
    /// By number of preemptions, so that the fewest come first.
    waiting: Vec<Vec<Branch>>,
    /// Switches at places that have not been contested so far.
    dormant: FxHashMap<u32, Vec<Branch>>,
    contested: FxHashSet<u32>,
    /// The fewest preemptions with which each state has been reached.
    states: FxHashMap<u64, u32>,
}

impl Frontier {
    fn push(&mut self, branch: Branch) {
        let level = branch.preemptions as usize;
        self.waiting
            .resize_with(self.waiting.len().max(level + 1), Vec::new);
        self.waiting[level].push(branch);
    }

    fn size(&self) -> usize {
        let lists = self.waiting.iter().chain(self.dormant.values());
        lists.map(Vec::len).sum()
    }

    fn branch_out(&mut self, from: &Branch, record: &Record, bound: Exhaustive) {
        for &(place, _) in &record.contested {
            if self.contested.insert(place) {
                let woken = self.dormant.remove(&place).unwrap_or_default();
                woken.into_iter().for_each(|branch| self.push(branch));
            }
        }
        let inherited = Arc::<[Choice]>::from(&*record.plan.choices);
        for (index, fork) in record.forks.iter().enumerate().skip(from.first_fork) {
            if let Some(state) = fork.state.filter(|_| bound.reduces) {
                if self
                    .states
                    .get(&state)
                    .is_some_and(|&fewest| fewest <= from.preemptions)
                {
                    return;
                }
                self.states.insert(state, from.preemptions);
            }
            let quiet_place = fork
                .checkpoint
                .filter(|place| bound.reduces && !self.contested.contains(place));
            for &(choice, preempts) in &fork.ways {
                let branch = Branch {
                    inherited: inherited.clone(),
                    made: fork.made,
                    way: Some(choice),
                    first_fork: index + 1,
                    preemptions: from.preemptions + u32::from(preempts),
                };
                match quiet_place {
                    _ if branch.preemptions > bound.preemptions => {}
                    Some(place) => self.dormant.entry(place).or_default().push(branch),
                    None => self.push(branch),
                }
            }
        }
    }

    fn next_batch(&mut self, most: usize) -> Option<Vec<Branch>> {
        let level = self.waiting.iter_mut().find(|level| !level.is_empty())?;
        Some(level.split_off(level.len().saturating_sub(most)))
    }
}

pub(super) fn search(
    workers: &Workers,
    budget: Budget,
    bound: Exhaustive,
    mut timekeeper: Timekeeper<'_>,
) -> Result<Tally, String> {
    let (mut frontier, mut tally) = (Frontier::default(), Tally::default());
    frontier.push(Branch::default());
    while tally.cut_short.is_none() {
        let left = usize::try_from(budget.runs - tally.runs).unwrap_or(usize::MAX);
        let Some(batch) = frontier.next_batch(BATCH.min(left)) else {
            tally.is_exhaustive = true;
            break;
        };
        let first_fault = tally
            .suspects
            .values()
            .map(|suspect| suspect.first_run)
            .min();
        let objection = match timekeeper.objection(&tally) {
            _ if left == 0 => Some("it reached its limit on runs"),
            _ if first_fault.is_some_and(|first| tally.runs > first + RUNS_AFTER_A_FAULT) => {
                Some("it has found a fault")
            }
            _ if frontier.size() > MAX_WAITING => Some("it has too many schedules to keep in mind"),
            objection => objection,
        };
        if let Some(why) = objection {
            tally.cut_short = Some(why.into());
            break;
        }
        for (branch, mut record) in batch.iter().zip(run_all(workers, &budget, &batch)?) {
            if !branch
                .choices()
                .iter()
                .all(|choice| record.plan.choices.contains(choice))
            {
                let why = "a run did not repeat the one that it branches from";
                record.needs_process.get_or_insert(why.into());
                record.ends_search.get_or_insert(why.into());
            }
            frontier.branch_out(branch, &record, bound);
            record.forks = Vec::new();
            tally.add(tally.runs + 1, record, workers);
        }
    }
    Ok(tally)
}

fn run_all(workers: &Workers, budget: &Budget, batch: &[Branch]) -> Result<Vec<Record>, String> {
    let seeds = budget.seeds(0, workers.mode);
    let run_share = &|job: usize, share: &[Branch]| -> Result<Vec<Record>, String> {
        let options = Options {
            explores: true,
            ..Options::default()
        };
        let order = |branch: &Branch| Order {
            plan: seeds.with_choices(branch.choices()),
            recipe: None,
            options: options.clone(),
        };
        share
            .iter()
            .map(|branch| workers.run(job, &order(branch), None))
            .collect()
    };
    let shares = batch.chunks(batch.len().div_ceil(budget.jobs)).enumerate();
    std::thread::scope(|scope| {
        let threads: Vec<_> = shares
            .map(|(job, share)| scope.spawn(move || run_share(job, share)))
            .collect();
        let records = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or(Err("a worker panicked".into())));
        records
            .collect::<Result<Vec<_>, _>>()
            .map(|records| records.into_iter().flatten().collect())
    })
}
