//! The memory that a run shares with all of its children, and what they say through it.
//!
//! Each thread of a child has a slot. Only one of them runs at a time, between an order and the
//! report that answers it.

use core::cell::UnsafeCell;

use super::door::kernel;

/// A run can start this many threads and processes in all.
pub(crate) const SLOTS: usize = 1 << 14;
/// For the arguments and variables of a program.
pub(crate) const SCRATCH_BYTES: usize = 4 << 20;
/// The variable that holds the link's path.
pub(crate) const VARIABLE: &str = "LASTORDERS_LINK=";

const SYS_FUTEX: i64 = 202;

/// A system call's number and arguments.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Request(pub(crate) i64, pub(crate) [i64; 6]);

/// What a thread goes back to after a signal's handler.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Resumption {
    pub(crate) request: Request,
    /// The call is made again, and has no result yet.
    pub(crate) restarts: bool,
    pub(crate) result: i64,
    pub(crate) blocked: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Order {
    /// Go on, with this result.
    Return(i64),
    /// Make the call for real, and go on.
    Pass,
    /// Make this call for real, and report its result.
    Make(Request),
    /// As that, for a `clone`.
    Clone([i64; 6]),
    /// Call a signal's handler.
    Handle {
        handler: usize,
        signal: i32,
        sender: i32,
        then: Resumption,
    },
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Report {
    /// It is new, or has begun to run a program. It has the link at this address.
    Arrived(usize),
    Calls(Request),
    Made(i64),
    Handled(Resumption),
}

#[repr(C)]
pub(crate) struct Slot {
    /// Odd while a report waits for its order. No atomic type is used, which an instrumented build
    /// would hook. Volatile accesses are in order on this processor.
    turn: UnsafeCell<u32>,
    pub(crate) order: UnsafeCell<Order>,
    pub(crate) report: UnsafeCell<Report>,
}

#[repr(C)]
pub(crate) struct Link {
    /// The slot of the thread that runs, and that of the one that it is starting.
    pub(crate) running: UnsafeCell<usize>,
    pub(crate) starting: UnsafeCell<usize>,
    /// The path of a pipe that only the run's process can write to, and that process's descriptor.
    pub(crate) lifeline: [u8; 64],
    pub(crate) lifeline_writer: i64,
    pub(crate) slots: [Slot; SLOTS],
    pub(crate) scratch: UnsafeCell<[u8; SCRATCH_BYTES]>,
}

impl Slot {
    fn turn(&self) -> u32 {
        // SAFETY: it is mapped, and any bits will do.
        unsafe { self.turn.get().read_volatile() }
    }

    /// Gives the other side its turn.
    pub(crate) fn hand_over(&self) {
        // SAFETY: only the side that has the turn writes it, and a wake only names its word.
        unsafe {
            self.turn.get().write_volatile(self.turn().wrapping_add(1));
            kernel(SYS_FUTEX, [self.turn.get() as i64, 1, 1, 0, 0, 0]);
        }
    }

    /// Waits for a report, or else for an order. Returns false if `timeout` passed first.
    pub(crate) fn wait(&self, for_a_report: bool, timeout: Option<&[i64; 2]>) -> bool {
        const TIMED_OUT: i64 = -110;
        let timeout = timeout.map_or(0, |time| time.as_ptr() as i64);
        loop {
            let turn = self.turn();
            if (turn % 2 == 1) == for_a_report {
                return true;
            }
            // SAFETY: the word is mapped, and the timeout is null or borrowed.
            if unsafe {
                kernel(
                    SYS_FUTEX,
                    [self.turn.get() as i64, 0, turn.into(), timeout, 0, 0],
                )
            } == TIMED_OUT
            {
                return false;
            }
        }
    }
}
