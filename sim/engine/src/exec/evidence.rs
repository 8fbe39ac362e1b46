//! What a detailed run gathers for its report: stacks, and where each task waits.

use std::backtrace::Backtrace;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lastorders_os::{self as os, unhosted};

use super::atomics::Window;
use super::run::State;
use super::tasks::WakerUse;
use super::thread::Thread;
use crate::judge::faults;
use crate::trace::{
    ActorId, Event, EventKind, Fault, NodeId, Record, Stack, StackId, TaskId, Waits,
};
use crate::world::World;

/// A future that is polled again keeps its old waker, so the oldest captures are kept too.
const OLDEST: usize = 4;
const NEWEST: usize = 12;
/// A busy task is captured this often after each moment, and from then on only now and then.
const CAPTURES: u64 = 1_000;
const THINNED: u64 = 101;

#[derive(Clone, Default)]
struct Watch {
    /// Wakers that have been handed out, and neither used nor dropped.
    live_wakers: usize,
    /// Oldest first.
    captures: VecDeque<Arc<Backtrace>>,
    seen: u64,
    /// Where it holds its thread, now or last.
    blocked: Option<Arc<Backtrace>>,
    is_blocked: bool,
    waits_for: Option<TaskId>,
}

impl Watch {
    fn is_due(&mut self) -> bool {
        self.seen += 1;
        self.seen <= CAPTURES || self.seen.is_multiple_of(THINNED)
    }
}

#[derive(Default)]
pub(super) struct Evidence {
    pub(super) is_patient: bool,
    pub(super) windows: Vec<Window>,
    stacks: BTreeMap<StackId, Backtrace>,
    watches: BTreeMap<TaskId, Watch>,
    /// As they were when each task's node returned.
    at_return: BTreeMap<TaskId, Watch>,
}

/// Backtraces that have yet to be read, which is too slow to do under the watchdog.
#[derive(Default)]
pub(super) struct Stacks {
    named: BTreeMap<StackId, Backtrace>,
    of_waits: Vec<(TaskId, Vec<Arc<Backtrace>>)>,
}

impl Stacks {
    pub(super) fn read_into(self, record: &mut Record) {
        record.stacks = self
            .named
            .iter()
            .map(|(&id, backtrace)| (id, Stack::of(backtrace)))
            .collect();
        for (task, backtraces) in self.of_waits {
            record.waits.entry(task).or_default().stacks = backtraces
                .iter()
                .map(|backtrace| Stack::of(backtrace))
                .collect();
        }
    }
}

impl Evidence {
    pub(super) fn something_fired(&mut self) {
        self.watches.values_mut().for_each(|watch| watch.seen = 0);
    }

    pub(super) fn node_returned(&mut self, world: &World, node: NodeId) {
        let is_alive = |id: TaskId| {
            world.record.tasks[id].node == node && world.record.tasks[id].ended_at.is_none()
        };
        let alive = self.watches.iter().filter(|(id, _)| is_alive(**id));
        self.at_return
            .extend(alive.map(|(&id, watch)| (id, watch.clone())));
    }

    /// Keeps what the tasks of the record's faults were waiting for.
    pub(super) fn into_stacks(self, record: &mut Record, world: &World) -> Stacks {
        let mut stacks = Stacks {
            named: self.stacks,
            of_waits: Vec::new(),
        };
        let faults = if record.is_detailed {
            faults(record, &world.rules, &Default::default())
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
            stacks
                .of_waits
                .push((task, watch.captures.into_iter().chain(blocked).collect()));
            let sockets = world.kernel.sockets_of(record, task);
            record.waits.insert(
                task,
                Waits {
                    live_wakers,
                    stacks: Vec::new(),
                    is_blocked,
                    waits_for,
                    sockets,
                },
            );
        }
        stacks
    }
}

impl Thread {
    /// Names the calling thread's stack. A detailed run keeps its frames under that name.
    pub(super) fn stack(&self) -> StackId {
        let id = unhosted(os::stack_id);
        if self.run.is_detailed {
            self.run.locked(|state| {
                state
                    .evidence
                    .stacks
                    .entry(id)
                    .or_insert_with(Backtrace::force_capture);
            });
        }
        id
    }

    /// Gives the line of a wake that the kernel has just logged, if it has.
    pub(super) fn locate_wake(&self) {
        let is_wanted = |event: &Event| event.kind == EventKind::Wake && event.stack.is_none();
        let was_logged =
            |state: &mut State| state.world.record.events.last().is_some_and(is_wanted);
        if self.run.is_detailed && self.run.locked(was_logged) == Some(true) {
            let stack = Some(self.stack());
            self.run.locked(|state| {
                state
                    .world
                    .record
                    .events
                    .last_mut()
                    .map(|event| event.stack = stack)
            });
        }
    }

    fn watch(&self, task: Option<TaskId>, change: impl FnOnce(&mut Watch, &World)) {
        if self.run.is_detailed {
            self.run.locked(|state| {
                let task = task.unwrap_or(state.world.tasks.current);
                change(
                    state.evidence.watches.entry(task).or_default(),
                    &state.world,
                );
            });
        }
    }

    /// Only a detailed run needs to hear of this.
    pub fn waker_used(&self, task: TaskId, how: WakerUse) {
        self.watch(Some(task), |watch, world| {
            if how == WakerUse::Spent {
                return watch.live_wakers = watch.live_wakers.saturating_sub(1);
            }
            watch.live_wakers += 1;
            if world.tasks.current == task && !self.spans.borrow().is_empty() && watch.is_due() {
                if watch.captures.len() == OLDEST + NEWEST {
                    watch.captures.remove(OLDEST);
                }
                watch
                    .captures
                    .push_back(Arc::new(Backtrace::force_capture()));
            }
        });
    }

    /// A test's own future has a waker that no hook sees, so its wrapper calls this.
    pub fn root_waker_cloned(&self) {
        self.watch(None, |watch, _| {
            watch.live_wakers = 1;
            if watch.captures.len() == NEWEST {
                watch.captures.pop_front();
            }
            watch
                .captures
                .push_back(Arc::new(Backtrace::force_capture()));
        });
    }

    pub(super) fn note_blocked(&self) {
        if self.may_switch.get() {
            self.watch(None, |watch, _| {
                watch.is_blocked = true;
                if watch.is_due() {
                    watch.blocked = Some(Arc::new(Backtrace::force_capture()));
                }
            });
        }
    }

    pub(super) fn note_joining(&self, actor: ActorId) {
        self.watch(None, |watch, world| {
            watch.waits_for = Some(world.scheduler.actors[actor].task)
        });
    }

    pub(super) fn note_unblocked(&self) {
        if self.may_switch.get() {
            self.watch(None, |watch, _| {
                (watch.is_blocked, watch.waits_for) = (false, None)
            });
        }
    }
}
