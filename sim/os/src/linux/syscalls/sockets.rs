//! Making, naming and connecting sockets.

use std::ffi::{c_int, c_long};
use std::net::Shutdown;

use libc::{SOCK_CLOEXEC, SOCK_NONBLOCK};

use super::{Answer, Arguments, Caller, Stop, addresses};
use crate::call::{Address, Call, Errno, Family, Fd, SocketKind};
use crate::host::hosted;
use crate::platform::preloaded::{Use, tell};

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

impl Caller<'_> {
    /// Keeps a run from a real socket.
    pub(super) fn socket(&self, fd: c_long) -> Answer<Fd> {
        match self.simulated(fd) {
            Some(fd) => Ok(fd),
            None if (fd as c_int) < 0 => Err(Errno::BadDescriptor.into()),
            None => self.refuse(REAL_SOCKET),
        }
    }

    fn with_address(&self, call: Call<'_>, at: c_long, length: c_long) -> Answer {
        let reply = self.ask(call)?;
        addresses::put(self, addresses::in_reply(&reply), at, length)?;
        Ok(reply.number())
    }
}

fn socket(caller: &Caller<'_>, [domain, flags, protocol]: [c_int; 3]) -> Answer {
    let is_plain = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol);
    let Some((family, (kind, nonblocking))) =
        family_of(domain).zip(kind_of(flags)).filter(|_| is_plain)
    else {
        return caller.refuse("a socket that is not TCP, UDP or Unix");
    };
    let fitting = match kind {
        SocketKind::Stream => libc::IPPROTO_TCP,
        SocketKind::Datagram => libc::IPPROTO_UDP,
    };
    if protocol != 0 && (protocol != fitting || family == Family::Unix) {
        return Err(Errno::ProtocolNotSupported.into());
    }
    let fd = caller.number(Call::Socket {
        family,
        kind,
        nonblocking,
    })?;
    caller.opened(fd, flags.into())
}

fn pair(caller: &Caller<'_>, domain: c_int, mut flags: c_int, out: c_long) -> Answer {
    // std sends one message over such a pair when it forks, and a stream serves for that.
    if flags == libc::SOCK_SEQPACKET | SOCK_CLOEXEC {
        flags = libc::SOCK_STREAM | SOCK_CLOEXEC;
    }
    let Some((kind, nonblocking)) = kind_of(flags).filter(|_| domain == libc::AF_UNIX) else {
        return caller.refuse("a socket pair of an unusual kind");
    };
    caller.put_pair(Call::SocketPair { kind, nonblocking }, flags.into(), out)
}

fn told(
    caller: &Caller<'_>,
    at: c_long,
    length: c_long,
    what: fn(&Address) -> Use<'_>,
) -> Answer<Address> {
    let address = addresses::get(caller, at, length)?;
    hosted(|| tell(what(&address)));
    Ok(address)
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, d, ..]: Arguments) -> Answer {
    let own = || caller.simulated(a).ok_or(Stop::Passes);
    match number {
        libc::SYS_socket => socket(caller, [a, b, c].map(|word| word as c_int)),
        libc::SYS_socketpair => pair(caller, a as c_int, b as c_int, d),
        libc::SYS_bind => caller.number(Call::Bind(
            caller.socket(a)?,
            told(caller, b, c, |at| Use::Bind(at))?,
        )),
        libc::SYS_connect => caller.number(Call::Connect(
            caller.socket(a)?,
            told(caller, b, c, |to| Use::Connect(to))?,
        )),
        libc::SYS_listen => caller.number(Call::Listen(caller.socket(a)?, b as u32)),
        libc::SYS_accept | libc::SYS_accept4 => {
            let flags = if number == libc::SYS_accept4 { d } else { 0 };
            let accept = Call::Accept {
                fd: caller.socket(a)?,
                nonblocking: flags as c_int & SOCK_NONBLOCK != 0,
            };
            caller.opened(caller.with_address(accept, b, c)?, flags)
        }
        libc::SYS_getsockname => caller.with_address(Call::LocalAddress(own()?), b, c),
        libc::SYS_getpeername => caller.with_address(Call::PeerAddress(own()?), b, c),
        libc::SYS_shutdown => {
            let fd = caller.socket(a)?;
            let how = [Shutdown::Read, Shutdown::Write, Shutdown::Both].get(b as c_int as usize);
            caller.number(Call::Shutdown(fd, *how.ok_or(Errno::Invalid)?))
        }
        _ => Err(Stop::IsUnknown),
    }
}
