//! The signals by which a worker sees every system call, every first write and every crash.

use std::arch::global_asm;
use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;
use std::{mem, ptr};

use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, siginfo_t};

use super::layout::SIGNAL_STACK;
use super::snapshot::snapshot;
use super::{calls, give_up, is_rewinding};
use crate::platform::errno;
use crate::platform::image::segment_of;
use crate::platform::raw::{PR_SET_SYSCALL_USER_DISPATCH, syscall};
use crate::platform::signals::Handler;

const SA_RESTORER: c_int = 0x0400_0000;
const SEGV_ACCERR: c_int = 2;
const SIGNALS: usize = 65;

// The only code whose system calls are not trapped. The way back from a handler has the very
// bytes that unwinders look for, and no unwind table, so that a backtrace can go on past it.
global_asm!(
    ".pushsection .text.lastorders_door, \"ax\", @progbits",
    ".globl lastorders_door, lastorders_sigreturn, lastorders_door_end",
    ".hidden lastorders_door, lastorders_sigreturn, lastorders_door_end",
    "lastorders_door:",
    "mov rax, rdi",
    "mov rdi, [rsi]",
    "mov rdx, [rsi + 16]",
    "mov r10, [rsi + 24]",
    "mov r8, [rsi + 32]",
    "mov r9, [rsi + 40]",
    "mov rsi, [rsi + 8]",
    "syscall",
    "ret",
    "nop",
    "lastorders_sigreturn:",
    ".byte 0x48, 0xC7, 0xC0, 15, 0, 0, 0",
    "syscall",
    "ud2",
    "lastorders_door_end:",
    ".popsection",
);

unsafe extern "C" {
    fn lastorders_door(number: c_long, arguments: &[c_long; 6]) -> c_long;
    fn lastorders_sigreturn();
    fn lastorders_door_end();
}

// Both are set before the snapshot is taken.
static mut LIBC_CODE: Range<usize> = 0..0;
static mut ACTIONS: [Option<libc::sigaction>; SIGNALS] = [None; SIGNALS];

/// A system call that a worker does not trap. The arguments must suit it. An error is the negative
/// of its number.
#[inline]
pub(crate) unsafe fn kernel(number: c_long, arguments: [c_long; 6]) -> c_long {
    // SAFETY: the caller vouches for the arguments.
    unsafe { lastorders_door(number, &arguments) }
}

/// Whether a frame is the worker's stand-in for the one of libc's that calls a handler.
pub(crate) fn is_return_from_signal(frame: usize) -> bool {
    frame == lastorders_sigreturn as *const () as usize
}

/// In a worker, the action that a fork would find for `signal`.
pub(crate) fn pristine_action(signal: c_int) -> Option<libc::sigaction> {
    let index = usize::try_from(signal).ok();
    let index = index.filter(|&index| is_rewinding() && index < SIGNALS)?;
    // SAFETY: nothing writes it in a run.
    unsafe { ACTIONS[index] }
}

/// Installs a handler that may be left by a switch of fibers, and so blocks no signal.
pub(super) fn handle(signal: c_int, handler: Handler, flags: c_int) {
    let flags = flags | libc::SA_SIGINFO | libc::SA_NODEFER | SA_RESTORER;
    let restorer = lastorders_sigreturn as *const () as usize;
    let action = [handler as usize, flags as usize, restorer, 0];
    let set = 1_u64 << (signal - 1);
    let (action, set) = (action.as_ptr() as c_long, &raw const set as c_long);
    let unblock = libc::SIG_UNBLOCK.into();
    // SAFETY: these are the kernel's forms of an action and of a set.
    unsafe {
        kernel(libc::SYS_rt_sigaction, [signal.into(), action, 0, 8, 0, 0]);
        kernel(libc::SYS_rt_sigprocmask, [unblock, set, 0, 8, 0, 0]);
    }
}

extern "C" fn faulted(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a description of the fault. The snapshot's own code never faults.
    let is_a_first_write = unsafe {
        signal == libc::SIGSEGV
            && (*info).si_code == SEGV_ACCERR
            && snapshot().make_writable((*info).si_addr().addr())
    };
    if !is_a_first_write {
        give_up("the run gets signal", Some(signal.into()));
    }
}

extern "C" fn trapped(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the thread's registers, which hold the call that it trapped.
    unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let [number, a, b, c, d, e, f] =
            [REG_RAX, REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
                .map(|register| registers[register as usize]);
        let code = registers[REG_RIP as usize] as usize;
        let is_libcs = (LIBC_CODE.start..LIBC_CODE.end).contains(&code);
        registers[REG_RAX as usize] = if is_libcs || !crate::platform::raw::traps_raw_calls() {
            calls::call(number, [a, b, c, d, e, f])
        } else {
            match syscall(number, a, b, c, d, e, f) {
                -1 => -c_long::from(errno()),
                result => result,
            }
        };
    }
}

/// Only in a new worker. Returns `None` if the kernel cannot trap system calls.
pub(super) unsafe fn install() -> Option<()> {
    // SAFETY: the process has one thread, and the signal stack is reserved for this.
    unsafe {
        LIBC_CODE = segment_of(real!(getpid as fn() -> c_int) as usize)?;
        ACTIONS = std::array::from_fn(|signal| {
            let mut action = mem::zeroed();
            (libc::sigaction(signal as c_int, ptr::null(), &mut action) == 0).then_some(action)
        });
        libc::sigaltstack(&signal_stack(), ptr::null_mut());
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            handle(signal, faulted, libc::SA_ONSTACK);
        }
        handle(libc::SIGSYS, trapped, 0);
        let start = lastorders_door as *const () as c_long;
        let length = lastorders_door_end as *const () as c_long - start;
        let dispatch = PR_SET_SYSCALL_USER_DISPATCH.into();
        (kernel(libc::SYS_prctl, [dispatch, 1, start, length, 0, 0]) == 0).then_some(())
    }
}

pub(super) fn signal_stack() -> libc::stack_t {
    libc::stack_t {
        ss_sp: SIGNAL_STACK.start as *mut _,
        ss_flags: 0,
        ss_size: SIGNAL_STACK.len(),
    }
}
