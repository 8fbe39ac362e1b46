//! The timeline of a detailed run.

use serde::{Deserialize, Serialize};

use super::{Millis, NodeId, Record, StackId, TaskId};

/// Past this many, the middle of a timeline is dropped.
const MAX_EVENTS: usize = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) at: Millis,
    pub(crate) step: u64,
    pub(crate) node: NodeId,
    pub(crate) task: TaskId,
    pub(crate) kind: LineKind,
    pub(crate) text: String,
    /// It is a departure from the plain run.
    pub(crate) choice: bool,
    /// The cause of a finding names it.
    pub(crate) decides: bool,
    /// How many of the run's marks came before it.
    pub(crate) marks: usize,
    pub(crate) lasts: Option<Millis>,
    /// The task that was spawned, or the node that a message goes to.
    pub(crate) target: Option<usize>,
    /// Its line ends with the place that this stack shows.
    pub(crate) stack: Option<StackId>,
    /// Bytes sent on this stream go to whichever node next reads it.
    pub(crate) stream: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LineKind {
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
    Print,
    Signal,
    Loss,
    /// A connection that nobody accepted.
    Backlog,
    /// This and the next three are added for the sake of a cause: a use of something shared,
    Access,
    /// a wait or its end,
    Wait,
    /// a timer that is set or runs out,
    Timer,
    /// and a `select!`, a random value or a reading of the clock.
    Value,
    /// A wake of fewer threads than wait.
    Wake,
    /// A call on a file, or what a power failure has made of one.
    File,
    /// A child runs a program, handles a signal or ends.
    Process,
}

impl Line {
    pub(crate) fn new(
        at: Millis,
        step: u64,
        record: &Record,
        task: TaskId,
        kind: LineKind,
        text: String,
    ) -> Self {
        Self {
            at,
            step,
            node: record.tasks[task].node,
            task,
            kind,
            text,
            choice: false,
            decides: false,
            marks: record.marks.kept.len(),
            lasts: None,
            target: None,
            stack: None,
            stream: None,
        }
    }
}

impl LineKind {
    /// Whether a long run has so many of these that the middle ones can go.
    fn is_routine(self) -> bool {
        use LineKind::*;
        let is_output = matches!(self, Note | Log | Print);
        is_output
            || matches!(
                self,
                Spawn | End | Send | Link | Reached | Promise | Broken | Wake | File | Process
            )
    }
}

impl Record {
    /// Adds to the timeline of a detailed run, in the column of `task`.
    pub(crate) fn log(
        &mut self,
        at: Millis,
        task: TaskId,
        kind: LineKind,
        text: impl FnOnce(&Self) -> String,
    ) -> Option<&mut Line> {
        if !self.is_detailed {
            return None;
        }
        let event = Line::new(at, self.step_count, self, task, kind, text(self));
        if self.timeline.len() == MAX_EVENTS {
            let (middle, mut index) = (MAX_EVENTS / 4..MAX_EVENTS * 3 / 4, 0..);
            self.timeline.retain(|event| {
                !(index.next().is_some_and(|at| middle.contains(&at)) && event.kind.is_routine())
            });
        }
        self.timeline.push(event);
        self.timeline.last_mut()
    }
}
