//! One thread's part in a run, and the passing of the turn from thread to thread (E1).

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use lastorders_os::{self as os, Gate, unhosted};

use super::loops::Loop;
use super::run::{Run, State, Work};
use super::unseen::Watched;
use crate::machine::{Next, Pause, Spot};
use crate::trace::{ActorId, MarkKind, Object, Operation, Panicked, ProcessId, StackId, TaskId};

/// The thread that a call to `pthread_create` is about to start, or has.
#[derive(Clone, Copy, Default)]
pub(super) enum Starting {
    #[default]
    Nothing,
    /// One for a lane's blocking pool. It is an errand until it has taken its closure.
    PoolThread,
    /// The proxy for a thread of this child.
    Proxy(ProcessId),
    Actor(ActorId),
}

/// What a thread must put back when it leaves a task's code.
pub(super) struct Span {
    pub(super) before: TaskId,
    pub(super) may_switch: bool,
    pub(super) was_unwinding: bool,
}

/// One thread of a run.
pub struct Thread {
    pub(super) run: Arc<Run>,
    pub(super) gate: Arc<Gate>,
    /// The lane that it is polling, or the thread or errand that it is.
    pub(super) actor: Cell<ActorId>,
    pub(super) is_carrier: bool,
    /// It makes the calls of a thread of a child process.
    pub(super) is_proxy: Cell<bool>,
    /// Its stack, while it starts a process.
    pub(super) spawns_from: Cell<Option<StackId>>,
    /// How many of its calls on files have got somewhere, and how many have failed since its node died.
    pub(super) disk_calls: Cell<u64>,
    pub(super) errors: Cell<u32>,
    /// It is in a task's or thread's own code, where a checkpoint may take its turn.
    pub(super) may_switch: Cell<bool>,
    /// Its atomic operations are the run's business, and not a lane's own housekeeping.
    pub(super) is_tracked: Cell<bool>,
    /// The forks in the trace for the current poll's `select!`s and awaits.
    pub(super) poll_forks: Cell<[Option<usize>; 2]>,
    /// Innermost last.
    pub(super) spans: RefCell<Vec<Span>>,
    /// The task that the runtime is in the middle of spawning.
    pub(super) announced: Cell<Option<TaskId>>,
    pub(super) starting: Cell<Starting>,
    pub(super) building: Cell<Option<ActorId>>,
    /// The panics of the current poll, caught or not.
    pub(super) panics: RefCell<Vec<Panicked>>,
    pub(super) atomics_seen: Cell<u64>,
    /// What it has printed since its last line break, and whether to keep that from the timeline.
    pub(super) line: RefCell<Vec<u8>>,
    pub(super) is_quiet: Cell<bool>,
    /// It is printing the error that a test returned, which every run needs.
    pub(super) keeps_line: Cell<bool>,
    pub(super) clock_reads: Cell<u32>,
    /// Those since it last came to a real wait.
    pub(super) reads_in_a_row: Cell<u32>,
    pub(super) woke_a_stranger: Cell<bool>,
    pub(super) repetition: RefCell<Loop>,
    pub(super) watched: RefCell<Watched>,
    thread: u32,
    program: Box<dyn Any>,
}

impl Thread {
    /// Makes the calling thread one of the run's.
    pub(super) fn join(
        run: Arc<Run>,
        gate: Arc<Gate>,
        actor: ActorId,
        is_carrier: bool,
    ) -> Rc<Self> {
        let thread = Rc::new(Self {
            program: run.program.thread_state(),
            gate,
            actor: Cell::new(actor),
            is_carrier,
            is_proxy: Cell::new(false),
            spawns_from: Cell::new(None),
            disk_calls: Cell::new(0),
            errors: Cell::new(0),
            may_switch: Cell::new(false),
            is_tracked: Cell::new(!is_carrier),
            poll_forks: Cell::default(),
            spans: RefCell::default(),
            announced: Cell::new(None),
            starting: Cell::default(),
            building: Cell::new(None),
            panics: RefCell::default(),
            atomics_seen: Cell::new(0),
            line: RefCell::default(),
            is_quiet: Cell::new(false),
            keeps_line: Cell::new(false),
            clock_reads: Cell::new(0),
            reads_in_a_row: Cell::new(0),
            woke_a_stranger: Cell::new(false),
            repetition: RefCell::default(),
            watched: RefCell::default(),
            thread: os::thread_id(),
            run,
        });
        os::trap_system_calls(true);
        os::watch_atomics(thread.run.is_instrumented);
        os::set_host(Some(thread.clone()));
        thread
    }

    pub(super) fn leave(&self) {
        self.run.program.thread_leaves(self);
        os::trap_system_calls(false);
        os::set_host(None);
    }

    /// The calling thread's, while it runs code under test.
    pub fn current() -> Option<Rc<Self>> {
        (os::host()? as Rc<dyn Any>).downcast().ok()
    }

    /// The run that it belongs to.
    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    /// The program's own state for this thread, if it has this type.
    pub fn program<T: Any>(&self) -> Option<&T> {
        self.program.downcast_ref()
    }

    /// Whether it polls lanes, and is not one of the code's own.
    pub fn is_carrier(&self) -> bool {
        self.is_carrier
    }

    /// How often it has read a clock.
    pub fn clock_reads(&self) -> u32 {
        self.clock_reads.get()
    }

    /// Whether a checkpoint may take its turn, as it may in a task's or thread's own code.
    pub fn may_switch(&self) -> bool {
        self.may_switch.get()
    }

    /// Sets [`may_switch`](Self::may_switch), and returns what it was.
    pub fn set_may_switch(&self, may_switch: bool) -> bool {
        self.may_switch.replace(may_switch)
    }

    /// Runs `work` with no checkpoint in it.
    pub fn uninterrupted<R>(&self, work: impl FnOnce() -> R) -> R {
        let before = self.may_switch.replace(false);
        let result = work();
        self.may_switch.set(before);
        result
    }

    /// Asks the machine what is next, once it has heard of anything from outside.
    pub(super) fn next(&self, state: &mut State) -> Work {
        let (run, machine) = (&self.run, &mut state.machine);
        if run.unblocked_from_outside.load(Relaxed)
            && run.unblocked_from_outside.swap(false, Acquire)
        {
            machine.wake_everyone();
        }
        if let Some(outsider) = run
            .woken_from_outside
            .get()
            .filter(|_| !machine.is_spoiled() && !machine.is_tearing_down())
        {
            machine.record_mut().needs_process = outsider
                .is_another_run
                .then(|| "runs wake each other through something that they share".into());
            let advice = "The lab orders only the threads that a run starts. Start this one in the scenario.";
            let task = machine.task_of(outsider.lane);
            machine.escaped(
                task,
                "a real thread from outside the run wakes a task",
                advice,
                None,
            );
        }
        let next = state.next();
        run.clock.store(state.machine.now(), Relaxed);
        run.progress.store(run.progress.load(Relaxed) + 1, Relaxed);
        next
    }

    /// The one place where control leaves an actor (E4). `prepare` says why, under the lock.
    /// Returns whether its wait timed out, or `None` if the run ended meanwhile.
    pub(super) fn pause(&self, prepare: impl FnOnce(&mut State, ActorId) -> Pause) -> Option<bool> {
        self.flush_line();
        let actor = self.actor.get();
        let task = self.run.locked(|state| {
            self.notice_unseen_writes(&mut state.machine);
            let (pause, task) = (prepare(state, actor), state.machine.current());
            state.slot(actor).gate = Some(self.gate.clone());
            if !matches!(pause, Pause::Spinning(_) | Pause::Switched(_)) {
                self.leave_loop();
            }
            state.machine.pause(actor, pause);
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
            state.slot(actor).gate = None;
            if let Some(task) = task {
                state.machine.act_as(task);
            }
            self.watched.borrow_mut().refresh();
            state.machine.timed_out(actor)
        })
    }

    /// Hands the turn to whichever thread is next, and waits for that of `own` if there is one.
    pub(super) fn pass_turn(&self, own: Option<ActorId>) {
        let gate = self.run.locked(|state| match self.next(state) {
            Work::Machine(Next::Resume(actor)) if Some(actor) == own => Some(self.gate.clone()),
            Work::Machine(Next::Resume(actor)) => state.slot(actor).gate.clone(),
            // Anything else needs a thread that is not in the middle of a runtime's code.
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
    pub fn park_for_ever(&self) -> ! {
        loop {
            unhosted(|| Gate::default().pass(None));
        }
    }

    /// Lets the search take the turn away here.
    pub(super) fn checkpoint(&self, spot: Spot) {
        let switches = |state: &mut State| {
            self.notice_unseen_writes(&mut state.machine);
            state.machine.switches_at(self.actor.get(), spot, None)
        };
        if self.may_switch.get() && self.run.locked(switches) == Some(true) {
            self.switch(spot);
        }
        match spot {
            Spot::Call | Spot::File => self.mark(MarkKind::Call),
            Spot::Acquire => self.mark(MarkKind::Acquire),
            _ => {}
        }
    }

    pub(super) fn switch(&self, spot: Spot) {
        self.log_switch(spot);
        if self.pause(|_, _| Pause::Switched(spot)).is_none() {
            self.park_for_ever();
        }
    }

    /// Adds to the trace, if the run keeps one.
    pub(super) fn touch(&self, object: Object, operation: Operation) {
        if self.run.is_tracing || self.run.is_detailed {
            self.run
                .locked(|state| state.machine.touch(object, operation));
        }
    }
}
