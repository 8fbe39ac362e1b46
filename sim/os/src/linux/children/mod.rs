//! A run's child processes. Each is real, but makes no call of its own: `agent` traps them all.
//!
//! Each of its threads has a *proxy* in the run, an ordinary hosted thread that answers those calls.
//! The child's thread runs only while its proxy has the turn, so it is ordered like any other.

mod exec;
mod peer;
mod proxy;

use std::ffi::{c_int, c_long};
use std::io;

pub(super) use self::peer::real_id;
use self::peer::{Family, Peer};
use super::fail;
use super::signals::ignored_signals;
use super::syscalls::{Answer, Arguments, Caller, Child, Stop};
use crate::agent::door::{self, Registers};
use crate::agent::relay::begin_process;
use crate::call::Errno;
use crate::host::{forget_host, with_host};
use crate::process_call::{Pid, ProcessCall};

/// Set in a copy of the run's process that `fork` has made.
static mut IS_A_CHILD: bool = false;

pub(super) fn is_a_child() -> bool {
    // SAFETY: it is written only while the process has one thread.
    unsafe { IS_A_CHILD }
}

/// The arguments of a `clone` that does what this call asks, and whether its caller then waits.
///
/// The real caller never does: the child could not run meanwhile. So a child with no stack of its
/// own cannot share memory, as `vfork` would have it.
fn as_a_clone(number: c_long, mut arguments: Arguments) -> (Arguments, bool) {
    match number {
        libc::SYS_fork => arguments = [libc::SIGCHLD.into(), 0, 0, 0, 0, 0],
        libc::SYS_vfork => arguments = [(libc::SIGCHLD | libc::CLONE_VFORK).into(), 0, 0, 0, 0, 0],
        _ => {}
    }
    let waits = arguments[0] & c_long::from(libc::CLONE_VFORK) != 0;
    arguments[0] &= !c_long::from(libc::CLONE_VFORK);
    if arguments[1] == 0 {
        arguments[0] &= !c_long::from(libc::CLONE_VM);
    }
    (arguments, waits)
}

/// Adds a process to the run. `start` makes the real one, and returns its id, or 0 in that process.
fn start_process(
    caller: &Caller<'_>,
    blocked: u64,
    waits: bool,
    start: impl FnOnce() -> Answer,
) -> Answer {
    super::rewind::machine::needs_a_fork("the run starts a process");
    let ignored = if caller.child.is_none() {
        ignored_signals()
    } else {
        0
    };
    let pid = Pid(caller.process(ProcessCall::Fork(ignored))? as c_int);
    let slot = Family::prepare(caller)?.next_slot(caller)?;
    let real = match start() {
        Ok(0) => return Ok(0),
        Ok(real @ 1..) => real as c_int,
        _ => return caller.refuse("more processes than the system allows"),
    };
    proxy::start(
        caller,
        Peer::arriving(caller, slot, Child { pid, real }, real)?,
        blocked,
        0,
    );
    if waits {
        caller.process(ProcessCall::AwaitExec(pid))?;
    }
    Ok(pid.0.into())
}

/// As libc would return it. Only in a new copy of the run's process is it 0.
fn started(answer: Answer) -> c_long {
    match answer {
        Ok(0) => {
            forget_host();
            // SAFETY: the copy has one thread.
            unsafe { IS_A_CHILD = true };
            0
        }
        Ok(pid) => pid,
        Err(Stop::Fails(errno)) => fail(errno as c_int),
        Err(Stop::Passes | Stop::IsUnknown) => fail(libc::ENOSYS),
    }
}

/// Makes a `clone`, `fork` or `vfork` of the run's own process, which was trapped with these
/// registers. The arguments must suit the call.
pub(super) unsafe fn clone(
    number: c_long,
    arguments: Arguments,
    registers: &Registers,
) -> Option<c_long> {
    let (arguments, waits) = as_a_clone(number, arguments);
    let answer = with_host(|host| {
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            let caller = Caller::own(host);
            if arguments[0] & c_long::from(libc::CLONE_THREAD) != 0 {
                return caller.refuse("a thread that is not started by pthread_create");
            }
            start_process(&caller, 0, waits, || {
                Ok(door::clone(arguments, registers, begin_process))
            })
        }
    });
    answer.map(started)
}

/// Calls `real`, which must be libc's `fork`. That takes the allocator's locks, so the host has to
/// hear of it first.
pub(super) unsafe fn fork(real: impl FnOnce() -> c_int) -> Option<c_int> {
    let start = || match real() {
        -1 => Err(Errno::from(io::Error::last_os_error()).into()),
        0 => {
            // SAFETY: this is a new process, and its parent has a link.
            unsafe { begin_process() };
            Ok(0)
        }
        id => Ok(id.into()),
    };
    // SAFETY: the call has no arguments.
    let answer = with_host(|host| start_process(&unsafe { Caller::own(host) }, 0, false, start));
    answer.map(|answer| started(answer) as c_int)
}

overrides! {
    real;

    // glibc takes no descriptor above the limit on open files, where most simulated ones are.
    fn posix_spawn_file_actions_adddup2(actions: *mut Actions, from: c_int, to: c_int) -> c_int {
        (from >= crate::Fd::FIRST).then_some(())?;
        let error = real(actions, to, to);
        if error == 0 {
            (*(*actions).list.add((*actions).used as usize - 1))[2] = from;
        }
        Some(error)
    }
}

/// The start of glibc's `posix_spawn_file_actions_t`. An action is a tag, padding, and its numbers.
#[repr(C)]
pub(super) struct Actions {
    allocated: c_int,
    used: c_int,
    list: *mut [c_int; 8],
}
