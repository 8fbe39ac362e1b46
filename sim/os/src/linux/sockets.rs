//! Making, naming and connecting sockets.

use std::ffi::c_int;
use std::net::Shutdown;

use libc::{SOCK_CLOEXEC, SOCK_NONBLOCK, sockaddr, socklen_t};

use super::{addresses, ask, ask_of_simulated, fail, refuse, simulated, status};
use crate::call::{Call, Errno, Family, Fd, Reply, SocketKind};
use crate::host::with_host;

pub(super) const REAL_SOCKET: &str = "a socket that was opened outside the run";

fn kind_of(kind: c_int) -> Option<(SocketKind, bool)> {
    let nonblocking = kind & SOCK_NONBLOCK != 0;
    match kind & !(SOCK_NONBLOCK | SOCK_CLOEXEC) {
        libc::SOCK_STREAM => Some((SocketKind::Stream, nonblocking)),
        libc::SOCK_DGRAM => Some((SocketKind::Datagram, nonblocking)),
        _ => None,
    }
}

fn family_of(domain: c_int) -> Option<Family> {
    match domain {
        libc::AF_INET => Some(Family::Ipv4),
        libc::AF_INET6 => Some(Family::Ipv6),
        libc::AF_UNIX => Some(Family::Unix),
        _ => None,
    }
}

/// Runs `call` on a simulated socket, and keeps a hosted thread from a real one.
pub(super) fn on_socket<T: From<i8>>(fd: c_int, call: impl FnOnce(Fd) -> T) -> Option<T> {
    simulated(fd).map(call).or_else(|| refuse(REAL_SOCKET))
}

/// Keeps a hosted thread's `read` or `write` from a real socket, and lets it have files and pipes.
pub(super) fn refuse_if_socket(fd: c_int) -> Option<isize> {
    let is_socket = with_host(|_| {
        // SAFETY: zeroes are a valid `stat`, which the call fills in.
        unsafe {
            let mut found: libc::stat = std::mem::zeroed();
            libc::fstat(fd, &mut found) == 0 && found.st_mode & libc::S_IFMT == libc::S_IFSOCK
        }
    })?;
    is_socket.then(|| refuse(REAL_SOCKET))?
}

/// `to` must be null, or have room for `*length` bytes.
unsafe fn with_address(call: Call<'_>, to: *mut sockaddr, length: *mut socklen_t) -> c_int {
    let reply = ask_of_simulated(call);
    if let Ok(Reply::From(_, address)) = &reply {
        // SAFETY: the caller vouches for the room.
        unsafe { addresses::write(address.as_ref(), to, length) };
    }
    status(reply)
}

overrides! {
    real;

    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        let is_plain = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol);
        match (family_of(domain), kind_of(kind)) {
            (Some(family), Some((kind, nonblocking))) if is_plain => {
                let fitting = if kind == SocketKind::Stream { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
                if protocol != 0 && (protocol != fitting || family == Family::Unix) {
                    return with_host(|_| fail(libc::EPROTONOSUPPORT));
                }
                ask(Call::Socket { family, kind, nonblocking }).map(status)
            }
            _ => refuse("a socket that is not TCP, UDP or Unix"),
        }
    }

    fn socketpair(domain: c_int, kind: c_int, _protocol: c_int, out: *mut [c_int; 2]) -> c_int {
        // std opens a pair of sequenced packets just before it forks.
        let Some((kind, nonblocking)) = kind_of(kind).filter(|_| domain == libc::AF_UNIX) else {
            return refuse("a child process, or a socket pair of an unusual kind");
        };
        let reply = ask(Call::SocketPair { kind, nonblocking })?;
        if let Ok(Reply::Pair(near, far)) = reply {
            out.write([near.0, far.0]);
        }
        Some(status(reply))
    }

    fn bind(fd: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
        on_socket(fd, |fd| {
            status(addresses::read(address, length).and_then(|at| ask_of_simulated(Call::Bind(fd, at))))
        })
    }

    fn listen(fd: c_int, backlog: c_int) -> c_int {
        on_socket(fd, |fd| status(ask_of_simulated(Call::Listen(fd, backlog as u32))))
    }

    fn connect(fd: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
        on_socket(fd, |fd| {
            status(addresses::read(address, length).and_then(|at| ask_of_simulated(Call::Connect(fd, at))))
        })
    }

    fn accept(fd: c_int, peer: *mut sockaddr, length: *mut socklen_t) -> c_int {
        on_socket(fd, |fd| with_address(Call::Accept { fd, nonblocking: false }, peer, length))
    }

    fn accept4(fd: c_int, peer: *mut sockaddr, length: *mut socklen_t, flags: c_int) -> c_int {
        let nonblocking = flags & SOCK_NONBLOCK != 0;
        on_socket(fd, |fd| with_address(Call::Accept { fd, nonblocking }, peer, length))
    }

    fn getsockname(fd: c_int, out: *mut sockaddr, length: *mut socklen_t) -> c_int {
        Some(with_address(Call::LocalAddress(simulated(fd)?), out, length))
    }

    fn getpeername(fd: c_int, out: *mut sockaddr, length: *mut socklen_t) -> c_int {
        Some(with_address(Call::PeerAddress(simulated(fd)?), out, length))
    }

    fn shutdown(fd: c_int, how: c_int) -> c_int {
        on_socket(fd, |fd| {
            match [Shutdown::Read, Shutdown::Write, Shutdown::Both].get(how as usize) {
                Some(&how) => status(ask_of_simulated(Call::Shutdown(fd, how))),
                None => fail(Errno::Invalid as c_int),
            }
        })
    }
}
