//! What is due later.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::trace::{ActorId, Millis};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    /// An actor's timer or sleep. It is stale unless the actor still expects it at this time.
    Timer(ActorId),
    /// Something in flight arrives. The number is the kernel's.
    Delivery(u64),
}

#[derive(Default)]
pub(super) struct Agenda {
    /// Of two that are due at once, the one that was scheduled first goes first.
    entries: BinaryHeap<Reverse<(Millis, u64, Due)>>,
    scheduled: u64,
}

impl Agenda {
    pub(super) fn schedule(&mut self, at: Millis, due: Due) {
        self.scheduled += 1;
        self.entries.push(Reverse((at, self.scheduled, due)));
    }

    pub(super) fn first(&self) -> Option<(Millis, Due)> {
        self.entries.peek().map(|&Reverse((at, _, due))| (at, due))
    }

    pub(super) fn pop_due(&mut self, now: Millis) -> Option<(Millis, Due)> {
        let first = self.first().filter(|(at, _)| *at <= now)?;
        self.entries.pop();
        Some(first)
    }
}
