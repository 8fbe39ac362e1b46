//! A child's handler of the trap, and how its threads and processes begin.

use core::ffi::c_void;

use super::door::{self, Context, RAX, SIGSYS, SYS_PRCTL, kernel};
use super::link::{Link, Order, Report, Request, Slot};

const CLONE_THREAD: i64 = 0x10000;

/// Set before any thread of the process can be trapped.
pub(crate) static mut LINK: *const Link = core::ptr::null();

/// The process must have a link.
unsafe fn link() -> &'static Link {
    // SAFETY: the caller vouches for it, and it is never unmapped.
    unsafe { &*LINK }
}

/// As for `link`.
pub(crate) unsafe fn running_slot() -> &'static Slot {
    // SAFETY: the run wrote the number before it let this thread go.
    unsafe {
        link()
            .slots
            .get_unchecked(link().running.get().read_volatile())
    }
}

/// The slot must be the calling thread's.
pub(crate) unsafe fn exchange(slot: &Slot, report: Report) -> Order {
    // SAFETY: this side has the turn before and after.
    unsafe {
        slot.report.get().write_volatile(report);
        slot.hand_over();
        slot.wait(false, None);
        slot.order.get().read_volatile()
    }
}

/// Whether a call concerns nothing outside the thread's own process, so that the run need not hear.
fn is_private(number: i64, arguments: [i64; 6]) -> bool {
    const MAP_ANONYMOUS: i64 = 0x20;
    match number {
        // mmap
        9 => arguments[3] & MAP_ANONYMOUS != 0,
        // rt_sigaction, for the signals of the code's own faults
        13 => matches!(arguments[0] as i32, 4 | 5 | 7 | 8 | 11),
        // mprotect, munmap, brk, rt_sigreturn, mremap, mincore, madvise, sigaltstack, arch_prctl
        10 | 11 | 12 | 15 | 25 | 27 | 28 | 131 | 158 => true,
        // The ids of users and groups, set_robust_list, rseq
        102 | 104 | 107 | 108 | 115 | 118 | 120 | 273 | 334 => true,
        _ => false,
    }
}

extern "C" fn trapped(_: i32, _: *mut c_void, context: *mut c_void) {
    // SAFETY: the kernel passes the thread's registers, which hold the call that it trapped. The run
    // vouches for its orders.
    unsafe {
        let context = &mut *context.cast::<Context>();
        let (number, arguments) = context.call();
        let mut order = match is_private(number, arguments) {
            true => Order::Pass,
            false => exchange(running_slot(), Report::Calls(Request(number, arguments))),
        };
        let result = loop {
            let report = match order {
                Order::Return(result) => break Some(result),
                Order::Pass => break context.make_natively(number, arguments),
                Order::Make(Request(number, arguments)) => Report::Made(kernel(number, arguments)),
                Order::Clone(arguments) => {
                    let first = if arguments[0] & CLONE_THREAD == 0 {
                        begin_process
                    } else {
                        begin_thread
                    };
                    match door::clone(arguments, &context.registers, first) {
                        0 => break Some(0),
                        id => Report::Made(id),
                    }
                }
                Order::Handle {
                    handler,
                    signal,
                    sender,
                    then,
                } => {
                    let mut information = [0; 32];
                    information[0] = signal;
                    information[4] = sender;
                    let handler = core::mem::transmute::<
                        usize,
                        extern "C" fn(i32, *mut i32, *mut Context),
                    >(handler);
                    handler(signal, information.as_mut_ptr(), context);
                    Report::Handled(then)
                }
            };
            order = exchange(running_slot(), report);
        };
        if let Some(result) = result {
            context.registers[RAX] = result;
        }
    }
}

/// Traps the calling thread's calls from now on, reports on `slot`, and waits for its first turn.
/// As for `link`.
pub(crate) unsafe fn arrive(slot: &Slot) {
    // SAFETY: the handler has the kernel's type, and the caller vouches for the rest.
    unsafe {
        door::handle(SIGSYS, trapped as *const () as usize, 0);
        if !door::dispatch(true, 0) {
            exit();
        }
        exchange(slot, Report::Arrived(LINK.addr()));
    }
}

unsafe extern "C" fn begin_thread() {
    // SAFETY: its maker had a link, and the run has chosen its slot.
    unsafe {
        arrive(
            link()
                .slots
                .get_unchecked(link().starting.get().read_volatile()),
        )
    }
}

/// Only first thing in a new process, whose parent had a link.
pub(crate) unsafe extern "C" fn begin_process() {
    const SYS_READ: i64 = 0;
    const SYS_OPEN: i64 = 2;
    const SYS_CLOSE: i64 = 3;
    const SYS_GETPID: i64 = 39;
    const SYS_FCNTL: i64 = 72;
    const SYS_PERSONALITY: i64 = 135;
    const SYS_SETRLIMIT: i64 = 160;
    const SYS_CLOSE_RANGE: i64 = 436;
    const O_NONBLOCK: i64 = 0x800;
    const O_ASYNC: i64 = 0x2000;
    const F_SETFL: i64 = 4;
    const F_SETOWN: i64 = 8;
    const F_SETSIG: i64 = 10;
    const SIGKILL: i64 = 9;
    const PR_SET_TSC: i64 = 26;
    const PR_SET_NO_NEW_PRIVS: i64 = 38;
    const RLIMIT_CORE: i64 = 4;
    const ADDR_NO_RANDOMIZE: i64 = 0x4_0000;
    // SAFETY: each pointer is to a local or into the link, and the rest are plain numbers.
    unsafe {
        let call = |number, [a, b, c]: [i64; 3]| kernel(number, [a, b, c, 0, 0, 0]);
        call(SYS_CLOSE, [link().lifeline_writer, 0, 0]);
        call(SYS_CLOSE_RANGE, [0, u32::MAX.into(), 0]);
        // When the run's process ends, in any way, the pipe does, and the kernel kills this one.
        let lifeline = call(SYS_OPEN, [link().lifeline.as_ptr() as i64, O_NONBLOCK, 0]);
        call(SYS_FCNTL, [lifeline, F_SETOWN, call(SYS_GETPID, [0; 3])]);
        call(SYS_FCNTL, [lifeline, F_SETSIG, SIGKILL]);
        call(SYS_FCNTL, [lifeline, F_SETFL, O_NONBLOCK | O_ASYNC]);
        let mut nothing = [0_i64; 2];
        if lifeline < 0 || call(SYS_READ, [lifeline, nothing.as_mut_ptr() as i64, 1]) == 0 {
            exit();
        }
        // A core dump would be a real file.
        call(SYS_SETRLIMIT, [RLIMIT_CORE, nothing.as_ptr() as i64, 0]);
        call(SYS_PRCTL, [PR_SET_TSC, 1, 0]);
        // The loader ignores a preloaded library in a program that gains privileges.
        call(SYS_PRCTL, [PR_SET_NO_NEW_PRIVS, 1, 0]);
        call(SYS_PERSONALITY, [ADDR_NO_RANDOMIZE, 0, 0]);
        begin_thread();
    }
}

pub(crate) fn exit() -> ! {
    const SYS_EXIT_GROUP: i64 = 231;
    loop {
        // SAFETY: it takes a plain number.
        unsafe { kernel(SYS_EXIT_GROUP, [127, 0, 0, 0, 0, 0]) };
    }
}
