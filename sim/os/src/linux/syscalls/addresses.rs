//! Socket addresses, between C's form and ours.

use std::ffi::{c_int, c_long};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Answer, Caller};
use crate::call::{Address, Errno, Reply};

/// The size of `sockaddr_storage`.
const LONGEST: u32 = 128;

pub(super) fn get(caller: &Caller<'_>, at: c_long, length: c_long) -> Answer<Address> {
    match length as u32 {
        length @ ..=LONGEST => Ok(decode(&caller.bytes(at, length as usize)?)?),
        _ => Err(Errno::Invalid.into()),
    }
}

pub(super) fn get_if(caller: &Caller<'_>, at: c_long, length: c_long) -> Answer<Option<Address>> {
    (at != 0 && length as u32 > 0)
        .then(|| get(caller, at, length))
        .transpose()
}

pub(super) fn in_reply(reply: &Reply) -> Option<&Address> {
    match reply {
        Reply::From(_, address) => address.as_ref(),
        Reply::Datagram(_, address, _) => Some(address),
        _ => None,
    }
}

fn decode(bytes: &[u8]) -> Result<Address, Errno> {
    let (family, rest) = bytes.split_first_chunk().ok_or(Errno::Invalid)?;
    let port = || field(rest, 0).map(u16::from_be_bytes);
    Ok(match c_int::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Address::Inet((Ipv4Addr::from(field::<4>(rest, 2)?), port()?).into()),
        libc::AF_INET6 => Address::Inet((Ipv6Addr::from(field::<16>(rest, 6)?), port()?).into()),
        libc::AF_UNIX if rest.first() == Some(&0) => Address::Unix(rest.to_vec()),
        libc::AF_UNIX => {
            Address::Unix(rest.iter().copied().take_while(|&byte| byte != 0).collect())
        }
        _ => return Err(Errno::FamilyNotSupported),
    })
}

pub(super) fn field<const SIZE: usize>(bytes: &[u8], start: usize) -> Result<[u8; SIZE], Errno> {
    let field = bytes.get(start..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(Errno::Invalid)
}

/// Does nothing if `at` is null.
pub(super) fn put(
    caller: &Caller<'_>,
    address: Option<&Address>,
    at: c_long,
    length: c_long,
) -> Answer<()> {
    if at == 0 {
        return Ok(());
    }
    let family = |family: c_int| (family as u16).to_ne_bytes();
    let bytes = match address {
        None => Vec::new(),
        Some(Address::Inet(SocketAddr::V4(at))) => [
            &family(libc::AF_INET)[..],
            &at.port().to_be_bytes(),
            &at.ip().octets(),
            &[0; 8],
        ]
        .concat(),
        Some(Address::Inet(SocketAddr::V6(at))) => {
            let port = at.port().to_be_bytes();
            [
                &family(libc::AF_INET6)[..],
                &port,
                &[0; 4],
                &at.ip().octets(),
                &[0; 4],
            ]
            .concat()
        }
        Some(Address::Unix(name)) => {
            let is_path = name.first().is_some_and(|&byte| byte != 0);
            [&family(libc::AF_UNIX)[..], name, &[0][..is_path.into()]].concat()
        }
    };
    let room: u32 = caller.get(length)?;
    caller.put_bytes(at, &bytes[..bytes.len().min(room as usize)])?;
    caller.put(length, bytes.len() as u32)
}
