//! Holds any strategy to the run's limits, and records where it departs from the plain run.

use lastorders_format::text::time;

use super::strategy::{Checkpoint, Offer, Pick, Strategy};
use crate::trace::{Choice, Decision, Delays, Key, LineKind, Millis, Point, Record, TaskId, fold};

pub(super) struct Chooser {
    strategy: Box<dyn Strategy>,
    delays: Delays,
    /// How many wakes have had more than one way to go.
    contests: u32,
    /// How many choices the record's lead-up covers.
    led_up_to: usize,
}

impl Chooser {
    pub(super) fn new(strategy: Box<dyn Strategy>, delays: Delays) -> Self {
        Self {
            strategy,
            delays,
            contests: 0,
            led_up_to: 0,
        }
    }

    pub(super) fn delays(&self) -> Delays {
        self.delays
    }

    pub(super) fn reorders(&self) -> bool {
        self.strategy.reorders()
    }

    pub(super) fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        self.strategy.pick(offer)
    }

    /// The point of the next wake that has a choice of waiters.
    pub(super) fn next_contest(&mut self) -> Point {
        self.contests += 1;
        Point {
            decision: Decision::Wake,
            key: Key::STOP,
            nth: self.contests - 1,
        }
    }

    pub(super) fn switches(&mut self, record: &mut Record, point: Point, at: Checkpoint) -> bool {
        let switches = self.strategy.switches(point, at);
        if switches {
            let amount = at.mark;
            record.plan.choices.push(Choice::Depart { point, amount });
        }
        switches
    }

    /// `size` is that of a transfer, the number of waiters, or what is left of the stall budget.
    pub(super) fn decide(
        &mut self,
        record: &mut Record,
        now: Millis,
        task: TaskId,
        point: Point,
        size: u32,
    ) -> u32 {
        let limit = match point.decision {
            Decision::Hold | Decision::Preempt | Decision::Select => u32::MAX,
            Decision::Freeze if !self.delays.freezes => 0,
            Decision::Stall | Decision::Freeze => self.delays.stall.min(size),
            Decision::Latency => self.delays.latency.min(size),
            Decision::Loss => self.delays.latency.min(2),
            Decision::Short | Decision::Wake | Decision::Strand | Decision::Signal => {
                size.saturating_sub(1)
            }
            Decision::Power => size + 1,
            Decision::Switch | Decision::Pick => 0,
        };
        if limit == 0 {
            return 0;
        }
        let amount = self.strategy.amount(point, size).min(limit);
        if amount > 0 {
            record.plan.choices.push(Choice::Depart { point, amount });
            if record.is_detailed {
                describe(record, now, task, point.decision, amount, size);
            }
        }
        amount
    }

    /// Call as a step begins, to keep the digest of the run up to its last choice.
    pub(super) fn lead_up(&mut self, record: &mut Record) {
        if self.led_up_to < record.plan.choices.len() {
            self.led_up_to = record.plan.choices.len();
            record.lead_up = fold(record.digest, record.tasks.len() as u64);
        }
    }
}

fn describe(
    record: &mut Record,
    now: Millis,
    task: TaskId,
    decision: Decision,
    amount: u32,
    size: u32,
) {
    let (who, time) = (record.task_name(task), time(amount.into()));
    let (kind, text) = match decision {
        Decision::Hold | Decision::Pick => (LineKind::Hold, format!("{who} lets others go first")),
        Decision::Stall => (LineKind::Stall, format!("{who} stalls for {time}")),
        Decision::Freeze => (LineKind::Freeze, format!("the node freezes for {time}")),
        Decision::Preempt | Decision::Switch => {
            (LineKind::Preempt, format!("{who} yields at an await"))
        }
        Decision::Latency => (LineKind::Latency, format!("delivery takes {time}")),
        Decision::Short => (LineKind::Short, format!("moves {amount} of {size} bytes")),
        Decision::Wake => (LineKind::Hold, format!("{who} wakes a later waiter")),
        Decision::Select => (
            LineKind::Hold,
            format!("{who} tries its select! in another order"),
        ),
        Decision::Loss if amount == 1 => (LineKind::Loss, "the datagram is lost".into()),
        Decision::Loss => (LineKind::Loss, "the datagram arrives twice".into()),
        // The kernel says what was lost.
        Decision::Power => return,
        Decision::Signal => (LineKind::Moment, "the stop comes as SIGINT".into()),
        Decision::Strand => (
            LineKind::Hold,
            format!("{who} waits in the LIFO slot of a blocked worker, where no other can take it"),
        ),
    };
    if let Some(line) = record.log(now, task, kind, |_| text) {
        line.choice = true;
        if matches!(
            decision,
            Decision::Stall | Decision::Freeze | Decision::Latency
        ) {
            line.lasts = Some(amount.into());
        }
    }
}
