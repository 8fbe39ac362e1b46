//! Atomic operations in an instrumented build: each is a checkpoint, and some go in the timeline.

use std::hash::BuildHasher;

use lastorders_os::Access;
use rustc_hash::FxBuildHasher;

use super::thread::Thread;
use crate::machine::Spot;
use crate::trace::{Line, LineKind, Place, StackId, TaskId};

const RECENT_ACCESSES: usize = 48;
/// A timeline shows this many of the accesses that raced with one preemption.
const RACES_SHOWN: usize = 2;

#[derive(Default)]
pub(super) struct Recent {
    count: u64,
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
    // A flag is mostly a byte, and std's locks are words.
    let is_a_lock = access.size == 4;
    match (access.writes, access.old, access.new) {
        (false, ..) => format!("reads {article} atomic"),
        (true, 0, 1) if is_a_lock => {
            format!("takes {} lock", if article == "an" { "a" } else { article })
        }
        _ => format!("writes {article} atomic"),
    }
}

impl Thread {
    /// How many atomic operations of this thread's the engine has seen.
    pub fn atomics_seen(&self) -> u64 {
        self.recent.borrow().count
    }

    pub(super) fn watch_atomic(&self, calls: &[u32], operate: &mut dyn FnMut() -> Access) {
        self.recent.borrow_mut().count += 1;
        let place = Spot::BeforeAtomic.at(FxBuildHasher.hash_one(calls));
        let (actor, may_switch) = (self.actor.get(), self.may_switch.get());
        let mut has_switched = false;
        let (access, switches_after) = loop {
            let done = self.run.locked(|state| {
                let machine = &mut state.machine;
                self.notice_unseen_writes(machine);
                if may_switch
                    && !has_switched
                    && machine.switches_at(actor, Spot::BeforeAtomic, Some(place))
                {
                    return None;
                }
                let access = operate();
                machine.accessed(&access, place, calls);
                Some((
                    access,
                    may_switch && machine.switches_at(actor, Spot::AfterAtomic, Some(place)),
                ))
            });
            match done {
                Some(Some(done)) => break done,
                Some(None) => self.switch(Spot::BeforeAtomic),
                None => return,
            }
            has_switched = true;
        };
        if self.run.is_tracing {
            self.watched.borrow_mut().add(&access);
        }
        if self.run.is_detailed && may_switch {
            self.log_access(access, place);
        }
        if switches_after {
            self.switch(Spot::AfterAtomic);
        }
        self.may_be_looping(
            FxBuildHasher.hash_one((place, access.address, access.old, access.new)),
            1,
        );
    }

    fn log_access(&self, access: Access, place: Place) {
        let conflicts = |&(earlier, _): &(Access, StackId)| {
            earlier.address == access.address && (earlier.writes || access.writes)
        };
        let looked = self.run.locked(|state| {
            let task = state.machine.current();
            state.evidence.windows.retain(|window| window.task != task);
            let raced = state
                .evidence
                .windows
                .iter()
                .any(|window| window.accesses.iter().any(conflicts));
            let is_telling = state.evidence.telling.contains(&place);
            is_telling.then(|| (state.machine.will_switch(self.actor.get()), raced))
        });
        let Some((will_switch, has_raced)) = looked.flatten() else {
            return;
        };
        if !will_switch && !has_raced {
            return self.recent.borrow_mut().accesses.clear();
        }
        let stack = self.stack();
        let accesses = &mut self.recent.borrow_mut().accesses;
        accesses.extend(will_switch.then_some((access, stack)));
        accesses.drain(..accesses.len().saturating_sub(RECENT_ACCESSES));
        self.run.locked(|state| {
            let machine = &mut state.machine;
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
                let events = &machine.record().timeline;
                let is_switch = |event: &Line| {
                    (event.kind, event.step, event.task)
                        == (LineKind::Preempt, window.step, window.task)
                };
                if let Some(index) = events.iter().rposition(is_switch) {
                    let text = format!(
                        "{} {}",
                        machine.record().task_name(window.task),
                        verb(earlier, "an")
                    );
                    let event = Line {
                        kind: LineKind::Access,
                        text,
                        choice: false,
                        stack: Some(its_stack),
                        ..events[index].clone()
                    };
                    machine.record_mut().timeline.insert(index, event);
                }
                let task = machine.current();
                let event = machine.log(task, LineKind::Access, |record| {
                    format!("{} {}", record.task_name(task), verb(access, "that"))
                });
                event
                    .into_iter()
                    .for_each(|event| event.stack = Some(stack));
            }
        });
    }

    pub(super) fn log_switch(&self, spot: Spot) {
        if !self.run.is_detailed {
            return;
        }
        let when = match spot {
            Spot::Acquire => "before a lock or permit",
            Spot::Spawn => "after a spawn",
            Spot::Wake => "after a wake",
            Spot::Call => "before a system call",
            Spot::Poll => "before a poll",
            Spot::File => "before a call on a file",
            Spot::BeforeAtomic => "before an atomic operation",
            Spot::AfterAtomic => "after an atomic operation",
        };
        let (stack, accesses) = (
            self.stack(),
            std::mem::take(&mut self.recent.borrow_mut().accesses),
        );
        self.run.locked(|state| {
            let (task, step) = (state.machine.current(), state.machine.record().step_count);
            let event = state.machine.log(task, LineKind::Preempt, |record| {
                format!("{} is preempted {when}", record.task_name(task))
            });
            if let Some(event) = event {
                event.choice = true;
                event.stack = Some(stack).filter(|_| spot != Spot::Poll);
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
