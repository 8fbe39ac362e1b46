//! Where a run asks how to depart from the plain run, and where the answers are kept.

use rustc_hash::FxHashMap;

use crate::plan::{Choice, Decision, Key, Plan, Point, Position};
use crate::rules::{Millis, Profile};

/// When a moment fires. One with no trigger fires when all is quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    At(Position),
    /// Before the run's nth step, whichever task that turns out to be.
    Step(u64),
}

pub(crate) trait Chooser: Send {
    /// `hint` is the rank of the last task polled for a hold, and the size for a short transfer.
    fn amount(&mut self, point: Point, hint: u32) -> u32;
    fn trigger(&mut self, moment: Key, step: u64, now: Millis) -> Option<Trigger>;
}

/// Makes exactly the choices of a plan.
#[derive(Default)]
pub(crate) struct Script {
    amounts: FxHashMap<Point, u32>,
    positions: FxHashMap<Key, Position>,
}

impl Script {
    pub(crate) fn new(plan: &Plan) -> Self {
        let mut script = Self::default();
        for choice in &plan.choices {
            match *choice {
                Choice::Depart { point, amount } => drop(script.amounts.insert(point, amount)),
                Choice::Land { moment, at } => drop(script.positions.insert(moment, at)),
            }
        }
        script
    }
}

impl Chooser for Script {
    fn amount(&mut self, point: Point, _: u32) -> u32 {
        self.amounts.get(&point).copied().unwrap_or(0)
    }

    fn trigger(&mut self, moment: Key, _: u64, _: Millis) -> Option<Trigger> {
        self.positions.get(&moment).copied().map(Trigger::At)
    }
}

/// Holds any chooser to the profile's limits.
pub(super) struct Choices {
    pub(super) chooser: Box<dyn Chooser>,
    pub(super) made: Vec<Choice>,
    profile: Profile,
    stall_left: u32,
}

impl Choices {
    pub(super) fn new(chooser: Box<dyn Chooser>, profile: Profile) -> Self {
        Self {
            chooser,
            made: Vec::new(),
            profile,
            stall_left: profile.stall_budget(),
        }
    }

    pub(super) fn pull(&mut self, point: Point, hint: u32) -> u32 {
        let limit = match point.decision {
            Decision::Hold | Decision::Preempt => u32::MAX,
            Decision::Freeze if self.profile != Profile::Ci => 0,
            Decision::Stall | Decision::Freeze => self.profile.max_stall().min(self.stall_left),
            Decision::Latency => self.profile.max_latency(),
            Decision::Short => hint.saturating_sub(1),
        };
        if limit == 0 {
            return 0;
        }
        let amount = self.chooser.amount(point, hint).min(limit);
        if amount > 0 {
            self.made.push(Choice::Depart { point, amount });
            if matches!(point.decision, Decision::Stall | Decision::Freeze) {
                self.stall_left -= amount;
            }
        }
        amount
    }
}
