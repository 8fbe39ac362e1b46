//! System calls that a run's fixed cost can do without.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::ptr;

/// Well above what any processor needs for a signal's frame, and too small for `malloc` to map.
const SIGNAL_STACK_BYTES: usize = 64 << 10;

thread_local! {
    static SKIPS_BROADCASTS: Cell<bool> = const { Cell::new(false) };
    static LENDS_SIGNAL_STACK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which must notify no `Condvar` that has a waiter. std would ask the kernel anyway.
pub(crate) fn without_broadcasts(work: impl FnOnce()) {
    SKIPS_BROADCASTS.set(true);
    work();
    SKIPS_BROADCASTS.set(false);
}

pub(super) fn is_skipped_broadcast(operation: c_long, waiters: c_long) -> bool {
    operation as c_int == libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG
        && waiters as c_int == c_int::MAX
        && SKIPS_BROADCASTS.get()
}

/// The thread that `spawn` starts gets its signal stack from the heap. std would map and unmap
/// one, under a lock that all of the process's threads share.
pub(crate) fn with_heap_signal_stack<R>(spawn: impl FnOnce() -> R) -> R {
    LENDS_SIGNAL_STACK.set(true);
    let spawned = spawn();
    LENDS_SIGNAL_STACK.set(false);
    spawned
}

pub(super) fn lends_signal_stack() -> bool {
    LENDS_SIGNAL_STACK.get()
}

/// std keeps a signal stack that it finds in place, and reports a stack overflow on it as usual.
pub(super) fn on_heap_signal_stack<R>(main: impl FnOnce() -> R) -> R {
    let mut memory = Vec::<u8>::with_capacity(SIGNAL_STACK_BYTES);
    let set = |ss_sp: *mut c_void, ss_flags| {
        let stack = libc::stack_t {
            ss_sp,
            ss_flags,
            ss_size: SIGNAL_STACK_BYTES,
        };
        // SAFETY: `memory` has that size, and is not freed until the stack has been disabled.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    };
    set(memory.as_mut_ptr().cast(), 0);
    let result = main();
    set(ptr::null_mut(), libc::SS_DISABLE);
    result
}
