//! System calls made by number: through libc's `syscall`, or by an instruction outside libc.

use std::ffi::{c_int, c_long};

use super::futex::futex;
use super::process::exits_on_blocking;
use super::rewind::machine::intercept;
use super::time::{clock_gettime, fill_random};
use super::{exit_at_once, refuse, simulated};

/// The calls that would take a run out of the simulation.
const REFUSED: &[(c_long, &str)] = &[
    (libc::SYS_socket, "socket"),
    (libc::SYS_socketpair, "socketpair"),
    (libc::SYS_bind, "bind"),
    (libc::SYS_connect, "connect"),
    (libc::SYS_accept, "accept"),
    (libc::SYS_accept4, "accept4"),
    (libc::SYS_sendto, "sendto"),
    (libc::SYS_sendmsg, "sendmsg"),
    (libc::SYS_sendmmsg, "sendmmsg"),
    (libc::SYS_recvfrom, "recvfrom"),
    (libc::SYS_recvmsg, "recvmsg"),
    (libc::SYS_recvmmsg, "recvmmsg"),
    (libc::SYS_epoll_create1, "epoll_create1"),
    (libc::SYS_epoll_ctl, "epoll_ctl"),
    (libc::SYS_epoll_pwait, "epoll_pwait"),
    (libc::SYS_ppoll, "ppoll"),
    (libc::SYS_nanosleep, "nanosleep"),
    (libc::SYS_clock_nanosleep, "clock_nanosleep"),
    (libc::SYS_timerfd_create, "timerfd_create"),
    (libc::SYS_io_uring_setup, "io_uring_setup"),
    (libc::SYS_io_uring_enter, "io_uring_enter"),
    (libc::SYS_clone, "clone"),
    (libc::SYS_clone3, "clone3"),
    (libc::SYS_execve, "execve"),
];

/// The calls that would do so only on a simulated descriptor.
const REFUSED_IF_SIMULATED: &[(c_long, &str)] = &[
    (libc::SYS_read, "read"),
    (libc::SYS_readv, "readv"),
    (libc::SYS_write, "write"),
    (libc::SYS_writev, "writev"),
    (libc::SYS_close, "close"),
    (libc::SYS_fcntl, "fcntl"),
    (libc::SYS_ioctl, "ioctl"),
    (libc::SYS_listen, "listen"),
    (libc::SYS_shutdown, "shutdown"),
    (libc::SYS_getsockopt, "getsockopt"),
    (libc::SYS_setsockopt, "setsockopt"),
    (libc::SYS_getsockname, "getsockname"),
    (libc::SYS_getpeername, "getpeername"),
];

/// The arguments must suit the call.
pub(super) unsafe fn real_syscall(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    // SAFETY: the caller vouches for the arguments, and the type is libc's.
    unsafe {
        intercept(number, [a, b, c, d, e, f]).unwrap_or_else(|| {
            real!(syscall as fn(c_long, ...) -> c_long)(number, a, b, c, d, e, f)
        })
    }
}

/// It is variadic in C, but on the supported targets integers travel the same way in either form.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn syscall(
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
        let result = match number {
            libc::SYS_futex if exits_on_blocking() && b as c_int & 0x7F != libc::FUTEX_WAKE => {
                exit_at_once(1)
            }
            libc::SYS_futex => futex(arguments),
            libc::SYS_getrandom => fill_random(a as *mut _, b as usize).map(|()| b),
            libc::SYS_clock_gettime => Some(clock_gettime(a as c_int, b as *mut _).into()),
            _ => {
                let also = simulated(a as c_int).map_or(&[][..], |_| REFUSED_IF_SIMULATED);
                let refused = REFUSED
                    .iter()
                    .chain(also)
                    .find(|(known, _)| *known == number);
                refused.and_then(|(_, name)| refuse(&format!("the raw system call {name}")))
            }
        };
        result.unwrap_or_else(|| real_syscall(number, arguments))
    }
}

/// Sends the calling thread's `syscall` instructions outside libc, such as rustix's, through
/// libc's `syscall`. It takes x86-64 and Linux 5.11, and elsewhere does nothing.
pub fn trap_raw_system_calls() {
    #[cfg(target_arch = "x86_64")]
    trap::enable();
}

#[cfg(target_arch = "x86_64")]
pub(super) use trap::{PR_SET_SYSCALL_USER_DISPATCH, traps_raw_calls};

#[cfg(target_arch = "x86_64")]
mod trap {
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::ops::Range;
    use std::sync::OnceLock;

    use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};

    use crate::platform::errno;
    use crate::platform::image::segment_of;
    use crate::platform::signals::install;

    pub(crate) const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;

    thread_local! {
        static IS_ENABLED: Cell<bool> = const { Cell::new(false) };
    }

    pub(crate) fn traps_raw_calls() -> bool {
        IS_ENABLED.get()
    }

    extern "C" fn trapped(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes the thread's registers, which hold the call that it trapped.
        unsafe {
            let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
            let [number, a, b, c, d, e, f] =
                [REG_RAX, REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
                    .map(|register| registers[register as usize]);
            registers[REG_RAX as usize] = match super::syscall(number, a, b, c, d, e, f) {
                -1 => -i64::from(errno()),
                result => result,
            };
        }
    }

    pub(super) fn enable() {
        static LIBC: OnceLock<Option<Range<usize>>> = OnceLock::new();
        IS_ENABLED.set(true);
        // A worker traps every call already.
        if crate::platform::is_rewinding() {
            return;
        }
        let libc_code = LIBC.get_or_init(|| {
            install(libc::SIGSYS, trapped, libc::SA_NODEFER);
            // SAFETY: only the function's address is used.
            segment_of(unsafe { real!(getpid as fn() -> c_int) } as usize)
        });
        if let Some(code) = libc_code {
            // SAFETY: it takes plain numbers. With no selector, the trap is always on.
            unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 1, code.start, code.len(), 0) };
        }
    }
}
