//! The stop as a signal: which one, when, and to whom.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_os::Signal;

use super::{Machine, Next};
use crate::trace::{
    ActorId, Decision, Fate, LineKind, Millis, NodeId, Object, Operation, Point, Role, STOP,
};

/// The signals that a stop can come as.
const STOPS: [Signal; 2] = [Signal::TERMINATE, Signal::INTERRUPT];

#[derive(Default)]
pub(super) struct Signals {
    /// Nodes that have set a handler and not yet had the stop: for which signal, and on which actor.
    listeners: BTreeMap<NodeId, (Signal, Option<ActorId>)>,
    /// Those that have ever set one for SIGTERM, and for SIGINT.
    handlers: [BTreeSet<NodeId>; 2],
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
        let Some(index) = STOPS.iter().position(|&stop| stop == signal) else {
            return;
        };
        if !self
            .signals
            .handlers
            .iter()
            .any(|nodes| nodes.contains(&node))
        {
            self.kill_if_too_late(node, signal);
        }
        self.signals.handlers[index].insert(node);
        if signal == Signal::TERMINATE {
            self.signals.listeners.insert(node, (signal, actor));
        } else {
            self.signals
                .listeners
                .entry(node)
                .or_insert((signal, actor));
        }
    }

    /// A signal that came before the node's first handler would have killed it. Any program can be
    /// killed as it starts, so that counts only if the node had made a promise by then.
    fn kill_if_too_late(&mut self, node: NodeId, signal: Signal) {
        if self.is_stopped_by_a_signal(node) && self.drop_promises_of(node) {
            self.crash(
                node,
                &format!("KILLED by {signal}, for which it had no handler yet"),
            );
        }
    }

    /// The current task calls `exit(0)`. A server that a signal has told to stop stands for a whole
    /// process, so that is how it ends. Returns whether this is one.
    pub(crate) fn ends_its_node_by_exit(&mut self) -> bool {
        let node = self.current_node();
        let is_a_process = self.is_stopped_by_a_signal(node) && self.signals.told.contains(&node);
        if is_a_process {
            self.drop_promises_of(node);
            self.crash(node, "exits");
        }
        is_a_process
    }

    fn is_stopped_by_a_signal(&self, node: NodeId) -> bool {
        self.pacing.stopped_at().is_some()
            && !self.signals.watchers.contains(&node)
            && self.record.nodes[node].role == Role::Server
    }

    /// Returns whether it had any.
    fn drop_promises_of(&mut self, node: NodeId) -> bool {
        let (tasks, now) = (&self.record.tasks, self.now());
        let own = self
            .promises
            .values_mut()
            .filter(|owed| tasks[owed.task].node == node && owed.fate == Fate::Held);
        let before = self.record.owed.len();
        for owed in own {
            self.record.owed.push(crate::trace::Owed {
                label: owed.label.clone(),
                fate: Fate::Dropped(now),
                ..*owed
            });
        }
        self.record.owed.len() > before
    }

    /// Which signal a node that can take either gets for its stop.
    pub(crate) fn stop_signal(&mut self, node: NodeId) -> Signal {
        let point = Point {
            decision: Decision::Signal,
            key: self.record.tasks[self.record.nodes[node].root].key,
            nth: 0,
        };
        STOPS[self.choose(point, 2, vec![1]) as usize]
    }

    /// A child has sent the run's own process a signal.
    pub(crate) fn raise(&mut self, signal: Signal) {
        self.chores.raised.push_back(signal);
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
        let takes_either = self
            .signals
            .handlers
            .iter()
            .all(|nodes| nodes.contains(&node));
        is_new.then(|| {
            let signal = if takes_either {
                self.stop_signal(node)
            } else {
                signal
            };
            self.deliver(signal)
        })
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
        let signal = *STOPS.get(signals.offers.1)?;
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
        self.log(
            server.map_or(0, |(node, _)| self.record.nodes[node].root),
            LineKind::Signal,
            |_| format!("gets {signal}"),
        );
    }
}
