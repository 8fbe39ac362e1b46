//! Every schedule within a bound on preemptions.
//!
//! Each run lists its forks, and each other way from a fork becomes a plan. Two reductions apply
//! where atomic operations are in view: a checkpoint is taken only if it is contested, and a run is
//! not followed past a state that another has reached with no more preemptions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::worker::Order;
use super::{Budget, Exhaustive, Tally, Timekeeper, Workers};
use crate::model::{Choice, Record};
use crate::run::Care;

/// Runs are made this many at a time, however many workers there are.
const BATCH: usize = 32;
/// A pass that is no longer than this starts again as soon as it finds a new contested place.
const SHORT_PASS: u64 = 500;
/// With a fault in hand, the search goes on only for this many more runs.
const RUNS_AFTER_A_FAULT: u64 = 20_000;
const MAX_WAITING: usize = 4_000_000;

#[derive(Default)]
struct Branch {
    choices: Vec<Choice>,
    /// The forks before this one belong to its ancestors.
    first_fork: usize,
    preemptions: u32,
}

#[derive(Default)]
struct Pass {
    tally: Tally,
    /// By number of preemptions, so that the fewest come first.
    waiting: Vec<Vec<Branch>>,
    /// The fewest preemptions with which each state has been reached.
    states: FxHashMap<u64, u32>,
    has_learned: bool,
}

impl Pass {
    fn branch_out(
        &mut self,
        from: &Branch,
        record: &Record,
        bound: Exhaustive,
        contested: &FxHashSet<u32>,
    ) {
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
            if bound.reduces
                && fork
                    .checkpoint
                    .is_some_and(|place| !contested.contains(&place))
            {
                continue;
            }
            for &(choice, preempts) in &fork.ways {
                let preemptions = from.preemptions + u32::from(preempts);
                if preemptions <= bound.preemptions {
                    let choices = [&record.plan.choices[..fork.made], &[choice]].concat();
                    self.waiting
                        .resize_with(self.waiting.len().max(preemptions as usize + 1), Vec::new);
                    self.waiting[preemptions as usize].push(Branch {
                        choices,
                        first_fork: index + 1,
                        preemptions,
                    });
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
    let mut contested = FxHashSet::default();
    let start = || Pass {
        waiting: vec![vec![Branch::default()]],
        ..Pass::default()
    };
    let mut pass = start();
    while pass.tally.cut_short.is_none() {
        let left = usize::try_from(budget.runs - pass.tally.runs).unwrap_or(usize::MAX);
        let is_stale =
            pass.has_learned && pass.tally.suspects.is_empty() && pass.tally.runs < SHORT_PASS;
        let Some(batch) = pass.next_batch(BATCH.min(left)).filter(|_| !is_stale) else {
            if !pass.has_learned {
                pass.tally.is_exhaustive = true;
                break;
            }
            // Its early runs passed over places that turned out to matter.
            pass = start();
            continue;
        };
        let first_fault = pass
            .tally
            .suspects
            .values()
            .map(|suspect| suspect.first_run)
            .min();
        let objection = match timekeeper.objection(&pass.tally) {
            _ if left == 0 => Some("it reached its limit on runs"),
            _ if first_fault.is_some_and(|first| pass.tally.runs > first + RUNS_AFTER_A_FAULT) => {
                Some("it has found a fault")
            }
            _ if pass.waiting.iter().map(Vec::len).sum::<usize>() > MAX_WAITING => {
                Some("it has too many schedules to keep in mind")
            }
            objection => objection,
        };
        if let Some(why) = objection {
            pass.tally.cut_short = Some(why.into());
            break;
        }
        for (branch, mut record) in batch.iter().zip(run_all(workers, &budget, &batch)?) {
            for &(place, _) in &record.contested {
                pass.has_learned |= contested.insert(place)
                    && bound.reduces
                    && crate::sched::Checkpoint::is_atomic(place);
            }
            if !branch
                .choices
                .iter()
                .all(|choice| record.plan.choices.contains(choice))
            {
                let why = "a run did not repeat the one that it branches from";
                record.needs_process.get_or_insert(why.into());
                record.ends_search.get_or_insert(why.into());
            }
            pass.branch_out(branch, &record, bound, &contested);
            record.forks = Vec::new();
            pass.tally.add(pass.tally.runs + 1, record, workers);
        }
    }
    Ok(pass.tally)
}

fn run_all(workers: &Workers, budget: &Budget, batch: &[Branch]) -> Result<Vec<Record>, String> {
    let seeds = budget.seeds(0, workers.mode);
    let run_share = &|job: usize, share: &[Branch]| -> Result<Vec<Record>, String> {
        let care = Care {
            explores: true,
            ..Care::default()
        };
        let order = |branch: &Branch| Order {
            plan: seeds.with_choices(branch.choices.clone()),
            recipe: None,
            care: care.clone(),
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
