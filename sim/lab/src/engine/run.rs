//! One run, as shared between the lab and the code under test.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use tracing::Dispatch;

use super::baton::Baton;
use super::hooks::LaneId;
use super::lanes;
use super::record::{NodeId, Record, Role, TaskId};
use super::signal::Signal;
use super::waits::Waits;
use super::world::World;
use crate::rules::Millis;
use crate::site::Site;
use crate::sync::lock;

pub(super) const NOBODY: usize = usize::MAX;

/// What the calling thread is to its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// The thread that polls the lanes.
    Lab,
    /// A pool thread, and the closure that it has taken.
    Pool(Option<TaskId>),
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Run>>> = const { RefCell::new(None) };
    /// The address of `CURRENT`, for a quick test of membership.
    static MEMBER_OF: Cell<*const Run> = const { Cell::new(std::ptr::null()) };
    pub(super) static PART: Cell<Part> = const { Cell::new(Part::Pool(None)) };
}

pub(super) fn with_current<R>(ask: impl FnOnce(&Arc<Run>) -> R) -> Option<R> {
    let answer = CURRENT.try_with(|run| run.borrow().as_ref().map(ask));
    answer.ok().flatten()
}

pub(super) fn set_current(run: Option<Arc<Run>>) {
    MEMBER_OF.set(run.as_ref().map_or(std::ptr::null(), Arc::as_ptr));
    CURRENT.set(run);
}

#[derive(Clone)]
pub(super) struct Panicked {
    pub(super) site: Option<Site>,
    pub(super) message: String,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) record: Option<Result<Record, String>>,
    /// Teardown is over, or never will be.
    pub(super) is_final: bool,
}

#[derive(Default)]
pub(crate) struct Run {
    pub(crate) stop: Arc<Signal>,
    /// `None` once the run has been judged, which turns every hook into a no-op.
    pub(super) world: Mutex<Option<World>>,
    pub(super) clock: Arc<AtomicU64>,
    pub(super) entropy: u64,
    pub(super) random_words: AtomicU64,
    pub(super) dispatch: Option<Dispatch>,
    /// The number of the current step. It keeps rising during teardown, for the watchdog.
    pub(super) progress: AtomicU64,
    /// The task being polled, or `NOBODY`.
    pub(super) running: AtomicUsize,
    pub(super) woken: Mutex<Vec<LaneId>>,
    /// A lane that a thread outside the run has woken.
    pub(super) woken_from_outside: Mutex<Option<LaneId>>,
    pub(super) woke_a_thread: AtomicBool,
    pub(super) threads_alive: Arc<AtomicU32>,
    pub(super) starting_pool_thread: AtomicBool,
    pub(super) baton: Baton,
    pub(crate) waits: Option<Mutex<Waits>>,
    /// The panics of the current step, caught or not.
    pub(super) panics: Mutex<Vec<Panicked>>,
    pub(super) lab_thread: AtomicU32,
    pub(super) verdict: Mutex<Verdict>,
    pub(super) verdict_ready: Condvar,
}

impl Run {
    /// Returns `None` once the run is over. `work` must not run or drop code under test.
    pub(crate) fn with_world<R>(&self, work: impl FnOnce(&mut World) -> R) -> Option<R> {
        lock(&self.world).as_mut().map(work)
    }

    pub(crate) fn now(&self) -> Millis {
        self.clock.load(Ordering::Relaxed)
    }

    pub(super) fn is_member(&self) -> bool {
        std::ptr::eq(MEMBER_OF.get(), self)
    }

    pub(crate) fn is_lab_thread(&self) -> bool {
        self.is_member() && PART.get() == Part::Lab
    }

    /// Adds a node. `make` is called at once, and what it spawns belongs to the new node.
    pub(crate) fn start_node<F>(
        self: &Arc<Self>,
        name: &str,
        role: Role,
        site: Site,
        make: impl FnOnce() -> F,
    ) -> Option<NodeId>
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let (node, root) = self.with_world(|world| {
            let node = world.add_node(name, role, site);
            (node, world.record.nodes[node].root)
        })?;
        let acting = ActingAs::new(self, node, root, role == Role::Server);
        let future = make();
        drop(acting);
        let lane = self.with_world(|world| {
            world.next_root = Some(root);
            world.spare_lane(root).cloned()
        })??;
        let run = self.clone();
        lane.spawn(async move {
            // The future is dropped first, so whatever its destructors spawn is judged too.
            let result = future.await;
            run.with_world(|world| world.node_returned(node, result));
        });
        Some(node)
    }

    pub(super) fn publish(&self, record: Option<Result<Record, String>>, is_final: bool) {
        let mut verdict = lock(&self.verdict);
        verdict.record = verdict.record.take().or(record);
        verdict.is_final = is_final;
        drop(verdict);
        if is_final {
            self.verdict_ready.notify_one();
        }
    }
}

/// Runs the caller's code as if it were a new node's own task.
struct ActingAs<'a> {
    run: &'a Run,
    node: NodeId,
    caller: Option<TaskId>,
    entered: bool,
}

impl<'a> ActingAs<'a> {
    fn new(run: &'a Run, node: NodeId, root: TaskId, may_spawn: bool) -> Self {
        let mut entered = false;
        let caller = run.with_world(|world| {
            if may_spawn && run.is_lab_thread() {
                entered = world.home_lane(root).map(lanes::enter).is_some();
            }
            std::mem::replace(&mut world.current, root)
        });
        Self {
            run,
            node,
            caller,
            entered,
        }
    }
}

impl Drop for ActingAs<'_> {
    fn drop(&mut self) {
        if self.entered {
            lanes::leave();
        }
        self.run.with_world(|world| {
            if std::thread::panicking() {
                // The panic is the caller's. A node that never starts must not be called a hang.
                world.task_ended(world.record.nodes[self.node].root);
            }
            world.current = self.caller.unwrap_or_default();
        });
    }
}
