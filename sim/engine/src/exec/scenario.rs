//! What a scenario can ask of its run. Once the run is over, each of these does nothing.

use std::sync::Arc;

use lastorders_format::plan::{Key, ShrinkPath};

use super::latch::Latch;
use super::run::Run;
use crate::trace::{Fate, Input, LineKind, MomentId, NodeId, Role, Site, TaskId, fold, hash};

/// A promise that is still owed.
#[derive(Debug)]
pub struct Promised(u64);

impl Run {
    /// Adds a node, and acts as its own task until [`act_as`](Self::act_as). Returns the node, that
    /// task and the caller.
    pub fn add_node(&self, name: &str, role: Role, site: Site) -> Option<(NodeId, TaskId, TaskId)> {
        self.with_machine(|machine| {
            let node = machine.add_node(name, role, site);
            let root = machine.record().nodes[node].root;
            let caller = machine.current();
            machine.act_as(root);
            (node, root, caller)
        })
    }

    /// Goes back to acting as `task`.
    pub fn act_as(&self, task: TaskId) {
        self.locked(|state| state.machine.act_as(task));
    }

    /// The next spawn is that of a node's own task.
    pub fn expect_root(&self, task: TaskId) {
        self.locked(|state| state.machine.expect_root(task));
    }

    /// A node's own task has returned.
    pub fn node_returned(&self, node: NodeId, result: Result<(), String>) {
        self.locked(|state| {
            state.machine.node_returned(node, result);
            state.evidence.node_returned(&state.machine, node);
        });
    }

    /// The name that the node was given.
    pub fn node_name(&self, node: NodeId) -> Option<String> {
        self.with_machine(|machine| machine.record().nodes[node].name.clone())
    }

    /// Which signal the calling task's node, a program that can take either, gets for its stop.
    pub fn stop_signal(&self) -> Option<lastorders_os::Signal> {
        self.with_machine(|machine| machine.stop_signal(machine.current_node()))
    }

    /// Makes it a hang if the node has not returned when the run ends.
    pub fn must_finish(&self, node: NodeId) {
        self.with_machine(|machine| machine.record_mut().nodes[node].must_finish = true);
    }

    /// A key for the next thing that the calling task creates.
    pub fn fresh_key(&self) -> Option<Key> {
        self.with_machine(|machine| machine.fresh_key())
    }

    /// The latch that the stop fires.
    pub fn stop(&self) -> &Arc<Latch> {
        &self.stop
    }

    /// Notes that the calling task has an eye on the stop, and so needs no signal.
    pub fn watches_stop(&self) {
        self.locked(|state| state.machine.watches_stop());
    }

    /// Fires `latch` at a moment that the search chooses.
    pub fn add_moment(&self, key: Key, label: &str, latch: &Arc<Latch>) -> Option<MomentId> {
        self.with_state(|state| {
            let id = state.machine.add_moment(key, label);
            state.latches.insert(id, latch.clone());
            id
        })
    }

    /// Takes a moment out of the search, unless it has fired.
    pub fn withdraw_moment(&self, id: MomentId) {
        self.with_state(|state| {
            state.machine.withdraw_moment(id);
            state.latches.remove(&id)
        });
    }

    /// Makes a promise on behalf of the calling task.
    pub fn promise(&self, label: &str, site: Site) -> Option<Promised> {
        self.with_machine(|machine| Promised(machine.promise(label, site)))
    }

    /// The promise is no longer owed, for the reason that `verb` gives.
    pub fn settle(&self, Promised(number): Promised, verb: &str) {
        self.with_machine(|machine| machine.settle_promise(number, verb));
    }

    /// The promise can no longer be kept.
    pub fn break_promise(&self, Promised(number): Promised) {
        let fate = match std::thread::panicking() {
            true => Fate::DroppedByPanic,
            false => Fate::Dropped(self.now()),
        };
        self.with_machine(|machine| machine.break_promise(number, fate));
    }

    /// Runs `check` when all is quiet.
    pub fn at_end(&self, site: Site, check: Box<dyn FnOnce() + Send>) {
        // If the run is over, the check must be dropped outside its lock.
        let mut unused = Some((site, check));
        self.with_state(|state| state.at_end.extend(unused.take()));
    }

    /// Keeps `value` from being dropped before the run is over.
    pub fn keep(&self, value: Box<dyn Send>) {
        let mut unused = Some(value);
        self.with_state(|state| state.kept.extend(unused.take()));
    }

    /// The run has got to a state that matters.
    pub fn reach(&self, label: &str) {
        self.with_machine(|machine| machine.reach(label));
    }

    /// Fails the search if no run reaches `label`.
    pub fn must_reach(&self, label: &str) {
        self.with_machine(|machine| machine.record_mut().must_reach.push(label.to_owned()));
    }

    /// Adds a line to the timeline.
    pub fn note(&self, text: String) {
        self.with_machine(|machine| {
            machine.log(machine.current(), LineKind::Note, |_| text);
        });
    }

    /// The key and seed of the next input, and the moves that shrink it.
    pub fn next_input(&self) -> Option<(Key, u64, ShrinkPath)> {
        self.with_machine(|machine| {
            let key = machine.fresh_key();
            let plan = &machine.record().plan;
            let shrunk = plan.shrunk_inputs.iter().find(|(of, _)| *of == key);
            let path = shrunk.map(|(_, path)| path.clone()).unwrap_or_default();
            (key, fold(plan.input_seed, key.0.into()), path)
        })
    }

    /// Notes the input that was drawn, and whether its last move could not be made.
    pub fn input_drawn(&self, key: Key, site: Site, value: String, exhausted: bool) {
        self.with_machine(|machine| {
            let record = machine.record_mut();
            record.digest = fold(record.digest, hash(value.as_bytes()));
            record.inputs.push(Input {
                key,
                site,
                value,
                exhausted,
            });
        });
    }

    /// Ends the run with no verdict, since the code has done what the lab cannot control.
    pub fn escape(&self, headline: &str, advice: &str) {
        self.locked(|state| state.machine.escaped(0, headline, advice, None));
    }
}
