//! tokio's tasks, as the command's stand-in for `tracing` tells of them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use lastorders_engine::{Lifespan, Site, Spawn, SpawnKind, TaskId, Thread, WakerUse};
use lastorders_format::hash::fold;
use lastorders_format::text::counted;

pub(crate) use self::shared::Event;
use crate::intercept::{Local, Role};

#[allow(
    dead_code,
    unreachable_pub,
    unsafe_code,
    reason = "it is half of an exported function's type"
)]
mod shared {
    include!("../tokio/event.rs");
}

/// How many turns of its runtime a test's tasks get to end, before they count as leaks.
const SETTLING_TURNS: u64 = 1_000;
/// A test may count on a wait for another task to show in whole microseconds.
const POLL_NANOS: u64 = 1_000;
/// With `--any-order`, a run departs from tokio's order at one chance in one of these.
const ODDS: [u64; 4] = [2, 4, 8, 20];
/// For how many more picks a task that was passed over may be held.
const HOLDS: [u64; 4] = [0, 3, 12, 48];

static ALIVE: AtomicU64 = AtomicU64::new(0);
static WAS_ANY_POLLED: AtomicBool = AtomicBool::new(false);
static TURNS_SETTLING: AtomicU64 = AtomicU64::new(0);
static HAS_RETURNED: AtomicBool = AtomicBool::new(false);
static PICKS_HELD: AtomicU64 = AtomicU64::new(0);
static DRAWS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn hear(event: &Event<'_>) -> u64 {
    let Some(thread) = Thread::current() else {
        return 0;
    };
    match *event {
        Event::Spawn {
            kind,
            name,
            file,
            line,
        } => return spawn(&thread, kind.get(), name.get(), file.get(), line).unwrap_or(0),
        Event::Enter(task @ 1..) => {
            WAS_ANY_POLLED.store(true, Relaxed);
            thread.run().spend(POLL_NANOS);
            thread.task_entered(task as TaskId);
        }
        Event::Exit(task @ 1..) => drop(thread.task_exited(task as TaskId)),
        Event::Close(task @ 1..) => {
            ALIVE.fetch_sub(1, Relaxed);
            thread.task_closed(task as TaskId);
        }
        Event::WakerCloned(task) => thread.waker_used(task as TaskId, WakerUse::Cloned),
        Event::WakerWoken(task) => thread.waker_used(task as TaskId, WakerUse::Woken),
        Event::WakerWokenByRef(task) => thread.waker_used(task as TaskId, WakerUse::WokenByRef),
        Event::WakerDropped(task) => thread.waker_used(task as TaskId, WakerUse::Dropped),
        Event::Select(branches) => {
            Local::of(&thread).made_a_choice();
            return u64::from(thread.select_start(branches)) + 1;
        }
        Event::RootWakerCloned => thread.root_waker_cloned(),
        Event::Timer(millis) => thread.timer_set(None, millis),
        Event::Acquire => thread.acquiring(),
        Event::ClockPaused => thread.clock_paused(),
        Event::Pick(ready @ 1..) => return pick(&thread, ready),
        Event::DeferRoot => return defers_root(&thread).into(),
        Event::RuntimeEnds => return must_settle(&thread).into(),
        Event::HasSettled => {
            let has_settled = has_settled(&thread);
            // The runtime is about to drop these, and so they outlive the test.
            if has_settled && ALIVE.load(Relaxed) > 0 {
                test_returned(&thread);
            }
            return has_settled.into();
        }
        Event::Enter(0) | Event::Exit(0) | Event::Close(0) | Event::Pick(0) => {}
    }
    0
}

fn spawn(thread: &Thread, kind: &str, name: &str, file: &str, line: u32) -> Option<u64> {
    let kind = match kind {
        // A runtime's workers are its own business.
        "blocking" if file.contains("/tokio-") && file.ends_with("/worker.rs") => return None,
        "blocking" => SpawnKind::Blocking,
        "local" => SpawnKind::Local,
        _ => SpawnKind::Task,
    };
    let task = lastorders_os::unhosted(|| {
        let is_named = thread.run().is_detailed() && !name.is_empty();
        thread.spawning(Spawn {
            kind,
            site: Site::interned(file, line),
            name: is_named.then(|| name.into()),
        })
    })?;
    ALIVE.fetch_add(1, Relaxed);
    Some(task as u64)
}

/// A random number, if the run departs from tokio's order here. A token has the seed.
fn departure(thread: &Thread) -> Option<u64> {
    let run = thread.run();
    if !run.is_in_any_order() {
        return None;
    }
    let seed = fold(run.entropy(), u64::MAX);
    let odds = ODDS[seed as usize % ODDS.len()];
    let draw = fold(seed, DRAWS.fetch_add(1, Relaxed));
    (draw.is_multiple_of(odds) && run.reorders()).then_some(draw >> 32)
}

/// A race often needs one task to wait out several turns of others, so a departure holds the first
/// in the queue for a while.
fn pick(thread: &Thread, ready: u64) -> u64 {
    if PICKS_HELD.load(Relaxed) > 0 {
        PICKS_HELD.fetch_sub(1, Relaxed);
        return 1;
    }
    let Some(draw) = departure(thread) else {
        return 0;
    };
    let place = 1 + (draw >> 8) % ready;
    if place == 1 {
        PICKS_HELD.store(HOLDS[draw as usize % HOLDS.len()], Relaxed);
    }
    if thread.run().is_detailed() {
        let passed = counted(place, "ready task");
        thread.logged(format!("the runtime passes over {passed}"));
    }
    place
}

fn defers_root(thread: &Thread) -> bool {
    let defers = departure(thread).is_some_and(|draw| draw.is_multiple_of(2));
    if defers && thread.run().is_detailed() {
        thread.logged("the runtime polls its tasks before the test".into());
    }
    defers
}

fn must_settle(thread: &Thread) -> bool {
    thread.run().lifespan() == Lifespan::UntilRootSettles
        && Local::of(thread).role.get() == Role::Subject
        && ALIVE.load(Relaxed) > 0
}

/// Gives all that was about to happen a moment, and says whether that was enough. An aborted task
/// that has yet to end is no leak.
pub(crate) fn has_settled(thread: &Thread) -> bool {
    let turn = TURNS_SETTLING.fetch_add(1, Relaxed);
    let was_busy = turn == 0 || thread.is_anything_busy();
    std::thread::sleep(Duration::from_millis(1));
    let is_busy = WAS_ANY_POLLED.swap(false, Relaxed) || was_busy || thread.is_anything_busy();
    let has_settled = !is_busy || turn >= SETTLING_TURNS;
    if has_settled {
        TURNS_SETTLING.store(0, Relaxed);
    }
    has_settled
}

/// Whatever ends after this has outlived the test.
pub(crate) fn test_returned(thread: &Thread) {
    if !HAS_RETURNED.swap(true, Relaxed) {
        thread.run().node_returned(0, Ok(()));
    }
}
