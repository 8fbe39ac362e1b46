//! Takes one of a failing run's choices away by degrees, to find the nearest run that passes.

use super::experiments::{Experiment, Experiments};
use super::order::{Hint, decisive_order};
use super::{Act, Cause, Event, Reason, Trace};
use crate::trace::{Choice, Decision, Key, MarkKind, Point, Position, Record, Variation};

/// Each comparison takes a detailed run.
const MAX_COMPARISONS: usize = 3;

/// Lower goes first. A pause is only just long enough, and a preemption is only just in the right
/// place, so each has a passing run very near. A hold may only clear the way for another choice.
fn precedence(choice: &Choice) -> u8 {
    match choice {
        Choice::Depart { point, .. } => match point.decision {
            Decision::Stall | Decision::Freeze => 1,
            Decision::Switch | Decision::Preempt => 2,
            Decision::Latency => 4,
            Decision::Hold | Decision::Pick | Decision::Select => 5,
            _ => 0,
        },
        Choice::Land { .. } => 3,
    }
}

impl Experiments<'_> {
    pub(super) fn vary_choices(&mut self) -> Result<Option<Reason>, String> {
        let record = self.failing.record.clone();
        // A replay gives each choice one line, in the same order.
        let lines = (0..record.timeline.len()).filter(|&line| record.timeline[line].choice);
        let mut choices = Vec::from_iter(record.plan.choices.iter().zip(lines).enumerate());
        choices.reverse();
        choices.sort_by_key(|(_, (choice, _))| precedence(choice));
        let mut reasons = Vec::new();
        for (index, (&choice, line)) in choices {
            let Some((nearest, hint)) = self.nearest_pass(index, choice, line)? else {
                continue;
            };
            let Some(passing) = self.trace(&nearest)? else {
                continue;
            };
            let reason = self.compare(passing, hint, line);
            let is_sure = match &reason.cause {
                Cause::Order {
                    conflict, first, ..
                } => *conflict || first.is(MarkKind::TimeUp),
                Cause::Choice { reading, .. } => reading.is_some() || hint == Hint::Value,
                _ => false,
            };
            if is_sure {
                return Ok(Some(reason));
            }
            reasons.push(reason);
            if reasons.len() == MAX_COMPARISONS {
                break;
            }
        }
        reasons.sort_by_key(|reason| !matches!(reason.cause, Cause::Order { .. }));
        Ok(reasons.into_iter().next())
    }

    /// For a failure that needs no choice, the question is which choices would have saved it.
    pub(super) fn add_choices(&mut self) -> Result<Option<Reason>, String> {
        let Some(plan) = self.fewest_choices_that_pass()? else {
            return Ok(None);
        };
        let Some(passing) = self.trace(&Experiment(plan, Variation::None))? else {
            return Ok(None);
        };
        let hint = if passing.record.paused > 0 {
            Hint::Pause
        } else {
            Hint::None
        };
        Ok(self.by_order(passing, hint))
    }

    /// For two runs that differ in no one choice of the failing run's.
    pub(super) fn by_order(&self, passing: Trace, hint: Hint) -> Option<Reason> {
        let cause = decisive_order(&self.failing, &passing, hint, &self.fault)?;
        let parting = match &cause {
            Cause::Order { first, .. } => Some(first.clone()),
            _ => None,
        };
        Some(Reason {
            cause,
            passing,
            parting,
        })
    }

    fn compare(&self, passing: Trace, hint: Hint, line: usize) -> Reason {
        let failing = &self.failing;
        let task = failing.record.timeline[line].task;
        let reading = late_reading(failing, &passing).filter(|_| hint == Hint::Pause);
        let order = (hint != Hint::Value && reading.is_none())
            .then(|| decisive_order(failing, &passing, hint, &self.fault));
        let is_its_own = |event: &Event| event.task == task && !event.is_a_detail();
        Reason {
            cause: order.flatten().unwrap_or_else(|| Cause::Choice {
                line,
                after: failing.before(line, is_its_own).cloned(),
                reading,
            }),
            parting: failing.before(line, |_| true).cloned(),
            passing,
        }
    }

    fn nearest_pass(
        &mut self,
        index: usize,
        choice: Choice,
        line: usize,
    ) -> Result<Option<(Experiment, Hint)>, String> {
        let without = self.replacing(index, None);
        let Some(passed) = self.passing(&without)? else {
            return Ok(None);
        };
        let (point, amount) = match choice {
            Choice::Land { moment, .. } => {
                return self.land_later(index, moment, line, &passed).map(Some);
            }
            Choice::Depart { point, amount } => (point, amount),
        };
        Ok(Some(match point.decision {
            Decision::Stall | Decision::Freeze | Decision::Latency => {
                let lasting = |own: &Self, amount: usize| {
                    let amount = amount as u32;
                    own.replacing(index, Some(Choice::Depart { point, amount }))
                };
                let amount = self.boundary(amount as usize, 0, lasting)?;
                (lasting(self, amount), Hint::Pause)
            }
            Decision::Hold | Decision::Switch | Decision::Preempt => {
                let released = self.release_sooner(point, &passed)?;
                released.unwrap_or((without, Hint::None))
            }
            Decision::Pick | Decision::Select => (without, Hint::None),
            _ => (without, Hint::Value),
        }))
    }

    /// Finds the turn that the moment has to come before. `passed` is the run in which it comes last.
    fn land_later(
        &mut self,
        index: usize,
        moment: Key,
        line: usize,
        passed: &Record,
    ) -> Result<(Experiment, Hint), String> {
        let step_of = |record: &Record| {
            let window = record.windows.iter().find(|window| window.moment == moment);
            window
                .map_or(u64::MAX, |window| window.to)
                .min(record.steps.len() as u64) as usize
        };
        let (early, late) = (step_of(&self.failing.record), step_of(passed));
        let after = |own: &Self, steps: usize| {
            let step = passed.steps[..steps].last().filter(|_| steps < late);
            let at = step.map(|step| Position::After {
                key: step.key,
                nth: step.nth,
            });
            own.replacing(index, at.map(|at| Choice::Land { moment, at }))
        };
        let steps = self.boundary(early.min(late), late, after)?;
        let turn = passed.steps[..steps].last().map(|step| step.position());
        Ok((after(self, steps), Hint::Moment { line, turn }))
    }

    /// Finds the turn that has to overtake the actor which is held back at `point`.
    fn release_sooner(
        &mut self,
        point: Point,
        passed: &Record,
    ) -> Result<Option<(Experiment, Hint)>, String> {
        let (record, actor) = (self.failing.record.clone(), point.key);
        let index_of = |nth| {
            record
                .steps
                .iter()
                .position(|step| (step.key, step.nth) == (actor, nth))
        };
        let (soonest, held) = match point.decision {
            Decision::Hold => {
                let same = record.steps.iter().zip(&passed.steps);
                (
                    same.take_while(|(a, b)| a.turn() == b.turn()).count(),
                    point.nth,
                )
            }
            _ => (
                index_of(point.nth).map_or(usize::MAX, |index| index + 1),
                point.nth + 1,
            ),
        };
        let latest = index_of(held).unwrap_or(record.steps.len());
        let before = |own: &Self, index: usize| {
            let before = record.steps[index].position();
            own.varied(Variation::Release { actor, before })
        };
        if soonest >= latest || !self.passes(&before(self, soonest))? {
            return Ok(None);
        }
        let index = self.boundary(latest, soonest, before)?;
        Ok(Some((
            before(self, index),
            Hint::Overtaking(record.steps[index].position()),
        )))
    }
}

/// The reading of the clock after which its task first takes another course, if there is one.
fn late_reading(failing: &Trace, passing: &Trace) -> Option<Event> {
    let index = failing.first_novelty(passing)?;
    let task = failing.events[index].task;
    let mut earlier = failing.events[..index].iter().rev();
    let last = earlier.find(|event| event.task == task && !event.is_a_count())?;
    matches!(last.act, Act::Mark(MarkKind::Clock | MarkKind::WallClock)).then(|| last.clone())
}
