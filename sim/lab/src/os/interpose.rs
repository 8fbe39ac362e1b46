//! libc functions, defined again so that the linker prefers ours. Each asks the thread's
//! [`Host`] if it has one, and otherwise calls libc's own.

#![allow(unsafe_code)]

#[path = "shortcuts.rs"]
mod shortcuts;

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long, c_uint, c_void};
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};

use self::shortcuts::{is_skipped_broadcast, lends_signal_stack, on_heap_signal_stack};
pub(crate) use self::shortcuts::{with_heap_signal_stack, without_broadcasts};
use super::{Block, Host, Unblocked};

pub(crate) const SUPPORTED: bool = true;

thread_local! {
    // No destructor, so it can be read at any point of a thread's life without allocating.
    static HOST: Cell<Option<ManuallyDrop<Arc<dyn Host>>>> = const { Cell::new(None) };
}

/// Hosts the calling thread. Call it with `None` before the thread ends.
pub(crate) fn set_host(host: Option<Arc<dyn Host>>) {
    drop(
        HOST.replace(host.map(ManuallyDrop::new))
            .map(ManuallyDrop::into_inner),
    );
}

/// Runs `work` with the real clock and real blocking.
pub(crate) fn unhosted<R>(work: impl FnOnce() -> R) -> R {
    let host = HOST.take();
    let result = work();
    HOST.set(host);
    result
}

/// The host is taken out meanwhile, so whatever it calls goes straight to libc.
fn with_host<R>(ask: impl FnOnce(&dyn Host) -> R) -> Option<R> {
    let host = HOST.take()?;
    let answer = ask(&**host);
    HOST.set(Some(host));
    Some(answer)
}

fn next_definition(cache: &AtomicPtr<c_void>, name: &CStr) -> *mut c_void {
    let mut address = cache.load(Ordering::Relaxed);
    if address.is_null() {
        // SAFETY: `name` is a C string.
        address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        assert!(!address.is_null(), "libc defines {name:?}");
        cache.store(address, Ordering::Relaxed);
    }
    address
}

/// libc's own definition of a function, which must have the type given.
macro_rules! real {
    ($name:literal as fn($($argument:tt)*) -> $output:ty) => {{
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument)*) -> $output>(
            next_definition(&ADDRESS, $name),
        )
    }};
}

fn to_timespec(time: Duration) -> timespec {
    timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: time.subsec_nanos().into(),
    }
}

fn to_duration(time: &timespec) -> Duration {
    Duration::new(
        time.tv_sec.try_into().unwrap_or(0),
        time.tv_nsec.clamp(0, 999_999_999) as u32,
    )
}

fn read_clock(host: &dyn Host, clock: clockid_t) -> Option<Duration> {
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some(host.since_epoch()),
        libc::CLOCK_MONOTONIC
        | libc::CLOCK_MONOTONIC_COARSE
        | libc::CLOCK_MONOTONIC_RAW
        | libc::CLOCK_BOOTTIME => Some(host.monotonic()),
        _ => None,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, out: *mut timespec) -> c_int {
    let simulated = with_host(|host| read_clock(host, clock)).flatten();
    // SAFETY: the caller passes a writable `timespec`, and the type is libc's.
    unsafe {
        let Some(time) = simulated else {
            return real!(c"clock_gettime" as fn(clockid_t, *mut timespec) -> c_int)(clock, out);
        };
        out.write(to_timespec(time));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(out: *mut c_void, length: usize, flags: c_uint) -> isize {
    let (address, length) = (out as c_long, length as c_long);
    // SAFETY: the system call has the same contract as this function.
    unsafe { syscall(libc::SYS_getrandom, address, length, flags.into(), 0, 0, 0) as isize }
}

/// A futex word, and the value that a blocked thread saw in it.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    address: usize,
    seen: u32,
}

impl Word {
    /// Only to be asked while the thread that waits on the word is still inside `Host::block`.
    pub(crate) fn has_changed(self) -> bool {
        // SAFETY: the blocked thread borrows the word, so it is alive and aligned.
        let word = unsafe { AtomicU32::from_ptr(self.address as *mut u32) };
        word.load(Ordering::Acquire) != self.seen
    }

    /// std's `Mutex` and `Once` wait on the value 2.
    pub(crate) fn may_be_a_lock(self) -> bool {
        self.seen == 2
    }
}

/// Futexes and older `getrandom` releases come through here. It is variadic in C, but on the
/// supported targets integer arguments travel the same way in either form.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let simulated = match number {
        libc::SYS_getrandom if b > 0 => with_host(|host| {
            // SAFETY: the caller passes `b` writable bytes at `a`, which are initialised here.
            host.fill_random(unsafe {
                ptr::write_bytes(a as *mut u8, 0, b as usize);
                std::slice::from_raw_parts_mut(a as *mut u8, b as usize)
            });
            b
        }),
        libc::SYS_futex if is_skipped_broadcast(b, c) => Some(0),
        // SAFETY: these are the caller's own arguments to a futex call.
        libc::SYS_futex => with_host(|host| unsafe { futex(host, a, b as c_int, c, d) }).flatten(),
        _ => None,
    };
    // SAFETY: the caller's own call, passed on to a function of that type.
    let result = simulated.unwrap_or_else(|| unsafe {
        real!(c"syscall" as fn(c_long, ...) -> c_long)(number, a, b, c, d, e, f)
    });
    if number == libc::SYS_futex && result > 0 {
        with_host(|host| host.woke_a_thread());
    }
    result
}

/// Simulates the waiting operations, and returns `None` for all others.
unsafe fn futex(
    host: &dyn Host,
    address: c_long,
    operation: c_int,
    seen: c_long,
    timeout: c_long,
) -> Option<c_long> {
    let origin = match operation & !libc::FUTEX_PRIVATE_FLAG {
        libc::FUTEX_WAIT => Duration::ZERO,
        libc::FUTEX_WAIT_BITSET => host.monotonic(),
        _ => return None,
    };
    // SAFETY: for these operations the argument is null or points to a `timespec`.
    let timeout = unsafe { (timeout as *const timespec).as_ref() };
    let unblocked = host.block(Block {
        word: Some(Word {
            address: address as usize,
            seen: seen as u32,
        }),
        timeout: timeout.map(|time| to_duration(time).saturating_sub(origin)),
    });
    if unblocked == Unblocked::Woken {
        return Some(0);
    }
    // SAFETY: libc gives each thread a valid errno.
    unsafe { *libc::__errno_location() = libc::ETIMEDOUT };
    Some(-1)
}

/// Blocks in real time. For use inside `Host::block` only.
pub(crate) fn block_for_real(block: Block) -> Unblocked {
    let Some(Word { address, seen }) = block.word else {
        std::thread::sleep(block.timeout.unwrap_or_default());
        return Unblocked::TimedOut;
    };
    let timeout = block.timeout.map(to_timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word is borrowed by the caller that is blocking, and `timeout` outlives the call.
    let timed_out = unsafe {
        let real = real!(c"syscall" as fn(c_long, ...) -> c_long);
        real(libc::SYS_futex, address, wait, seen, timeout) == -1
            && *libc::__errno_location() == libc::ETIMEDOUT
    };
    match timed_out {
        true => Unblocked::TimedOut,
        false => Unblocked::Woken,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
    // SAFETY: the caller passes a readable `timespec`, and the type is libc's.
    unsafe {
        match with_host(|host| sleep(host, to_duration(&*time))) {
            Some(()) => 0,
            None => real!(c"nanosleep" as fn(*const timespec, *mut timespec) -> c_int)(time, left),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    let simulated = with_host(|host| {
        let now = read_clock(host, clock)?;
        let absolute = flags & libc::TIMER_ABSTIME != 0;
        let origin = if absolute { now } else { Duration::ZERO };
        // SAFETY: the caller passes a readable `timespec`.
        sleep(host, to_duration(unsafe { &*time }).saturating_sub(origin));
        Some(0)
    });
    // SAFETY: the caller's own call, passed on to a function of that type.
    simulated.flatten().unwrap_or_else(|| unsafe {
        real!(c"clock_nanosleep" as fn(clockid_t, c_int, *const timespec, *mut timespec) -> c_int)(
            clock, flags, time, left,
        )
    })
}

fn sleep(host: &dyn Host, time: Duration) {
    host.block(Block {
        word: None,
        timeout: Some(time),
    });
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    with_host(|host| host.yielded());
    // SAFETY: the type is libc's.
    unsafe { real!(c"sched_yield" as fn() -> c_int)() }
}

#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    with_host(|host| host.opening_socket());
    // SAFETY: the type is libc's.
    unsafe { real!(c"socket" as fn(c_int, c_int, c_int) -> c_int)(domain, kind, protocol) }
}

#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    if std::thread::panicking() {
        with_host(|host| host.aborting());
    }
    // SAFETY: the type is libc's.
    unsafe { real!(c"abort" as fn() -> !)() }
}

type ThreadMain = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

struct WrappedThread {
    main: ThreadMain,
    argument: *mut c_void,
    /// The count of a thread that a run starts, or `None` for the thread of a run itself.
    alive: Option<Arc<AtomicU32>>,
}

unsafe extern "C" fn wrapped_main(thread: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` below gave this thread the box, and its caller vouched for `main`.
    unsafe {
        let thread = Box::from_raw(thread.cast::<WrappedThread>());
        let main = || (thread.main)(thread.argument);
        let Some(alive) = &thread.alive else {
            return on_heap_signal_stack(main);
        };
        let result = main();
        alive.fetch_sub(1, Ordering::Release);
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    main: ThreadMain,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the type is libc's. The box goes to the new thread, or is freed if there is none.
    unsafe {
        let create = real!(
            c"pthread_create"
                as fn(*mut pthread_t, *const pthread_attr_t, ThreadMain, *mut c_void) -> c_int
        );
        let alive = with_host(|host| host.starting_thread()).flatten();
        if alive.is_none() && !lends_signal_stack() {
            return create(id, attributes, main, argument);
        }
        let thread = Box::into_raw(Box::new(WrappedThread {
            main,
            argument,
            alive,
        }));
        let error = create(id, attributes, wrapped_main, thread.cast());
        if error != 0
            && let Some(alive) = Box::from_raw(thread).alive
        {
            alive.fetch_sub(1, Ordering::Release);
        }
        error
    }
}

pub(crate) fn thread_id() -> u32 {
    // SAFETY: this system call takes no arguments.
    unsafe { syscall(libc::SYS_gettid, 0, 0, 0, 0, 0, 0) as u32 }
}

/// Keeps a thread that cannot be stopped from starving the rest of the process.
pub(crate) fn deprioritise(thread: u32) {
    // SAFETY: it takes plain numbers, and on Linux acts on the one thread named.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, 19) };
}
