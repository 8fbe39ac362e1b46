//! Looks for the same fault with a shorter pause than it has, or with a longer one than is usual.

use std::sync::Arc;

use super::shrink::Shrinker;
use super::{Budget, Trials, Workers};
use crate::trace::{Choice, Decision, Millis, Plan, Point, Proven, Record, Step, fold};

const STEP_BUDGET: u64 = 200_000;
/// Whether a failure needs any pause matters more than how long that is.
const RUNS_WITH_NONE: u64 = 128;
const RUNS_WITH_LESS: u64 = 48;
const RUNS_WITH_MORE: u64 = 300;

impl Shrinker<'_> {
    /// Shrinking finds the least pause for one schedule. Another may need less, or none.
    pub(super) fn lessen_pause(&mut self, mut trials: Trials<'_>) -> Result<(), String> {
        let mut limit = (0, RUNS_WITH_NONE);
        while self.best.paused > 0 {
            let (most, runs) = limit;
            let budget = Budget {
                seed: fold(self.budget.seed, most),
                runs,
                max_stall: Some(most),
                ..self.budget
            };
            let is_it = |record: &Record| record.paused <= most && (self.is_wanted)(record);
            match trials.sample(&self.best.plan, budget, is_it)? {
                Some(record) => self.shrink_from(Arc::new(record))?,
                None if most > 0 => break,
                None => {}
            }
            limit = (self.best.paused * 3 / 4, RUNS_WITH_LESS);
            if limit.0 == 0 {
                break;
            }
        }
        Ok(())
    }
}

/// The trials that [`Shrinker::lessen_pause`] may make.
pub(super) fn trials<'a>(workers: &'a Workers, proven: &Proven) -> Trials<'a> {
    Trials::new(workers, proven.clone(), STEP_BUDGET)
}

/// A sleep that was meant as a repair only makes the failure need a longer pause. So this allows
/// one pause as long as the whole of `passed`, which is the old plan's run today, and more. A
/// generous timeout does not make a run longer, and so stays out of reach.
pub(crate) fn search_longer(
    workers: &Workers,
    budget: &Budget,
    old: &Plan,
    passed: &Record,
    is_it: impl Fn(&Record) -> bool,
) -> Result<Option<Record>, String> {
    let usual = Millis::from(passed.policy.delays.budget);
    let most = (usual + 2 * passed.ended_at).min(budget.max_stall.unwrap_or(Millis::MAX));
    if usual == 0 || most == 0 || passed.pauses_clock {
        return Ok(None);
    }
    let is_it = |record: &Record| record.paused <= most && is_it(record);
    let mut old = old.clone();
    old.mode.overloaded = true;
    old.choices.retain(|choice| !is_a_stall(choice));
    let stalled = |step: &Step| {
        let (decision, key, nth) = (Decision::Stall, step.key, step.nth);
        let mut plan = old.clone();
        plan.choices.push(Choice::Depart {
            point: Point { decision, key, nth },
            amount: u32::try_from(most).unwrap_or(u32::MAX),
        });
        plan
    };
    let trials = || trials(workers, &Proven::default());
    if let Some(found) = trials().first_of(passed.steps.iter().map(stalled), is_it)? {
        return Ok(Some(found));
    }
    let budget = Budget {
        runs: RUNS_WITH_MORE,
        max_stall: Some(most),
        ..*budget
    };
    trials().sample(&old, budget, is_it)
}

fn is_a_stall(choice: &Choice) -> bool {
    matches!(choice, Choice::Depart { point, .. } if matches!(point.decision, Decision::Stall | Decision::Freeze))
}
