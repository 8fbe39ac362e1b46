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
    pub(crate) lasts: Option<Millis>,
    /// The task that was spawned, or the node that a message goes to.
    pub(crate) target: Option<usize>,
    /// Its line ends with the place that this stack shows.
    pub(crate) stack: Option<StackId>,
    /// Bytes sent on this stream go to whichever node next reads it.
    pub(crate) stream: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// An atomic operation on either side of a preemption.
    Access,
    /// A wake of fewer threads than wait.
    Wake,
    /// A call on a file, or what a power failure has made of one.
    File,
    /// A child runs a program, handles a signal or ends.
    Process,
}

impl LineKind {
    /// Whether a long run has so many of these that the middle ones can go.
    fn is_routine(self) -> bool {
        use LineKind::*;
        let is_output = matches!(self, Note | Log | Print);
        is_output
            || matches!(
                self,
                Spawn
                    | End
                    | Send
                    | Link
                    | Reached
                    | Promise
                    | Broken
                    | Access
                    | Wake
                    | File
                    | Process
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
        let event = Line {
            at,
            step: self.step_count,
            node: self.tasks[task].node,
            task,
            kind,
            text: text(self),
            choice: false,
            lasts: None,
            target: None,
            stack: None,
            stream: None,
        };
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
