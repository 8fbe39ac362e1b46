//! The stop as a signal: which one, when, and to whom.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_os::Signal;

use super::{Next, World};
use crate::trace::{ActorId, EventKind, Millis, NodeId};

#[derive(Default)]
pub(crate) struct Signals {
    /// Nodes that have set a handler and not yet had the stop: for which signal, and on which actor.
    listeners: BTreeMap<NodeId, (Signal, Option<ActorId>)>,
    /// Nodes that look at their `Stop`.
    watchers: BTreeSet<NodeId>,
    /// Nodes that a signal has woken.
    told: BTreeSet<NodeId>,
    is_delivering: bool,
    /// The step of the last offer, and how many signals have been offered since.
    offers: (u64, usize),
}

impl Signals {
    pub(super) fn woke(&mut self, node: NodeId) {
        if self.is_delivering {
            self.told.insert(node);
        }
    }

    pub(super) fn delivered(&mut self) {
        self.is_delivering = false;
    }
}

impl World {
    pub(crate) fn watches_stop(&mut self) {
        self.signals.watchers.insert(self.current_node());
    }

    pub(crate) fn listens_for(&mut self, signal: Signal) {
        let (node, actor) = (self.current_node(), self.turns.running);
        if signal == Signal::TERMINATE {
            self.signals.listeners.insert(node, (signal, actor));
        } else if signal == Signal::INTERRUPT {
            self.signals
                .listeners
                .entry(node)
                .or_insert((signal, actor));
        }
    }

    /// Signals a node that has set a handler, once the stop has come.
    pub(super) fn signal_the_stop(&mut self) -> Option<Next> {
        self.pacing.stopped_at?;
        let (&node, &(signal, actor)) = self.signals.listeners.first_key_value()?;
        // The handler is set a little before anything listens to it.
        if actor.is_some_and(|actor| self.scheduler.actors[actor].interrupted_at.is_some()) {
            return None;
        }
        // One stop is one signal: a server may take a second as an order to quit at once.
        let is_new = self.signals.told.insert(node);
        self.signals.listeners.remove(&node);
        is_new.then(|| self.deliver(signal))
    }

    /// A handler is set once in a process, so the lab cannot see a later server start to listen.
    /// One that shows no other way to hear of the stop is offered each signal until one wakes it.
    /// `due` is when anything else will next happen.
    pub(super) fn offer_signals(&mut self, due: Option<Millis>) -> Option<Next> {
        let patience = self.pacing.stopped_at? + self.rules.stop_within / 2;
        let (servers, signals) = (&self.tasks.running_servers, &mut self.signals);
        let is_told = |node| signals.told.contains(node);
        let is_deaf = servers
            .keys()
            .any(|node| !signals.watchers.contains(node) && !is_told(node));
        // All share one handler, so a server that is draining would hear a second signal.
        let can_wait = servers.keys().any(is_told) && due.is_some_and(|due| due < patience);
        if !is_deaf || can_wait {
            return None;
        }
        if signals.offers.0 != self.record.step_count {
            signals.offers = (self.record.step_count, 0);
        }
        let signal = *[Signal::TERMINATE, Signal::INTERRUPT].get(signals.offers.1)?;
        signals.offers.1 += 1;
        Some(self.deliver(signal))
    }

    fn deliver(&mut self, signal: Signal) -> Next {
        (self.signals.is_delivering, self.turns.by_moment) = (true, true);
        Next::Deliver(signal)
    }

    /// The signal of `Next::Deliver` has a handler, which is about to be called.
    pub(crate) fn signalled(&mut self, signal: Signal) {
        self.turns.epoch += 1;
        self.scheduler.sharing.barrier(signal.0 as u64);
        let server = self.tasks.running_servers.keys().next();
        let name = if signal == Signal::TERMINATE {
            "SIGTERM"
        } else {
            "SIGINT"
        };
        self.log(
            server.map_or(0, |&node| self.record.nodes[node].root),
            EventKind::Signal,
            |_| format!("gets {name}"),
        );
    }
}
