//! The life of a run's threads. Real threads and fibers go through the same frames at the same
//! addresses, from their start to their last destructor, so that nothing can tell them apart.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{mem, ptr};

use libc::{pthread_attr_t, pthread_key_t, pthread_t};

use super::fibers::{self, Fiber};
use super::layout::PAGE;
use super::{context, is_in_a_run, is_rewinding, only_in_a_fork, spins, stacks, thread_block};
use crate::host::unhosted;
use crate::platform::signals::lend_signal_stack;
use crate::platform::threads::{DESTRUCTOR_ROUNDS, Main};
use crate::platform::vanished::{pthread_attr_getdetachstate, wanted_stack};
use crate::platform::{exit_at_once, own_pthread};

const FIRST_STACK_BYTES: usize = 8 << 20;
/// glibc's `PTHREAD_KEYS_MAX`.
const MAX_KEYS: usize = 1024;
/// Fibers' ids start above any that the kernel gives.
const FIRST_ID: i32 = 1 << 22;

type Destructor = Option<unsafe extern "C-unwind" fn(*mut c_void)>;

/// Lies just above its thread's stack.
pub(super) struct Thread {
    main: Option<Main>,
    argument: *mut c_void,
    result: *mut c_void,
    has_ended: bool,
    pub(super) fiber: Fiber,
}

/// The destructor of each key, which glibc keeps to itself. Only a key's maker writes its entry.
static mut DESTRUCTORS: [Destructor; MAX_KEYS] = [None; MAX_KEYS];
/// glibc's function that destroys the calling thread's thread-locals.
static mut DESTROY_THREAD_LOCALS: Option<unsafe extern "C-unwind" fn()> = None;
/// One more than the last key that has been made.
static KEY_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The thread that called `serve`, as which each run begins.
static mut FIRST: usize = 0;

/// Returns false if this glibc lacks what is needed.
pub(super) fn prepare() -> bool {
    // SAFETY: the name is a C string, and the type is glibc's. No run has begun.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"__call_tls_dtors".as_ptr());
        DESTROY_THREAD_LOCALS =
            mem::transmute::<*mut c_void, Option<unsafe extern "C-unwind" fn()>>(address);
        FIRST = own_pthread();
        !address.is_null()
    }
}

pub(super) fn record_of(slot: usize) -> *mut Thread {
    stacks::top_of(slot) as *mut Thread
}

/// The slot must have just been taken.
unsafe fn new_record(slot: usize, main: Option<Main>, argument: *mut c_void) -> *mut Thread {
    let thread = Thread {
        main,
        argument,
        result: ptr::null_mut(),
        has_ended: false,
        fiber: Fiber::NEW,
    };
    // SAFETY: the slot has a page for it.
    unsafe { record_of(slot).write(thread) };
    record_of(slot)
}

/// Begins a run on its first stack, with the caller's own thread-locals. `job` must not return.
/// This returns when something switches to the context that it leaves in `save`.
pub(super) unsafe fn run_first(job: &dyn Fn(), save: *mut usize) {
    unsafe extern "C" fn main(job: *const &dyn Fn()) {
        lend_signal_stack();
        spins::begin_run();
        // SAFETY: `run_first` is suspended, so its argument lives.
        unsafe { (*job)() };
    }
    extern "C" fn end() -> ! {
        exit_at_once(1)
    }
    let Some(slot) = stacks::take(FIRST_STACK_BYTES) else {
        return;
    };
    // SAFETY: the slot is new, and only a worker uses fibers.
    unsafe {
        let thread = new_record(slot, None, ptr::null_mut());
        if is_rewinding() {
            (*thread).fiber.block = FIRST;
            (*thread).fiber.id = super::worker::process_id();
            fibers::set_first(thread);
        }
        let job = (&raw const job).addr();
        let first = context::prepare(thread.addr(), main as *const (), job, end);
        context::switch(save, first, 0);
    }
}

/// The outermost frame that a backtrace finds, whatever has called it.
#[unsafe(naked)]
unsafe extern "C-unwind" fn root(thread: *mut c_void) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "push rax",
        "call {}",
        "pop rcx",
        "ret",
        ".cfi_endproc",
        sym live,
    )
}

/// Holds nothing that needs dropping, as `pthread_exit` unwinds through it.
unsafe extern "C-unwind" fn live(thread: *mut Thread) -> *mut c_void {
    lend_signal_stack();
    let timer = spins::begin_thread();
    // SAFETY: the caller of `pthread_create` vouched for `main`, and each key's maker for its
    // destructor. These are the steps that glibc would take next.
    unsafe {
        if let Some(main) = (*thread).main {
            (*thread).result = main((*thread).argument);
        }
        if let Some(destroy) = DESTROY_THREAD_LOCALS {
            destroy();
        }
        for _ in 0..DESTRUCTOR_ROUNDS {
            destroy_keys();
        }
        spins::end_thread(timer);
        (*thread).result
    }
}

fn key_count() -> usize {
    unhosted(|| KEY_COUNT.load(Acquire))
}

/// One round of the destructors of keys. The thread must be ending.
unsafe fn destroy_keys() {
    for key in 0..key_count() as pthread_key_t {
        // SAFETY: a key that has been deleted has no value.
        unsafe {
            let value = libc::pthread_getspecific(key);
            if !value.is_null() {
                libc::pthread_setspecific(key, ptr::null());
                if let Some(destroy) = DESTRUCTORS[key as usize] {
                    destroy(value);
                }
            }
        }
    }
}

extern "C" fn end_fiber() -> ! {
    // SAFETY: only a fiber comes here.
    unsafe {
        let thread = fibers::current();
        (*thread).has_ended = true;
        fibers::wake(thread.addr(), u32::MAX);
        loop {
            fibers::block();
        }
    }
}

/// `pthread_create`, with its contract. `None` leaves the thread to libc.
pub(crate) unsafe fn create_thread(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    main: Main,
    argument: *mut c_void,
) -> Option<c_int> {
    if !is_in_a_run() {
        return None;
    }
    // SAFETY: the attributes are initialised before use, and the slot is new.
    unsafe {
        let mut own = mem::zeroed();
        libc::pthread_attr_init(&mut own);
        let asked = attributes.as_ref().unwrap_or(&own);
        let size =
            wanted_stack(asked).or_else(|| only_in_a_fork("a thread brings its own stack"))?;
        let mut detach_state = 0;
        pthread_attr_getdetachstate(asked, &mut detach_state);
        let slot = stacks::take(size)?;
        let thread = new_record(slot, Some(main), argument);
        let stack = stacks::span_of(slot);
        if is_rewinding() {
            if thread_block::size() + PAGE > stack.len() {
                return only_in_a_fork("a stack is too small for the thread-locals");
            }
            id.write(start_fiber(slot) as pthread_t);
            return Some(0);
        }
        libc::pthread_attr_setstack(&mut own, stack.start as *mut _, stack.len());
        libc::pthread_attr_setdetachstate(&mut own, detach_state);
        let create = real!(
            pthread_create as fn(*mut pthread_t, *const pthread_attr_t, Main, *mut c_void) -> c_int
        );
        Some(create(id, &own, root, thread.cast()))
    }
}

/// Only in a worker, on a slot that has a new record. Returns the fiber's `pthread_t`.
unsafe fn start_fiber(slot: usize) -> usize {
    // SAFETY: the caller vouches for the slot.
    unsafe {
        let (thread, top) = (record_of(slot), stacks::top_of(slot));
        let (fiber, parent) = (&mut (*thread).fiber, &(*fibers::current()).fiber);
        fiber.id = FIRST_ID + slot as i32;
        fiber.blocked_signals = parent.blocked_signals;
        fiber.name = parent.name;
        fiber.block = thread_block::write(top, fiber.id);
        let frames = top - thread_block::size();
        fiber.context = context::prepare(frames, root as *const (), thread.addr(), end_fiber);
        fibers::make_ready(thread);
        (*thread).fiber.block
    }
}

/// `pthread_join`, with its contract. `None` if threads are real.
pub(crate) unsafe fn join_fiber(id: pthread_t, result: *mut *mut c_void) -> Option<c_int> {
    if !is_rewinding() {
        return None;
    }
    let slot = stacks::slot_of(id as usize);
    let thread = record_of(slot.or_else(|| only_in_a_fork("the run joins an older thread"))?);
    // SAFETY: this is a worker, and the caller gives null or a place for the result.
    unsafe {
        if thread == fibers::current() {
            return Some(libc::EDEADLK);
        }
        // Nothing but its end wakes the record's address.
        if !(*thread).has_ended {
            fibers::wait(thread.addr(), None);
        }
        if !result.is_null() {
            result.write((*thread).result);
        }
    }
    Some(0)
}

/// `attributes` must be writable. glibc's own would allocate, and know nothing of the guard.
pub(crate) unsafe fn describe_thread(id: usize, attributes: *mut pthread_attr_t) -> Option<c_int> {
    if !is_in_a_run() {
        return None;
    }
    // SAFETY: nothing writes the static in a run, and the caller vouches for the attributes.
    unsafe {
        let stack = stacks::span_of(if id == FIRST { 0 } else { stacks::slot_of(id)? });
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstack(attributes, stack.start as *mut _, stack.len());
        Some(libc::pthread_attr_setguardsize(attributes, PAGE))
    }
}

overrides! {
    real;

    fn pthread_key_create(key: *mut pthread_key_t, destructor: Destructor) -> c_int {
        let error = real(key, destructor);
        if error == 0 && (*key as usize) < MAX_KEYS {
            DESTRUCTORS[*key as usize] = destructor;
            unhosted(|| KEY_COUNT.fetch_max(*key as usize + 1, Release));
        }
        Some(error)
    }

    fn pthread_exit(_result: *mut c_void) -> () {
        only_in_a_fork("the run calls pthread_exit")
    }

    fn pthread_cancel(_id: pthread_t) -> c_int {
        only_in_a_fork("the run calls pthread_cancel")
    }

    fn pthread_tryjoin_np(_id: pthread_t, _result: *mut c_void) -> c_int {
        only_in_a_fork("the run calls pthread_tryjoin_np")
    }

    fn pthread_timedjoin_np(_id: pthread_t, _result: *mut c_void, _deadline: *const c_void) -> c_int {
        only_in_a_fork("the run calls pthread_timedjoin_np")
    }

    fn pthread_clockjoin_np(_id: pthread_t, _result: *mut c_void, _clock: c_int, _deadline: *const c_void) -> c_int {
        only_in_a_fork("the run calls pthread_clockjoin_np")
    }
}
