//! A run's memory and threads on x86-64, and the worker that rewinds them.
//!
//! The heap, the mappings and the stacks are laid out in the same way under both methods. What a
//! run changes of this module's own state is in ordinary statics, which are rewound with the rest.

mod calls;
mod context;
mod fibers;
mod files;
mod heap;
mod layout;
mod malloc;
mod mappings;
mod maps;
mod snapshot;
mod spans;
mod spins;
mod stacks;
mod thread_block;
mod threads;
mod traps;
mod worker;

use std::ffi::c_long;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub(crate) use self::calls::{call as call_in_a_worker, intercept};
pub use self::heap::keep_freed_memory;
pub(crate) use self::snapshot::keep_word;
pub use self::spins::watch_for_spins;
pub(crate) use self::stacks::is_on_a_runs_stack;
pub(crate) use self::threads::{create_thread, describe_thread, join_fiber};
pub(crate) use self::traps::{is_return_from_signal, pristine_action};
pub(super) use self::worker::work;
use super::exchange::Exchange;
pub(crate) use crate::agent::door::kernel;
use crate::host::unhosted;
use crate::platform::exit_at_once;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Not in a run, or in one for which the fixed addresses could not be had.
    Outside,
    Forked,
    Rewinding,
}

// Each is set while its process has one thread. They are not atomics, which an instrumented build
// would show to the host.
static mut MODE: Mode = Mode::Outside;
static mut IS_PREPARED: bool = false;
static mut RUST_USES_MALLOC: bool = false;

#[inline]
fn mode() -> Mode {
    // SAFETY: nothing writes it while there is another thread.
    unsafe { MODE }
}

/// Whether the caller is in a run whose threads are fibers.
#[inline]
pub fn is_rewinding() -> bool {
    mode() == Mode::Rewinding
}

#[inline]
pub(crate) fn is_in_a_run() -> bool {
    mode() != Mode::Outside
}

/// Whether equal prefixes of runs get equal heap and stack addresses. They do not if the host
/// shares a global allocator other than `malloc` with the code that it runs.
pub fn addresses_repeat() -> bool {
    // SAFETY: nothing writes it in a run.
    is_in_a_run() && unsafe { RUST_USES_MALLOC }
}

/// Readies the pristine process. Returns whether a worker could rewind.
pub(super) fn prepare() -> bool {
    // The first call loads the unwinder.
    crate::platform::calls();
    if !threads::prepare() || !layout::reserve() {
        return false;
    }
    // SAFETY: only the children of this thread read these.
    unsafe {
        IS_PREPARED = true;
        RUST_USES_MALLOC = malloc::serves_rust();
    }
    context::can_set_thread_pointer()
}

pub(super) fn run_forked(job: &dyn Fn()) -> ! {
    // SAFETY: this is the only thread of a new process.
    unsafe {
        if IS_PREPARED {
            MODE = Mode::Forked;
            crate::platform::trap::trap_cycle_counter(crate::platform::signals::catches_crashes());
            threads::run_first(job, &mut 0);
        }
    }
    job();
    exit_at_once(1)
}

pub(super) fn end_run() -> ! {
    if is_rewinding() {
        worker::resume();
    }
    exit_at_once(0)
}

/// Ends a worker whose run has done, or is about to do, what cannot be undone.
#[cold]
fn give_up(reason: &'static str, number: Option<c_long>) -> ! {
    if let Some(exchange) = Exchange::get() {
        exchange.set_reason(reason, number);
    }
    loop {
        // SAFETY: it takes a plain number.
        unsafe { kernel(libc::SYS_exit_group, [1, 0, 0, 0, 0, 0]) };
    }
}

/// A worker cannot undo a child process.
pub(crate) fn needs_a_fork(reason: &'static str) {
    only_in_a_fork::<()>(reason);
}

/// Past a limit of this module's, a fork can go on with what libc and the kernel provide.
#[cold]
fn only_in_a_fork<T>(reason: &'static str) -> Option<T> {
    if is_rewinding() {
        give_up(reason, None);
    }
    None
}

/// Runs `work` while no other thread of the run is in this function. It must not allocate or block.
#[inline]
fn exclusively<R>(work: impl FnOnce() -> R) -> R {
    static IS_LOCKED: AtomicBool = AtomicBool::new(false);
    if is_rewinding() {
        return work();
    }
    unhosted(|| {
        while IS_LOCKED.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let result = work();
        IS_LOCKED.store(false, Release);
        result
    })
}
