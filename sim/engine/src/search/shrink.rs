//! Shrinks a failing run to the fewest and smallest departures from the plain run.

use std::sync::Arc;

use super::{Budget, Trials, Workers, pause};
use crate::exec::Options;
use crate::trace::{
    Choice, Decision, FaultId, Key, Millis, Plan, Point, Position, Proven, Record, Step,
};

const STEP_BUDGET: u64 = 1_500_000;
/// A change of schedule can flip a `select!`, so small plans are tried under this many seeds.
const ENTROPIES: u64 = 4;
const SMALL_PLAN: usize = 6;
/// How many other places are tried for a moment whose own has gone.
const RELANDINGS: usize = 16;
const MAX_INPUT_MOVES: usize = 512;

/// Each run ends early once all that is left of it is `proven`, so the result may prove nothing.
pub(super) fn shrink(
    workers: &Workers,
    budget: Budget,
    id: &FaultId,
    failing: Arc<Record>,
    proven: &Proven,
) -> Result<Arc<Record>, String> {
    let mut shrinker = Shrinker {
        trials: Trials::new(workers, proven.clone(), STEP_BUDGET),
        budget,
        is_wanted: &|record| record.fault(id).is_some(),
        best: failing.clone(),
    };
    shrinker.shrink_from(failing)?;
    shrinker.lessen_pause(pause::trials(workers, proven))?;
    Ok(shrinker.best)
}

/// The run with the fewest and mildest of the choices of `record` that is still wanted.
pub(crate) fn fewest_choices(
    trials: Trials<'_>,
    budget: Budget,
    record: Record,
    is_wanted: &dyn Fn(&Record) -> bool,
) -> Result<Arc<Record>, String> {
    let best = Arc::new(record);
    let mut shrinker = Shrinker {
        trials,
        budget,
        is_wanted,
        best,
    };
    shrinker.remove_choices()?;
    shrinker.soften_choices()?;
    Ok(shrinker.best)
}

pub(super) struct Shrinker<'a> {
    trials: Trials<'a>,
    pub(super) budget: Budget,
    pub(super) is_wanted: &'a dyn Fn(&Record) -> bool,
    pub(super) best: Arc<Record>,
}

impl Shrinker<'_> {
    pub(super) fn shrink_from(&mut self, failing: Arc<Record>) -> Result<(), String> {
        self.best = failing;
        self.remove_choices()?;
        if self.move_landings()? {
            self.remove_choices()?;
        }
        if self.shrink_inputs()? {
            self.remove_choices()?;
        }
        self.remove_delays()?;
        self.remove_tie_breaks()?;
        self.soften_choices()?;
        self.remove_under_other_entropy()?;
        self.settle_entropy()
    }

    fn choices(&self) -> &[Choice] {
        &self.best.plan.choices
    }

    /// Returns `None` once the budget is spent.
    fn run(&mut self, plan: &Plan) -> Result<Option<Arc<Record>>, String> {
        Ok(self.trials.replay(plan, Options::default())?.map(Arc::new))
    }

    /// Keeps the run if it is wanted. Choices that it never came to are dropped with that.
    fn keep(&mut self, record: Option<Arc<Record>>) -> bool {
        let most = self.budget.max_stall.unwrap_or(Millis::MAX);
        let is_allowed = |record: &Record| record.paused <= most.max(self.best.paused);
        let failing = record.filter(|record| (self.is_wanted)(record) && is_allowed(record));
        failing.map(|record| self.best = record).is_some()
    }

    fn attempt(&mut self, choices: Vec<Choice>) -> Result<bool, String> {
        let record = self.run(&self.best.plan.with_choices(choices))?;
        Ok(self.keep(record))
    }

    fn attempt_without(
        &mut self,
        unwanted: impl Fn(usize, &Choice) -> bool,
    ) -> Result<bool, String> {
        let kept = self.without(unwanted);
        Ok(kept.len() < self.choices().len() && self.attempt(kept)?)
    }

    fn without(&self, unwanted: impl Fn(usize, &Choice) -> bool) -> Vec<Choice> {
        let choices = self.choices().iter().enumerate();
        choices
            .filter(|(index, choice)| !unwanted(*index, choice))
            .map(|(_, choice)| *choice)
            .collect()
    }

    fn remove_choices(&mut self) -> Result<(), String> {
        if self.attempt_without(|_, _| true)? {
            return Ok(());
        }
        self.attempt_without(|_, choice| matches!(choice, Choice::Depart { .. }))?;
        for decision in Decision::ALL.into_iter().rev() {
            self.attempt_without(
                |_, choice| matches!(choice, Choice::Depart { point, .. } if point.decision == decision),
            )?;
        }
        let mut size = self.choices().len().div_ceil(2);
        while size > 0 && !self.trials.is_spent() {
            let (before, mut start) = (self.choices().len(), 0);
            while start < self.choices().len() && !self.trials.is_spent() {
                if !self.attempt_without(|index, _| (start..start + size).contains(&index))? {
                    start += size;
                }
            }
            if size > 1 || self.choices().len() == before {
                size /= 2;
            }
        }
        // Two choices may only make up for each other, with a third enough alone.
        for alone in 0..self.choices().len().min(SMALL_PLAN) {
            if self.choices().len() > 2 {
                self.attempt_without(|index, _| index != alone)?;
            }
        }
        Ok(())
    }

    /// A random run lands a moment after some turn, and other choices may only serve to put the
    /// right turn next. So each is also tried just before the turn that followed it.
    fn move_landings(&mut self) -> Result<bool, String> {
        let mut has_moved = false;
        for index in 0..self.choices().len() {
            let Some(&Choice::Land {
                moment,
                at: Position::After { .. } | Position::At(_),
            }) = self.choices().get(index)
            else {
                continue;
            };
            let failing = self.best.clone();
            let window = failing
                .windows
                .iter()
                .find(|window| window.moment == moment);
            let (before, after) = failing.steps.split_at(
                window
                    .map_or(0, |window| window.to as usize)
                    .min(failing.steps.len()),
            );
            let idle = before.last().map(|step| Position::Idle(step.at));
            for at in idle
                .into_iter()
                .chain(after.iter().take(SMALL_PLAN).map(Step::position))
            {
                let mut choices = failing.plan.choices.clone();
                choices[index] = Choice::Land { moment, at };
                if self.attempt(vec![choices[index]])? || self.attempt(choices)? {
                    has_moved = true;
                    break;
                }
            }
        }
        Ok(has_moved)
    }

    /// A moment that lands at a set time has to move when a delay before it goes.
    fn remove_delays(&mut self) -> Result<(), String> {
        for unwanted in (0..self.choices().len().min(SMALL_PLAN)).rev() {
            let kept = self.without(|index, _| index == unwanted);
            if let Some(&Choice::Depart { point, amount }) = self.choices().get(unwanted)
                && let Some(choices) = landing_earlier(&kept, point.decision, amount)
            {
                self.attempt(choices)?;
            }
        }
        Ok(())
    }

    /// A choice may only win a tie at the end of a stall, which a longer stall wins by itself.
    fn remove_tie_breaks(&mut self) -> Result<(), String> {
        for unwanted in (0..self.choices().len().min(SMALL_PLAN)).rev() {
            let kept = self.without(|index, _| index == unwanted);
            let longer = Vec::from_iter(kept.iter().map(|&choice| match choice {
                Choice::Depart { point, amount } if point.decision == Decision::Stall => {
                    let amount = amount + 1;
                    Choice::Depart { point, amount }
                }
                other => other,
            }));
            if longer != kept && kept.len() < self.choices().len() {
                self.attempt(longer)?;
            }
        }
        Ok(())
    }

    /// Makes each decision milder, and each amount smaller.
    fn soften_choices(&mut self) -> Result<(), String> {
        for index in 0..self.choices().len() {
            for (from, to) in [
                (Decision::Freeze, Decision::Stall),
                (Decision::Stall, Decision::Hold),
            ] {
                if let Some(&Choice::Depart { point, amount }) = self.choices().get(index)
                    && point.decision == from
                {
                    self.attempt_departure(
                        index,
                        Point {
                            decision: to,
                            ..point
                        },
                        amount,
                    )?;
                }
            }
            let Some(&Choice::Depart { point, amount }) = self.choices().get(index) else {
                continue;
            };
            let (mut passes, mut fails) = (0, amount);
            while fails - passes > 1
                && matches!(
                    point.decision,
                    Decision::Hold | Decision::Stall | Decision::Freeze | Decision::Latency
                )
            {
                let tried = if passes == 0 {
                    1
                } else {
                    passes.midpoint(fails)
                };
                match self.attempt_departure(index, point, tried)? {
                    true => fails = tried,
                    false => passes = tried,
                }
            }
        }
        Ok(())
    }

    fn attempt_departure(
        &mut self,
        index: usize,
        point: Point,
        amount: u32,
    ) -> Result<bool, String> {
        let mut choices = self.choices().to_vec();
        let same_turn = |old: &Choice| matches!(old, Choice::Depart { point: old, .. } if (old.key, old.nth) == (point.key, point.nth));
        let Some(choice) = choices.get_mut(index).filter(|old| same_turn(old)) else {
            return Ok(false);
        };
        let saved = match std::mem::replace(choice, Choice::Depart { point, amount }) {
            Choice::Depart { amount: old, .. } => old.saturating_sub(amount),
            Choice::Land { .. } => 0,
        };
        let moved = landing_earlier(&choices, point.decision, saved);
        Ok(self.attempt(choices)? || moved.map_or(Ok(false), |moved| self.attempt(moved))?)
    }

    fn attempt_entropy(&mut self, entropy: u64, choices: Vec<Choice>) -> Result<bool, String> {
        let mut plan = self.best.plan.with_choices(choices);
        plan.entropy = entropy;
        let record = self.run(&plan)?;
        Ok(self.keep(record))
    }

    fn remove_under_other_entropy(&mut self) -> Result<(), String> {
        if self.choices().len() > SMALL_PLAN {
            return Ok(());
        }
        for unwanted in (0..self.choices().len()).rev() {
            let kept = self.without(|index, _| index == unwanted);
            for entropy in 0..ENTROPIES {
                if self.attempt_entropy(entropy, kept.clone())? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Moves to the smallest entropy that still fails, for a short token.
    fn settle_entropy(&mut self) -> Result<(), String> {
        for entropy in 0..ENTROPIES {
            if self.attempt_entropy(entropy, self.choices().to_vec())? {
                break;
            }
        }
        Ok(())
    }

    /// Follows proptest's own method: simplify while it fails, and complicate when it passes.
    fn shrink_inputs(&mut self) -> Result<bool, String> {
        let mut index = 0;
        let before = self.best.plan.shrunk_inputs.clone();
        while let Some(key) = self.best.inputs.get(index).map(|input| input.key) {
            index += 1;
            let (mut path, mut failed) = (Vec::new(), true);
            while path.len() < MAX_INPUT_MOVES {
                path.push(failed);
                let mut plan = self.best.plan.clone();
                plan.shrunk_inputs.retain(|(of, _)| *of != key);
                plan.shrunk_inputs.push((key, path.clone()));
                let Some(record) = self.run(&plan)?.filter(|record| has_moved(record, key)) else {
                    break;
                };
                failed = self.keep(Some(record.clone())) || self.reland(&plan, &record)?;
            }
        }
        Ok(self.best.plan.shrunk_inputs != before)
    }

    /// A smaller input moves the step that a moment has to land on. Looks for it in `passed`.
    fn reland(&mut self, plan: &Plan, passed: &Record) -> Result<bool, String> {
        let landing = plan
            .choices
            .iter()
            .enumerate()
            .find_map(|(index, choice)| match choice {
                Choice::Land { moment, .. } => Some((index, *moment)),
                Choice::Depart { .. } => None,
            });
        let Some((index, moment)) = landing else {
            return Ok(false);
        };
        let window = passed.windows.iter().find(|window| window.moment == moment);
        let until = window.map_or(0, |window| window.to.min(passed.steps.len() as u64));
        for step in passed.steps[..until as usize].iter().rev().take(RELANDINGS) {
            let (mut plan, at) = (plan.clone(), step.position());
            plan.choices[index] = Choice::Land { moment, at };
            let record = self.run(&plan)?;
            if self.keep(record) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// `choices` with each landing at a set time brought forward, if there is one and time was saved.
fn landing_earlier(choices: &[Choice], delay: Decision, saved: u32) -> Option<Vec<Choice>> {
    let is_timed = matches!(
        delay,
        Decision::Stall | Decision::Freeze | Decision::Latency
    );
    let moved = Vec::from_iter(choices.iter().map(|&choice| match choice {
        Choice::Land {
            moment,
            at: Position::Idle(at),
        } => {
            let at = Position::Idle(at.saturating_sub(saved.into()));
            Choice::Land { moment, at }
        }
        Choice::Land {
            moment,
            at: Position::At(at),
        } => {
            let at = Position::At(at.saturating_sub(saved.into()));
            Choice::Land { moment, at }
        }
        other => other,
    }));
    (is_timed && moved != choices).then_some(moved)
}

fn has_moved(record: &Record, input: Key) -> bool {
    record
        .inputs
        .iter()
        .any(|drawn| drawn.key == input && !drawn.exhausted)
}
