//! The switch from one stack and thread block to another.

use std::arch::{asm, naked_asm};

/// The kernel lets a program use `wrfsbase`.
const HWCAP2_FSGSBASE: u64 = 2;

pub(super) fn can_set_thread_pointer() -> bool {
    // SAFETY: it takes a plain number.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

/// Saves the caller's context in `save`, and resumes `context` with the thread pointer `block`,
/// or with the same one if that is 0. `context` must come from here or `prepare`, and be used once.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn switch(save: *mut usize, context: usize, block: usize) {
    naked_asm!(
        "push rbp",
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "push r15",
        "push rax",
        "stmxcsr [rsp]",
        "fnstcw [rsp + 4]",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        "test rdx, rdx",
        "jz 2f",
        "wrfsbase rdx",
        "2:",
        "ldmxcsr [rsp]",
        "fldcw [rsp + 4]",
        "pop rax",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}

/// The outermost frame of a new context, where a backtrace stops.
#[unsafe(naked)]
unsafe extern "C" fn begin() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "mov rdi, r13",
        "call r12",
        "call r14",
        "ud2",
        ".cfi_endproc",
    )
}

/// A context that calls `main` with `argument`, and then `end`. `top` must be the top of a stack
/// that nothing uses, and a multiple of 16. As a thread does, it inherits the rounding mode.
pub(super) unsafe fn prepare(
    top: usize,
    main: *const (),
    argument: usize,
    end: extern "C" fn() -> !,
) -> usize {
    let mut controls = 0_usize;
    // SAFETY: the instructions write six bytes of the local, and the caller vouches for the stack.
    unsafe {
        asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &raw mut controls, options(nostack));
        let (end, begin) = (end as usize, begin as *const () as usize);
        let frame = (top as *mut [usize; 8]).sub(1);
        frame.write([controls, 0, end, argument, main.addr(), 0, 0, begin]);
        frame.addr()
    }
}
