//! The libc functions that go straight to the decoders. On x86-64 that only spares them the trap.

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};
use std::time::Duration;

use libc::socklen_t;

use super::syscalls::simulate;
use super::time::to_timespec;
use crate::call::Fd;
use crate::host::with_host;

type Pointer = *const c_void;

/// Each function has the arguments of its system call, but for some at the end, which are zero.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = $number:ident;)*) => {
        overrides! {
            real;
            $(fn $name($($argument: $type),*) -> $output {
                let given = [$($argument as c_long),*];
                let mut arguments = [0; 6];
                arguments[..given.len()].copy_from_slice(&given);
                simulate(libc::$number, arguments).map(|result| result as $output)
            })*
        }
    };
}

forward! {
    fn read(fd: c_int, buffer: Pointer, length: usize) -> isize = SYS_read;
    fn readv(fd: c_int, pieces: Pointer, count: c_int) -> isize = SYS_readv;
    fn write(fd: c_int, bytes: Pointer, length: usize) -> isize = SYS_write;
    fn writev(fd: c_int, pieces: Pointer, count: c_int) -> isize = SYS_writev;
    fn recv(fd: c_int, buffer: Pointer, length: usize, flags: c_int) -> isize = SYS_recvfrom;
    fn recvfrom(fd: c_int, buffer: Pointer, length: usize, flags: c_int, from: Pointer, room: Pointer) -> isize = SYS_recvfrom;
    fn recvmsg(fd: c_int, message: Pointer, flags: c_int) -> isize = SYS_recvmsg;
    fn recvmmsg(fd: c_int, messages: Pointer, count: c_uint, flags: c_int, timeout: Pointer) -> c_int = SYS_recvmmsg;
    fn send(fd: c_int, bytes: Pointer, length: usize, flags: c_int) -> isize = SYS_sendto;
    fn sendto(fd: c_int, bytes: Pointer, length: usize, flags: c_int, to: Pointer, size: socklen_t) -> isize = SYS_sendto;
    fn sendmsg(fd: c_int, message: Pointer, flags: c_int) -> isize = SYS_sendmsg;
    fn sendmmsg(fd: c_int, messages: Pointer, count: c_uint, flags: c_int) -> c_int = SYS_sendmmsg;
    fn close(fd: c_int) -> c_int = SYS_close;
    fn dup(fd: c_int) -> c_int = SYS_dup;
    fn fcntl(fd: c_int, command: c_int, argument: c_long) -> c_int = SYS_fcntl;
    fn fcntl64(fd: c_int, command: c_int, argument: c_long) -> c_int = SYS_fcntl;
    fn ioctl(fd: c_int, request: c_ulong, argument: Pointer) -> c_int = SYS_ioctl;
    fn pipe2(out: Pointer, flags: c_int) -> c_int = SYS_pipe2;
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int = SYS_socket;
    fn socketpair(domain: c_int, kind: c_int, protocol: c_int, out: Pointer) -> c_int = SYS_socketpair;
    fn bind(fd: c_int, address: Pointer, length: socklen_t) -> c_int = SYS_bind;
    fn listen(fd: c_int, backlog: c_int) -> c_int = SYS_listen;
    fn connect(fd: c_int, address: Pointer, length: socklen_t) -> c_int = SYS_connect;
    fn accept(fd: c_int, peer: Pointer, length: Pointer) -> c_int = SYS_accept;
    fn accept4(fd: c_int, peer: Pointer, length: Pointer, flags: c_int) -> c_int = SYS_accept4;
    fn getsockname(fd: c_int, out: Pointer, length: Pointer) -> c_int = SYS_getsockname;
    fn getpeername(fd: c_int, out: Pointer, length: Pointer) -> c_int = SYS_getpeername;
    fn shutdown(fd: c_int, how: c_int) -> c_int = SYS_shutdown;
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: Pointer, length: socklen_t) -> c_int = SYS_setsockopt;
    fn getsockopt(fd: c_int, level: c_int, name: c_int, out: Pointer, length: Pointer) -> c_int = SYS_getsockopt;
    fn eventfd(count: c_uint, flags: c_int) -> c_int = SYS_eventfd2;
    fn epoll_create1(flags: c_int) -> c_int = SYS_epoll_create1;
    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: Pointer) -> c_int = SYS_epoll_ctl;
    fn epoll_pwait(epoll: c_int, out: Pointer, room: c_int, millis: c_int, mask: Pointer) -> c_int = SYS_epoll_pwait;
    fn ppoll(entries: Pointer, count: c_ulong, timeout: Pointer, mask: Pointer) -> c_int = SYS_ppoll;
    fn timerfd_create(clock: c_int, flags: c_int) -> c_int = SYS_timerfd_create;
    fn timerfd_settime(fd: c_int, flags: c_int, new: Pointer, old: Pointer) -> c_int = SYS_timerfd_settime;
    fn timerfd_gettime(fd: c_int, out: Pointer) -> c_int = SYS_timerfd_gettime;
    fn kill(process: c_int, signal: c_int) -> c_int = SYS_kill;
}

overrides! {
    real;

    fn epoll_create(_size: c_int) -> c_int {
        simulate(libc::SYS_epoll_create1, [0; 6]).map(|fd| fd as c_int)
    }

    // Most of a run's calls are this one, and find nothing.
    fn epoll_wait(epoll: c_int, out: Pointer, room: c_int, millis: c_int) -> c_int {
        if millis == 0 && with_host(|host| host.is_an_idle_lane(Fd(epoll))) == Some(true) {
            return Some(0);
        }
        let arguments = [epoll.into(), out as c_long, room.into(), millis.into(), 0, 0];
        simulate(libc::SYS_epoll_pwait, arguments).map(|ready| ready as c_int)
    }

    fn poll(entries: Pointer, count: c_ulong, millis: c_int) -> c_int {
        let timeout = u64::try_from(millis).ok().map(|millis| to_timespec(Duration::from_millis(millis)));
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        simulate(libc::SYS_ppoll, [entries as c_long, count as c_long, timeout as c_long, 0, 0, 0]).map(|ready| ready as c_int)
    }
}
