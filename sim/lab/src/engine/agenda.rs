//! The two queues of a run: what is ready now, and what is due later.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::task::Waker;

use crate::rules::Millis;

/// An index into the world's actors: a lane, or a blocking closure's thread.
pub(super) type ActorId = usize;

/// A place in the ready queue. Lowest goes first, so with every rank 0 it is first in, first out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub(super) rank: u32,
    /// False for a task woken by a moment, which is what lands the moment at a given step.
    pub(super) ordinary: bool,
    pub(super) arrival: u64,
    pub(super) actor: ActorId,
}

pub(super) enum Due {
    /// An actor's timer or sleep. It is stale unless the actor still expects it at this time.
    Timer(ActorId),
    /// The end of a stall.
    Resume(Turn),
    Wake(Waker),
}

struct Entry {
    order: Reverse<(Millis, u64)>,
    due: Due,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Entry {}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

#[derive(Default)]
pub(super) struct Agenda {
    ready: BinaryHeap<Reverse<Turn>>,
    later: BinaryHeap<Entry>,
    arrivals: u64,
}

impl Agenda {
    pub(super) fn arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(super) fn make_ready(&mut self, turn: Turn) {
        self.ready.push(Reverse(turn));
    }

    pub(super) fn first_ready(&self) -> Option<Turn> {
        self.ready.peek().map(|first| first.0)
    }

    pub(super) fn pop_ready(&mut self) {
        self.ready.pop();
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Ends every hold, so that a spinning task cannot starve the one that it waits for.
    pub(super) fn forget_ranks(&mut self) {
        let level = |Reverse(turn)| Reverse(Turn { rank: 0, ..turn });
        self.ready = self.ready.drain().map(level).collect();
    }

    pub(super) fn schedule(&mut self, at: Millis, due: Due) {
        let order = Reverse((at, self.arrival()));
        self.later.push(Entry { order, due });
    }

    pub(super) fn first_due(&self) -> Option<(Millis, &Due)> {
        self.later.peek().map(|first| (first.order.0.0, &first.due))
    }

    pub(super) fn pop_due(&mut self, now: Millis) -> Option<(Millis, Due)> {
        let (at, _) = self.first_due().filter(|(at, _)| *at <= now)?;
        self.later.pop().map(|entry| (at, entry.due))
    }
}
