//! The seam with tokio's unstable API.
//!
//! tokio will not let a hook choose the next task, so each task gets a whole event loop to itself,
//! a lane, and the lab chooses which lane to tick. `self_test` checks all that this relies on.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub(super) use tokio::runtime::event_loop::EventLoop;
use tokio::runtime::{Builder, EnterGuard, Handle, RngSeed};
use tokio::task::coop::{self, RestoreOnPending};

use super::hooks::{LaneHooks, LaneId};
use crate::os::without_broadcasts;

pub(super) struct LaneFactory {
    builder: Builder,
    hooks: Arc<dyn LaneHooks>,
}

impl LaneFactory {
    pub(super) fn new(hooks: Arc<dyn LaneHooks>) -> Self {
        let [before, after, ended, naming, started, stopping] = [(); 6].map(|()| hooks.clone());
        let mut builder = Builder::new_current_thread();
        builder
            .enable_time()
            .on_before_task_poll(move |task| before.before_poll(task.id()))
            .on_after_task_poll(move |_| after.after_poll())
            .on_task_terminate(move |task| ended.terminated(task.id()))
            // With no idle threads, every blocking closure starts on a thread of its own.
            .thread_keep_alive(Duration::ZERO)
            .max_blocking_threads(1 << 20)
            .thread_name_fn(move || {
                naming.pool_thread_needed();
                "lastorders-blocking".into()
            })
            .on_thread_start(move || started.clone().pool_thread_started())
            .on_thread_stop(move || stopping.pool_thread_stopping());
        Self { builder, hooks }
    }

    pub(super) fn build(&mut self, lane: LaneId, seed: u64) -> EventLoop {
        let (spawned, woken) = (self.hooks.clone(), self.hooks.clone());
        self.builder
            .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
            .on_task_spawn(move |task| spawned.spawned(lane, task.id(), task.spawned_at().into()))
            .on_work_available(move || woken.woken(lane))
            .build_event_loop()
            .expect("a loop without I/O needs nothing from the system")
    }
}

/// Drops a lane and its tasks.
pub(super) fn shut_down(lane: EventLoop) {
    let is_empty = lane.handle().metrics().num_alive_tasks() == 0 && lane.next_sleep().is_none();
    match is_empty {
        // Only tokio's code runs then, and it tells threads that a lane never has waiting.
        true => without_broadcasts(|| lane.shutdown_background()),
        false => lane.shutdown_background(),
    }
}

/// Spends the running task's budget, so that it yields at its `nth` await on a tokio resource.
pub(super) fn preempt_at(nth: u32) {
    const BUDGET: u32 = 128;
    const BOOKMARKED: u32 = 4;
    thread_local! {
        /// Dropping a unit sets the budget back to what it was when the unit was taken. So one
        /// that was taken near the end spares each later poll of the run most of the way there.
        static BOOKMARK: Cell<Option<ManuallyDrop<RestoreOnPending>>> = const { Cell::new(None) };
    }
    let mut budget = BUDGET;
    if nth <= BOOKMARKED
        && let Some(bookmark) = BOOKMARK.take()
    {
        drop(ManuallyDrop::into_inner(bookmark));
        budget = BOOKMARKED;
    }
    let mut cx = Context::from_waker(Waker::noop());
    for left in (nth..=budget).rev() {
        if let Poll::Ready(unit) = coop::poll_proceed(&mut cx) {
            let spent = ManuallyDrop::new(unit);
            if left == BOOKMARKED {
                BOOKMARK.set(Some(spent));
            }
        }
    }
}

/// The handles that the lab has entered inside the current poll, innermost last.
struct Entered {
    guard: EnterGuard<'static>,
    is_redirect: bool,
}

thread_local! {
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

#[allow(unsafe_code)]
fn enter_unbound(handle: &Handle) -> EnterGuard<'static> {
    // SAFETY: the guard's lifetime is only a marker. The context holds its own clone of the handle.
    unsafe { std::mem::transmute::<EnterGuard<'_>, EnterGuard<'static>>(handle.enter()) }
}

/// Makes `home` what `Handle::current()` returns, until the matching `leave`.
pub(super) fn enter(home: &Handle) {
    ENTERED.with_borrow_mut(|entered| {
        entered.push(Entered {
            guard: enter_unbound(home),
            is_redirect: false,
        });
    });
}

pub(super) fn leave() {
    ENTERED.with_borrow_mut(|entered| while entered.pop().is_some_and(|last| last.is_redirect) {});
}

pub(super) fn is_inside_a_poll() -> bool {
    ENTERED.with_borrow(|entered| !entered.is_empty())
}

/// Sends the `tokio::spawn` in progress to `lane`, unless the caller has entered a handle itself:
/// guards must drop in order, and ours could not drop before the caller's.
pub(super) fn redirect(lane: &Handle) {
    ENTERED.with_borrow_mut(|entered| {
        let Some(last) = entered.last() else { return };
        let guard = enter_unbound(lane);
        // One guard belongs to the tick, and one is `guard`.
        if depth(&guard) != Some(entered.len() + 2) {
            return;
        }
        let guard = if last.is_redirect {
            drop(guard);
            drop(entered.pop().map(|last| last.guard));
            enter_unbound(lane)
        } else {
            guard
        };
        entered.push(Entered {
            guard,
            is_redirect: true,
        });
    });
}

/// How many handles are entered. tokio shows this only in a guard's `Debug` output.
fn depth(guard: &EnterGuard<'_>) -> Option<usize> {
    #[derive(Default)]
    struct Finder {
        named: bool,
        depth: Option<usize>,
    }

    impl Write for Finder {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if self.named {
                self.depth = piece.parse().ok();
            }
            self.named |= piece == "depth";
            self.depth.map_or(Ok(()), |_| Err(fmt::Error))
        }
    }

    let mut finder = Finder::default();
    // The error is how `Finder` stops early.
    let _ = write!(finder, "{guard:?}");
    finder.depth
}
