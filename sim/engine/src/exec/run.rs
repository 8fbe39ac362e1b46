//! One run, as shared between its threads, the code under test and the watchdog.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use lastorders_os::{Death, Gate, unhosted};
use rustc_hash::FxHashMap;

use super::evidence::Evidence;
use super::latch::Latch;
use super::program::{Lane, Program};
use crate::kernel::Kernel;
use crate::machine::{Machine, Next};
use crate::trace::{
    ActorId, Executor, Lifespan, Millis, MomentId, Policy, Record, Site, TaskId, Variation, lock,
};

pub(super) type Check = (Site, Box<dyn FnOnce() + Send>);

/// What the machine knows only by number.
#[derive(Default)]
pub(super) struct Slot {
    /// It is out while it is being ticked.
    pub(super) lane: Option<Box<dyn Lane>>,
    /// Where the actor's thread waits for its turn.
    pub(super) gate: Option<Arc<Gate>>,
}

/// The machine and the kernel, and beside them the foreign things that they must not touch.
pub(super) struct State {
    pub(super) machine: Machine,
    pub(super) kernel: Kernel,
    /// Wakers for whoever holds the lock to wake, or else to drop, once it has let go.
    pub(super) outbox: Vec<(Waker, bool)>,
    pub(super) at_end: Vec<Check>,
    /// Things that must not be dropped before the run is over.
    pub(super) kept: Vec<Box<dyn Send>>,
    pub(super) latches: FxHashMap<MomentId, Arc<Latch>>,
    pub(super) slots: Vec<Slot>,
    pub(super) by_pthread: FxHashMap<usize, ActorId>,
    pub(super) idle_carriers: Vec<Arc<Gate>>,
    /// Work that a thread has taken from the machine, and left for a carrier.
    pub(super) pending: Option<Work>,
    pub(super) is_finishing: bool,
    /// The record is to have a copy of the run's files, and has none yet.
    pub(super) wants_files: bool,
    pub(super) program: Box<dyn Any + Send>,
    pub(super) evidence: Evidence,
}

/// What a run's loop does next.
pub(super) enum Work {
    Wake(Vec<(Waker, bool)>),
    Machine(Next),
}

impl State {
    /// Calls into the kernel for the current task, and takes in what that has touched and woken.
    pub(super) fn in_kernel<R>(&mut self, work: impl FnOnce(&mut Kernel, &mut Machine) -> R) -> R {
        let result = work(&mut self.kernel, &mut self.machine);
        self.kernel.report_to(&mut self.machine, &mut self.outbox);
        result
    }

    pub(super) fn next(&mut self) -> Work {
        if let Some(work) = self.pending.take() {
            return work;
        }
        while self.outbox.is_empty() {
            match self.machine.next() {
                Next::Arrive(delivery) => {
                    self.in_kernel(|kernel, machine| kernel.deliver(machine, delivery))
                }
                next => return Work::Machine(next),
            }
        }
        self.machine.runs_wakers();
        Work::Wake(std::mem::take(&mut self.outbox))
    }

    pub(super) fn slot(&mut self, actor: ActorId) -> &mut Slot {
        if actor >= self.slots.len() {
            self.slots.resize_with(actor + 1, Slot::default);
        }
        &mut self.slots[actor]
    }
}

/// A thread that is not the run's has woken one of its lanes.
pub(super) struct Outsider {
    pub(super) lane: ActorId,
    pub(super) is_another_run: bool,
}

/// One run of a program.
pub struct Run {
    /// `None` once the run is over, which turns every hook into a no-op.
    pub(super) state: Mutex<Option<State>>,
    pub(super) stop: Arc<Latch>,
    pub(super) serial: u8,
    pub(super) is_instrumented: bool,
    pub(super) entropy: u64,
    pub(super) variation: Variation,
    pub(super) is_detailed: bool,
    pub(super) policy: Policy,
    /// It keeps every event, for an exhaustive search.
    pub(super) is_tracing: bool,
    pub(super) keeps_output: bool,
    /// Nothing else lives in this process.
    pub(super) has_own_process: bool,
    pub(super) program: Arc<dyn Program>,
    /// The time, for readers that should not take the lock.
    pub(super) clock: AtomicU64,
    /// In a test, each read of the clock moves it on a little, as a real one would have.
    pub(super) drift: AtomicU64,
    /// The wall clock's first reading.
    pub(super) date: Duration,
    /// That of the monotonic clock.
    pub(super) uptime: Duration,
    pub(super) has_read_the_date: AtomicBool,
    /// Some call has named a file, so that any descriptor may be one.
    pub(super) has_files: AtomicBool,
    pub(super) random_words: AtomicU64,
    pub(super) woken_from_outside: Arc<OnceLock<Outsider>>,
    pub(super) unblocked_from_outside: Arc<AtomicBool>,
    pub(super) awaits_neighbours: AtomicBool,
    /// For the watchdog: a count that rises while the run moves, and the thread that has the turn.
    pub(super) progress: AtomicU64,
    pub(super) thread: AtomicU32,
    /// The thread that crashed may hold the allocator's lock, so the watchdog gives the account.
    pub(super) crash: OnceLock<Death>,
    pub(super) verdict: Mutex<Option<Result<Record, String>>>,
    /// Opens when teardown is over, or never will be.
    pub(super) done: Gate,
}

impl Run {
    /// Returns `None` once the run is over. `work` must not run or drop code under test (E2).
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        unhosted(|| {
            let mut state = lock(&self.state);
            let state = state.as_mut()?;
            state.machine.record_mut().counts.locks += 1;
            Some(work(state))
        })
    }

    /// For the API: as `locked`, and then wakes whatever that has woken. From the verdict on, the
    /// run counts as over.
    pub(super) fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        let done = self.locked(|state| {
            let result = (!state.machine.is_tearing_down()).then(|| work(state));
            (result, std::mem::take(&mut state.outbox))
        });
        let (result, wakeups) = done?;
        wake_all(wakeups);
        result
    }

    pub(super) fn with_machine<R>(&self, work: impl FnOnce(&mut Machine) -> R) -> Option<R> {
        self.with_state(|state| work(&mut state.machine))
    }

    /// Lends the program's own state for this run, and the current task, under the run's lock (E2).
    pub fn with_program<T: Any, R>(&self, work: impl FnOnce(&mut T, TaskId) -> R) -> Option<R> {
        self.locked(|state| Some(work(state.program.downcast_mut()?, state.machine.current())))?
    }

    /// Tells this run from others in the process.
    pub fn serial(&self) -> u8 {
        self.serial
    }

    /// Whether it keeps a timeline.
    pub fn is_detailed(&self) -> bool {
        self.is_detailed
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
        self.locked(|state| state.machine.advance_to(now));
        self.clock.store(now, Relaxed);
    }

    /// Virtual time since it began.
    pub fn now(&self) -> Millis {
        unhosted(|| self.clock.load(Relaxed))
    }

    /// The monotonic clock, and the wall clock.
    #[inline]
    pub(super) fn clocks(&self) -> [Duration; 2] {
        let elapsed = self.elapsed();
        [self.uptime + elapsed, self.date + elapsed]
    }

    pub(super) fn elapsed(&self) -> Duration {
        Duration::from_millis(self.clock.load(Relaxed))
            + Duration::from_nanos(self.drift.load(Relaxed))
    }
}

pub(super) fn wake_all(wakers: Vec<(Waker, bool)>) {
    for (waker, wakes) in wakers {
        if wakes {
            waker.wake();
        }
    }
}
