//! One thread's part in a run, and the passing of the turn from thread to thread (E1).

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use lastorders_os::{self as os, Gate, unhosted};
use tracing::dispatcher::{self, DefaultGuard};

use super::atomics::Recent;
use super::observer::PollState;
use super::state::{Run, State};
use crate::model::{ActorId, Executor, Panicked, Switching, TaskId};
use crate::sched::Checkpoint;
use crate::tokio_rt::Entered;
use crate::world::{Next, Pause};

/// The thread that a call to `pthread_create` is about to start, or has.
#[derive(Clone, Copy, Default)]
pub(super) enum Starting {
    #[default]
    Nothing,
    /// One for a lane's blocking pool. It is an errand until it has taken its closure.
    PoolThread,
    Actor(ActorId),
}

pub(crate) struct Member {
    pub(super) run: Arc<Run>,
    pub(super) gate: Arc<Gate>,
    /// The lane that it is polling, or the thread or errand that it is.
    pub(super) actor: Cell<ActorId>,
    pub(super) is_carrier: bool,
    /// It is in a task's or thread's own code, where a checkpoint may take its turn.
    pub(super) may_switch: Cell<bool>,
    /// Its atomic operations are the run's business, and not a lane's own housekeeping.
    pub(super) is_tracked: Cell<bool>,
    pub(super) entered: RefCell<Entered>,
    pub(super) poll: Cell<PollState>,
    /// For each task span that it is in: whose turn it was before, `may_switch` then, and whether a
    /// panic was unwinding already.
    pub(super) spans: RefCell<Vec<(TaskId, bool, bool)>>,
    /// The task that tokio is in the middle of spawning.
    pub(super) announced: Cell<Option<TaskId>>,
    pub(super) starting: Cell<Starting>,
    pub(super) building: Cell<Option<ActorId>>,
    /// The panics of the current poll, caught or not.
    pub(super) panics: RefCell<Vec<Panicked>>,
    pub(super) recent: RefCell<Recent>,
    /// What it has printed since its last line break, and whether to keep that from the timeline.
    pub(super) line: RefCell<Vec<u8>>,
    pub(super) is_quiet: Cell<bool>,
    /// It is printing the error that a test returned, which every run needs.
    pub(super) keeps_line: Cell<bool>,
    pub(super) clock_reads: Cell<u32>,
    pub(super) woke_a_stranger: Cell<bool>,
    /// Where its stack starts, from which a checkpoint's depth is measured.
    pub(super) stack_start: usize,
    thread: u32,
    subscribed: Cell<Option<DefaultGuard>>,
}

impl Member {
    /// Makes the calling thread one of the run's.
    pub(super) fn join(
        run: Arc<Run>,
        gate: Arc<Gate>,
        actor: ActorId,
        is_carrier: bool,
    ) -> Rc<Self> {
        let member = Rc::new(Self {
            subscribed: Cell::new(Some(dispatcher::set_default(&run.dispatch))),
            gate,
            actor: Cell::new(actor),
            is_carrier,
            may_switch: Cell::new(false),
            is_tracked: Cell::new(!is_carrier),
            entered: RefCell::default(),
            poll: Cell::default(),
            spans: RefCell::default(),
            announced: Cell::new(None),
            starting: Cell::default(),
            building: Cell::new(None),
            panics: RefCell::default(),
            recent: RefCell::default(),
            line: RefCell::default(),
            is_quiet: Cell::new(false),
            keeps_line: Cell::new(false),
            clock_reads: Cell::new(0),
            woke_a_stranger: Cell::new(false),
            stack_start: (&raw const actor).addr(),
            thread: os::thread_id(),
            run,
        });
        os::trap_raw_system_calls();
        os::watch_atomics(member.run.mode.instrumented);
        os::set_host(Some(member.clone()));
        member
    }

    pub(super) fn leave(&self) {
        self.subscribed.take();
        os::set_host(None);
    }

    /// The calling thread's, while it runs code under test.
    pub(super) fn get() -> Option<Rc<Self>> {
        (os::host()? as Rc<dyn Any>).downcast().ok()
    }

    /// Notes that the calling task has an eye on its `Stop`, and so needs no signal.
    pub(crate) fn watches_stop() {
        Self::get().and_then(|member| member.run.locked(|state| state.world.watches_stop()));
    }

    /// Asks the world what is next, once it has heard of anything from outside.
    pub(super) fn next(&self, state: &mut State) -> Next {
        let (run, world) = (&self.run, &mut state.world);
        if run.unblocked_from_outside.load(Relaxed)
            && run.unblocked_from_outside.swap(false, Acquire)
        {
            world.wake_everyone();
        }
        if let Some(outsider) = run
            .woken_from_outside
            .get()
            .filter(|_| !world.turns.is_spoiled && !world.is_tearing_down())
        {
            world.record.needs_process = outsider
                .is_another_run
                .then(|| "runs wake each other through something that they share".into());
            let advice = "The lab orders only the threads that a run starts. Start this one in the scenario.";
            let task = world.scheduler.actors[outsider.lane].task;
            world.escaped(
                task,
                "a real thread from outside the run wakes a task",
                advice,
                None,
            );
        }
        let next = state.pending.take().unwrap_or_else(|| world.next());
        run.clock.store(world.now(), Relaxed);
        run.progress.store(run.progress.load(Relaxed) + 1, Relaxed);
        next
    }

    /// The one place where control leaves an actor (E4). `prepare` says why, under the lock.
    /// Returns whether its wait timed out, or `None` if the run ended meanwhile.
    pub(super) fn pause(&self, prepare: impl FnOnce(&mut State, ActorId) -> Pause) -> Option<bool> {
        self.flush_line();
        let actor = self.actor.get();
        let task = self.run.locked(|state| {
            let (pause, task) = (prepare(state, actor), state.world.tasks.current);
            state.slot(actor).seat = Some(self.gate.clone());
            state.world.pause(actor, pause);
            task
        })?;
        self.pass_turn(Some(actor));
        self.resumed(actor, Some(task))
    }

    /// Call once the gate has opened.
    pub(super) fn resumed(&self, actor: ActorId, task: Option<TaskId>) -> Option<bool> {
        self.woke_a_stranger.set(false);
        self.run.locked(|state| {
            self.run.thread.store(self.thread, Relaxed);
            state.slot(actor).seat = None;
            state.world.tasks.current = task.unwrap_or(state.world.tasks.current);
            state.world.scheduler.actors[actor].timed_out
        })
    }

    /// Hands the turn to whichever thread is next, and waits for that of `own` if there is one.
    pub(super) fn pass_turn(&self, own: Option<ActorId>) {
        let gate = self.run.locked(|state| match self.next(state) {
            Next::Resume(actor) if Some(actor) == own => Some(self.gate.clone()),
            Next::Resume(actor) => state.slot(actor).seat.clone(),
            // Anything else needs a thread that is not in the middle of tokio's code.
            work => {
                state.pending = Some(work);
                state.idle_carriers.pop()
            }
        });
        unhosted(|| {
            match gate {
                Some(Some(gate)) => gate.open(),
                Some(None) => self.run.start_carrier(|_| {}),
                None => return,
            }
            if own.is_some() {
                self.gate.pass(None);
            }
        });
    }

    pub(super) fn has_the_turn(&self) {
        self.run.thread.store(self.thread, Relaxed);
    }

    /// A thread whose run is over, and that has no way to go on.
    pub(super) fn park_for_ever(&self) -> ! {
        loop {
            unhosted(|| Gate::default().pass(None));
        }
    }

    /// Lets the search take the turn away here, in a run whose actors are truly parallel.
    pub(super) fn checkpoint(&self, place: u32) {
        let policy = &self.run.policy;
        let is_enabled = policy.executor == Executor::Own
            || match policy.switching {
                Switching::AtWaits => false,
                Switching::AtAwaits => place == Checkpoint::ACQUIRE,
                Switching::Anywhere => true,
            };
        if is_enabled
            && self.may_switch.get()
            && self
                .run
                .locked(|state| state.world.switches_at(self.actor.get(), place))
                == Some(true)
        {
            self.switch(place);
        }
    }

    pub(super) fn switch(&self, place: u32) {
        self.log_switch(place);
        if self.pause(|_, _| Pause::Switched).is_none() {
            self.park_for_ever();
        }
    }
}
