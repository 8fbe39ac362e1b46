//! Finds a hosted thread that spins without calling its host.
//!
//! A timer of CPU time only says when to look. The thread is then stepped, an instruction at a
//! time, until it has gone twice through the very same states, which proves that it would go on for
//! ever. It is stopped at a point that depends on the cycle alone, so the timer leaves no trace.

mod cycle;
mod instruction;
mod registers;

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{mem, ptr};

use libc::{REG_EFL, REG_RSP, siginfo_t, ucontext_t};

use self::cycle::{MAX_STEPS, Trace};
use self::instruction::Operand;
use super::layout::{SPINS, STACKS};
use super::{give_up, is_in_a_run, is_rewinding, kernel};
use crate::host::{has_host, host_calls, is_hosted, unhosted, with_host};
use crate::platform::raw::real_syscall;
use crate::platform::signals::{Handler, install};
use crate::platform::time::to_timespec;
use crate::platform::{errno, fail, own_pthread, thread_id};

/// The last real-time signal but two. Valgrind and QEMU take those two.
const TICK: c_int = 62;
/// The kernel rounds this up to its own tick.
const TICK_TIME: std::time::Duration = std::time::Duration::from_millis(1);
const TRAP_FLAG: i64 = 1 << 8;
/// A look is taken each time that the silence has doubled, and is this long for each tick of it.
/// That bounds what an honest computation loses to being stepped.
const STEPS_A_TICK: usize = 32;
const FEWEST_STEPS: usize = 192;

/// All zeros is a new one. It is never rewound, so a handler can write to it without a fault.
struct Watch {
    /// The thread that is using the rest, or 0.
    owner: AtomicUsize,
    is_stepping: bool,
    /// The thread that the last tick found, and how many calls it had made.
    seen: (usize, u64),
    silent_ticks: usize,
    steps_left: usize,
    /// What the instruction now being stepped writes without the help of a register.
    operand: Operand,
    worker_has_timer: bool,
    trace: Trace,
}

const _: () = assert!(size_of::<Watch>() <= SPINS.end - SPINS.start);
const WATCH: *mut Watch = SPINS.start as *mut Watch;

static mut IS_WANTED: bool = false;

/// From now on, a hosted thread of a run that spins with no call to its host is stopped, and calls
/// [`Host::spins`](crate::Host::spins). Call it before [`serve`](crate::serve), or as a run begins,
/// and not under a debugger, which needs the trap flag for itself.
///
/// It finds a cycle of up to 32,767 instructions, with no system call in it, in which registers
/// and memory repeat. A loop that counts without bound never repeats, and is left to the time limit:
/// its count would differ from replay to replay.
pub fn watch_for_spins() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    unhosted(|| {
        ONCE.call_once(|| {
            registers::find_vector_state();
            // SAFETY: it is written once. A thread that misses the write only goes unwatched.
            unsafe { IS_WANTED = true };
            begin_run();
        });
    });
}

fn is_wanted() -> bool {
    // SAFETY: see `watch_for_spins`.
    is_in_a_run() && unsafe { IS_WANTED }
}

/// Call on a run's first thread.
pub(super) fn begin_run() {
    if !is_wanted() {
        return;
    }
    let handlers: [(c_int, Handler); 2] = [(TICK, ticked), (libc::SIGTRAP, stepped)];
    if !is_rewinding() {
        for (signal, handler) in handlers {
            install(signal, handler, libc::SA_NODEFER | libc::SA_RESTART);
        }
        start_timer();
        return;
    }
    // SAFETY: a worker has one real thread, and no handler uses the watch while it is unhosted.
    unsafe {
        (*WATCH).owner = AtomicUsize::new(0);
        (*WATCH).is_stepping = false;
        (*WATCH).seen = (0, 0);
        if !mem::replace(&mut (*WATCH).worker_has_timer, true) {
            for (signal, handler) in handlers {
                install(signal, handler, libc::SA_RESTART);
            }
            start_timer();
        }
    }
}

/// Call on each new thread, and give the result to `end_thread`.
pub(super) fn begin_thread() -> Option<c_int> {
    (is_wanted() && !is_rewinding()).then(start_timer)?
}

pub(super) fn end_thread(timer: Option<c_int>) {
    if let Some(timer) = timer {
        // SAFETY: it takes a plain number.
        unsafe { real_syscall(libc::SYS_timer_delete, [timer.into(), 0, 0, 0, 0, 0]) };
    }
}

/// Starts a timer of the calling real thread's CPU time.
fn start_timer() -> Option<c_int> {
    // SAFETY: zeros are a valid event, and each pointer is to a local of the kernel's type.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = TICK;
        let call: unsafe fn(c_long, [c_long; 6]) -> c_long = if is_rewinding() {
            event.sigev_notify_thread_id = super::worker::process_id();
            kernel
        } else {
            event.sigev_notify_thread_id = thread_id() as c_int;
            real_syscall
        };
        let (clock, mut timer) = (libc::CLOCK_THREAD_CPUTIME_ID.into(), 0);
        let (event, out) = (&raw const event as c_long, &raw mut timer as c_long);
        if call(libc::SYS_timer_create, [clock, event, out, 0, 0, 0]) != 0 {
            return None;
        }
        let times = [to_timespec(TICK_TIME); 2];
        let times = times.as_ptr() as c_long;
        call(
            libc::SYS_timer_settime,
            [c_long::from(timer), 0, times, 0, 0, 0],
        );
        Some(timer)
    }
}

/// The watch, unless a thread is using it, which may be the caller's own. Call it unhosted.
fn claim() -> Option<&'static mut Watch> {
    // SAFETY: the memory is reserved for it, and only its owner uses the rest.
    unsafe {
        let owner = &(*WATCH).owner;
        let claimed = owner.compare_exchange(0, own_pthread(), Acquire, Relaxed);
        claimed.ok().map(|_| &mut *WATCH)
    }
}

impl Watch {
    fn start_stepping(&mut self, steps: usize, context: &mut ucontext_t) {
        self.steps_left = steps.min(MAX_STEPS);
        self.trace.clear();
        self.is_stepping = true;
        self.step_over(context);
    }

    /// Lets the next instruction run and trap, or ends the look if it cannot be accounted for.
    fn step_over(&mut self, context: &mut ucontext_t) {
        // SAFETY: the thread is about to execute what is there.
        match unsafe { instruction::decode(&context.uc_mcontext.gregs) } {
            Some(instruction) => {
                self.operand = instruction.operand;
                self.trace.note_role(instruction.role);
                context.uc_mcontext.gregs[REG_EFL as usize] |= TRAP_FLAG;
            }
            None => self.release(),
        }
    }

    fn release(&mut self) {
        self.is_stepping = false;
        self.owner.store(0, Release);
    }
}

extern "C" fn ticked(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the thread's registers.
    let context = unsafe { &mut *context.cast::<ucontext_t>() };
    // On any other stack, this has interrupted the worker's loop, or the handler of a fault.
    let stack = context.uc_mcontext.gregs[REG_RSP as usize] as usize;
    if !STACKS.contains(&stack) || !is_wanted() || !is_hosted() || !has_host() {
        return;
    }
    unhosted(|| {
        let Some(watch) = claim() else { return };
        let now = (own_pthread(), host_calls());
        if mem::replace(&mut watch.seen, now) == now {
            watch.silent_ticks += 1;
        } else {
            watch.silent_ticks = 0;
        }
        let ticks = watch.silent_ticks % (MAX_STEPS / STEPS_A_TICK * 2);
        if ticks.is_power_of_two() {
            watch.start_stepping(FEWEST_STEPS.max(ticks * STEPS_A_TICK), context);
        } else {
            watch.release();
        }
    });
}

extern "C" fn stepped(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a description of the trap, and the thread's registers.
    let (code, context) = unsafe { ((*info).si_code, &mut *context.cast::<ucontext_t>()) };
    if code != libc::TRAP_TRACE {
        return unhosted(|| die_of(signal));
    }
    context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
    let was_hosted = is_hosted();
    let Some(period) = unhosted(|| take_step(context, was_hosted)) else {
        return;
    };
    let error = errno();
    with_host(|host| host.spins());
    fail::<c_int>(error);
    // It may well be spinning still, which need not wait for the timer.
    unhosted(|| {
        if let Some(watch) = claim() {
            watch.seen = (own_pthread(), host_calls());
            watch.silent_ticks = 0;
            watch.start_stepping(2 * period + 2, context);
        }
    });
}

/// Returns the length of the cycle, if the thread is now at its canonical point.
fn take_step(context: &mut ucontext_t, is_hosted: bool) -> Option<usize> {
    // SAFETY: the flag is set only by the watch's owner. A fiber can inherit it from another.
    let watch = unsafe { &mut *WATCH };
    if !watch.is_stepping {
        return None;
    }
    if watch.seen != (own_pthread(), host_calls()) {
        watch.release();
        return None;
    }
    // SAFETY: the instruction has just written there.
    let written = unsafe { watch.operand.read(&context.uc_mcontext.gregs) };
    let state = registers::state(context, written);
    match watch.trace.push(state, is_hosted) {
        cycle::Progress::Searching if watch.steps_left > 1 => watch.steps_left -= 1,
        cycle::Progress::Approaching => {}
        cycle::Progress::Arrived { period } => {
            watch.release();
            return Some(period);
        }
        cycle::Progress::Searching | cycle::Progress::Lost => {
            watch.release();
            return None;
        }
    }
    watch.step_over(context);
    None
}

/// A breakpoint of the program's own ends it, as it would with no handler.
fn die_of(signal: c_int) {
    if is_rewinding() {
        give_up("the run gets signal", Some(signal.into()));
    }
    // SAFETY: zeros are the default action.
    unsafe {
        libc::sigaction(signal, &mem::zeroed(), ptr::null_mut());
        libc::raise(signal);
    }
}
