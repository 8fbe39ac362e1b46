//! Where a run asks how to depart from the plain run, and where the answers are kept.

use lastorders_format::text::time;
use rustc_hash::FxHashMap;

use crate::trace::{
    Choice, Decision, Delays, EventKind, Key, Millis, Plan, Point, Position, Record, TaskId,
};

/// When a moment fires. One with no trigger fires when all is quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trigger {
    At(Position),
    /// Before the run's nth step, whichever task that turns out to be.
    Step(u64),
    /// Just after the run's nth switch.
    Switch(u32),
}

/// A place in the middle of a turn at which an actor can lose it.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    /// The same each time that the code comes to this place.
    pub(crate) place: u32,
    /// Tells this visit from every other in the turn. Never 0.
    pub(crate) mark: u32,
}

impl Checkpoint {
    /// The kinds that every build has, which fill the low bits of a place. An atomic's are 0.
    pub(crate) const ACQUIRE: u32 = 1;
    pub(crate) const SPAWN: u32 = 2;
    pub(crate) const WAKE: u32 = 3;
    pub(crate) const CALL: u32 = 4;
    pub(crate) const POLL: u32 = 5;

    pub(crate) fn is_atomic(place: u32) -> bool {
        place & 7 == 0
    }
}

/// A search strategy's part in one run.
pub(crate) trait Chooser: Send {
    /// `hint` is the rank of the last task polled for a hold, the size for a short transfer, and
    /// the number of ways for a wake or a pick.
    fn amount(&mut self, point: Point, hint: u32) -> u32;
    fn switches(&mut self, point: Point, at: Checkpoint) -> bool;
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

    fn switches(&mut self, point: Point, at: Checkpoint) -> bool {
        self.amount(point, 0) == at.mark
    }

    fn trigger(&mut self, moment: Key, _: u64, _: Millis) -> Option<Trigger> {
        self.positions.get(&moment).copied().map(Trigger::At)
    }
}

/// Holds any chooser to the profile's limits.
pub(crate) struct Choices {
    pub(crate) chooser: Box<dyn Chooser>,
    delays: Delays,
    stall_left: u32,
}

impl Choices {
    pub(crate) fn new(chooser: Box<dyn Chooser>, delays: Delays) -> Self {
        let stall_left = delays.budget;
        Self {
            chooser,
            delays,
            stall_left,
        }
    }

    /// Asks whether to depart from the plain run here, on behalf of `task`.
    pub(super) fn decide(
        &mut self,
        record: &mut Record,
        now: Millis,
        task: TaskId,
        point: Point,
        hint: u32,
    ) -> u32 {
        let limit = match point.decision {
            Decision::Hold | Decision::Preempt | Decision::Select | Decision::Switch => u32::MAX,
            Decision::Freeze if !self.delays.freezes => 0,
            Decision::Stall | Decision::Freeze => self.delays.stall.min(self.stall_left),
            Decision::Latency => self.delays.latency,
            Decision::Loss => self.delays.latency.min(2),
            Decision::Short | Decision::Wake | Decision::Pick => hint.saturating_sub(1),
        };
        if limit == 0 {
            return 0;
        }
        let amount = self.chooser.amount(point, hint).min(limit);
        if amount == 0 {
            return 0;
        }
        if matches!(point.decision, Decision::Stall | Decision::Freeze) {
            self.stall_left -= amount;
        }
        record.plan.choices.push(Choice::Depart { point, amount });
        if record.is_detailed {
            describe(record, now, task, point.decision, amount, hint);
        }
        amount
    }
}

fn describe(
    record: &mut Record,
    now: Millis,
    task: TaskId,
    decision: Decision,
    amount: u32,
    hint: u32,
) {
    let (who, time) = (record.task_name(task), time(amount.into()));
    let (kind, text) = match decision {
        Decision::Hold | Decision::Pick => (EventKind::Hold, format!("{who} lets others go first")),
        Decision::Stall => (EventKind::Stall, format!("{who} stalls for {time}")),
        Decision::Freeze => (EventKind::Freeze, format!("the node freezes for {time}")),
        Decision::Preempt | Decision::Switch => {
            (EventKind::Preempt, format!("{who} yields at an await"))
        }
        Decision::Latency => (EventKind::Latency, format!("delivery takes {time}")),
        Decision::Short => (EventKind::Short, format!("moves {amount} of {hint} bytes")),
        Decision::Wake => (EventKind::Hold, format!("{who} wakes a later waiter")),
        Decision::Select => (
            EventKind::Hold,
            format!("{who} tries its select! in another order"),
        ),
        Decision::Loss if amount == 1 => (EventKind::Loss, "the datagram is lost".into()),
        Decision::Loss => (EventKind::Loss, "the datagram arrives twice".into()),
    };
    if let Some(event) = record.log(now, task, kind, |_| text) {
        let is_timed = matches!(
            decision,
            Decision::Stall | Decision::Freeze | Decision::Latency
        );
        (event.choice, event.lasts) = (true, is_timed.then_some(amount.into()));
    }
}
