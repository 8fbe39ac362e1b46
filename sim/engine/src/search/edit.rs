//! Small changes to the plan of a run that has been made.

use crate::trace::{Choice, Decision, Key, Plan, Point, Position, Step};

/// What a follow-up may do.
#[derive(Clone, Copy)]
pub(super) struct Freedom {
    pub(super) max_stall: u32,
    pub(super) may_preempt: bool,
    pub(super) plain_steps: u64,
}

pub(super) struct Edit {
    pub(super) plan: Plan,
    pub(super) freedom: Freedom,
}

impl Edit {
    /// A rank behind any that the random chooser gives.
    pub(super) const LAST: u32 = 1 << 20;
    /// Long enough for most rivals, and short enough that a run's budget pays for several.
    const LINGER: u32 = 100;

    /// Sets a decision for the turn that comes `later` turns after `step`. Returns what it was.
    pub(super) fn set(&mut self, decision: Decision, step: &Step, later: u32, amount: u32) -> u32 {
        let (point, mut before) = (
            Point {
                decision,
                key: step.key,
                nth: step.nth + later,
            },
            0,
        );
        self.plan.choices.retain(|choice| match *choice {
            Choice::Depart {
                point: other,
                amount,
            } if other == point => (before = amount, false).1,
            _ => true,
        });
        self.plan
            .choices
            .extend((amount > 0).then_some(Choice::Depart { point, amount }));
        before
    }

    pub(super) fn linger_after(&mut self, step: &Step) {
        match self.freedom.max_stall {
            0 => self.set(Decision::Hold, step, 1, Self::LAST + 1),
            most => self.set(Decision::Stall, step, 1, most.min(Self::LINGER)),
        };
    }

    /// Moves `rival` to just after `step`, or as near as its stall can take it.
    pub(super) fn bring(&mut self, rival: &Step, step: &Step) {
        let stall = self.set(Decision::Stall, rival, 0, 0);
        let needed = (step.at + u64::from(stall)).saturating_sub(rival.at);
        self.set(
            Decision::Stall,
            rival,
            0,
            needed.min(self.freedom.max_stall.into()) as u32,
        );
        self.set(Decision::Hold, rival, 0, Self::LAST);
    }

    pub(super) fn land(&mut self, moment: Key, at: Option<Position>) {
        let choices = &mut self.plan.choices;
        choices.retain(
            |choice| !matches!(choice, Choice::Land { moment: other, .. } if *other == moment),
        );
        choices.extend(at.map(|at| Choice::Land { moment, at }));
    }
}
