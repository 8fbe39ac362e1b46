//! Signals. A handler that a run sets is kept and never installed, so a real Ctrl-C still works.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};

use super::exit_at_once;
use super::rewind::machine::{is_in_a_run, is_on_a_runs_stack, is_rewinding, pristine_action};
use crate::host::{Death, Signal, unhosted, with_host};

/// These come from the code's own instructions, so their handlers must be real.
const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
/// Room for the lab's own account of a crash.
const SIGNAL_STACK_BYTES: usize = 120 << 10;
const ACCOUNT_SECONDS: u32 = 20;
/// A fault this far below the start of a thread's stack is taken for an overflow.
const LARGEST_STACK: usize = 64 << 20;

pub(super) type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static KEPT: Mutex<BTreeMap<c_int, libc::sigaction>> = Mutex::new(BTreeMap::new());
static CATCHES_CRASHES: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_DELIVERING: Cell<bool> = const { Cell::new(false) };
    static STACK_START: Cell<usize> = const { Cell::new(0) };
    static SIGNAL_STACK: RefCell<Option<SignalStack>> = const { RefCell::new(None) };
}

pub(super) fn kept() -> MutexGuard<'static, BTreeMap<c_int, libc::sigaction>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The action that a run has set, or else the real one.
fn action_for(signal: c_int) -> libc::sigaction {
    unhosted(|| {
        let kept = kept()
            .get(&signal)
            .copied()
            .or_else(|| pristine_action(signal));
        // SAFETY: a zeroed action is valid, and this call only reads the real one into it.
        kept.unwrap_or_else(|| unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        })
    })
}

/// Whether [`deliver`] has anything to call.
pub fn has_handler(signal: Signal) -> bool {
    ![SIG_DFL, SIG_IGN].contains(&action_for(signal.0).sa_sigaction)
}

/// Calls the signal's handler on this thread, as the kernel would.
pub fn deliver(signal: Signal) {
    if !has_handler(signal) {
        return;
    }
    IS_DELIVERING.set(true);
    // SAFETY: whoever set the handler vouched for it. One that takes only the number ignores the rest.
    unsafe {
        let mut info: siginfo_t = mem::zeroed();
        info.si_signo = signal.0;
        let handler = mem::transmute::<sighandler_t, Handler>(action_for(signal.0).sa_sigaction);
        handler(signal.0, &mut info, ptr::null_mut());
    }
    IS_DELIVERING.set(false);
}

pub(super) fn is_delivering() -> bool {
    IS_DELIVERING.get()
}

/// Keeps `new` if the thread is hosted, and returns the action before.
fn keep(signal: c_int, new: Option<libc::sigaction>) -> Option<libc::sigaction> {
    let is_keepable = !FAULTS.contains(&signal) && (1..=64).contains(&signal);
    with_host(|host| {
        let old = is_keepable.then(|| action_for(signal))?;
        if let Some(new) = new {
            kept().insert(signal, new);
            if ![SIG_DFL, SIG_IGN].contains(&new.sa_sigaction) {
                host.uses_signal(Signal(signal));
            }
        }
        Some(old)
    })?
}

/// Whether the signal would end the run's own process.
pub fn is_fatal(signal: Signal) -> bool {
    !signal.is_ignored_by_default() && action_for(signal.0).sa_sigaction == SIG_DFL
}

/// Those that a child inherits as ignored. What this process inherited in turn is left out, since
/// that depends on how the tests were started. std ignores SIGPIPE before `main`.
#[allow(dead_code, reason = "only some targets have children")]
pub(super) fn ignored_signals() -> u64 {
    let kept = kept();
    let ignored = kept
        .iter()
        .filter(|(_, action)| action.sa_sigaction == SIG_IGN);
    ignored.fold(Signal::PIPE.bit(), |set, (&signal, _)| {
        set | Signal(signal).bit()
    })
}

pub(super) fn raise_in_a_run(signal: c_int) -> Option<c_int> {
    with_host(|host| match is_fatal(Signal(signal)) {
        true => host.dying(Death::Signal(signal)),
        false => host.uses_signal(Signal(signal)),
    })?;
    deliver(Signal(signal));
    Some(0)
}

overrides! {
    real;

    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        let before = keep(signal, new.as_ref().copied())
            .or_else(|| pristine_action(signal).filter(|_| new.is_null()))?;
        if !old.is_null() {
            old.write(before);
        }
        Some(0)
    }

    fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
        let new = libc::sigaction { sa_sigaction: handler, ..mem::zeroed() };
        keep(signal, Some(new)).map(|old| old.sa_sigaction)
    }

    fn raise(signal: c_int) -> c_int {
        raise_in_a_run(signal)
    }
}

/// Its return is a system call, which must not be trapped.
#[cfg(target_arch = "x86_64")]
pub(super) fn install(signal: c_int, handler: Handler, flags: c_int) {
    // SAFETY: the handler has the kernel's type.
    unsafe { crate::agent::door::handle(signal, handler as usize, flags) };
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn install(signal: c_int, handler: Handler, flags: c_int) {
    // SAFETY: the action is complete, and the handler has the type that `SA_SIGINFO` asks for.
    unhosted(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO | flags);
        libc::sigaction(signal, &action, ptr::null_mut());
    });
}

/// From now on, a fault on a hosted thread goes to [`Host::dying`](crate::Host::dying).
pub fn catch_crashes() {
    extern "C" fn crashed(signal: c_int, info: *mut siginfo_t, _context: *mut c_void) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: these are a handler's own arguments.
        if signal == libc::SIGSEGV && unsafe { super::trap::read_cycle_counter(info, _context) } {
            return;
        }
        // SAFETY: the kernel passes a description of the fault.
        let address = unsafe { (*info).si_addr().addr() };
        let depth = STACK_START.get().wrapping_sub(address);
        let is_overflow = depth < LARGEST_STACK || is_on_a_runs_stack(address);
        let death = match signal == libc::SIGSEGV && is_overflow {
            true => Death::StackOverflow,
            false => Death::Signal(signal),
        };
        // SAFETY: it takes a plain number. It ends a process that is too damaged to give an account.
        unsafe { libc::alarm(ACCOUNT_SECONDS) };
        crate::hosted(|| with_host(|host| host.dying(death)));
        exit_at_once(128 + signal);
    }
    // A run that crashes among fibers is made again as a fork, which comes here for itself.
    if is_rewinding() {
        return;
    }
    CATCHES_CRASHES.store(true, Relaxed);
    for signal in FAULTS {
        install(signal, crashed, libc::SA_ONSTACK);
    }
}

#[allow(dead_code, reason = "only some targets trap the cycle counter")]
pub(super) fn catches_crashes() -> bool {
    CATCHES_CRASHES.load(Relaxed)
}

struct SignalStack(Vec<u8>);

impl SignalStack {
    fn set(&mut self, ss_flags: c_int) {
        let (ss_sp, ss_size) = (self.0.as_mut_ptr().cast(), self.0.capacity());
        // SAFETY: the memory has that size, and is not freed until the stack has been disabled.
        unsafe {
            libc::sigaltstack(
                &libc::stack_t {
                    ss_sp,
                    ss_flags,
                    ss_size,
                },
                ptr::null_mut(),
            )
        };
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        self.set(libc::SS_DISABLE);
    }
}

/// Call first on a new thread. The handler of an overflow cannot run on the stack that is full.
pub(super) fn lend_signal_stack() {
    // A fiber has the worker's. Without one, a real thread of std's would map what a fiber does not.
    let is_wanted = !is_rewinding() && (is_in_a_run() || CATCHES_CRASHES.load(Relaxed));
    if is_wanted && STACK_START.get() == 0 {
        let mut stack = SignalStack(Vec::with_capacity(SIGNAL_STACK_BYTES));
        STACK_START.set((&raw const stack).addr());
        stack.set(0);
        SIGNAL_STACK.set(Some(stack));
    }
}
