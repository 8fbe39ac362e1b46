//! From a system call's number and arguments to calls on the host.
//!
//! A call gets here in one of three ways: from a libc function that is defined again, from the trap
//! that catches all others, or from a child process. Each file decodes one family.

mod addresses;
mod caller;
mod descriptors;
mod files;
#[cfg(target_arch = "x86_64")]
mod legacy;
mod messages;
mod options;
mod paths;
mod processes;
mod readiness;
mod signals;
mod sockets;
mod time;
mod transfer;

use std::ffi::c_long;

pub(super) use self::caller::Caller;
#[cfg(target_arch = "x86_64")]
pub(super) use self::{caller::Child, paths::Intent, paths::Named, transfer::Collect};
use super::fail;
use crate::call::{Errno, Fd};
use crate::host::{is_hosted, with_host};

pub(super) type Arguments = [c_long; 6];

/// Why a call has no result from the host.
pub(super) enum Stop {
    Fails(Errno),
    /// It is the real kernel's.
    Passes,
    /// It belongs to no family here.
    IsUnknown,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fails(errno)
    }
}

pub(super) type Answer<T = i64> = Result<T, Stop>;

type Family = fn(&Caller<'_>, c_long, Arguments) -> Answer;

const FAMILIES: &[Family] = &[
    transfer::call,
    readiness::call,
    descriptors::call,
    sockets::call,
    options::call,
    files::call,
    paths::call,
    messages::call,
    time::call,
    processes::call,
    signals::call,
    #[cfg(target_arch = "x86_64")]
    legacy::call,
];

/// The calls that would take a run out of the simulation, and what a report calls them.
const REFUSED: &[(c_long, &str)] = &[
    (libc::SYS_io_uring_setup, "io_uring"),
    (libc::SYS_io_uring_enter, "io_uring"),
    (libc::SYS_io_setup, "Linux's asynchronous I/O"),
    (libc::SYS_inotify_init1, "inotify"),
    (libc::SYS_fanotify_init, "fanotify"),
    (libc::SYS_signalfd4, "signalfd"),
    (libc::SYS_mount, "mount"),
    (libc::SYS_umount2, "umount"),
    (libc::SYS_chroot, "chroot"),
    (libc::SYS_unshare, "namespaces"),
    (libc::SYS_setns, "namespaces"),
    (libc::SYS_open_by_handle_at, "open_by_handle_at"),
    (libc::SYS_mq_open, "a message queue"),
    (libc::SYS_msgget, "a message queue"),
    (libc::SYS_semget, "System V's semaphores"),
    (libc::SYS_shmget, "System V's shared memory"),
    (libc::SYS_ptrace, "ptrace"),
    (libc::SYS_execve, "exec, in the test's own process"),
    (libc::SYS_execveat, "exec, in the test's own process"),
];

/// From here on, Linux numbers its calls alike on every processor, and some are new ways to files.
/// Callers must be ready for a kernel that lacks them.
const FIRST_RECENT_CALL: c_long = 424;

impl Caller<'_> {
    pub(super) fn dispatch(&self, number: c_long, arguments: Arguments) -> Answer {
        for family in FAMILIES {
            match family(self, number, arguments) {
                Err(Stop::IsUnknown) => {}
                answer => return answer,
            }
        }
        match REFUSED.iter().find(|(refused, _)| *refused == number) {
            Some((_, name)) => self.refuse(name),
            None if number >= FIRST_RECENT_CALL => Err(Errno::NoSuchCall.into()),
            None => Err(Stop::IsUnknown),
        }
    }
}

/// Makes a call of this process, as libc's `syscall` would. `None` leaves it to the real kernel.
///
/// The arguments must suit the call.
#[inline]
pub(super) unsafe fn simulate(number: c_long, arguments: Arguments) -> Option<c_long> {
    // An allocator makes these with its lock held, so the host must not hear of them.
    if is_hosted() && concerns_only_memory(number, arguments) {
        return None;
    }
    let answer = with_host(|host| {
        // SAFETY: the caller vouches for the arguments.
        unsafe { Caller::own(host) }.dispatch(number, arguments)
    });
    match answer.or_else(|| without_a_host(number, arguments))? {
        Ok(result) => Some(result),
        Err(Stop::Fails(errno)) => Some(fail(errno as i32)),
        Err(Stop::Passes | Stop::IsUnknown) => None,
    }
}

fn concerns_only_memory(number: c_long, [_, _, _, flags, ..]: Arguments) -> bool {
    match number {
        libc::SYS_mmap => flags as i32 & libc::MAP_ANONYMOUS != 0,
        libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => true,
        _ => matches!(number, libc::SYS_brk | libc::SYS_mremap),
    }
}

/// The overridden calls whose first argument is a descriptor. That of another, such as a process's
/// id, can have the same number as one of a run's.
const ON_A_DESCRIPTOR: &[c_long] = &[
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_fcntl,
    libc::SYS_ioctl,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_connect,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_getsockname,
    libc::SYS_getpeername,
    libc::SYS_shutdown,
    libc::SYS_setsockopt,
    libc::SYS_getsockopt,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_timerfd_settime,
    libc::SYS_timerfd_gettime,
];

/// A descriptor that has left its run is like a network that is down.
fn without_a_host(number: c_long, [fd, second, length, ..]: Arguments) -> Option<Answer> {
    if i32::try_from(fd).ok().is_none_or(|fd| Fd(fd).is_real())
        || !ON_A_DESCRIPTOR.contains(&number)
        || super::children::is_a_child()
    {
        return None;
    }
    Some(match number {
        libc::SYS_close => Ok(0),
        // A debug build of std aborts if this fails before a close.
        libc::SYS_fcntl if second as i32 == libc::F_GETFD => Ok(libc::FD_CLOEXEC.into()),
        // tokio panics if it cannot write to its eventfd.
        libc::SYS_write if length == 8 => Ok(8),
        _ => Err(Errno::NetworkDown.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_id_is_not_taken_for_a_descriptor() {
        let arguments = [Fd::FIRST.into(), 0, 0, 0, 0, 0];
        assert!(without_a_host(libc::SYS_read, arguments).is_some());
        assert!(without_a_host(libc::SYS_kill, arguments).is_none());
    }
}
