//! The births and deaths of nodes, tasks and threads.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::actors::{Actor, Body};
use super::{Activity, Machine, Next};
use crate::trace::{
    ActorId, Form, Key, Lifespan, LineKind, Millis, Mishap, Node, NodeId, NodeState, Object,
    Operation, Panicked, ProcessId, Role, Site, Task, TaskId,
};

#[derive(Default)]
pub(super) struct Tasks {
    /// The task on whose behalf code is running. Between turns, the last one that ran.
    current: TaskId,
    /// A node's own task, between its creation and its spawn.
    next_root: Option<TaskId>,
    /// For each task, its lane or thread. A guest has neither.
    actors: Vec<Option<ActorId>>,
    /// A task that has lost its turn in the middle of a poll that no other task may interrupt.
    mid_poll: Option<ActorId>,
    /// Those that have lost it at a call on a file, which only tasks of other nodes may interrupt.
    at_a_file: Vec<(ActorId, NodeId)>,
    /// The first node of each name.
    hosts: FxHashMap<String, NodeId>,
    /// Each running server, and the charged time at which it began.
    running_servers: BTreeMap<NodeId, Millis>,
    crashed: Vec<NodeId>,
    last_return: Millis,
    peak: usize,
    alive: usize,
    keys: FxHashSet<Key>,
}

impl Tasks {
    /// Each, with the charged time at which it began.
    pub(super) fn running_servers(&self) -> impl Iterator<Item = (NodeId, Millis)> {
        self.running_servers
            .iter()
            .map(|(&node, &began)| (node, began))
    }

    /// The charged time of the last server's return.
    pub(super) fn last_return(&self) -> Millis {
        self.last_return
    }

    /// The most that were alive at once.
    pub(super) fn peak(&self) -> usize {
        self.peak
    }

    pub(super) fn has_crashed(&self, node: NodeId) -> bool {
        self.crashed.contains(&node)
    }

    pub(super) fn place(&mut self, task: TaskId, actor: ActorId) {
        self.actors[task] = Some(actor);
    }

    pub(super) fn mid_poll(&self) -> Option<ActorId> {
        self.mid_poll
    }

    pub(super) fn interrupt_poll(&mut self, actor: ActorId) {
        self.mid_poll = Some(actor);
    }

    pub(super) fn interrupt_at_a_file(&mut self, actor: ActorId, node: NodeId) {
        self.at_a_file.push((actor, node));
    }

    /// Whether a ready actor may have a turn, given those that are in the middle of a poll.
    pub(super) fn lets_run(&self, id: ActorId, actor: &Actor) -> bool {
        let is_in_the_way = |&(other, node): &(ActorId, NodeId)| other != id && node == actor.node;
        let is_excluded = self.mid_poll.is_some_and(|sole| sole != id)
            || self.at_a_file.iter().any(is_in_the_way);
        !(is_excluded && actor.body == Body::Lane) && actor.stranded_by.is_none()
    }

    pub(super) fn end_poll(&mut self) {
        self.at_a_file.clear();
        self.mid_poll = None;
    }

    pub(super) fn begin_turn(&mut self, actor: ActorId, task: TaskId) {
        self.current = task;
        self.at_a_file.retain(|&(other, _)| other != actor);
        self.mid_poll.take_if(|interrupted| *interrupted == actor);
    }
}

impl Machine {
    pub(crate) fn current(&self) -> TaskId {
        self.tasks.current
    }

    /// From now on, code runs on behalf of `task`.
    pub(crate) fn act_as(&mut self, task: TaskId) {
        self.tasks.current = task;
    }

    pub(crate) fn current_node(&self) -> NodeId {
        self.record.tasks[self.tasks.current].node
    }

    pub(crate) fn current_process(&self) -> ProcessId {
        self.record.tasks[self.tasks.current].process
    }

    pub(crate) fn live_tasks_of(&self, process: ProcessId) -> impl Iterator<Item = TaskId> {
        self.record
            .tasks_of(process)
            .filter(|&task| self.record.tasks[task].ended_at.is_none())
    }

    /// Whether the node has crashed, or will once the current turn is over.
    pub(crate) fn has_died(&self, node: NodeId) -> bool {
        self.tasks.has_crashed(node) || self.chores.crashes.contains(&node)
    }

    /// Acts for the node of `lane`, whose tasks are about to be dropped.
    pub(crate) fn act_for_node_of(&mut self, lane: ActorId) {
        let node = self.actors[lane].node;
        if self.current_node() != node || self.current_process() > 0 {
            self.act_as(self.record.nodes[node].root);
        }
    }

    /// The first node that had the name of the current one.
    pub(crate) fn current_host(&self) -> NodeId {
        self.record.host_of(self.tasks.current)
    }

    /// The first node of each name.
    pub(crate) fn hosts(&self) -> &FxHashMap<String, NodeId> {
        &self.tasks.hosts
    }

    /// The lane or thread of `task`. A guest has neither.
    pub(crate) fn actor_of(&self, task: TaskId) -> Option<ActorId> {
        self.tasks.actors[task]
    }

    /// The next spawn is that of a node's own task.
    pub(crate) fn expect_root(&mut self, task: TaskId) {
        self.tasks.next_root = Some(task);
    }

    pub(crate) fn expects_root(&self) -> bool {
        self.tasks.next_root.is_some()
    }

    /// The node's own task that is expected, or else a new child of the current task. With
    /// `is_aside`, that takes no key from the current task's other tasks.
    pub(crate) fn spawn(&mut self, site: Site, form: Form, is_aside: bool) -> TaskId {
        let root = self.tasks.next_root.take();
        root.unwrap_or_else(|| self.add_child(site, form, is_aside))
    }

    /// Makes `actor` stand for `task`, from its first turn on.
    pub(super) fn assign(&mut self, id: ActorId, task: TaskId) {
        self.tasks.place(task, id);
        let actor = &mut self.actors[id];
        actor.task = task;
        actor.key = self.record.tasks[task].key;
        actor.turns = 0;
    }

    /// A key for the next thread or socket of the current task.
    pub(crate) fn side_key(&mut self) -> Key {
        self.record.side_key(self.tasks.current)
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
            host: *self.tasks.hosts.entry(name.to_owned()).or_insert(id),
            state: NodeState::Running,
            must_finish: false,
            error: None,
        });
        if role == Role::Server {
            self.tasks.running_servers.insert(id, self.clock.charged());
        }
        let key = if id == 0 {
            Key::SCENARIO
        } else {
            self.fresh_key()
        };
        self.add_task(key, id, None, site, Form::Task);
        id
    }

    fn add_child(&mut self, site: Site, form: Form, is_aside: bool) -> TaskId {
        let (parent, node) = (self.tasks.current, self.current_node());
        let key = if is_aside {
            self.record.side_key(parent)
        } else {
            self.fresh_key()
        };
        let id = self.add_task(key, node, Some(parent), site, form);
        self.did(Activity::Spawn, site.digest());
        let is_root = self.record.nodes[node].root == parent;
        let event = self.log(parent, LineKind::Spawn, |record| match is_root {
            true => format!("spawns {}", record.task_name(id)),
            false => format!(
                "{} spawns {}",
                record.task_name(parent),
                record.task_name(id)
            ),
        });
        if let Some(event) = event {
            event.target = Some(id);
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
        self.record
            .tasks
            .push(Task::new(key, node, parent, site, form, self.clock.now()));
        self.tasks.actors.push(None);
        self.tasks.alive += 1;
        self.tasks.peak = self.tasks.peak.max(self.tasks.alive);
        self.touch_node(node, Operation::Read);
        self.record.tasks.len() - 1
    }

    /// Only a node that is judged by what it leaves behind cares who ends before it does.
    fn touch_node(&mut self, node: NodeId, operation: Operation) {
        let is_judged = self.record.nodes[node].role == Role::Server
            || self.record.policy.lifespan == Lifespan::UntilRootSettles;
        if is_judged {
            self.touch(Object::Node(node), operation);
        }
    }

    /// Does nothing if it has ended already.
    pub(crate) fn task_ended(&mut self, id: TaskId) {
        let (now, charged) = (self.now(), self.clock.charged());
        let interrupted_at = self
            .actors
            .running()
            .and_then(|actor| self.actors[actor].interrupted_at);
        if self.record.tasks[id].ended_at.is_some() {
            return;
        }
        self.did(Activity::End, 0);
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
        self.touch_node(node, Operation::Read);
        // The kernel tells how a process ends.
        if self.record.tasks[id].process == 0 {
            self.log(id, LineKind::End, |record| {
                format!("{} ends", record.task_name(id))
            });
        }
    }

    /// Does nothing if the node has ended already.
    fn node_ended(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.record.nodes[id];
        if node.state == NodeState::Running {
            node.state = state;
            if id == 0 && state == NodeState::Failed {
                self.spoil();
            }
            if self.tasks.running_servers.remove(&id).is_some() {
                self.tasks.last_return = self.clock.charged();
            }
        }
    }

    pub(crate) fn node_returned(&mut self, id: NodeId, result: Result<(), String>) {
        let Node { role, root, .. } = self.record.nodes[id];
        if self.has_died(id) {
            return;
        }
        let (charged, step) = (self.clock.charged(), self.record.step_count);
        if role != Role::Scenario || result.is_err() {
            self.log(root, LineKind::Return, |record| {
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
        self.touch_node(id, Operation::Write);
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
            self.log(task, LineKind::Panic, |record| {
                format!("{} PANICS", record.task_name(task))
            });
            self.record.mishaps.push(Mishap::Panic(task, panic));
        }
    }

    /// The current task's node has died under it, so that however it now ends is no fault.
    pub(crate) fn excuse(&mut self) {
        self.record.tasks[self.tasks.current].panicked = true;
    }

    /// Takes effect once the current turn is over.
    pub(crate) fn crash(&mut self, id: NodeId, how: &str) {
        if self.record.nodes[id].state != NodeState::Crashed {
            self.log(self.record.nodes[id].root, LineKind::Crash, |_| how.into());
            self.touch(Object::Everything, Operation::Cancel);
            self.chores.crashes.push(id);
        }
    }

    pub(super) fn crash_a_node(&mut self) -> Option<Next> {
        let id = self.chores.crashes.pop()?;
        self.node_ended(id, NodeState::Crashed);
        // A server that had returned stays answerable for the tasks that outlived it.
        if self.record.nodes[id].role != Role::Server {
            self.record.nodes[id].state = NodeState::Crashed;
        }
        self.tasks.crashed.push(id);
        // Those that are part-way through their work go on to their next wait, among dead sockets.
        for (_, actor) in self.actors.iter().filter(|(_, actor)| actor.node == id) {
            self.record.tasks[actor.task].panicked |= actor.interrupted_at.is_some();
        }
        self.chores.epoch += 1;
        Some(Next::Close(self.close_lanes(Some(id)), Some(id)))
    }
}
