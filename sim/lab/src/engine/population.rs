//! The births and deaths of nodes and tasks.

use tokio::runtime::Handle;
use tokio::task::Id;

use super::actors::{Body, NodeActors};
use super::agenda::ActorId;
use super::record::{CaveatKind, EventKind, Fault, Node, NodeId, NodeState, Role, Task, TaskId};
use super::world::World;
use crate::kind::Kind;
use crate::plan::Key;
use crate::rng::fold;
use crate::site::Site;

impl World {
    pub(super) fn add_node(&mut self, name: &str, role: Role, site: Site) -> NodeId {
        let id = self.record.nodes.len();
        self.record.nodes.push(Node {
            name: name.to_owned(),
            role,
            root: self.record.tasks.len(),
            host: *self.hosts.entry(name.to_owned()).or_insert(id),
            state: NodeState::Running,
        });
        self.actors.by_node.push(NodeActors::default());
        if role == Role::Server {
            self.running_servers.insert(id, self.charged());
        }
        self.add_task(id, None, site);
        id
    }

    fn add_task(&mut self, node: NodeId, parent: Option<TaskId>, site: Site) -> TaskId {
        let id = self.record.tasks.len();
        let key = match id {
            0 => Key::SCENARIO,
            _ => self.fresh_key(),
        };
        self.record.tasks.push(Task {
            key,
            node,
            parent,
            site,
            blocking: false,
            offspring: 0,
            started_at: self.now,
            ended_at: None,
            late_by: None,
            panicked: false,
        });
        if let Some(parent) = parent
            && let Some(event) = self.log(parent, EventKind::Spawn, |record| {
                match record.nodes[node].root == parent {
                    true => format!("spawns task {id}"),
                    false => format!("task {parent} spawns task {id}"),
                }
            })
        {
            event.target = Some(id);
        }
        id
    }

    fn add_child(&mut self, site: Site) -> TaskId {
        self.add_task(self.current_node(), Some(self.current), site)
    }

    /// Each lane's `select!` seed follows its task's ancestry, and so survives a new schedule.
    fn lane_seed(&self, task: TaskId) -> u64 {
        let task = &self.record.tasks[task];
        let key = task.key.child(task.offspring);
        fold(self.given.entropy, key.0.into())
    }

    pub(super) fn home_lane(&mut self, task: TaskId) -> Option<&Handle> {
        let seed = !self.lane_seed(task);
        self.actors.home(self.record.tasks[task].node, seed)
    }

    /// An empty lane for the next child of `task`.
    pub(super) fn spare_lane(&mut self, task: TaskId) -> Option<&Handle> {
        let seed = self.lane_seed(task);
        self.actors.spare(self.record.tasks[task].node, seed)
    }

    pub(super) fn task_spawned(&mut self, lane: ActorId, id: Id, site: Site) {
        let (announced, root) = (self.announced.take(), self.next_root.take());
        if matches!(self.actors.all[lane].body, Body::Closed) {
            return;
        }
        let task = root.unwrap_or_else(|| self.add_child(site));
        self.by_tokio_id.insert(id, (task, lane));
        self.peak_tasks = self.peak_tasks.max(self.by_tokio_id.len());
        if self.actors.occupy(lane, task, self.record.tasks[task].key) {
            self.caveat(CaveatKind::SharedLane, task);
        }
        if announced.is_none() {
            self.spawn_was_hidden(task);
        }
    }

    /// Returns the new thread's actor.
    pub(super) fn closure_spawned(&mut self) -> Option<ActorId> {
        self.unsettled_threads = true;
        let Some(Some(site)) = self.announced.take() else {
            self.spawn_was_hidden(self.current);
            return None;
        };
        let task = self.add_child(site);
        self.record.tasks[task].blocking = true;
        let actor = self.actors.add(self.current_node(), Body::Thread(None));
        self.actors.occupy(actor, task, self.record.tasks[task].key);
        Some(actor)
    }

    fn spawn_was_hidden(&mut self, task: TaskId) {
        self.escaped(
            task,
            "another tracing subscriber hid a spawn from the lab",
            "The lab steers tasks through tokio's tracing spans. Set your subscriber before\n\
             the search starts, not inside the scenario, and its events will still reach it.",
        );
    }

    /// Ends the run with no verdict but this one.
    pub(super) fn escaped(&mut self, task: TaskId, headline: &str, advice: &str) {
        let site = self.record.tasks[task].site;
        let faults = &mut self.record.faults;
        if faults.iter().all(|f| f.id.kind != Kind::Uncontrolled) {
            let fault = Fault::new(Kind::Uncontrolled, site, headline.into());
            *faults = vec![fault.about([task]).fact("advice", advice)];
        }
        self.is_spoiled = true;
    }

    pub(super) fn task_terminated(&mut self, id: Id) {
        if let Some((task, lane)) = self.by_tokio_id.remove(&id) {
            self.actors.vacate(lane);
            self.task_ended(task);
        }
    }

    pub(super) fn task_ended(&mut self, id: TaskId) {
        let charged = self.charged();
        let task = &mut self.record.tasks[id];
        let node = &self.record.nodes[task.node];
        task.ended_at = Some(self.now);
        if node.root == id {
            let node = task.node;
            return self.node_ended(node, NodeState::Failed);
        }
        match node.state {
            NodeState::Crashed => return,
            NodeState::Returned { charged: then, .. } => task.late_by = Some(charged - then),
            NodeState::Running | NodeState::Failed => {}
        }
        self.log(id, EventKind::End, |_| format!("task {id} ends"));
    }

    /// Does nothing if the node has ended already.
    fn node_ended(&mut self, id: NodeId, state: NodeState) {
        let node = &mut self.record.nodes[id];
        if node.state == NodeState::Running {
            node.state = state;
            self.is_spoiled |= node.role == Role::Scenario && state == NodeState::Failed;
            if self.running_servers.remove(&id).is_some() {
                self.last_return = self.charged();
            }
        }
    }

    pub(super) fn node_returned(&mut self, id: NodeId, result: Result<(), String>) {
        let Node { role, root, .. } = self.record.nodes[id];
        let (charged, step) = (self.charged(), self.record.step_count);
        let mut state = NodeState::Returned { charged, step };
        if role != Role::Scenario || result.is_err() {
            self.log(root, EventKind::Return, |record| match &result {
                Err(error) => format!("returns Err({error})"),
                Ok(()) if role == Role::Client => "returns".into(),
                Ok(()) => {
                    let alive = |(task, info): &(TaskId, &Task)| {
                        info.node == id && *task != root && info.ended_at.is_none()
                    };
                    let mut alive = record.tasks.iter().enumerate().filter(alive);
                    match (alive.next(), alive.count()) {
                        (None, _) => "returns".into(),
                        (Some((task, _)), 0) => format!("returns; task {task} alive"),
                        (Some(_), more) => format!("returns; {} tasks alive", more + 1),
                    }
                }
            });
        }
        if let (Err(error), Role::Scenario | Role::Server) = (result, role) {
            state = NodeState::Failed;
            let headline = format!("{} returns an error", self.record.task_name(root));
            let fault = Fault::new(Kind::Panic, self.record.tasks[root].site, headline);
            self.add_panic(fault.about([root]), error);
        }
        let owns = |task: &&TaskId| self.record.tasks[**task].node == id;
        if role == Role::Server
            && let Some(&task) = self.local_tasks.values().find(owns)
        {
            self.escaped(
                task,
                "a LocalSet task is alive as its server returns",
                "The lab cannot order or follow tasks on a LocalSet. Use tokio::spawn.",
            );
        }
        self.node_ended(id, state);
    }

    /// Takes effect once the current poll is over.
    pub(crate) fn crash(&mut self, id: NodeId) {
        if self.record.nodes[id].state != NodeState::Crashed {
            self.log(self.record.nodes[id].root, EventKind::Crash, |_| {
                "CRASH".into()
            });
            self.crashes.push(id);
        }
    }

    pub(super) fn mark_crashed(&mut self, id: NodeId) {
        self.node_ended(id, NodeState::Crashed);
        // A server that had returned stays answerable for the tasks that outlived it.
        let node = &mut self.record.nodes[id];
        if node.role != Role::Server {
            node.state = NodeState::Crashed;
        }
    }

    /// `site` is where it panicked, if known.
    pub(super) fn task_panicked(&mut self, task: TaskId, site: Option<Site>, message: String) {
        if std::mem::replace(&mut self.record.tasks[task].panicked, true) {
            return;
        }
        let who = self.record.task_name(task);
        self.log(task, EventKind::Panic, |_| format!("{who} PANICS"));
        let Task {
            node,
            site: spawned_at,
            ..
        } = self.record.tasks[task];
        let node = &self.record.nodes[node];
        let headline = match node.root == task {
            true => format!("{who} panics"),
            false => format!("a task of {} panics", self.record.task_name(node.root)),
        };
        let mut fault = Fault::new(Kind::Panic, site.unwrap_or(spawned_at), headline).about([task]);
        if let Some(site) = site {
            fault = fault.fact("at", site.to_string());
        } else if self.has_reportable_panic() {
            return;
        }
        self.add_panic(fault, message);
    }

    /// Leaves out a panic that only passes on an earlier one.
    pub(super) fn add_panic(&mut self, fault: Fault, message: String) {
        const ECHOES: [&str; 5] = ["JoinError", "Poison", "RecvError", "SendError", "panicked"];
        let is_echo = ECHOES.iter().any(|word| message.contains(word));
        let is_repeat = self.record.fault(&fault.id).is_some();
        if !(is_repeat || is_echo && self.has_reportable_panic()) {
            self.record.faults.push(fault.fact("message", message));
        }
    }

    pub(super) fn has_reportable_panic(&self) -> bool {
        self.record.faults.iter().any(|fault| {
            fault.id.kind == Kind::Panic && !self.rules.allows(Kind::Panic, Some(fault.id.site))
        })
    }
}
