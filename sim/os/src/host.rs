//! The one trait through which a thread's calls reach the lab, and the thread-local that holds it.

use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::Duration;

use crate::call::{Call, Errno, Reply};
use crate::platform::Futex;
use crate::process_call::Pid;

/// The clocks that a host keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Time since boot.
    Monotonic,
    /// Time since 1970.
    Wall,
}

/// A signal's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

impl Signal {
    /// SIGINT, which Ctrl-C sends.
    pub const INTERRUPT: Self = Self(2);
    /// SIGTERM.
    pub const TERMINATE: Self = Self(15);
    /// SIGKILL.
    pub const KILL: Self = Self(9);
    /// SIGPIPE.
    pub const PIPE: Self = Self(13);
    /// SIGALRM.
    pub const ALARM: Self = Self(14);
    /// SIGCHLD.
    pub const CHILD: Self = Self(17);
    /// SIGCONT.
    pub const CONTINUE: Self = Self(18);
    /// SIGSTOP.
    pub const STOP: Self = Self(19);

    /// Its place in a set of signals.
    pub fn bit(self) -> u64 {
        1_u64
            .checked_shl(self.0.wrapping_sub(1) as u32)
            .unwrap_or(0)
    }

    /// Whether it does nothing to a process that has no handler for it.
    pub fn is_ignored_by_default(self) -> bool {
        matches!(self.0, 0 | 17 | 18 | 23 | 28)
    }

    /// Whether it suspends such a process.
    pub fn stops_by_default(self) -> bool {
        matches!(self.0, 19..=22)
    }
}

impl std::fmt::Display for Signal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP";
        match NAMES.split(' ').nth(self.0.wrapping_sub(1) as usize) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// How a process is about to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// It calls `abort`.
    Abort,
    /// It calls `exit` with this status.
    Exit(i32),
    /// A thread has run off the end of its stack.
    StackOverflow,
    /// This signal has no handler.
    Signal(i32),
}

/// An atomic operation that has been carried out.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Where the atomic is.
    pub address: usize,
    /// Its size in bytes.
    pub size: u8,
    /// It is not a load, or a compare-and-swap that fails.
    pub writes: bool,
    /// Its value before.
    pub old: u64,
    /// Its value after.
    pub new: u64,
}

/// Runs first on a new thread. It gives the thread its host, and returns when the thread may run.
pub type ThreadStart = Box<dyn FnOnce() + Send>;

/// What a thread does that stands for one of a child process.
pub type ProxyMain = Box<dyn FnOnce(&dyn Host) + Send>;

/// Answers one thread's calls. Whatever it calls itself goes straight to libc.
pub trait Host: Any {
    /// Reads a clock.
    fn now(&self, clock: Clock) -> Duration;
    /// Stands in for the system's randomness.
    fn fill_random(&self, bytes: &mut [u8]);
    /// Blocks for `time`.
    fn sleep(&self, time: Duration);
    /// Lets others run.
    fn yield_now(&self);
    /// Blocks until a wake of `address`. Returns false if `timeout` passed first. A wait that a
    /// thread with no host could end has its `futex`.
    fn wait(&self, address: usize, futex: Option<&Futex<'_>>, timeout: Option<Duration>) -> bool;
    /// Wakes up to `count` waiters, and says how many there were.
    fn wake(&self, address: usize, count: u32) -> u32;
    /// A wake has also reached a thread that was waiting in the real kernel.
    fn woke_a_stranger(&self);
    /// The thread is about to start another.
    fn starting_thread(&self) -> ThreadStart;
    /// It has, and the new thread has this `pthread_t`; or it could not.
    fn started_thread(&self, thread: Option<usize>);
    /// Blocks until that thread has ended, if it is one of the host's.
    fn join(&self, thread: usize);
    /// The thread has run its last destructor, and has no host once this returns.
    fn thread_ended(&self);
    /// Carries out a call on descriptors or names, and blocks if the call should.
    fn call(&self, call: Call<'_>) -> Result<Reply, Errno>;
    /// Takes bytes meant for stdout or stderr. Returns false to let them through.
    fn printed(&self, bytes: &[u8]) -> bool;
    /// The thread sets or raises a signal's handler, which is kept and never installed.
    fn uses_signal(&self, signal: Signal);
    /// A call that cannot be simulated has been refused.
    fn refused(&self, call: &str);
    /// The process ends if this returns.
    fn dying(&self, death: Death);
    /// Calls `operate`, which does one atomic operation. `calls` are the nearest that lead to it, as
    /// [`calls`](crate::calls) would give them. Without frame pointers, only the first is right.
    fn atomic(&self, calls: &[u32], operate: &mut dyn FnMut() -> Access);
    /// The thread is about to take or release one of libc's locks, or has. It may lose its turn
    /// only if `may_switch`.
    fn uses_lock(&self, _address: usize, _may_switch: bool) {}
    /// True only if a look at this epoll would find nothing, and need leave no trace.
    fn is_an_idle_lane(&self, _epoll: crate::call::Fd) -> bool {
        false
    }
    /// The thread enters `posix_spawn`, or leaves it. Its stack cannot be unwound from the `clone` within.
    fn is_spawning(&self, _is: bool) {}
    /// Starts a thread that stands for one of the child `process`, and runs `main` unhosted.
    fn start_proxy(&self, _process: Pid, _main: ProxyMain) {}
    /// The processor's count of cycles. The thread is in a signal's handler, and must keep its turn.
    fn cycles(&self) -> u64 {
        0
    }
    /// The thread is in a loop that only another thread can end, and makes no other call. This may
    /// block, or never return. See [`watch_for_spins`](crate::watch_for_spins).
    fn spins(&self) {}
}

// None has a destructor, so all can be read at any point of a thread's life without allocating.
thread_local! {
    static HOST: Cell<Option<ManuallyDrop<Rc<dyn Host>>>> = const { Cell::new(None) };
    /// Calls go to the host: there is one, and the code now running is not its own.
    static IS_HOSTED: Cell<bool> = const { Cell::new(false) };
    static HOST_CALLS: Cell<u64> = const { Cell::new(0) };
    static WATCHES_ATOMICS: Cell<bool> = const { Cell::new(false) };
}

/// Gives the calling thread a host, or takes it away. Only [`hosted`] code reaches it.
pub fn set_host(host: Option<Rc<dyn Host>>) {
    let old = HOST.replace(host.map(ManuallyDrop::new));
    drop(old.map(ManuallyDrop::into_inner));
}

/// Whether the calling thread's atomic operations go to its host, in an instrumented build.
pub fn watch_atomics(watches: bool) {
    WATCHES_ATOMICS.set(watches);
}

#[allow(dead_code, reason = "only some targets have the hooks")]
#[inline]
pub(crate) fn watches_atomics() -> bool {
    WATCHES_ATOMICS.get()
}

#[allow(dead_code, reason = "only some targets have the overrides")]
#[inline]
pub(crate) fn is_hosted() -> bool {
    IS_HOSTED.get()
}

#[allow(dead_code, reason = "only some targets have the overrides")]
#[inline]
pub(crate) fn has_host() -> bool {
    let slot = HOST.take();
    let has_host = slot.is_some();
    HOST.set(slot);
    has_host
}

/// The byte by which the kernel tells whether to trap the calling thread's system calls.
#[allow(dead_code, reason = "only some targets have the trap")]
pub(crate) fn hosted_flag() -> *const bool {
    IS_HOSTED.with(|flag| flag.as_ptr().cast_const())
}

/// In a forked child of a run, whose calls another process answers from now on.
#[allow(dead_code, reason = "only some targets have children")]
pub(crate) fn forget_host() {
    HOST.set(None);
}

/// How many times the calling thread has turned to its host.
#[allow(dead_code, reason = "only some targets watch for spins")]
pub(crate) fn host_calls() -> u64 {
    HOST_CALLS.get()
}

/// Returns whether the thread was hosted before.
#[inline]
pub(crate) fn set_hosted(is_hosted: bool) -> bool {
    IS_HOSTED.replace(is_hosted)
}

struct Restore(bool);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        set_hosted(self.0);
    }
}

/// Runs code under test: its calls go to the thread's host.
#[inline]
pub fn hosted<R>(work: impl FnOnce() -> R) -> R {
    let _restore = Restore(set_hosted(true));
    work()
}

/// Runs the lab's own code: its calls go to libc.
#[inline]
pub fn unhosted<R>(work: impl FnOnce() -> R) -> R {
    let _restore = Restore(set_hosted(false));
    work()
}

/// The thread's host, if the caller is [`hosted`].
#[inline]
pub fn host() -> Option<Rc<dyn Host>> {
    if !IS_HOSTED.get() {
        return None;
    }
    HOST_CALLS.set(HOST_CALLS.get().wrapping_add(1));
    let slot = HOST.take();
    let host = slot.as_deref().cloned();
    HOST.set(slot);
    host
}

/// Where the thread counts its calls to the host.
pub(crate) fn address_of_call_count() -> usize {
    HOST_CALLS.with(|count| count.as_ptr().addr())
}

/// Asks the [`host`], with the thread [`unhosted`] meanwhile.
#[inline]
pub fn with_host<R>(ask: impl FnOnce(&dyn Host) -> R) -> Option<R> {
    if crate::loops::is_watched() {
        return with_host_in_a_loop(ask);
    }
    host().map(|host| unhosted(|| ask(&*host)))
}

#[cold]
#[inline(never)]
fn with_host_in_a_loop<R>(ask: impl FnOnce(&dyn Host) -> R) -> Option<R> {
    if !IS_HOSTED.get() {
        return None;
    }
    crate::loops::add_callers_state();
    let answer = ask_in_a_new_frame(ask);
    crate::loops::scrub_stack();
    answer
}

/// Whatever the host keeps in its caller's frame would be part of the next fingerprint.
#[inline(never)]
fn ask_in_a_new_frame<R>(ask: impl FnOnce(&dyn Host) -> R) -> Option<R> {
    host().map(|host| unhosted(|| ask(&*host)))
}
