//! Atomic operations in an instrumented build: each is a checkpoint, and some go in the timeline.

use lastorders_os::{Access, Host, Operation};

use super::thread::Thread;
use crate::sched::Checkpoint;
use crate::trace::{Decision, Event, EventKind, StackId, TaskId, fold};

/// After this many looks in a row at values that do not change, a thread is spinning.
const SPIN_READS: u32 = 256;
const RECENT_ACCESSES: usize = 48;
/// A timeline shows this many of the accesses that raced with one preemption.
const RACES_SHOWN: usize = 2;

#[derive(Default)]
pub(super) struct Recent {
    idle_reads: u32,
    /// In a detailed run, the accesses of a turn that is going to be preempted.
    accesses: Vec<(Access, StackId)>,
}

/// A preempted task's last accesses, which others may now race with.
pub(super) struct Window {
    task: TaskId,
    accesses: Vec<(Access, StackId)>,
    /// The step in which it was preempted.
    step: u64,
    races: usize,
}

fn verb(access: Access, article: &str) -> String {
    match access.operation {
        Operation::Read => format!("reads {article} atomic"),
        Operation::Lock => format!("takes {} lock", if article == "an" { "a" } else { article }),
        Operation::Write | Operation::Count => format!("writes {article} atomic"),
    }
}

impl Thread {
    pub(super) fn watch_atomic(
        &self,
        code: usize,
        stack: usize,
        operate: &mut dyn FnMut() -> Access,
    ) {
        // A debug build calls the hook from one shared function, so the depth tells its callers apart.
        let place =
            (fold(code as u64, self.stack_start.wrapping_sub(stack) as u64) >> 36) as u32 & !7 | 8;
        let mut may_switch = self.may_switch.get() && self.run.mode.parallel;
        let access = loop {
            let done = self.run.locked(|state| {
                let switches = may_switch && state.world.switches_at(self.actor.get(), place);
                (!switches).then(|| {
                    let access = operate();
                    state.world.accessed(access, place);
                    access
                })
            });
            match done {
                Some(Some(access)) => break access,
                Some(None) => self.switch(place),
                None => return,
            }
            may_switch = false;
        };
        if !self.may_switch.get() {
            return;
        }
        if self.run.is_detailed && access.operation != Operation::Count {
            self.log_access(access);
        }
        let mut recent = self.recent.borrow_mut();
        recent.idle_reads = if access.old == access.new {
            recent.idle_reads + 1
        } else {
            0
        };
        if recent.idle_reads == SPIN_READS {
            recent.idle_reads = 0;
            drop(recent);
            // Whoever it waits for can only go on if it gives way.
            if self.run.mode.parallel {
                self.yield_now();
            }
        }
    }

    fn log_access(&self, access: Access) {
        let conflicts = |&(earlier, _): &(Access, StackId)| {
            earlier.address == access.address
                && (earlier.operation, access.operation) != (Operation::Read, Operation::Read)
        };
        let looked = self.run.locked(|state| {
            let (scheduler, task) = (&mut state.world.scheduler, state.world.tasks.current);
            let point = scheduler.actors[self.actor.get()].point(Decision::Switch);
            state.evidence.windows.retain(|window| window.task != task);
            let raced = state
                .evidence
                .windows
                .iter()
                .any(|window| window.accesses.iter().any(conflicts));
            (scheduler.choices.chooser.amount(point, 0) > 0, raced)
        });
        let Some((will_switch, has_raced)) = looked.filter(|&looked| looked != (false, false))
        else {
            return self.recent.borrow_mut().accesses.clear();
        };
        let stack = self.stack();
        let accesses = &mut self.recent.borrow_mut().accesses;
        accesses.extend(will_switch.then_some((access, stack)));
        accesses.drain(..accesses.len().saturating_sub(RECENT_ACCESSES));
        self.run.locked(|state| {
            let world = &mut state.world;
            for window in state
                .evidence
                .windows
                .iter_mut()
                .filter(|window| has_raced && window.races < RACES_SHOWN)
            {
                let Some(&(earlier, its_stack)) =
                    window.accesses.iter().find(|access| conflicts(access))
                else {
                    continue;
                };
                window.races += 1;
                window
                    .accesses
                    .retain(|(other, _)| other.address != access.address);
                let events = &world.record.events;
                let is_switch = |event: &Event| {
                    (event.kind, event.step, event.task)
                        == (EventKind::Preempt, window.step, window.task)
                };
                if let Some(index) = events.iter().rposition(is_switch) {
                    let text = format!(
                        "{} {}",
                        world.record.task_name(window.task),
                        verb(earlier, "an")
                    );
                    let event = Event {
                        kind: EventKind::Access,
                        text,
                        choice: false,
                        stack: Some(its_stack),
                        ..events[index].clone()
                    };
                    world.record.events.insert(index, event);
                }
                let task = world.tasks.current;
                let event = world.log(task, EventKind::Access, |record| {
                    format!("{} {}", record.task_name(task), verb(access, "that"))
                });
                event
                    .into_iter()
                    .for_each(|event| event.stack = Some(stack));
            }
        });
    }

    pub(super) fn log_switch(&self, place: u32) {
        if !self.run.is_detailed {
            return;
        }
        let when = match place {
            Checkpoint::ACQUIRE => "before a lock or permit",
            Checkpoint::SPAWN => "after a spawn",
            Checkpoint::WAKE => "after a wake",
            Checkpoint::CALL => "before a system call",
            Checkpoint::POLL => "before a poll",
            _ => "before an atomic operation",
        };
        let (stack, accesses) = (
            self.stack(),
            std::mem::take(&mut self.recent.borrow_mut().accesses),
        );
        self.run.locked(|state| {
            let (task, step) = (state.world.tasks.current, state.world.record.step_count);
            let event = state.world.log(task, EventKind::Preempt, |record| {
                format!("{} is preempted {when}", record.task_name(task))
            });
            if let Some(event) = event {
                (event.choice, event.stack) =
                    (true, Some(stack).filter(|_| place != Checkpoint::POLL));
            }
            state.evidence.windows.push(Window {
                task,
                accesses,
                step,
                races: 0,
            });
        });
    }
}
