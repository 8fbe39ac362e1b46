//! What any async runtime tells a run of its tasks, whether it polls them on lanes or by itself.

use super::thread::{Span, Starting, Thread};
use crate::machine::Pause;
use crate::machine::Spot;
use crate::trace::{
    ActorId, CaveatKind, Executor, Form, LineKind, MarkKind, Millis, Panicked, Site, TaskId, fold,
};

/// How a task is being spawned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpawnKind {
    /// On a runtime.
    Task,
    /// On a queue that the spawner's own thread polls.
    Local,
    /// As a closure, on a pool of threads.
    Blocking,
}

/// A task that is being spawned.
#[allow(missing_docs)]
pub struct Spawn {
    pub kind: SpawnKind,
    pub site: Site,
    pub name: Option<String>,
}

/// What has been done with a task's waker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WakerUse {
    /// There is one more.
    Cloned,
    /// It was woken, and is gone.
    Woken,
    /// It was woken, and lives on.
    WokenByRef,
    /// It is gone, with no wake.
    Dropped,
}

impl Thread {
    /// The task on whose behalf code is running, and whether a node's own task is being spawned.
    pub fn current_task(&self) -> Option<(TaskId, bool)> {
        self.run
            .locked(|state| (state.machine.current(), state.machine.expects_root()))
    }

    /// A spawn has begun. Until its task is put on a lane, it counts as a guest of its thread.
    pub fn spawning(&self, Spawn { kind, site, name }: Spawn) -> Option<TaskId> {
        self.mark(MarkKind::Spawn);
        let stack = (self.run.is_detailed && kind == SpawnKind::Blocking).then(|| self.stack());
        let task = self.run.locked(|state| {
            let machine = &mut state.machine;
            let is_local = kind == SpawnKind::Local;
            if is_local && self.run.policy.executor == Executor::Lanes {
                machine.caveat(CaveatKind::LocalSet, "");
            }
            let task = machine.spawn(site, Form::Guest, is_local);
            if self.run.is_detailed {
                state.kernel.adopt_reads(machine.current(), task);
            }
            machine.record_mut().tasks[task].name = name;
            machine.record_mut().tasks[task].spawned_by = stack;
            task
        });
        self.announced.set(task);
        task
    }

    /// A lane's pool is about to start a thread for the closure that is being spawned.
    pub fn pool_thread_needed(&self) {
        // With no closure announced, it is a thread like any other.
        let Some(task) = self.announced.take() else {
            return;
        };
        self.starting.set(Starting::PoolThread);
        self.run.locked(|state| {
            state.machine.record_mut().tasks[task].form = Form::Closure;
            state.machine.add_thread(task);
        });
    }

    /// A pool thread is about to run or drop a closure, so from now on it is that actor.
    fn become_closure(&self, closure: ActorId) {
        let before = self.actor.replace(closure);
        self.run.locked(|state| {
            state.machine.pause(before, Pause::Finished);
            state.machine.give_thread(closure);
            state.slot(closure).gate = Some(self.gate.clone());
        });
        self.pass_turn(Some(closure));
        if self.resumed(closure, None).is_none() {
            self.park_for_ever();
        }
    }

    /// The task's own code is about to be polled or dropped.
    pub fn task_entered(&self, task: TaskId) {
        let seen = self.run.locked(|state| {
            let machine = &mut state.machine;
            let (form, before) = (machine.record().tasks.get(task)?.form, machine.current());
            if form == Form::Guest {
                machine.act_as(task);
                let record = machine.record_mut();
                record.digest = fold(record.digest, record.tasks[task].key.0.into());
            }
            Some((form, before, machine.actor_of(task)))
        });
        let Some((form, mut before, actor)) = seen.flatten() else {
            return;
        };
        if let Some(closure) = actor.filter(|&actor| actor != self.actor.get())
            && form == Form::Closure
            && !self.is_carrier
        {
            self.become_closure(closure);
            before = task;
        }
        self.spans.borrow_mut().push(Span {
            before,
            may_switch: self.may_switch.get(),
            was_unwinding: std::thread::panicking(),
        });
        if actor == Some(self.actor.get()) {
            self.may_switch.set(true);
        }
        if form == Form::Guest && !self.is_carrier {
            self.checkpoint(Spot::Poll);
        }
        if form == Form::Guest || actor == Some(self.actor.get()) {
            self.mark_poll();
        }
    }

    /// It has been. Returns whether this is a thread of the code's own that was not unwinding.
    pub fn task_exited(&self, task: TaskId) -> bool {
        let Some(span) = self.spans.borrow_mut().pop() else {
            return false;
        };
        self.may_switch.set(span.may_switch);
        self.flush_line();
        // A panic that the code catches never unwinds this far.
        let is_unwinding = std::thread::panicking();
        self.run.locked(|state| {
            let machine = &mut state.machine;
            let is_guest = machine.record_mut().tasks[task].form == Form::Guest;
            let is_its_panic = machine.actor_of(task) == Some(self.actor.get())
                || is_guest && !span.was_unwinding && !self.panics.borrow().is_empty();
            if is_unwinding && is_its_panic {
                let panic = Panicked {
                    stack: None,
                    ..self.last_panic()
                };
                machine.task_panicked(task, panic);
            }
            if is_guest {
                machine.act_as(span.before);
            }
        });
        // A task that is dropped by a panic of the test's own has no part in it.
        let is_ordinary = !self.is_carrier && !span.was_unwinding;
        if is_ordinary {
            self.panics.borrow_mut().clear();
        }
        is_ordinary
    }

    /// The task's code is gone.
    pub fn task_closed(&self, task: TaskId) {
        self.run.locked(|state| {
            if task < state.machine.record().tasks.len() {
                state.machine.task_ended(task);
            }
        });
    }

    /// An async lock, semaphore or bounded channel is about to take a permit.
    pub fn acquiring(&self) {
        self.checkpoint(Spot::Acquire);
    }

    /// The current task has set a timer, on `lane` if that is known.
    pub fn timer_set(&self, lane: Option<ActorId>, duration: Millis) {
        self.mark(MarkKind::Timer(duration));
        // A closure's timers go to the lane that it was spawned from, which is not known here.
        let own = (self.run.policy.executor == Executor::Lanes).then(|| self.actor.get());
        self.run
            .locked(|state| state.machine.timer_set(lane.or(own), duration));
    }

    /// The runtime's own clock is paused, so the code may assert exact times.
    pub fn clock_paused(&self) {
        self.run
            .locked(|state| state.machine.record_mut().pauses_clock = true);
    }

    /// Adds a line of the code's own log to the timeline.
    pub fn logged(&self, line: String) {
        self.run.locked(|state| {
            let task = state.machine.current();
            state.machine.log(task, LineKind::Log, |_| line);
        });
    }

    /// Runs `work`, and keeps none of its prints.
    pub fn quietly(&self, work: impl FnOnce()) {
        let before = self.is_quiet.replace(true);
        work();
        self.is_quiet.set(before);
    }
}
