//! What went wrong in a run: as it was seen, and as it was judged.

use serde::{Deserialize, Serialize};

use super::{Kind, Site, StackId, TaskId, hash};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Panicked {
    /// `resume_unwind` raises a panic that no hook hears, and so has none.
    pub(crate) site: Option<Site>,
    pub(crate) message: String,
    /// On a thread, where only the stack shows whether the code caught it.
    pub(crate) stack: Option<StackId>,
}

/// Something that happened to a task, for the judge to weigh.
#[derive(Serialize, Deserialize)]
pub(crate) enum Mishap {
    Panic(TaskId, Panicked),
    /// A scenario, server or test returned this error.
    Error(TaskId, String),
    /// An `at_end` check, added at this site, failed.
    Check(Site, Panicked),
    /// It would have ended a real process in this way, after these panics.
    Death(TaskId, String, Vec<Panicked>),
    /// The run left the lab's control, so no other verdict can be trusted.
    Escape {
        task: TaskId,
        headline: String,
        advice: String,
        /// The call at fault.
        stack: Option<StackId>,
    },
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
    /// A report describes this many of a fault's tasks.
    pub(crate) const TASKS_SHOWN: usize = 12;

    /// The tag of a hang in which tasks never wait.
    pub(crate) const SPIN: &'static str = "spin";

    pub(crate) fn new(kind: Kind, site: Site, headline: String) -> Self {
        let tag = String::new();
        Self {
            id: FaultId { kind, site, tag },
            headline,
            facts: Vec::new(),
            tasks: Vec::new(),
            waiting_at: None,
        }
    }

    pub(crate) fn is_a_spin(&self) -> bool {
        self.id.kind == Kind::Hang && self.id.tag == Self::SPIN
    }

    pub(crate) fn fact(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.facts.push((label, text.into()));
        self
    }

    /// A digest of its words, less their numbers, so that it survives an edit. Other kinds are worded
    /// by how the run happened to end, and have none.
    pub(crate) fn symptom(&self) -> Option<u16> {
        let message = self.facts.iter().find(|(label, _)| *label == "message");
        let message = message.and_then(|(_, message)| message.lines().next());
        let words = message.unwrap_or(&self.headline).chars();
        let letters = String::from_iter(words.filter(|c| c.is_alphabetic()));
        matches!(self.id.kind, Kind::Panic | Kind::BrokenPromise)
            .then(|| hash(letters.as_bytes()) as u16)
    }

    pub(crate) fn about(mut self, tasks: impl IntoIterator<Item = TaskId>) -> Self {
        self.tasks.extend(tasks);
        self
    }
}

/// Something that limits what a pass means. `site` is the spawn site of the task concerned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Caveat {
    pub(crate) kind: CaveatKind,
    pub(crate) site: Site,
    /// The name or address concerned.
    pub(crate) about: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum CaveatKind {
    /// A thread that the run did not start took part in it.
    Stranger,
    LocalSet,
    SharedLane,
    ScenarioUnfinished,
    EndlessRestarts,
    /// A server's timer was set for after the run's end.
    PendingTimer,
    ClientFails,
    ClientUnfinished,
    UnknownHost,
    NoRoute,
    NothingListens,
    RealService,
}
