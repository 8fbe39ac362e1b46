//! What a run leaves behind.

use std::backtrace::Backtrace;
use std::collections::VecDeque;

use serde::Serialize;

use crate::kind::Kind;
use crate::plan::{Key, Plan, Position};
use crate::rules::Millis;
use crate::site::Site;

/// Tasks are numbered in spawn order. The scenario is task 0, on node 0.
pub(crate) type TaskId = usize;
pub(crate) type NodeId = usize;

#[derive(Default)]
pub(crate) struct Record {
    /// The choices that took effect. Replaying this plan repeats the run.
    pub(crate) plan: Plan,
    pub(crate) faults: Vec<Fault>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) nodes: Vec<Node>,
    /// Every poll in order, up to `MAX_STEPS`.
    pub(crate) steps: Vec<Step>,
    pub(crate) step_count: u64,
    /// A digest of the whole run.
    pub(crate) digest: u64,
    /// When each moment was waiting to fire. The stop is first.
    pub(crate) windows: Vec<Window>,
    pub(crate) reached: Vec<String>,
    pub(crate) must_reach: Vec<String>,
    pub(crate) caveats: Vec<Caveat>,
    pub(crate) inputs: Vec<Input>,
    /// When timers had kept the run going for so long that the stop came anyway.
    pub(crate) met_horizon_at: Option<Millis>,
    pub(crate) ended_at: Millis,
    /// Nothing could wake at the end, as against the run reaching a deadline.
    pub(crate) quiet: bool,
    /// Why runs like this one are too costly to repeat, if they are.
    pub(crate) ends_search: Option<&'static str>,
    pub(crate) abandoned_threads: u64,
    /// Only in a detailed run.
    pub(crate) events: Vec<Event>,
    pub(crate) waits: Vec<(TaskId, Watch)>,
}

impl Record {
    pub(crate) const MAX_STEPS: usize = 1 << 18;

    pub(crate) fn fault(&self, id: &FaultId) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.id == *id)
    }

    pub(crate) fn has_caveat(&self, kind: CaveatKind) -> bool {
        self.caveats.iter().any(|caveat| caveat.kind == kind)
    }

    /// What a sentence calls the task.
    pub(crate) fn task_name(&self, task: TaskId) -> String {
        let node = &self.nodes[self.tasks[task].node];
        match node.role {
            _ if node.root != task => format!("task {task}"),
            Role::Scenario => "the scenario".into(),
            Role::Server | Role::Client => format!("{:?}", node.name),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub(crate) key: Key,
    pub(crate) node: NodeId,
    pub(crate) parent: Option<TaskId>,
    pub(crate) site: Site,
    pub(crate) blocking: bool,
    /// How many keys have been derived from this task's own.
    pub(crate) offspring: u32,
    pub(crate) started_at: Millis,
    pub(crate) ended_at: Option<Millis>,
    /// By how much it outlived its server, injected stalls aside.
    pub(crate) late_by: Option<Millis>,
    pub(crate) panicked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Scenario,
    Server,
    Client,
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) root: TaskId,
    /// The first node of this name. A restarted node keeps its address and its partitions.
    pub(crate) host: NodeId,
    pub(crate) state: NodeState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeState {
    Running,
    /// `charged` is the time less injected stalls.
    Returned {
        charged: Millis,
        step: u64,
    },
    Failed,
    Crashed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) key: Key,
    pub(crate) nth: u32,
    pub(crate) task: TaskId,
    pub(crate) at: Millis,
}

impl Step {
    pub(crate) fn position(&self) -> Position {
        Position::Before {
            key: self.key,
            nth: self.nth,
        }
    }
}

/// The steps before which a moment could have landed.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) moment: Key,
    pub(crate) from: u64,
    pub(crate) to: u64,
}

/// Faults with the same id, in any run, are the same bug.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FaultId {
    pub(crate) kind: Kind,
    pub(crate) site: Site,
    pub(crate) tag: String,
}

#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) id: FaultId,
    pub(crate) headline: String,
    /// Labelled lines of the report.
    pub(crate) facts: Vec<(&'static str, String)>,
    /// The tasks to describe, the most telling first.
    pub(crate) tasks: Vec<TaskId>,
    /// The step at which their wait sites matter, if they were waiting.
    pub(crate) waiting_at: Option<u64>,
}

impl Fault {
    pub(crate) fn new(kind: Kind, site: Site, headline: String) -> Self {
        Self {
            id: FaultId {
                kind,
                site,
                tag: String::new(),
            },
            headline,
            facts: Vec::new(),
            tasks: Vec::new(),
            waiting_at: None,
        }
    }

    pub(crate) fn fact(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.facts.push((label, text.into()));
        self
    }

    pub(crate) fn about(mut self, tasks: impl IntoIterator<Item = TaskId>) -> Self {
        self.tasks.extend(tasks);
        self
    }
}

/// Something that limits what a pass means. `site` is the spawn site of the task concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caveat {
    pub(crate) kind: CaveatKind,
    pub(crate) site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CaveatKind {
    Thread,
    /// A patient run waited in vain for a thread that it had started.
    ThreadStillRunning,
    Socket,
    LocalSet,
    SharedLane,
    ScenarioUnfinished,
    EndlessRestarts,
}

/// Where one task has waited.
#[derive(Default)]
pub(crate) struct Watch {
    /// Wakers that have been handed out, and neither used nor dropped.
    pub(crate) live_wakers: usize,
    /// Oldest first.
    pub(crate) captures: VecDeque<Backtrace>,
    pub(super) seen: u64,
}

pub(crate) struct Input {
    pub(crate) key: Key,
    pub(crate) site: Site,
    pub(crate) value: String,
    /// The last move of its shrink path was one that proptest could not make.
    pub(crate) exhausted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) at: Millis,
    pub(crate) step: u64,
    pub(crate) node: NodeId,
    pub(crate) task: Option<TaskId>,
    pub(crate) kind: EventKind,
    pub(crate) text: String,
    /// It is a departure from the plain run.
    pub(crate) choice: bool,
    pub(crate) lasts: Option<Millis>,
    /// The task that was spawned, or the node that a message goes to.
    pub(crate) target: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EventKind {
    Spawn,
    End,
    Return,
    Stop,
    Moment,
    Hold,
    Stall,
    Freeze,
    Preempt,
    Latency,
    Short,
    Send,
    Link,
    Crash,
    Partition,
    Reached,
    Promise,
    Broken,
    Panic,
    Note,
    Log,
}

impl EventKind {
    /// Whether a long run has so many of these that the middle ones can go.
    pub(crate) fn is_routine(self) -> bool {
        use EventKind::*;
        matches!(
            self,
            Spawn | End | Send | Link | Reached | Promise | Broken | Note | Log
        )
    }
}
