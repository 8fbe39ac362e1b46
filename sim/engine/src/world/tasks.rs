//! The births and deaths of nodes, tasks and threads.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Deed, World};
use crate::sched::{Body, Touch};
use crate::trace::{
    ActorId, EventKind, Form, Key, Millis, Mishap, Node, NodeId, NodeState, Panicked, Role, Site,
    Task, TaskId,
};

#[derive(Default)]
pub(crate) struct Tasks {
    /// The task on whose behalf code is running. Between turns, the last one that ran.
    pub(crate) current: TaskId,
    /// A node's own task, between its creation and its spawn.
    pub(crate) next_root: Option<TaskId>,
    /// For each task, its lane or thread. A guest has neither.
    pub(crate) actors: Vec<Option<ActorId>>,
    /// Each running server, and the charged time at which it began.
    pub(crate) running_servers: BTreeMap<NodeId, Millis>,
    /// The charged time of the last server's return.
    pub(super) last_return: Millis,
    pub(super) peak: usize,
    alive: usize,
    keys: FxHashSet<Key>,
}

impl World {
    pub(crate) fn current_node(&self) -> NodeId {
        self.record.tasks[self.tasks.current].node
    }

    /// A key for the next thing that the current task creates.
    pub(crate) fn fresh_key(&mut self) -> Key {
        let task = &mut self.record.tasks[self.tasks.current];
        loop {
            let key = task.key.child(task.offspring);
            task.offspring += 1;
            if key > Key::SCENARIO && self.tasks.keys.insert(key) {
                return key;
            }
        }
    }

    pub(crate) fn add_node(&mut self, name: &str, role: Role, site: Site) -> NodeId {
        let id = self.record.nodes.len();
        self.record.nodes.push(Node {
            name: name.to_owned(),
            role,
            root: self.record.tasks.len(),
            host: *self.kernel.names.hosts.entry(name.to_owned()).or_insert(id),
            state: NodeState::Running,
            must_finish: false,
            error: None,
        });
        if role == Role::Server {
            self.tasks
                .running_servers
                .insert(id, self.scheduler.clock.charged());
        }
        let key = if id == 0 {
            Key::SCENARIO
        } else {
            self.fresh_key()
        };
        self.add_task(key, id, None, site, Form::Task);
        id
    }

    /// A child of the current task. With `is_aside`, it takes no key from that task's other tasks.
    pub(crate) fn add_child(&mut self, site: Site, form: Form, is_aside: bool) -> TaskId {
        let (parent, node) = (self.tasks.current, self.current_node());
        let key = if is_aside {
            self.record.side_key(parent)
        } else {
            self.fresh_key()
        };
        let id = self.add_task(key, node, Some(parent), site, form);
        self.did(Deed::Spawn, site.digest());
        let is_root = self.record.nodes[node].root == parent;
        let event = self.log(parent, EventKind::Spawn, |record| match is_root {
            true => format!("spawns {}", record.task_name(id)),
            false => format!(
                "{} spawns {}",
                record.task_name(parent),
                record.task_name(id)
            ),
        });
        if let Some(event) = event {
            event.target = Some(id);
            self.kernel.adopt_reads(parent, id);
        }
        id
    }

    fn add_task(
        &mut self,
        key: Key,
        node: NodeId,
        parent: Option<TaskId>,
        site: Site,
        form: Form,
    ) -> TaskId {
        self.record.tasks.push(Task::new(
            key,
            node,
            parent,
            site,
            form,
            self.scheduler.clock.now,
        ));
        self.tasks.actors.push(None);
        self.tasks.alive += 1;
        self.tasks.peak = self.tasks.peak.max(self.tasks.alive);
        self.touch_node(node, Touch::Read);
        self.record.tasks.len() - 1
    }

    /// Gives `task` a thread's actor, and queues it.
    pub(crate) fn add_thread(&mut self, task: TaskId) -> ActorId {
        let Task { node, key, .. } = self.record.tasks[task];
        let id = self.scheduler.add(node, Body::Thread);
        let actor = &mut self.scheduler.actors[id];
        (actor.task, actor.key) = (task, key);
        self.tasks.actors[task] = Some(id);
        self.scheduler.enqueue(&mut self.record, id, false);
        id
    }

    /// Does nothing if it has ended already.
    pub(crate) fn task_ended(&mut self, id: TaskId) {
        let (now, charged) = (self.now(), self.scheduler.clock.charged());
        let interrupted_at = self
            .turns
            .running
            .and_then(|actor| self.scheduler.actors[actor].interrupted_at);
        if self.record.tasks[id].ended_at.is_some() {
            return;
        }
        self.did(Deed::End, 0);
        let task = &mut self.record.tasks[id];
        let (node, Node { root, state, .. }) = (task.node, &self.record.nodes[task.node]);
        task.ended_at = Some(now);
        self.tasks.alive -= 1;
        match *state {
            _ if *root == id => return self.node_ended(node, NodeState::Failed),
            NodeState::Crashed => return,
            // On several threads, a task says that it is done an instant before it is.
            NodeState::Returned { step, .. } if interrupted_at.is_some_and(|at| at < step) => {}
            NodeState::Returned { charged: then, .. } => task.late_by = Some(charged - then),
            NodeState::Running | NodeState::Failed => {}
        }
        self.touch_node(node, Touch::Read);
        self.log(id, EventKind::End, |record| {
            format!("{} ends", record.task_name(id))
        });
    }

    /// Does nothing if the node has ended already.
    pub(super) fn node_ended(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.record.nodes[id];
        if node.state == NodeState::Running {
            node.state = state;
            self.turns.is_spoiled |= id == 0 && state == NodeState::Failed;
            if self.tasks.running_servers.remove(&id).is_some() {
                self.tasks.last_return = self.scheduler.clock.charged();
            }
        }
    }

    pub(crate) fn node_returned(&mut self, id: NodeId, result: Result<(), String>) {
        let Node { role, root, .. } = self.record.nodes[id];
        let (charged, step) = (self.scheduler.clock.charged(), self.record.step_count);
        if role != Role::Scenario || result.is_err() {
            self.log(root, EventKind::Return, |record| {
                let is_alive = |&task: &TaskId| {
                    record.tasks[task].node == id && record.tasks[task].ended_at.is_none()
                };
                let mut alive = (root + 1..record.tasks.len())
                    .filter(|task| role == Role::Server && is_alive(task));
                match (&result, alive.next(), alive.count()) {
                    (Err(error), ..) => format!("returns Err({error})"),
                    (Ok(()), None, _) => "returns".into(),
                    (Ok(()), Some(task), 0) => format!("returns; {} alive", record.task_name(task)),
                    (Ok(()), Some(_), more) => format!("returns; {} tasks alive", more + 1),
                }
            });
        }
        self.touch_node(id, Touch::Write);
        let mut state = NodeState::Returned { charged, step };
        match result {
            Ok(()) => {}
            Err(error) if role == Role::Client => self.record.nodes[id].error = Some(error),
            Err(error) => {
                state = NodeState::Failed;
                self.record.mishaps.push(Mishap::Error(root, error));
            }
        }
        self.node_ended(id, state);
    }

    pub(crate) fn task_panicked(&mut self, task: TaskId, panic: Panicked) {
        if !std::mem::replace(&mut self.record.tasks[task].panicked, true) {
            self.log(task, EventKind::Panic, |record| {
                format!("{} PANICS", record.task_name(task))
            });
            self.record.mishaps.push(Mishap::Panic(task, panic));
        }
    }

    /// Takes effect once the current turn is over.
    pub(crate) fn crash(&mut self, id: NodeId) {
        if self.record.nodes[id].state != NodeState::Crashed {
            self.log(self.record.nodes[id].root, EventKind::Crash, |_| {
                "CRASH".into()
            });
            self.touch_node(id, Touch::Write);
            self.turns.crashes.push(id);
        }
    }

    /// The current task has set a timer on `lane`, if on any.
    pub(crate) fn timer_set(&mut self, lane: Option<ActorId>, duration: Millis) {
        // Only its order of size, as a stall changes what is left of an interval.
        self.did(Deed::Timer, duration.leading_zeros().into());
        let deadline = self.now().saturating_add(duration);
        let (count, latest) = &mut self.record.tasks[self.tasks.current].timers;
        (*count, *latest) = (count.saturating_add(1), deadline);
        if let Some(lane) = lane {
            self.lanes.timer_set(lane, deadline);
        }
    }
}
