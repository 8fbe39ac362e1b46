//! Socket options, between C's forms and plain numbers.

use std::ffi::{c_int, c_long};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};

use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, SocketOption};

/// No option that is understood is longer.
const LONGEST: usize = 64;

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
        // `SO_RCVTIMEO_NEW` and `SO_SNDTIMEO_NEW`, which rustix uses.
        (SOL_SOCKET, 66) => SocketOption::ReceiveTimeout,
        (SOL_SOCKET, 67) => SocketOption::SendTimeout,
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

pub(super) fn call(
    caller: &Caller<'_>,
    number: c_long,
    [fd, level, name, at, length, _]: Arguments,
) -> Answer {
    if !matches!(number, libc::SYS_setsockopt | libc::SYS_getsockopt) {
        return Err(Stop::IsUnknown);
    }
    let fd = caller.simulated(fd).ok_or(Stop::Passes)?;
    let option = option_of(level as c_int, name as c_int);
    if number == libc::SYS_setsockopt {
        let bytes = caller.bytes(at, LONGEST.min(length as u32 as usize))?;
        let value = decode(option, &bytes).ok_or(Errno::Invalid)?;
        return caller.number(Call::SetOption(fd, option, value));
    }
    let mut bytes = encode(option, caller.number(Call::GetOption(fd, option))?);
    bytes.truncate(caller.get::<u32>(length)? as usize);
    caller.put_bytes(at, &bytes)?;
    caller.put(length, bytes.len() as u32).map(|()| 0)
}
