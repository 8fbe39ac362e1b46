//! One run, as shared between its threads, the code under test and the watchdog.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use lastorders_os::{Death, Gate, unhosted};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Stacks};
use super::latch::Latch;
use super::program::{Lane, Program};
use crate::kernel::Wakeup;
use crate::trace::{
    ActorId, Executor, Lifespan, Millis, Mode, MomentId, Policy, Record, Site, TaskId, lock,
};
use crate::world::{Next, World};

pub(crate) type Check = (Site, Box<dyn FnOnce() + Send>);

/// What the world knows only by number.
#[derive(Default)]
pub(super) struct Slot {
    /// It is out while it is being ticked.
    pub(super) lane: Option<Box<dyn Lane>>,
    /// Where the actor's thread waits for its turn.
    pub(super) seat: Option<Arc<Gate>>,
}

/// The world, and beside it the foreign things that it must not touch.
pub(crate) struct State {
    pub(crate) world: World,
    pub(crate) at_end: Vec<Check>,
    /// Things that must not be dropped before the run is over.
    pub(crate) kept: Vec<Box<dyn Send>>,
    pub(crate) latches: FxHashMap<MomentId, Arc<Latch>>,
    pub(super) slots: Vec<Slot>,
    pub(super) by_pthread: FxHashMap<usize, ActorId>,
    pub(super) idle_carriers: Vec<Arc<Gate>>,
    /// Work that a thread has taken from the world, and left for a carrier.
    pub(super) pending: Option<Next>,
    pub(super) is_finishing: bool,
    pub(super) program: Box<dyn Any + Send>,
    pub(super) evidence: Evidence,
}

impl State {
    pub(super) fn slot(&mut self, actor: ActorId) -> &mut Slot {
        if actor >= self.slots.len() {
            self.slots.resize_with(actor + 1, Slot::default);
        }
        &mut self.slots[actor]
    }
}

/// A finished run's record, and the stacks that have yet to be read into it.
pub(super) type Verdict = Result<(Record, Stacks), String>;

/// A thread that is not the run's has woken one of its lanes.
pub(super) struct Outsider {
    pub(super) lane: ActorId,
    pub(super) is_another_run: bool,
}

/// One run of a program.
pub struct Run {
    /// `None` once the run is over, which turns every hook into a no-op.
    pub(super) state: Mutex<Option<State>>,
    pub(crate) stop: Arc<Latch>,
    pub(super) serial: u8,
    pub(super) mode: Mode,
    pub(super) entropy: u64,
    pub(crate) is_detailed: bool,
    pub(super) policy: Policy,
    pub(super) explores: bool,
    pub(super) keeps_output: bool,
    /// Nothing else lives in this process.
    pub(super) has_own_process: bool,
    pub(super) program: Arc<dyn Program>,
    /// The time, for readers that should not take the lock.
    pub(super) clock: AtomicU64,
    /// In a test, each read of the clock moves it on a little, as a real one would have.
    pub(super) drift: AtomicU64,
    pub(super) random_words: AtomicU64,
    pub(super) woken_from_outside: Arc<OnceLock<Outsider>>,
    pub(super) unblocked_from_outside: Arc<AtomicBool>,
    pub(super) awaits_neighbours: AtomicBool,
    /// For the watchdog: a count that rises while the run moves, and the thread that has the turn.
    pub(super) progress: AtomicU64,
    pub(super) thread: AtomicU32,
    /// The thread that crashed may hold the allocator's lock, so the watchdog gives the account.
    pub(super) crash: OnceLock<Death>,
    pub(super) verdict: Mutex<Option<Verdict>>,
    /// Opens when teardown is over, or never will be.
    pub(super) done: Gate,
}

impl Run {
    /// Returns `None` once the run is over. `work` must not run or drop code under test (E2).
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        unhosted(|| lock(&self.state).as_mut().map(work))
    }

    /// For the API: as `locked`, and then wakes whatever that has woken. From the verdict on, the
    /// run counts as over.
    pub(crate) fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        let done = self.locked(|state| {
            let result = (!state.world.is_tearing_down()).then(|| work(state));
            (result, std::mem::take(&mut state.world.turns.outbox))
        });
        let (result, wakeups) = done?;
        wake_all(wakeups);
        result
    }

    pub(crate) fn with_world<R>(&self, work: impl FnOnce(&mut World) -> R) -> Option<R> {
        self.with_state(|state| work(&mut state.world))
    }

    /// Lends the program's own state for this run, and the current task, under the run's lock (E2).
    pub fn with_program<T: Any, R>(&self, work: impl FnOnce(&mut T, TaskId) -> R) -> Option<R> {
        self.locked(|state| {
            Some(work(
                state.program.downcast_mut()?,
                state.world.tasks.current,
            ))
        })?
    }

    /// Tells this run from others in the process.
    pub fn serial(&self) -> u8 {
        self.serial
    }

    /// Whether it keeps a timeline.
    pub fn is_detailed(&self) -> bool {
        self.is_detailed
    }

    /// The seed of its random numbers.
    pub fn entropy(&self) -> u64 {
        self.entropy
    }

    /// Whose runtime polls its tasks.
    pub fn executor(&self) -> Executor {
        self.policy.executor
    }

    /// What brings it to an end.
    pub fn lifespan(&self) -> Lifespan {
        self.policy.lifespan
    }

    /// Moves the clock on, as a paused runtime's `advance` does.
    pub fn advance(&self, by: Millis) {
        let now = self.now() + by;
        self.locked(|state| state.world.scheduler.advance_to(now));
        self.clock.store(now, Relaxed);
    }

    /// Virtual time since it began.
    pub fn now(&self) -> Millis {
        unhosted(|| self.clock.load(Relaxed))
    }

    pub(super) fn elapsed(&self) -> Duration {
        Duration::from_millis(self.clock.load(Relaxed))
            + Duration::from_nanos(self.drift.load(Relaxed))
    }
}

pub(super) fn wake_all(wakeups: Vec<Wakeup>) {
    for wakeup in wakeups {
        match wakeup {
            Wakeup::Wake(waker) => waker.wake(),
            Wakeup::Discard(waker) => drop(waker),
            Wakeup::Sleeper(_) | Wakeup::Lane(_) => {}
        }
    }
}
