//! What the code did in a detailed run, call by call. Two runs are compared by these.

use serde::{Deserialize, Serialize};

use super::{Access, Millis, Object, Operation, StackId, TaskId};

/// A run keeps this many marks, of which only so many may take the time to unwind a stack.
const MAX_MARKS: usize = 30_000;
const MAX_UNWOUND: u32 = 4_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MarkKind {
    /// A task is polled, or a thread's wait is over.
    Resume,
    /// That wait is over because its time is up.
    TimeUp,
    Wait,
    /// This task's waker is woken.
    Wake(TaskId),
    /// A timer is set, for this long.
    Timer(Millis),
    Spawn,
    /// An async lock, semaphore or bounded channel takes a permit.
    Acquire,
    /// A call on something that the system keeps.
    Call,
    Atomic {
        writes: bool,
    },
    /// The search takes the turn away.
    Switch,
    /// The code finds that the stop, or another moment, has come.
    Moment {
        is_the_stop: bool,
    },
    /// The task's `nth` `select!` has drawn its first branch. Without a hook in the macro, that is
    /// only noticed at the next call, whose stack this has.
    Select {
        nth: u32,
        is_exact: bool,
    },
    /// Random bytes are drawn, from this word of the run's on.
    Random(u64),
    Clock,
    WallClock,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Its place among all the marks of the run, whether they were kept or not.
    pub(crate) serial: u32,
    pub(crate) at: Millis,
    pub(crate) step: u64,
    pub(crate) task: TaskId,
    pub(crate) kind: MarkKind,
    pub(crate) stack: Option<StackId>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) kept: Vec<Mark>,
    /// What each has touched, by its index. A list for each would move the code's own allocations.
    pub(crate) touches: Vec<(usize, Access)>,
    /// The first step whose marks are kept, and the one at which there was no more room.
    pub(crate) from: u64,
    pub(crate) until: Option<u64>,
    count: u32,
    unwound: u32,
}

impl Marks {
    pub(crate) fn next_serial(&mut self) -> u32 {
        self.count = self.count.saturating_add(1);
        self.count - 1
    }

    /// Whether a mark of this step is to be kept.
    pub(crate) fn admits(&mut self, step: u64, unwinds: bool) -> bool {
        if self.kept.len() >= MAX_MARKS || self.unwound >= MAX_UNWOUND {
            self.until.get_or_insert(step);
        }
        let is_admitted = step >= self.from && self.until.is_none();
        self.unwound += u32::from(is_admitted && unwinds);
        is_admitted
    }

    /// Lays an access to the charge of the call that `task` is in.
    pub(crate) fn touch(&mut self, task: TaskId, step: u64, access: Access) {
        let only_orders = matches!(access.operation, Operation::Release | Operation::Acquire);
        let is_the_labs = matches!(
            access.object,
            Object::Actor(_)
                | Object::Clock
                | Object::Everything
                | Object::Node(_)
                | Object::Moment(_)
        );
        let is_in_a_call = |mark: &Mark| {
            let is_a_call = matches!(
                mark.kind,
                MarkKind::Call | MarkKind::Resume | MarkKind::Wait
            );
            is_a_call && mark.stack.is_some() && (mark.task, mark.step) == (task, step)
        };
        if !only_orders
            && !is_the_labs
            && self.until.is_none()
            && self.kept.last().is_some_and(is_in_a_call)
        {
            self.touches.push((self.kept.len() - 1, access));
        }
    }
}
