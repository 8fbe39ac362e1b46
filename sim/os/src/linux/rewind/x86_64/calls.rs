//! What a worker does with a system call: it lets through one that changes nothing, stands in for
//! one that concerns a thread, undoes some later, and is given up before any other.

use std::ffi::{c_int, c_long};
use std::time::Duration;

use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET, timespec};

use super::snapshot::snapshot;
use super::traps::signal_stack;
use super::{fibers, files, give_up, is_rewinding, kernel, mappings};
use crate::platform::fail;
use crate::platform::time::to_duration;

/// No call that is let through writes a longer structure.
const LONGEST_OUTPUT: c_long = 512;

/// In a worker, does what libc's `syscall` would, without the cost of a trap. The arguments must
/// suit the call.
#[inline]
pub(crate) unsafe fn intercept(number: c_long, arguments: [c_long; 6]) -> Option<c_long> {
    if !is_rewinding() {
        return None;
    }
    // SAFETY: this is a worker, and the caller vouches for the arguments.
    Some(match unsafe { call(number, arguments) } {
        error @ -4095..0 => fail(-error as c_int),
        result => result,
    })
}

/// Only in a worker. The arguments must suit the call. An error is the negative of its number.
pub(crate) unsafe fn call(number: c_long, arguments: [c_long; 6]) -> c_long {
    let [first, second, third, fourth, ..] = arguments;
    // SAFETY: this is a worker, and the caller vouches for the arguments.
    let result = unsafe {
        let filling = |start, length| with_output(number, arguments, start, length);
        match number {
            libc::SYS_futex => futex(arguments),
            libc::SYS_sched_yield => {
                fibers::yield_now();
                Some(0)
            }
            libc::SYS_nanosleep => sleep(libc::CLOCK_MONOTONIC, 0, first),
            libc::SYS_clock_nanosleep => sleep(first as c_int, second as c_int, third),
            libc::SYS_gettid => Some((*fibers::current()).fiber.id.into()),
            libc::SYS_rt_sigprocmask => block_signals(first as c_int, second as _, third as _),
            libc::SYS_prctl => control(first as c_int, second),
            libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => {
                mappings::call(number, arguments)
            }
            libc::SYS_getpid
            | libc::SYS_getppid
            | libc::SYS_getuid
            | libc::SYS_geteuid
            | libc::SYS_getgid
            | libc::SYS_getegid
            | libc::SYS_getpgrp
            | libc::SYS_sched_get_priority_max
            | libc::SYS_sched_get_priority_min => Some(kernel(number, arguments)),
            libc::SYS_brk if first == 0 => Some(kernel(number, arguments)),
            libc::SYS_getrandom => filling(first, second),
            libc::SYS_getgroups => filling(second, first.saturating_mul(4)),
            libc::SYS_sched_getaffinity => {
                with_output(number, [0, second, third, 0, 0, 0], third, second)
            }
            libc::SYS_uname
            | libc::SYS_sysinfo
            | libc::SYS_times
            | libc::SYS_time
            | libc::SYS_gettimeofday
            | libc::SYS_getcpu => filling(first, LONGEST_OUTPUT),
            libc::SYS_clock_gettime
            | libc::SYS_clock_getres
            | libc::SYS_getrusage
            | libc::SYS_getrlimit => filling(second, LONGEST_OUTPUT),
            libc::SYS_prlimit64 if third == 0 => filling(fourth, LONGEST_OUTPUT),
            libc::SYS_rt_sigaction if second == 0 => filling(third, LONGEST_OUTPUT),
            _ => files::call(number, arguments),
        }
    };
    result.unwrap_or_else(|| give_up("the run makes system call", Some(number)))
}

/// As `call`, for one that writes up to `length` bytes at `start`. `None` if it wrote elsewhere.
pub(super) unsafe fn with_output(
    number: c_long,
    arguments: [c_long; 6],
    start: c_long,
    length: c_long,
) -> Option<c_long> {
    // SAFETY: this is a worker, and the caller vouches for the call.
    let result = unsafe {
        snapshot().touch(start as usize, length as usize);
        kernel(number, arguments)
    };
    // std passes null on purpose, to learn whether a call exists.
    (result != -c_long::from(libc::EFAULT) || start == 0).then_some(result)
}

/// As `call`.
unsafe fn futex(arguments: [c_long; 6]) -> Option<c_long> {
    let [address, operation, value, timeout, _, bits] = arguments;
    let operation = operation as c_int;
    let clock = match operation & libc::FUTEX_CLOCK_REALTIME {
        0 => libc::CLOCK_MONOTONIC,
        _ => libc::CLOCK_REALTIME,
    };
    let kind = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    if matches!(kind, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) && bits as u32 != u32::MAX {
        return None;
    }
    // SAFETY: a waiter lends its word, and its timeout is null or a `timespec`.
    unsafe {
        match kind {
            FUTEX_WAIT | FUTEX_WAIT_BITSET => {
                if (address as *const u32).read_volatile() != value as u32 {
                    return Some((-libc::EAGAIN).into());
                }
                let mut timeout = (timeout as *const timespec).as_ref().map(to_duration);
                if kind == FUTEX_WAIT_BITSET {
                    timeout = timeout.map(|time| time.saturating_sub(fibers::now(clock)));
                }
                if fibers::wait(address as usize, timeout) {
                    Some(0)
                } else {
                    Some((-libc::ETIMEDOUT).into())
                }
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                Some(fibers::wake(address as usize, value as u32).into())
            }
            _ => None,
        }
    }
}

/// As `call`.
unsafe fn sleep(clock: c_int, flags: c_int, time: c_long) -> Option<c_long> {
    crate::platform::time::simulated_clock(clock)?;
    let mut origin = Duration::ZERO;
    if flags & libc::TIMER_ABSTIME != 0 {
        origin = fibers::now(clock);
    }
    // SAFETY: the caller vouches for the time. Nothing wakes the address 0.
    unsafe {
        let time = to_duration((time as *const timespec).as_ref()?);
        fibers::wait(0, Some(time.saturating_sub(origin)));
    }
    Some(0)
}

/// As `call`. The mask is only recorded: the worker needs its signals, and a run gets none.
unsafe fn block_signals(how: c_int, new: *const u64, old: *mut u64) -> Option<c_long> {
    // SAFETY: the caller vouches for both sets.
    unsafe {
        let mask = &mut (*fibers::current()).fiber.blocked_signals;
        let before = *mask;
        if !new.is_null() {
            *mask = match how {
                libc::SIG_BLOCK => before | *new,
                libc::SIG_UNBLOCK => before & !*new,
                libc::SIG_SETMASK => *new,
                _ => return None,
            };
        }
        if !old.is_null() {
            old.write(before);
        }
    }
    Some(0)
}

/// As `call`, for `prctl`.
unsafe fn control(option: c_int, argument: c_long) -> Option<c_long> {
    // SAFETY: the caller passes a C string, or room for a name.
    unsafe {
        let name = &mut (*fibers::current()).fiber.name;
        match option {
            libc::PR_SET_NAME => {
                *name = [0; 16];
                libc::strncpy(name.as_mut_ptr().cast(), argument as *const _, 15);
            }
            libc::PR_GET_NAME => (argument as *mut [u8; 16]).write(*name),
            // It only labels a mapping.
            libc::PR_SET_VMA => {}
            _ => return None,
        }
    }
    Some(0)
}

// Every thread of std's makes these calls, so they are spared the trap.
overrides! {
    real;

    fn sigaltstack(_new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
        if !is_rewinding() {
            return None;
        }
        // A run that would need its own is made again as a fork.
        if !old.is_null() {
            old.write(signal_stack());
        }
        Some(0)
    }

    fn pthread_setname_np(thread: libc::pthread_t, name: *const libc::c_char) -> c_int {
        if !is_rewinding() || thread != libc::pthread_self() || libc::strlen(name) > 15 {
            return None;
        }
        control(libc::PR_SET_NAME, name as c_long).map(|_| 0)
    }
}

/// It is written out because glibc before 2.30 has none for `overrides!` to find.
#[unsafe(no_mangle)]
extern "C" fn gettid() -> libc::pid_t {
    crate::platform::thread_id() as libc::pid_t
}
