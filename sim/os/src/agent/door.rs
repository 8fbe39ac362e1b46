//! The only code whose system calls are not trapped, and what a handler of the trap needs.

use core::arch::global_asm;

const SYS_RT_SIGACTION: i64 = 13;
const SYS_RT_SIGPROCMASK: i64 = 14;
const SYS_RT_SIGRETURN: i64 = 15;
const SYS_SIGALTSTACK: i64 = 131;
pub(crate) const SYS_PRCTL: i64 = 157;
const PR_SET_SYSCALL_USER_DISPATCH: i64 = 59;
pub(crate) const SIGSYS: i32 = 31;
/// `SA_SIGINFO`, `SA_RESTORER` and `SA_NODEFER`.
const HANDLER_FLAGS: i64 = 0x4400_0004;
/// What a function may keep below its stack pointer.
const RED_ZONE: i64 = 128;

// The places of some registers in a context.
pub(crate) const RAX: usize = 13;
const RSP: usize = 15;
const RIP: usize = 16;

// The way back from a handler has the very bytes that unwinders look for, and no unwind table, so
// that a backtrace can go on past it. A thread that `lastorders_clone` starts finds a `Start` on
// its stack.
global_asm!(
    ".pushsection .text.lastorders_door, \"ax\", @progbits",
    ".globl lastorders_door, lastorders_clone, lastorders_sigreturn, lastorders_door_end",
    ".hidden lastorders_door, lastorders_clone, lastorders_sigreturn, lastorders_door_end",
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
    "lastorders_clone:",
    "mov eax, 56",
    "mov r10, rcx",
    "syscall",
    "test rax, rax",
    "jz 2f",
    "ret",
    "2:",
    "call [rsp]",
    "pop rax",
    "pop r8",
    "pop r9",
    "pop r10",
    "pop r11",
    "pop r12",
    "pop r13",
    "pop r14",
    "pop r15",
    "pop rdi",
    "pop rsi",
    "pop rbp",
    "pop rbx",
    "pop rdx",
    "xor eax, eax",
    "mov rcx, [rsp + 24]",
    "mov rsp, [rsp + 16]",
    "jmp rcx",
    "nop",
    "lastorders_sigreturn:",
    ".byte 0x48, 0xC7, 0xC0, 15, 0, 0, 0",
    "syscall",
    "ud2",
    "lastorders_door_end:",
    ".popsection",
);

unsafe extern "C" {
    fn lastorders_door(number: i64, arguments: &[i64; 6]) -> i64;
    fn lastorders_clone(flags: i64, stack: i64, parent: i64, child: i64, block: i64) -> i64;
    fn lastorders_sigreturn();
    fn lastorders_door_end();
}

pub(crate) type Registers = [i64; 23];

/// The kernel's `ucontext`.
#[repr(C)]
pub(crate) struct Context {
    head: [u64; 2],
    signal_stack: [u64; 3],
    pub(crate) registers: Registers,
    floating_point: [u64; 9],
    blocked: u64,
}

/// What a new thread calls, and the registers that it then goes on with.
#[repr(C)]
struct Start {
    first: unsafe extern "C" fn(),
    registers: [i64; RIP + 1],
}

/// A system call that is not trapped. The arguments must suit it. An error is the negative of its
/// number.
#[inline]
pub(crate) unsafe fn kernel(number: i64, arguments: [i64; 6]) -> i64 {
    // SAFETY: the caller vouches for the arguments.
    unsafe { lastorders_door(number, &arguments) }
}

/// The code by which a handler returns.
pub(crate) fn restorer() -> usize {
    lastorders_sigreturn as *const () as usize
}

/// Installs a handler that blocks no signal, as it may never return. It must take three arguments.
pub(crate) unsafe fn handle(signal: i32, handler: usize, flags: i32) {
    let action = [
        handler as i64,
        HANDLER_FLAGS | i64::from(flags),
        restorer() as i64,
        0,
    ];
    // SAFETY: that is the kernel's form of an action, and the caller vouches for the handler.
    unsafe {
        kernel(
            SYS_RT_SIGACTION,
            [signal.into(), action.as_ptr() as i64, 0, 8, 0, 0],
        )
    };
    unblock(signal);
}

pub(crate) fn unblock(signal: i32) {
    let set = 1_u64 << (signal - 1);
    // SAFETY: the set is a local.
    unsafe { kernel(SYS_RT_SIGPROCMASK, [1, &raw const set as i64, 0, 8, 0, 0]) };
}

/// Turns the calling thread's trap on or off, and returns whether the kernel has one. With an
/// address for `flag`, it traps only while that byte is 1, and the byte must stay there.
pub(crate) unsafe fn dispatch(is_on: bool, flag: usize) -> bool {
    let start = lastorders_door as *const () as i64;
    let length = lastorders_door_end as *const () as i64 - start;
    let arguments = match is_on {
        true => [
            PR_SET_SYSCALL_USER_DISPATCH,
            1,
            start,
            length,
            flag as i64,
            0,
        ],
        false => [PR_SET_SYSCALL_USER_DISPATCH, 0, 0, 0, 0, 0],
    };
    // SAFETY: the caller vouches for the flag.
    unsafe { kernel(SYS_PRCTL, arguments) == 0 }
}

/// Makes a `clone` that was trapped with these registers. The new thread calls `first`, and then
/// goes on as if it had made the call. The arguments must suit it.
pub(crate) unsafe fn clone(
    arguments: [i64; 6],
    registers: &Registers,
    first: unsafe extern "C" fn(),
) -> i64 {
    const SYS_CLONE: i64 = 56;
    let [flags, stack, parent, child, block, _] = arguments;
    // SAFETY: the caller vouches for the arguments, and so for the room on the new stack.
    unsafe {
        if stack == 0 {
            let result = kernel(SYS_CLONE, arguments);
            if result == 0 {
                first();
            }
            return result;
        }
        let mut registers = *registers.as_ptr().cast::<[i64; RIP + 1]>();
        registers[RSP] = stack;
        let start = (stack - RED_ZONE - size_of::<Start>() as i64) & !15;
        (start as *mut Start).write(Start { first, registers });
        lastorders_clone(flags, start, parent, child, block)
    }
}

impl Context {
    /// The number and the arguments of the call that was trapped.
    pub(crate) fn call(&self) -> (i64, [i64; 6]) {
        let at = &self.registers;
        (at[RAX], [at[8], at[9], at[12], at[2], at[0], at[1]])
    }

    /// Makes that call for real. The handler's return would undo some, so those change this
    /// context. With `None`, its registers must be left as they are.
    pub(crate) unsafe fn make_natively(
        &mut self,
        number: i64,
        mut arguments: [i64; 6],
    ) -> Option<i64> {
        // A trap that is blocked ends the process.
        const ALLOWED: u64 = !(1 << (SIGSYS - 1));
        let [first, new, old, ..] = arguments;
        // SAFETY: these are the caller's own arguments.
        unsafe {
            Some(match number {
                SYS_RT_SIGRETURN => {
                    self.registers[RIP] = restorer() as i64;
                    return None;
                }
                SYS_RT_SIGPROCMASK => {
                    let before = self.blocked;
                    if let Some(&set) = (new as *const u64).as_ref() {
                        self.blocked =
                            ALLOWED & [before | set, before & !set, set][(first as usize).min(2)];
                    }
                    if old != 0 {
                        (old as *mut u64).write(before);
                    }
                    0
                }
                SYS_RT_SIGACTION if new != 0 => {
                    let mut action = (new as *const [u64; 4]).read();
                    action[3] &= ALLOWED;
                    arguments[1] = if first as i32 == SIGSYS {
                        0
                    } else {
                        action.as_ptr() as i64
                    };
                    kernel(number, arguments)
                }
                SYS_SIGALTSTACK => {
                    let result = kernel(number, arguments);
                    kernel(
                        number,
                        [0, self.signal_stack.as_mut_ptr() as i64, 0, 0, 0, 0],
                    );
                    result
                }
                _ => kernel(number, arguments),
            })
        }
    }
}
