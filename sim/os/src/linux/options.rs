//! Socket options, between C's forms and plain numbers.

use std::ffi::{c_int, c_void};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, socklen_t};

use super::addresses::write_bytes;
use super::{ask_of_simulated, fail, simulated, status};
use crate::call::{Call, SocketOption};

/// What Linux gives for options that have never been set, where that is not 0.
const DEFAULTS: [(c_int, c_int, i64); 9] = [
    (IPPROTO_IP, libc::IP_TTL, 64),
    (IPPROTO_IP, libc::IP_MULTICAST_TTL, 1),
    (IPPROTO_IP, libc::IP_MULTICAST_LOOP, 1),
    (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS, 64),
    (IPPROTO_IPV6, libc::IPV6_MULTICAST_LOOP, 1),
    (IPPROTO_TCP, libc::TCP_KEEPIDLE, 7_200),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL, 75),
    (IPPROTO_TCP, libc::TCP_KEEPCNT, 9),
    (IPPROTO_TCP, libc::TCP_QUICKACK, 1),
];

fn option_of(level: c_int, name: c_int) -> SocketOption {
    match (level, name) {
        (SOL_SOCKET, libc::SO_REUSEADDR) => SocketOption::ReuseAddress,
        (SOL_SOCKET, libc::SO_REUSEPORT) => SocketOption::ReusePort,
        (SOL_SOCKET, libc::SO_LINGER) => SocketOption::Linger,
        (SOL_SOCKET, libc::SO_RCVTIMEO) => SocketOption::ReceiveTimeout,
        (SOL_SOCKET, libc::SO_SNDTIMEO) => SocketOption::SendTimeout,
        (SOL_SOCKET, libc::SO_RCVBUF) => SocketOption::ReceiveBuffer,
        (SOL_SOCKET, libc::SO_SNDBUF) => SocketOption::SendBuffer,
        (SOL_SOCKET, libc::SO_ERROR) => SocketOption::Error,
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => SocketOption::IsListening,
        (SOL_SOCKET, libc::SO_TYPE) => SocketOption::Kind,
        (SOL_SOCKET, libc::SO_DOMAIN) => SocketOption::Family,
        (SOL_SOCKET, libc::SO_PROTOCOL) => SocketOption::Protocol,
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => SocketOption::Ipv6Only,
        _ => {
            let known = DEFAULTS
                .iter()
                .find(|known| (known.0, known.1) == (level, name));
            SocketOption::Other {
                level,
                name,
                default: known.map_or(0, |known| known.2),
            }
        }
    }
}

fn decode(option: SocketOption, bytes: &[u8]) -> Option<i64> {
    let int = |at: usize| {
        Some(i64::from(i32::from_ne_bytes(
            *bytes.get(at..)?.first_chunk()?,
        )))
    };
    let long = |at: usize| Some(i64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    match option {
        SocketOption::Linger => Some(if int(0)? == 0 { -1 } else { int(4)? }),
        SocketOption::ReceiveTimeout | SocketOption::SendTimeout => {
            Some(long(0)?.saturating_mul(1_000_000).saturating_add(long(8)?))
        }
        SocketOption::Other {
            level: IPPROTO_IP,
            name: libc::IP_TTL,
            ..
        } => int(0).filter(|hops| matches!(hops, -1 | 1..=255)),
        SocketOption::Other { .. } => int(0).or(bytes.first().map(|&byte| byte.into())),
        _ => int(0),
    }
}

fn encode(option: SocketOption, value: i64) -> Vec<u8> {
    let ints = |values: &[i64]| {
        values
            .iter()
            .flat_map(|&value| (value as i32).to_ne_bytes())
            .collect()
    };
    match option {
        SocketOption::Linger => ints(&[(value >= 0).into(), value.max(0)]),
        SocketOption::ReceiveTimeout | SocketOption::SendTimeout => {
            [value / 1_000_000, value % 1_000_000]
                .map(i64::to_ne_bytes)
                .concat()
        }
        SocketOption::Other {
            level: SOL_SOCKET,
            name: libc::SO_PEERCRED,
            ..
        } => {
            // SAFETY: these take no arguments, and cannot fail.
            ints(&unsafe {
                [
                    libc::getpid().into(),
                    libc::geteuid().into(),
                    libc::getegid().into(),
                ]
            })
        }
        _ => ints(&[value]),
    }
}

overrides! {
    real;

    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, length: socklen_t) -> c_int {
        let (fd, option) = (simulated(fd)?, option_of(level, name));
        let bytes = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), length as usize));
        Some(match bytes.and_then(|bytes| decode(option, bytes)) {
            Some(value) => status(ask_of_simulated(Call::SetOption(fd, option, value))),
            None => fail(libc::EINVAL),
        })
    }

    fn getsockopt(fd: c_int, level: c_int, name: c_int, out: *mut c_void, length: *mut socklen_t) -> c_int {
        let (fd, option) = (simulated(fd)?, option_of(level, name));
        Some(match ask_of_simulated(Call::GetOption(fd, option)) {
            Ok(reply) => {
                let bytes = encode(option, reply.number());
                write_bytes(&bytes[..bytes.len().min(*length as usize)], out.cast(), length);
                0
            }
            Err(errno) => fail(errno as c_int),
        })
    }
}
