//! The two queues of a run: what is ready now, and what is due later.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use crate::trace::{ActorId, Millis};

/// A place in the ready queue. Lowest goes first, so with every rank 0 it is first in, first out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub(crate) rank: u32,
    /// False for a task woken by a moment, which is what lands the moment at a given step.
    pub(crate) ordinary: bool,
    pub(crate) arrival: u64,
    pub(crate) actor: ActorId,
}

#[derive(Clone, Copy)]
pub(crate) enum Due {
    /// An actor's timer or sleep. It is stale unless the actor still expects it at this time.
    Timer(ActorId),
    /// The end of a stall.
    Resume(Turn),
    /// Something in flight arrives. The number is the kernel's.
    Delivery(u64),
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
pub(crate) struct Agenda {
    ready: BinaryHeap<Reverse<Turn>>,
    later: BinaryHeap<Entry>,
    arrivals: u64,
}

impl Agenda {
    pub(crate) fn arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(crate) fn make_ready(&mut self, turn: Turn) {
        self.ready.push(Reverse(turn));
    }

    pub(crate) fn first_ready(&self) -> Option<Turn> {
        self.ready.peek().map(|first| first.0)
    }

    pub(crate) fn pop_ready(&mut self) -> Option<Turn> {
        self.ready.pop().map(|first| first.0)
    }

    pub(crate) fn ready_in_order(&self) -> Vec<Turn> {
        let mut ready: Vec<_> = self.ready.iter().map(|turn| turn.0).collect();
        ready.sort_unstable();
        ready
    }

    pub(crate) fn bring_forward(&mut self, actor: ActorId) {
        self.ready.retain(|turn| turn.0.actor != actor);
        self.make_ready(Turn {
            rank: 0,
            ordinary: false,
            arrival: 0,
            actor,
        });
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Ends every hold, so that a spinning task cannot starve the one that it waits for.
    pub(crate) fn forget_ranks(&mut self) {
        let level = |Reverse(turn)| Reverse(Turn { rank: 0, ..turn });
        self.ready = self.ready.drain().map(level).collect();
    }

    pub(crate) fn schedule(&mut self, at: Millis, due: Due) {
        let order = Reverse((at, self.arrival()));
        self.later.push(Entry { order, due });
    }

    pub(crate) fn first_due(&self) -> Option<(Millis, Due)> {
        self.later.peek().map(|first| (first.order.0.0, first.due))
    }

    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<(Millis, Due)> {
        let (at, _) = self.first_due().filter(|(at, _)| *at <= now)?;
        self.later.pop().map(|entry| (at, entry.due))
    }
}
