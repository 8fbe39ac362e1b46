//! Looks for a saved finding near its old choices, once the code has changed under them.

use rustc_hash::FxHashMap;

use super::{Budget, Trials, Workers};
use crate::trace::{Choice, Decision, Key, Plan, Position, Proven, Record, TaskId};

/// For the plans that are near, and again for the search afresh.
const STEP_BUDGET: u64 = 200_000;
const MAX_TASKS: usize = 64;
/// An edit adds or takes away up to this many spawns or streams in one place.
const SHIFTS: [i32; 7] = [1, -1, 2, -2, 3, -3, 4];
/// A new key gives a task a new `select!` seed.
const ENTROPIES: u64 = 4;
const SAMPLED_RUNS: u64 = 300;

/// `passed` is the old plan's run today. Returns a run for which `is_it` holds, if there is one.
pub(crate) fn search_near(
    workers: &Workers,
    budget: &Budget,
    old: &Plan,
    passed: &Record,
    is_it: impl Fn(&Record) -> bool,
) -> Result<Option<Record>, String> {
    let renamed = renamings(old, passed);
    let reseeded = |plan: &Plan| {
        Vec::from_iter((0..ENTROPIES).map(|entropy| Plan {
            entropy,
            ..plan.clone()
        }))
    };
    let plans = renamed
        .iter()
        .cloned()
        .chain(renamed.iter().flat_map(reseeded))
        .chain(renamed.iter().flat_map(|plan| nudges(plan, passed)));
    let trials = || Trials::new(workers, Proven::default(), STEP_BUDGET);
    if let Some(found) = trials().first_of(plans, &is_it)? {
        return Ok(Some(found));
    }
    // The edit was a larger one. The inputs are kept, and the rest is searched afresh.
    let budget = Budget {
        seed: old.entropy,
        runs: SAMPLED_RUNS,
        ..*budget
    };
    trials().sample(old, budget, is_it)
}

/// The plan as it stands, and as it would read if one task had gained or lost a few children.
fn renamings(old: &Plan, now: &Record) -> Vec<Plan> {
    let mut plans = vec![old.clone()];
    for (task, parent) in now.tasks.iter().enumerate().take(MAX_TASKS) {
        for (from, shift) in (0..parent.offspring.min(MAX_TASKS as u32))
            .flat_map(|from| SHIFTS.map(|shift| (from, shift)))
        {
            let plan = renamed(old, &new_keys(now, task, from, shift));
            if !plans.contains(&plan) {
                plans.push(plan);
            }
        }
    }
    plans
}

/// Today's key for each old one, if the children of `edited` have moved by `shift` from `from` on.
fn new_keys(now: &Record, edited: TaskId, from: u32, shift: i32) -> FxHashMap<Key, Key> {
    let mut old_keys = FxHashMap::from_iter([(Key::SCENARIO, Key::SCENARIO)]);
    let mut new_keys = FxHashMap::default();
    for (id, task) in now.tasks.iter().enumerate().take(MAX_TASKS) {
        let Some(&old) = old_keys.get(&task.key) else {
            continue;
        };
        // The failing run may have made a few more than this one did.
        let own = (0..task.offspring.min(MAX_TASKS as u32) + 2).map(|nth| {
            let has_moved = id == edited && nth >= from;
            (
                nth,
                if has_moved {
                    nth.checked_add_signed(-shift)
                } else {
                    Some(nth)
                },
            )
        });
        let aside = (1..=task.side_offspring.min(MAX_TASKS as u32)).map(|nth| (!nth, Some(!nth)));
        for (nth, was) in own.chain(aside).filter_map(|(nth, was)| Some((nth, was?))) {
            old_keys.insert(task.key.child(nth), old.child(was));
            new_keys.insert(old.child(was), task.key.child(nth));
        }
    }
    new_keys
}

fn renamed(old: &Plan, new_keys: &FxHashMap<Key, Key>) -> Plan {
    let rename = |key: &mut Key| *key = new_keys.get(key).copied().unwrap_or(*key);
    let mut plan = old.clone();
    plan.shrunk_inputs
        .iter_mut()
        .for_each(|(key, _)| rename(key));
    for choice in &mut plan.choices {
        if let Choice::Land { moment, .. } = choice {
            rename(moment);
        }
        turn_of(choice).into_iter().for_each(|(key, _)| rename(key));
    }
    plan
}

fn turn_of(choice: &mut Choice) -> Option<(&mut Key, &mut u32)> {
    match choice {
        Choice::Depart { point, .. } => Some((&mut point.key, &mut point.nth)),
        Choice::Land {
            at: Position::Before { key, nth } | Position::After { key, nth },
            ..
        } => Some((key, nth)),
        Choice::Land { .. } => None,
    }
}

/// The plan as it would read after an await or a sleep had come or gone.
fn nudges(plan: &Plan, now: &Record) -> Vec<Plan> {
    let mut plans = Vec::new();
    let mut add = |index: usize, change: &dyn Fn(&mut Choice)| {
        // The edit may have moved one choice, or all that follow it.
        for end in [index + 1, plan.choices.len()] {
            let mut nudged = plan.clone();
            nudged.choices[index..end].iter_mut().for_each(change);
            if nudged != *plan && !plans.contains(&nudged) {
                plans.push(nudged);
            }
        }
    };
    for index in 0..plan.choices.len().min(8) {
        for step in [1, -1, 2] {
            add(index, &|choice| {
                turn_of(choice)
                    .into_iter()
                    .for_each(|(_, nth)| *nth = nth.saturating_add_signed(step))
            });
            add(index, &|choice| match choice {
                Choice::Depart { point, amount } if point.decision == Decision::Preempt => {
                    *amount = amount.saturating_add_signed(step)
                }
                // A shrunk stall is only just long enough.
                Choice::Depart { point, amount }
                    if matches!(point.decision, Decision::Stall | Decision::Freeze) =>
                {
                    *amount = amount.saturating_mul(4)
                }
                Choice::Depart { point, .. } if point.decision == Decision::Hold => {
                    point.decision = Decision::Stall
                }
                _ => {}
            });
        }
        for poll in now.steps.iter().take(16) {
            add(index, &|choice| {
                if let Choice::Land {
                    at: at @ (Position::Idle(_) | Position::At(_)),
                    ..
                } = choice
                {
                    *at = Position::Idle(poll.at);
                }
            });
        }
    }
    plans
}
