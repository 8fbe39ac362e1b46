//! System calls made by number, through libc's `syscall`.

use std::ffi::c_long;

use super::exit_at_once;
use super::futex::futex;
use super::process::exits_on_blocking;
use super::rewind::machine::intercept;
use super::syscalls::{Arguments, simulate};
#[cfg(target_arch = "x86_64")]
pub use super::trap::trap_system_calls;
#[cfg(target_arch = "x86_64")]
pub(super) use super::trap::traps_calls;

/// Only x86-64 has the trap.
#[cfg(not(target_arch = "x86_64"))]
pub fn trap_system_calls(_: bool) {}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn traps_calls() -> bool {
    false
}

/// As libc's own `syscall`, which a hosted thread's trap catches. The arguments must suit the call.
unsafe fn by_libc(number: c_long, [a, b, c, d, e, f]: Arguments) -> c_long {
    // SAFETY: the caller vouches for the arguments, and the type is libc's.
    unsafe { real!(syscall as fn(c_long, ...) -> c_long)(number, a, b, c, d, e, f) }
}

/// A call that no host sees. The arguments must suit it.
pub(super) unsafe fn real_syscall(number: c_long, arguments: Arguments) -> c_long {
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        intercept(number, arguments)
            .unwrap_or_else(|| crate::unhosted(|| by_libc(number, arguments)))
    }
}

/// It is variadic in C, but on the supported targets integers travel the same way in either form.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: these are the caller's own arguments to that call.
    unsafe {
        match number {
            libc::SYS_futex if exits_on_blocking() && b as i32 & 0x7F != libc::FUTEX_WAKE => {
                exit_at_once(1)
            }
            libc::SYS_futex => futex(arguments).unwrap_or_else(|| real_syscall(number, arguments)),
            _ if !crate::host::is_hosted() => real_syscall(number, arguments),
            _ if traps_calls() => by_libc(number, arguments),
            _ => simulate(number, arguments).unwrap_or_else(|| real_syscall(number, arguments)),
        }
    }
}
