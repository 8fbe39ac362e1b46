//! Marks what the code does in a detailed run, and stops there for a debugger.

use std::hash::BuildHasher;

use lastorders_os::Access;
use rustc_hash::FxBuildHasher;

use super::evidence::capture;
use super::thread::Thread;
use crate::trace::{self, Mark, MarkKind, Object, Operation, Place};

/// Where a mark's stack comes from.
#[derive(Clone, Copy)]
enum Whence {
    Nowhere,
    Unwinding,
    /// The calls that lead to an atomic operation on this address, which are known already.
    Atomic(Place, usize),
}

impl Thread {
    /// Notes what the code is doing now, with its stack.
    pub(super) fn mark(&self, kind: MarkKind) {
        // To unwind would change the memory by which a busy wait is being recognised.
        if self.run.is_detailed && !self.repetition.borrow().is_watched() {
            self.add_mark(kind, Whence::Unwinding);
        }
    }

    /// For the start of a poll, where the stack has none of the task's code yet.
    pub(super) fn mark_poll(&self) {
        if self.run.is_detailed {
            self.add_mark(MarkKind::Resume, Whence::Nowhere);
        }
    }

    pub(super) fn mark_atomic(&self, access: Access, place: Place) {
        let writes = access.writes;
        self.add_mark(
            MarkKind::Atomic { writes },
            Whence::Atomic(place, access.address),
        );
    }

    /// The code uses something that the whole process shares and no hook sees, such as a variable
    /// of its environment. Only an explanation needs to hear of this.
    pub fn uses_shared(&self, name: &[u8], writes: bool) {
        self.mark(MarkKind::Call);
        if self.run.is_detailed {
            let object = Object::Memory(FxBuildHasher.hash_one(name) as usize, 0);
            self.touch(object, operation(writes));
        }
    }

    /// An errand, such as a test harness's own thread, acts for no task.
    pub(super) fn is_on_an_errand(&self) -> bool {
        !self.is_carrier && !self.may_switch.get()
    }

    fn add_mark(&self, kind: MarkKind, whence: Whence) {
        if self.is_on_an_errand() || !self.is_tracked.get() {
            return;
        }
        let is_the_breakpoint = self.run.locked(|state| {
            let (at, task) = (state.machine.now(), state.machine.current());
            let record = state.machine.record_mut();
            let (serial, step) = (record.marks.next_serial(), record.step_count);
            if record
                .marks
                .admits(step, matches!(whence, Whence::Unwinding))
            {
                let stack = match whence {
                    Whence::Nowhere => None,
                    Whence::Unwinding => Some(capture(record)),
                    Whence::Atomic(place, address) => {
                        let access = trace::Access {
                            object: Object::Memory(address, 0),
                            operation: operation(kind == MarkKind::Atomic { writes: true }),
                        };
                        record.marks.touches.push((record.marks.kept.len(), access));
                        Some(place)
                    }
                };
                record.marks.kept.push(Mark {
                    serial,
                    at,
                    step,
                    task,
                    kind,
                    stack,
                });
            }
            state.evidence.breakpoint == Some(serial)
        });
        if is_the_breakpoint == Some(true) {
            lastorders_os::lastorders_choice();
        }
    }
}

fn operation(writes: bool) -> Operation {
    match writes {
        true => Operation::Write,
        false => Operation::Read,
    }
}
