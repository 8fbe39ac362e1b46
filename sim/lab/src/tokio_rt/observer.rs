//! What tokio's hooks, spans and events tell a run.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tokio::task::Id;

use crate::model::{ActorId, Millis, Site, TaskId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SpawnKind {
    Task,
    Local,
    Blocking,
}

pub(crate) struct Spawn {
    pub(crate) kind: SpawnKind,
    pub(crate) site: Site,
    pub(crate) name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WakerUse {
    Cloned,
    /// Dropped, or woken by value.
    Spent,
}

/// A thread that is not the run's has woken one of its lanes.
pub(crate) struct Outsider {
    pub(crate) lane: ActorId,
    pub(crate) is_another_run: bool,
}

/// The user's own spans in a detailed run, for the lines that are logged inside them.
#[derive(Default)]
pub(crate) struct UserSpans {
    pub(super) text: FxHashMap<u64, String>,
    /// By task, innermost last.
    pub(super) entered: FxHashMap<TaskId, Vec<u64>>,
}

/// One thread's part in a run.
pub(crate) trait Observer: 'static {
    /// The calling thread's, while it runs code under test.
    fn current() -> Option<Rc<Self>>;
    /// Tells this run from others in the process.
    fn serial(&self) -> u8;
    fn is_detailed(&self) -> bool;

    /// tokio is about to look up the runtime to spawn on.
    fn spawning(&self, spawn: Spawn) -> Option<TaskId>;
    fn spawned(&self, lane: ActorId, id: Id, site: Site);
    /// A lane's blocking pool is about to start a thread.
    fn pool_thread_needed(&self);
    /// The lane has a task to poll, or a new earliest timer. Not called again until it is ticked.
    fn woken(&self, lane: ActorId);
    fn before_poll(&self, id: Id);
    fn after_poll(&self);
    fn terminated(&self, id: Id);

    /// The task's own code is about to be polled or dropped, has been, or is gone.
    fn entered(&self, task: TaskId);
    fn exited(&self, task: TaskId);
    fn closed(&self, task: TaskId);
    /// `block_on` has been called.
    fn blocking_on(&self);
    /// A `Mutex`, `RwLock`, `Semaphore` or bounded channel is about to take a permit.
    fn acquiring(&self);
    fn timer_set(&self, duration: Millis);
    fn waker_used(&self, task: TaskId, how: WakerUse);

    fn with_spans<R>(&self, work: impl FnOnce(&mut UserSpans, TaskId) -> R) -> Option<R>;
    fn logged(&self, line: String);
    /// Runs `work`, and keeps none of its prints.
    fn quietly(&self, work: impl FnOnce());
}
