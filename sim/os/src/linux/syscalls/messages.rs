//! `sendmsg`, `recvmsg` and their plurals, with control messages.

use std::ffi::c_long;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libc::{IPPROTO_IP, IPPROTO_IPV6, mmsghdr, msghdr};

use super::addresses::field;
use super::transfer::{Envelope, received, total};
use super::{Answer, Arguments, Caller, Stop, addresses};
use crate::call::{Address, Control, Errno, Fd, Reply};

/// A control message starts with its length, its level and its type.
const HEADER: usize = 16;
const LONGEST_CONTROL: usize = 20 << 10;
const MOST_MESSAGES: usize = 1_024;
/// Linux's numbers for segmentation offload, and for the index of `lo`.
const UDP_SEGMENT: (i32, i32) = (17, 103);
const LOOPBACK_INDEX: u32 = 1;

/// Also returns the size of each datagram, if the message is to be cut into several.
fn decode(caller: &Caller<'_>, mut bytes: &[u8]) -> Answer<(Control, Option<usize>)> {
    let (mut control, mut segment) = (Control::default(), None);
    while bytes.len() >= HEADER {
        let length = usize::from_ne_bytes(field(bytes, 0)?);
        let kind = (
            i32::from_ne_bytes(field(bytes, 8)?),
            i32::from_ne_bytes(field(bytes, 12)?),
        );
        let data = bytes.get(HEADER..length).ok_or(Errno::Invalid)?;
        match kind {
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                control.class = Some(field::<1>(data, 0)?[0]);
            }
            (IPPROTO_IP, libc::IP_PKTINFO) => {
                control.local = Some(Ipv4Addr::from(field::<4>(data, 4)?).into())
            }
            (IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                control.local = Some(Ipv6Addr::from(field::<16>(data, 0)?).into())
            }
            (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {}
            UDP_SEGMENT => segment = Some(u16::from_ne_bytes(field(data, 0)?).into()),
            (libc::SOL_SOCKET, _) => {
                return caller.refuse("descriptors or credentials in a message");
            }
            _ => return Err(Errno::Invalid.into()),
        }
        bytes = bytes.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    control
        .local
        .take_if(|ip| ip.to_canonical().is_unspecified());
    Ok((control, segment.filter(|&size| size > 0)))
}

/// Each message whole, in the order that Linux gives them.
fn encode(control: Control, from: &Address) -> Vec<Vec<u8>> {
    let message = |level: i32, kind: i32, data: &[u8]| {
        let length = (HEADER + data.len()).to_ne_bytes();
        [&length[..], &level.to_ne_bytes(), &kind.to_ne_bytes(), data].concat()
    };
    let index = LOOPBACK_INDEX.to_ne_bytes();
    let local = control.local.map(|ip| match ip {
        IpAddr::V4(ip) => message(
            IPPROTO_IP,
            libc::IP_PKTINFO,
            &[index, ip.octets(), ip.octets()].concat(),
        ),
        IpAddr::V6(ip) => message(
            IPPROTO_IPV6,
            libc::IPV6_PKTINFO,
            &[&ip.octets()[..], &index].concat(),
        ),
    });
    let class = control.class.map(|class| match from {
        Address::Inet(from) if from.ip().to_canonical().is_ipv6() => message(
            IPPROTO_IPV6,
            libc::IPV6_TCLASS,
            &i32::from(class).to_ne_bytes(),
        ),
        _ => message(IPPROTO_IP, libc::IP_TOS, &[class]),
    });
    local.into_iter().chain(class).collect()
}

fn send(caller: &Caller<'_>, fd: Fd, at: c_long, flags: i32) -> Answer {
    let message: msghdr = caller.get(at)?;
    let pieces = caller.pieces(message.msg_iov as c_long, message.msg_iovlen as c_long)?;
    let control = caller.bytes(
        message.msg_control as c_long,
        message.msg_controllen.min(LONGEST_CONTROL),
    )?;
    let (control, segment) = decode(caller, &control)?;
    let to = addresses::get_if(
        caller,
        message.msg_name as c_long,
        message.msg_namelen.into(),
    )?;
    let envelope = Envelope { to, control, flags };
    let Some(segment) = segment else {
        return caller.send(fd, &pieces, &envelope);
    };
    let bytes = caller.gather(&pieces, 0, usize::MAX)?;
    for datagram in bytes.chunks(segment) {
        caller.send_bytes(fd, datagram, &envelope)?;
    }
    Ok(bytes.len() as i64)
}

fn receive(caller: &Caller<'_>, fd: Fd, at: c_long, flags: i32) -> Answer {
    let message: msghdr = caller.get(at)?;
    let place = |offset: usize| at + offset as c_long;
    let pieces = caller.pieces(message.msg_iov as c_long, message.msg_iovlen as c_long)?;
    let reply = caller.receive(fd, &pieces, flags)?;
    let name_length = place(offset_of!(msghdr, msg_namelen));
    addresses::put(
        caller,
        addresses::in_reply(&reply),
        message.msg_name as c_long,
        name_length,
    )?;
    let (mut marks, mut control) = (0, Vec::new());
    if reply.number() as usize > total(&pieces) {
        marks |= libc::MSG_TRUNC;
    }
    if let Reply::Datagram(_, from, wanted) = &reply {
        for next in encode(*wanted, from) {
            if control.len() + next.len() > message.msg_controllen {
                marks |= libc::MSG_CTRUNC;
                break;
            }
            control.extend(next);
            control.resize(
                control
                    .len()
                    .next_multiple_of(8)
                    .min(message.msg_controllen),
                0,
            );
        }
    }
    caller.put_bytes(message.msg_control as c_long, &control)?;
    caller.put(
        place(offset_of!(msghdr, msg_controllen)),
        control.len() as u64,
    )?;
    caller.put(place(offset_of!(msghdr, msg_flags)), marks)?;
    Ok(received(reply.number(), &pieces, flags))
}

/// Calls `one` with the number and the address of each message, until it fails.
fn each(
    caller: &Caller<'_>,
    at: c_long,
    count: c_long,
    one: impl Fn(usize, c_long) -> Answer,
) -> Answer {
    let count = MOST_MESSAGES.min(count as u32 as usize);
    for nth in 0..count {
        let at = at + (nth * size_of::<mmsghdr>()) as c_long;
        match one(nth, at) {
            Ok(size) => caller.put(at + offset_of!(mmsghdr, msg_len) as c_long, size as u32)?,
            Err(_) if nth > 0 => return Ok(nth as i64),
            Err(stop) => return Err(stop),
        }
    }
    Ok(count as i64)
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [fd, at, c, d, ..]: Arguments) -> Answer {
    match number {
        libc::SYS_sendmsg => send(caller, caller.socket(fd)?, at, c as i32),
        libc::SYS_recvmsg => receive(caller, caller.socket(fd)?, at, c as i32),
        libc::SYS_sendmmsg => {
            let fd = caller.socket(fd)?;
            each(caller, at, c, |_, at| send(caller, fd, at, d as i32))
        }
        libc::SYS_recvmmsg => {
            let (fd, flags) = (caller.socket(fd)?, d as i32);
            each(caller, at, c, |nth, at| {
                match nth > 0 && flags & libc::MSG_WAITFORONE != 0 {
                    true => receive(caller, fd, at, flags | libc::MSG_DONTWAIT),
                    false => receive(caller, fd, at, flags),
                }
            })
        }
        _ => Err(Stop::IsUnknown),
    }
}
