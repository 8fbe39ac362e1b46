//! The start, end and join of threads.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libc::{pthread_attr_t, pthread_key_t, pthread_t};

use super::preloaded::{Routine, interceptor};
use super::raw::real_syscall;
use super::rewind::machine::{create_thread, join_fiber};
use super::signals::lend_signal_stack;
use super::vanished;
use crate::host::{ThreadStart, set_host, set_hosted, unhosted, with_host};

/// Twice what std gives a thread, since the lab's own frames are on it too.
const STACK_BYTES: usize = 4 << 20;
const ADDRESS_SPACE: usize = 1 << 47;
/// glibc calls the destructors of keys in up to four rounds.
pub(super) const DESTRUCTOR_ROUNDS: usize = 4;

pub(super) type Main = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

struct HostedThread {
    start: ThreadStart,
    main: Main,
    argument: *mut c_void,
}

/// Holds nothing that needs dropping while `main` runs, as `pthread_exit` unwinds through it.
unsafe extern "C-unwind" fn hosted_main(thread: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` gave this thread the box, and its caller vouched for `main`.
    unsafe {
        let (main, argument) = {
            let thread = *Box::from_raw(thread.cast::<HostedThread>());
            lend_signal_stack();
            (thread.start)();
            (thread.main, thread.argument)
        };
        libc::pthread_setspecific(last_key(), ptr::without_provenance(1));
        set_hosted(true);
        main(argument)
    }
}

/// A key whose destructor comes after every other, since those are code under test too.
fn last_key() -> pthread_key_t {
    unsafe extern "C" fn destroy(round: *mut c_void) {
        if round.addr() < DESTRUCTOR_ROUNDS {
            // SAFETY: the key exists, and its value is only a count.
            unsafe { libc::pthread_setspecific(last_key(), round.wrapping_byte_add(1)) };
        } else {
            with_host(|host| host.thread_ended());
            set_hosted(false);
            set_host(None);
        }
    }
    static KEY: OnceLock<pthread_key_t> = OnceLock::new();
    unhosted(|| {
        *KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable.
            unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
            key
        })
    })
}

overrides! {
    real;

    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, main: Main, argument: *mut c_void) -> c_int {
        // No machine has room for such a stack, so the failure is not this machine's.
        if attributes.as_ref().and_then(vanished::wanted_stack) >= Some(ADDRESS_SPACE) {
            return Some(unhosted(|| real(id, attributes, main, argument)));
        }
        if let Some(interceptor) = interceptor()
            && interceptor.takes_threads()
        {
            id.write(interceptor.take_thread(Routine(main, argument)) as pthread_t);
            return Some(0);
        }
        let create = |main, argument| {
            create_thread(id, attributes, main, argument).unwrap_or_else(|| {
                vanished::create_thread(id, attributes, |with| real(id, with, main, argument))
            })
        };
        let hosted = with_host(|host| {
            let start = host.starting_thread();
            let thread = Box::into_raw(Box::new(HostedThread { start, main, argument }));
            let error = create(hosted_main, thread.cast());
            if error != 0 {
                drop(Box::from_raw(thread));
            }
            host.started_thread((error == 0).then(|| *id as usize));
            error
        });
        Some(hosted.unwrap_or_else(|| create(main, argument)))
    }

    fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
        if interceptor().is_some_and(|interceptor| interceptor.joins(thread as usize)) {
            return Some(0);
        }
        with_host(|host| host.join(thread as usize));
        join_fiber(thread, result)
            .or_else(|| Some(unhosted(|| vanished::join_thread(thread, || real(thread, result)))))
    }
}

/// Starts a detached thread without std, so that it does not inherit libtest's capture of prints.
pub fn spawn_thread<F: FnOnce() + Send + 'static>(main: F) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(main: *mut c_void) -> *mut c_void {
        lend_signal_stack();
        // SAFETY: `spawn_thread` gave this thread the box.
        let main = unsafe { Box::from_raw(main.cast::<F>()) };
        main();
        ptr::null_mut()
    }
    let main = Box::into_raw(Box::new(main));
    // SAFETY: the attributes are initialised before use. The box goes to the thread, or is freed.
    unhosted(|| unsafe {
        let (mut attributes, mut id) = (mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        let error = libc::pthread_create(&mut id, &attributes, start::<F>, main.cast());
        libc::pthread_attr_destroy(&mut attributes);
        if error == 0 {
            return Ok(());
        }
        drop(Box::from_raw(main));
        Err(io::Error::from_raw_os_error(error))
    })
}

/// The calling thread's `pthread_t`.
pub fn own_pthread() -> usize {
    // SAFETY: it takes no arguments.
    unsafe { libc::pthread_self() as usize }
}

/// The kernel's number for the calling thread.
pub fn thread_id() -> u32 {
    // SAFETY: this system call takes no arguments.
    unsafe { real_syscall(libc::SYS_gettid, [0; 6]) as u32 }
}

/// Keeps a thread that cannot be stopped from starving the rest of the process.
pub fn deprioritise(thread: u32) {
    // SAFETY: it takes plain numbers, and on Linux acts on the one thread named.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, 19) };
}
