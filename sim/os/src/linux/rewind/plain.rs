//! Stands in on processors that have no fibers: each run is a fork, with libc's heap and stacks.

use std::ffi::{c_int, c_long, c_void};

use libc::{pthread_attr_t, pthread_t};

use super::exchange::Exchange;
use crate::platform::raw::real_syscall;
use crate::platform::threads::Main;
use crate::platform::{errno, exit_at_once};

/// Whether the caller is in a run whose threads are fibers.
pub fn is_rewinding() -> bool {
    false
}

/// Whether equal prefixes of runs get equal heap and stack addresses.
pub fn addresses_repeat() -> bool {
    false
}

/// Has no effect on libc's heap.
pub fn keep_freed_memory(_: bool) {}

/// Has no effect on this processor.
pub fn watch_for_spins() {}

pub(super) fn prepare() -> bool {
    false
}

pub(super) fn work(_: &Exchange, _: &dyn Fn()) -> ! {
    exit_at_once(1)
}

pub(super) fn run_forked(job: &dyn Fn()) -> ! {
    job();
    exit_at_once(1)
}

pub(super) fn end_run() -> ! {
    exit_at_once(0)
}

/// The arguments must suit the call. An error is the negative of its number.
pub(crate) unsafe fn kernel(number: c_long, arguments: [c_long; 6]) -> c_long {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { real_syscall(number, arguments) } {
        -1 => -c_long::from(errno()),
        result => result,
    }
}

pub(crate) unsafe fn intercept(_: c_long, _: [c_long; 6]) -> Option<c_long> {
    None
}

pub(crate) unsafe fn create_thread(
    _: *mut pthread_t,
    _: *const pthread_attr_t,
    _: Main,
    _: *mut c_void,
) -> Option<c_int> {
    None
}

pub(crate) unsafe fn join_fiber(_: pthread_t, _: *mut *mut c_void) -> Option<c_int> {
    None
}

pub(crate) unsafe fn describe_thread(_: usize, _: *mut pthread_attr_t) -> Option<c_int> {
    None
}

pub(crate) fn pristine_action(_: c_int) -> Option<libc::sigaction> {
    None
}

pub(crate) fn is_in_a_run() -> bool {
    false
}

pub(crate) fn is_on_a_runs_stack(_: usize) -> bool {
    false
}

pub(crate) fn is_return_from_signal(_: usize) -> bool {
    false
}

pub(crate) fn keep_word(_: *mut usize) {}
