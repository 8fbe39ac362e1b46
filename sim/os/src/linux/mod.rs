//! The overrides for Linux and glibc. Each file takes one family of calls.
//!
//! An override has the contract of the libc function that it replaces, and that contract is the
//! reason for each use of the caller's pointers here.

/// libc's own definition of a function, which must have the type given.
macro_rules! real {
    ($name:ident as fn($($argument:tt)*) -> $output:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let name = concat!(stringify!($name), "\0");
        std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C-unwind" fn($($argument)*) -> $output>(
            crate::platform::next_definition(&ADDRESS, name),
        )
    }};
}

/// Defines libc functions again. A body gives `Some(result)`, or `None` to call libc's own, which
/// it can also name as `$real`.
macro_rules! overrides {
    ($real:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(clippy::redundant_closure_call, reason = "it lets a body use `?`")]
        pub(super) unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $output {
            // SAFETY: the type is libc's, and the caller keeps libc's contract for the function.
            unsafe {
                let $real = real!($name as fn($($type),*) -> $output);
                (|| -> Option<$output> { $body })().unwrap_or_else(|| $real($($argument),*))
            }
        }
    )*};
}

mod affinity;
#[cfg(target_arch = "x86_64")]
mod atomics;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_children.rs")]
mod children;
mod disk;
mod forwarded;
mod futex;
mod image;
mod names;
pub mod preloaded;
mod process;
mod pthread;
mod raw;
mod rewind;
mod signals;
mod stacks;
mod syscalls;
#[cfg(feature = "tokio")]
mod thread_locals;
mod threads;
mod time;
#[cfg(feature = "tokio")]
mod tokio_context;
#[cfg(target_arch = "x86_64")]
mod trap;
mod vanished;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub use self::affinity::{on_any_processor, on_one_processor};
pub use self::disk::{credentials, memory_file, real_entries, real_path, real_status};
pub use self::futex::{Futex, Gate, changed_word};
pub use self::process::{Channel, Process, exit_at_once, fork};
pub use self::raw::trap_system_calls;
pub use self::rewind::{
    Client, addresses_repeat, is_rewinding, keep_freed_memory, reply_now, serve, watch_for_spins,
    why_forked,
};
pub use self::signals::{catch_crashes, deliver, has_handler, is_fatal};
pub use self::stacks::{calls, executable};
pub(crate) use self::stacks::{saved_registers, stack_bounds};
pub use self::threads::{deprioritise, own_pthread, spawn_thread, thread_id};
#[cfg(feature = "tokio")]
pub use self::tokio_context::TokioContext;
use crate::host::{set_hosted, with_host};

/// Whether this build has the overrides.
pub const SUPPORTED: bool = true;

#[inline]
fn next_definition(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    let known = cache.load(Relaxed);
    if known.is_null() {
        look_up(cache, name)
    } else {
        known
    }
}

#[cold]
fn look_up(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    // Whether this is the first call depends on earlier runs, so a host must see nothing of it.
    let was_hosted = set_hosted(false);
    // SAFETY: `name` ends with a zero byte, and so does the version.
    let address = unsafe {
        // Before glibc 2.36, a plain lookup finds the condition variables of 2002.
        let current = name.starts_with("pthread_cond_").then(|| {
            libc::dlvsym(
                libc::RTLD_NEXT,
                name.as_ptr().cast(),
                c"GLIBC_2.3.2".as_ptr(),
            )
        });
        let current = current.filter(|address| !address.is_null());
        current.unwrap_or_else(|| libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()))
    };
    assert!(!address.is_null(), "libc defines {name}");
    cache.store(address, Relaxed);
    rewind::machine::keep_word(cache.as_ptr().cast());
    set_hosted(was_hosted);
    address
}

fn errno() -> c_int {
    // SAFETY: libc gives each thread a valid errno.
    unsafe { *libc::__errno_location() }
}

fn fail<T: From<i8>>(errno: c_int) -> T {
    // SAFETY: libc gives each thread a valid errno.
    unsafe { *libc::__errno_location() = errno };
    T::from(-1)
}

/// Set before a process makes any run, and never again.
static mut HAS_LOW_DESCRIPTORS: bool = false;
/// Below the size of an `fd_set`, so that `select` can take them.
const LOW_DESCRIPTORS: Range<c_int> = 768..1_024;

/// The numbers below [`Fd::FIRST`](crate::Fd::FIRST) that are kept for simulated descriptors. There
/// are some only in a process that serves runs.
#[inline]
pub fn low_descriptors() -> Range<c_int> {
    // SAFETY: nothing writes it while there is another thread.
    if unsafe { HAS_LOW_DESCRIPTORS } {
        LOW_DESCRIPTORS
    } else {
        0..0
    }
}

/// Keeps them, if real descriptors are nowhere near. Only in a process whose other threads are idle.
unsafe fn reserve_low_descriptors() {
    const MARGIN: c_int = 64;
    let entry = |fd| libc::pollfd {
        fd,
        events: 0,
        revents: 0,
    };
    let mut entries =
        Vec::from_iter((LOW_DESCRIPTORS.start - MARGIN..LOW_DESCRIPTORS.end).map(entry));
    // SAFETY: the list has that length, and the caller vouches for the threads.
    unsafe {
        libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, 0);
        HAS_LOW_DESCRIPTORS = entries.iter().all(|entry| entry.revents == libc::POLLNVAL);
    }
}

/// Fails a call of a hosted thread, and tells the host. `None` on other threads.
fn refuse<T: From<i8>>(call: &str) -> Option<T> {
    with_host(|host| host.refused(call)).map(|()| fail(libc::EPERM))
}
