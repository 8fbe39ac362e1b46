//! What the reference knows of each lifetime and each runner.

use lastorders_lifetime::{Outcome, Work};

use super::ops::{Body, Counts, Ending, Why};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Step {
    #[default]
    Open,
    Drain,
    Grace,
    Abort,
    WindDown,
    AbortConsumers,
    Cleanup,
    Done,
}

#[derive(Default)]
pub(super) struct Life {
    pub(super) parent: Option<usize>,
    pub(super) periods: [u64; 3],
    pub(super) step: Step,
    /// Milliseconds until the present step, or the present hook, runs out of time.
    pub(super) time_left: Option<u64>,
    pub(super) stopping: Option<Why>,
    pub(super) cancelled: Option<Why>,
    pub(super) hooks: Vec<Ending>,
    pub(super) hooks_started: Vec<usize>,
    pub(super) counts: Counts,
    /// Whether [`Op::Dispose`](super::ops::Op::Dispose) has been given its report.
    pub(super) is_read: bool,
}

impl Life {
    pub(super) fn record(&mut self, outcome: Outcome, work: Work, count: usize) {
        if count > 0 {
            *self.counts.entry((outcome, work)).or_default() += count;
        }
    }
}

pub(super) struct Worker {
    pub(super) life: usize,
    pub(super) work: Work,
    pub(super) body: Body,
    pub(super) supervised: bool,
    pub(super) vital: bool,
    pub(super) alive: bool,
}

impl Worker {
    pub(super) fn plain(life: usize, work: Work, body: Body) -> Self {
        Self {
            life,
            work,
            body,
            supervised: false,
            vital: false,
            alive: true,
        }
    }

    pub(super) fn supervised(life: usize, work: Work, body: Body, vital: bool) -> Self {
        Self {
            supervised: true,
            vital,
            ..Self::plain(life, work, body)
        }
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.alive && matches!(self.work, Work::InFlight | Work::Guard)
    }
}
