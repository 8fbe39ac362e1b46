//! The stop as a signal: which one, when, and to whom.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_os::Signal;

use super::{Machine, Next};
use crate::trace::{ActorId, LineKind, Millis, NodeId, Object, Operation, STOP};

#[derive(Default)]
pub(super) struct Signals {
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

impl Machine {
    pub(crate) fn watches_stop(&mut self) {
        self.signals.watchers.insert(self.current_node());
    }

    pub(crate) fn listens_for(&mut self, signal: Signal) {
        let (node, actor) = (self.current_node(), self.actors.running());
        self.touch(Object::Moment(STOP), Operation::Read);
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
        self.pacing.stopped_at()?;
        let (&node, &(signal, actor)) = self.signals.listeners.first_key_value()?;
        // The handler is set a little before anything listens to it.
        if actor.is_some_and(|actor| self.actors[actor].interrupted_at.is_some()) {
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
        let patience = self.pacing.stopped_at()? + self.rules.stop_within / 2;
        let servers = Vec::from_iter(self.tasks.running_servers().map(|(node, _)| node));
        let signals = &mut self.signals;
        let is_told = |node| signals.told.contains(node);
        let is_deaf = servers
            .iter()
            .any(|node| !signals.watchers.contains(node) && !is_told(node));
        // All share one handler, so a server that is draining would hear a second signal.
        let can_wait = servers.iter().any(is_told) && due.is_some_and(|due| due < patience);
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
        self.signals.is_delivering = true;
        self.chores.begin_moment();
        // A plan could not tell a landing after this from one before it.
        self.moments.move_to(None);
        Next::Deliver(signal)
    }

    /// The signal of `Next::Deliver` has a handler, which is about to be called.
    pub(crate) fn signalled(&mut self, signal: Signal) {
        self.touch(Object::Everything, Operation::Write);
        let server = self.tasks.running_servers().next();
        let name = if signal == Signal::TERMINATE {
            "SIGTERM"
        } else {
            "SIGINT"
        };
        self.log(
            server.map_or(0, |(node, _)| self.record.nodes[node].root),
            LineKind::Signal,
            |_| format!("gets {name}"),
        );
    }
}
