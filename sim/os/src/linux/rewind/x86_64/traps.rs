//! The signals by which a worker sees every system call, every first write and every crash.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use libc::siginfo_t;

use super::layout::SIGNAL_STACK;
use super::snapshot::snapshot;
use super::{give_up, is_rewinding};
use crate::agent::door;
use crate::platform::signals::install as handle;
use crate::platform::trap::{read_cycle_counter, trap_cycle_counter, trapped};

const SEGV_ACCERR: c_int = 2;
const SIGNALS: usize = 65;

/// It is set before the snapshot is taken.
static mut ACTIONS: [Option<libc::sigaction>; SIGNALS] = [None; SIGNALS];

/// Whether a frame is the worker's stand-in for the one of libc's that calls a handler.
pub(crate) fn is_return_from_signal(frame: usize) -> bool {
    frame == door::restorer()
}

/// In a worker, the action that a fork would find for `signal`.
pub(crate) fn pristine_action(signal: c_int) -> Option<libc::sigaction> {
    let index = usize::try_from(signal).ok();
    let index = index.filter(|&index| is_rewinding() && index < SIGNALS)?;
    // SAFETY: nothing writes it in a run.
    unsafe { ACTIONS[index] }
}

extern "C" fn faulted(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a description of the fault. The snapshot's own code never faults.
    let is_handled = signal == libc::SIGSEGV
        && unsafe {
            match (*info).si_code {
                SEGV_ACCERR => snapshot().make_writable((*info).si_addr().addr()),
                _ => read_cycle_counter(info, context),
            }
        };
    if !is_handled {
        give_up("the run gets signal", Some(signal.into()));
    }
}

/// Only in a new worker. Returns `None` if the kernel cannot trap system calls.
pub(super) unsafe fn install() -> Option<()> {
    // SAFETY: the process has one thread, and the signal stack is reserved for this.
    unsafe {
        ACTIONS = std::array::from_fn(|signal| {
            let mut action = mem::zeroed();
            (libc::sigaction(signal as c_int, ptr::null(), &mut action) == 0).then_some(action)
        });
        libc::sigaltstack(&signal_stack(), ptr::null_mut());
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            handle(signal, faulted, libc::SA_ONSTACK);
        }
        handle(libc::SIGSYS, trapped, 0);
        trap_cycle_counter(true);
        door::dispatch(true, 0).then_some(())
    }
}

pub(super) fn signal_stack() -> libc::stack_t {
    libc::stack_t {
        ss_sp: SIGNAL_STACK.start as *mut _,
        ss_flags: 0,
        ss_size: SIGNAL_STACK.len(),
    }
}
