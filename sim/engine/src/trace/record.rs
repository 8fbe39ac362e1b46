//! What a run leaves behind. An isolated run sends it to its parent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Calls, Caveat, CaveatKind, Conversation, Event, Fault, FaultId, Key, Line, Marks, Millis,
    Mishap, NodeId, Place, Plan, Policy, Position, ProcessId, Proven, Rules, Site, StackId, TaskId,
};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The choices that took effect. Replaying this plan repeats the run (E5).
    pub(crate) plan: Plan,
    pub(crate) policy: Policy,
    pub(crate) tasks: Vec<Task>,
    pub(crate) nodes: Vec<Node>,
    /// Every turn in order, up to `MAX_STEPS`.
    pub(crate) steps: Vec<Step>,
    pub(crate) step_count: u64,
    /// A digest of the whole run, and of the run up to its last choice.
    pub(crate) digest: u64,
    pub(crate) lead_up: u64,
    /// When each moment was waiting to fire. The stop is first.
    pub(crate) windows: Vec<Window>,
    pub(crate) reached: Vec<String>,
    pub(crate) must_reach: Vec<String>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) mishaps: Vec<Mishap>,
    pub(crate) caveats: Vec<Caveat>,
    /// Promises that were neither kept nor waived.
    pub(crate) owed: Vec<Owed>,
    pub(crate) ending: Ending,
    pub(crate) ended_at: Millis,
    /// For how long, in all, stalls, freezes and a test's latency held it up.
    pub(crate) paused: Millis,
    /// The step before which the stop came.
    pub(crate) stop_step: Option<u64>,
    /// When timers had kept the run going for so long that the stop came anyway.
    pub(crate) met_horizon_at: Option<Millis>,
    /// The judge's verdict.
    #[serde(skip)]
    pub(crate) faults: Vec<Fault>,

    /// Why runs like this one are too costly to repeat, if they are.
    pub(crate) ends_search: Option<String>,
    /// Why the run cannot share a process, if it cannot.
    pub(crate) needs_process: Option<String>,
    /// How many threads teardown could not bring to an end.
    pub(crate) lost_threads: u64,
    /// Some actor was waiting on a futex at the end.
    pub(crate) has_waiters: bool,
    /// A thread that is not the run's woke one of its tasks.
    pub(crate) was_woken_from_outside: bool,
    /// What it was allowed to presume.
    pub(crate) presumed: Proven,
    /// tokio's clock was paused at some point.
    pub(crate) pauses_clock: bool,
    /// Tasks spun for as long as they may, and only waited for the clock.
    pub(crate) outspun_limit: bool,
    /// It has taken many steps with never a moment in which all was idle.
    pub(crate) was_long_busy: bool,
    /// How often the front end has chosen to depart from its runtime's order.
    pub(crate) reorderings: u32,
    pub(crate) was_rewound: bool,
    pub(crate) counts: Counts,
    pub(crate) contention: Contention,
    /// Only in an exhaustive search.
    pub(crate) events: Vec<Event>,
    /// Some actor was still ready at the end, so nobody knows what it would have raced with.
    pub(crate) left_some_ready: bool,
    /// The calls behind each stack and place that the record names.
    pub(crate) stacks: BTreeMap<StackId, Calls>,

    /// All that the plain run printed, which a search that passes shows once.
    pub(crate) output: Vec<u8>,

    /// With real services, in the order that the connections were made.
    pub(crate) conversations: Vec<Conversation>,
    /// The path and the bytes of each file that it changed, if a copy was asked for.
    pub(crate) files: Option<Vec<(Vec<u8>, Vec<u8>)>>,
    /// The rest is kept only in a detailed run.
    pub(crate) is_detailed: bool,
    pub(crate) timeline: Vec<Line>,
    pub(crate) losses: Vec<Loss>,
    pub(crate) marks: Marks,
    pub(crate) waits: BTreeMap<TaskId, Waits>,
}

impl Record {
    pub(crate) const MAX_STEPS: usize = 1 << 18;

    pub(crate) fn fault(&self, id: &FaultId) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.id == *id)
    }

    pub(crate) fn is_allowed(&self, fault: &Fault, rules: &Rules) -> bool {
        let spawned_at = fault.tasks.first().map(|&task| self.tasks[task].site);
        let mut sites = [Some(fault.id.site), spawned_at].into_iter();
        sites.any(|site| rules.allows(fault.id.kind, site))
    }

    /// Whether a runtime of the code's own has polled any task.
    pub(crate) fn has_guests(&self) -> bool {
        self.tasks.iter().any(|task| task.form == Form::Guest)
    }

    pub(crate) fn caveat(&mut self, kind: CaveatKind, task: TaskId, about: &str) {
        const MAX_CAVEATS: usize = 64;
        let (site, about) = (self.tasks[task].site, about.to_owned());
        let caveat = Caveat { kind, site, about };
        if self.caveats.len() < MAX_CAVEATS && !self.caveats.contains(&caveat) {
            self.caveats.push(caveat);
        }
    }

    /// What a sentence calls the task.
    pub(crate) fn task_name(&self, task: TaskId) -> String {
        let node = &self.nodes[self.tasks[task].node];
        match node.role {
            _ if node.root != task => format!("{} {task}", self.tasks[task].form.noun()),
            Role::Scenario => "the scenario".into(),
            Role::Test => "the test".into(),
            Role::Server | Role::Client => format!("{:?}", node.name),
        }
    }

    /// The threads of a process, oldest first.
    pub(crate) fn tasks_of(&self, process: ProcessId) -> impl Iterator<Item = TaskId> {
        (0..self.tasks.len()).filter(move |&task| self.tasks[task].process == process)
    }

    pub(crate) fn first_task_of(&self, process: ProcessId) -> Option<TaskId> {
        self.tasks_of(process).next()
    }

    pub(crate) fn host_of(&self, task: TaskId) -> NodeId {
        self.nodes[self.tasks[task].node].host
    }

    /// A key for the next thread or socket of `task`. These are counted apart from its tasks, so
    /// that code which gains one keeps the keys in its saved cases.
    pub(crate) fn side_key(&mut self, task: TaskId) -> Key {
        let task = &mut self.tasks[task];
        task.side_offspring += 1;
        task.key.child(!task.side_offspring)
    }
}

/// How much work a run made for the engine.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Counts {
    pub polls: u64,
    pub visits: u64,
    pub kernel_calls: u64,
    pub clock_reads: u64,
    pub locks: u64,
}

/// Why a run is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// Nothing can wake.
    Quiet,
    /// The horizon has passed, or a server's time to stop.
    Deadline,
    Spin,
    /// Only a leak that an earlier run has proven was still running.
    KnownLeak,
    /// The test was idle in the way that an earlier run has proven to be a hang.
    KnownHang,
    /// There is nothing more to judge than the mishaps.
    #[default]
    CutShort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    Task,
    /// A task or closure on a `LocalSet`, or on a runtime that the code built. It runs in its
    /// thread's turns.
    Guest,
    Closure,
    /// With the stack that started it, from which its site is read.
    Thread(StackId),
    /// The first thread of a child process, likewise. Its name is its command.
    Process(StackId),
}

impl Form {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Thread(_) => "thread",
            Self::Process(_) => "process",
            Self::Task | Self::Guest | Self::Closure => "task",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) key: Key,
    pub(crate) node: NodeId,
    pub(crate) parent: Option<TaskId>,
    pub(crate) site: Site,
    pub(crate) form: Form,
    pub(crate) process: ProcessId,
    /// In a detailed run, the stack that spawned a blocking closure. tokio's own have no other sign
    /// of whose they are.
    pub(crate) spawned_by: Option<StackId>,
    /// Its name in tokio, in a detailed run.
    pub(crate) name: Option<String>,
    /// How many keys have been derived from this task's own.
    pub(crate) offspring: u32,
    pub(crate) side_offspring: u32,
    pub(crate) started_at: Millis,
    pub(crate) ended_at: Option<Millis>,
    /// By how much it outlived its server, injected stalls aside.
    pub(crate) late_by: Option<Millis>,
    pub(crate) panicked: bool,
    /// The run fell quiet while it waited, inside a poll, on a lock, a std channel or the like.
    pub(crate) is_wedged: bool,
    /// How many timers it has set, and when the latest is due.
    pub(crate) timers: (u32, Millis),
}

impl Task {
    pub(crate) fn new(
        key: Key,
        node: NodeId,
        parent: Option<TaskId>,
        site: Site,
        form: Form,
        started_at: Millis,
    ) -> Self {
        Self {
            key,
            node,
            parent,
            site,
            form,
            process: 0,
            spawned_by: None,
            name: None,
            offspring: 0,
            side_offspring: 0,
            started_at,
            ended_at: None,
            late_by: None,
            panicked: false,
            is_wedged: false,
            timers: (0, 0),
        }
    }
}

/// What a node is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It starts the others.
    Scenario,
    /// It gets the stop, and is judged by what it leaves behind.
    Server,
    /// A peer, which need not finish.
    Client,
    /// The one node of a test that has no `Sim`.
    Test,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) root: TaskId,
    /// The first node of this name. A restarted node keeps its address and its partitions.
    pub(crate) host: NodeId,
    pub(crate) state: NodeState,
    pub(crate) must_finish: bool,
    /// What a client returned, if it was an error.
    pub(crate) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) key: Key,
    pub(crate) nth: u32,
    pub(crate) task: TaskId,
    pub(crate) at: Millis,
    /// For how long it had slept, if its own timer woke it.
    pub(crate) slept: Millis,
    /// For how long it would have had to wait for another actor or a moment to go first, if any could.
    pub(crate) lead: Option<Millis>,
    /// Two bits for each kind of thing that it did, which tell roughly where the task then waits.
    pub(crate) activity: u64,
    /// How many tasks there were when it began.
    pub(crate) tasks: usize,
}

impl Step {
    pub(crate) fn position(&self) -> Position {
        let Self { key, nth, .. } = *self;
        Position::Before { key, nth }
    }

    /// Whose turn it was, and when.
    pub(crate) fn turn(&self) -> (Position, Millis) {
        (self.position(), self.at)
    }
}

/// The steps before which a moment could have landed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) moment: Key,
    pub(crate) from: u64,
    pub(crate) to: u64,
}

/// Where losing the turn could have mattered.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contention {
    /// How often the run came to each checkpoint, other than those of uncontended atomics.
    pub(crate) visits: Vec<(Place, u32)>,
    /// Atomic operations by different actors on one word, of which at least one wrote it.
    pub(crate) pairs: Vec<[Place; 2]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Owed {
    pub(crate) label: String,
    pub(crate) site: Site,
    pub(crate) task: TaskId,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fate {
    Held,
    Dropped(Millis),
    DroppedByPanic,
}

/// A change that a power failure has undone.
#[derive(Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) what: String,
    /// The sync that would have saved it.
    pub(crate) lacks: String,
    pub(crate) stack: Option<StackId>,
}

/// Where one task was waiting when it mattered.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Waits {
    /// Wakers that have been handed out, and neither used nor dropped.
    pub(crate) live_wakers: usize,
    /// Oldest first.
    pub(crate) stacks: Vec<StackId>,
    /// It holds its thread, at the last of the stacks.
    pub(crate) is_blocked: bool,
    /// The thread that it is joining, or the task that last took the lock that it wants.
    pub(crate) waits_for: Option<TaskId>,
    /// The state of each open socket that it used last.
    pub(crate) sockets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) key: Key,
    pub(crate) site: Site,
    pub(crate) value: String,
    /// The last move of its shrink path was one that proptest could not make.
    pub(crate) exhausted: bool,
}
