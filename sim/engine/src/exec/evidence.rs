//! What a detailed run gathers for its report: stacks, and where each task waits.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use lastorders_os::{self as os, unhosted};
use rustc_hash::FxBuildHasher;

use super::run::State;
use super::tasks::WakerUse;
use super::thread::Thread;
use crate::judge::faults;
use crate::kernel::Kernel;
use crate::machine::Machine;
use crate::trace::{
    ActorId, Fault, Line, LineKind, MarkKind, NodeId, Record, Rules, StackId, TaskId, Waits,
};

/// A future that is polled again keeps its old waker, so the oldest captures are kept too.
const OLDEST: usize = 4;
const NEWEST: usize = 12;
/// A busy task is captured this often after each moment, and from then on only now and then.
const CAPTURES: u64 = 1_000;
const THINNED: u64 = 101;
/// A test has no moments, and its own future's last wait is what a hang's report begins with.
const ROOT_CAPTURES: u64 = 10_000;

#[derive(Clone, Default)]
struct Watch {
    /// Wakers that have been handed out, and neither used nor dropped.
    live_wakers: usize,
    /// Oldest first.
    captures: VecDeque<StackId>,
    seen: u64,
    /// Where it holds its thread, now or last.
    blocked: Option<StackId>,
    is_blocked: bool,
    waits_for: Option<TaskId>,
}

impl Watch {
    fn is_due(&mut self, captures: u64) -> bool {
        self.seen += 1;
        self.seen <= captures || self.seen.is_multiple_of(THINNED)
    }
}

#[derive(Default)]
pub(super) struct Evidence {
    pub(super) is_patient: bool,
    /// The mark at which the run stops for a debugger.
    pub(super) breakpoint: Option<u32>,
    /// How many `select!`s each task has begun.
    pub(super) selects: BTreeMap<TaskId, u32>,
    watches: BTreeMap<TaskId, Watch>,
    /// As they were when each task's node returned.
    at_return: BTreeMap<TaskId, Watch>,
}

/// Names the calling thread's stack, and keeps its calls under that name.
pub(super) fn capture(record: &mut Record) -> StackId {
    let calls = unhosted(os::calls);
    let id = FxBuildHasher.hash_one(&calls);
    record.stacks.entry(id).or_insert(calls);
    id
}

impl Evidence {
    pub(super) fn something_fired(&mut self) {
        self.watches.values_mut().for_each(|watch| watch.seen = 0);
    }

    pub(super) fn node_returned(&mut self, machine: &Machine, node: NodeId) {
        let is_alive = |id: TaskId| {
            machine.record().tasks[id].node == node && machine.record().tasks[id].ended_at.is_none()
        };
        let alive = self.watches.iter().filter(|(id, _)| is_alive(**id));
        self.at_return
            .extend(alive.map(|(&id, watch)| (id, watch.clone())));
    }

    /// Keeps what the tasks of the record's faults were waiting for.
    pub(super) fn add_waits(self, record: &mut Record, rules: &Rules, kernel: &Kernel) {
        let faults = if record.is_detailed {
            faults(record, rules, None)
        } else {
            Vec::new()
        };
        for &task in faults
            .iter()
            .flat_map(|fault| fault.tasks.iter().take(Fault::TASKS_SHOWN))
        {
            let watches = if record.tasks[task].late_by.is_some() {
                &self.at_return
            } else {
                &self.watches
            };
            let watch = watches.get(&task).cloned().unwrap_or_default();
            let Watch {
                live_wakers,
                is_blocked,
                waits_for,
                ..
            } = watch;
            let blocked = watch
                .blocked
                .filter(|_| is_blocked || watch.captures.is_empty());
            let stacks = watch.captures.into_iter().chain(blocked).collect();
            let sockets = kernel.sockets_of(record, task);
            record.waits.insert(
                task,
                Waits {
                    live_wakers,
                    stacks,
                    is_blocked,
                    waits_for,
                    sockets,
                },
            );
        }
    }
}

impl Thread {
    pub(super) fn stack(&self) -> StackId {
        self.run
            .locked(|state| capture(state.machine.record_mut()))
            .unwrap_or(0)
    }

    /// Gives the line of a wake that the kernel has just logged, if it has.
    pub(super) fn locate_wake(&self) {
        let is_wanted = |event: &Line| event.kind == LineKind::Wake && event.stack.is_none();
        let was_logged = |state: &mut State| {
            state
                .machine
                .record()
                .timeline
                .last()
                .is_some_and(is_wanted)
        };
        if self.run.is_detailed && self.run.locked(was_logged) == Some(true) {
            let stack = Some(self.stack());
            self.run.locked(|state| {
                state
                    .machine
                    .record_mut()
                    .timeline
                    .last_mut()
                    .map(|event| event.stack = stack)
            });
        }
    }

    fn watch(&self, task: Option<TaskId>, change: impl FnOnce(&mut Watch, &mut Machine)) {
        if self.run.is_detailed {
            self.run.locked(|state| {
                let task = task.unwrap_or(state.machine.current());
                change(
                    state.evidence.watches.entry(task).or_default(),
                    &mut state.machine,
                );
            });
        }
    }

    fn is_acting_as(&self, task: TaskId) -> bool {
        self.run.is_detailed && self.run.locked(|state| state.machine.current()) == Some(task)
    }

    /// Only a detailed run needs to hear of this.
    pub fn waker_used(&self, task: TaskId, how: WakerUse) {
        match how {
            WakerUse::Cloned if self.is_acting_as(task) => self.mark(MarkKind::Wait),
            WakerUse::Woken | WakerUse::WokenByRef => self.mark(MarkKind::Wake(task)),
            WakerUse::Cloned | WakerUse::Dropped => {}
        }
        self.watch(Some(task), |watch, machine| {
            match how {
                WakerUse::Cloned => {}
                WakerUse::WokenByRef => return,
                WakerUse::Woken | WakerUse::Dropped => {
                    return watch.live_wakers = watch.live_wakers.saturating_sub(1);
                }
            }
            watch.live_wakers += 1;
            if machine.current() == task
                && !self.spans.borrow().is_empty()
                && watch.is_due(CAPTURES)
            {
                if watch.captures.len() == OLDEST + NEWEST {
                    watch.captures.remove(OLDEST);
                }
                watch.captures.push_back(capture(machine.record_mut()));
            }
        });
    }

    /// A test's own future has a waker that no hook sees, so its wrapper calls this.
    pub fn root_waker_cloned(&self) {
        self.mark(MarkKind::Wait);
        self.watch(None, |watch, machine| {
            watch.live_wakers = 1;
            if !watch.is_due(ROOT_CAPTURES) {
                return;
            }
            if watch.captures.len() == NEWEST {
                watch.captures.pop_front();
            }
            watch.captures.push_back(capture(machine.record_mut()));
        });
    }

    pub(super) fn note_blocked(&self) {
        if self.may_switch.get() {
            self.mark(MarkKind::Wait);
            self.watch(None, |watch, machine| {
                watch.is_blocked = true;
                if watch.is_due(CAPTURES) {
                    watch.blocked = Some(capture(machine.record_mut()));
                }
            });
        }
    }

    pub(super) fn note_joining(&self, actor: ActorId) {
        self.watch(None, |watch, machine| {
            watch.waits_for = Some(machine.task_of(actor))
        });
    }

    pub(super) fn note_unblocked(&self) {
        if self.may_switch.get() {
            let mut kind = MarkKind::Resume;
            self.watch(None, |watch, machine| {
                watch.is_blocked = false;
                watch.waits_for = None;
                if machine.timed_out(self.actor.get()) {
                    kind = MarkKind::TimeUp;
                }
            });
            self.mark(kind);
        }
    }
}
