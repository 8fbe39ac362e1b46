//! Socket addresses, between C's form and ours.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{sockaddr, socklen_t};

use crate::call::{Address, Errno};

/// `from` must point to `length` readable bytes.
pub(super) unsafe fn read(from: *const sockaddr, length: socklen_t) -> Result<Address, Errno> {
    if from.is_null() {
        return Err(Errno::Invalid);
    }
    // SAFETY: the caller vouches for the bytes.
    let bytes = unsafe { std::slice::from_raw_parts(from.cast::<u8>(), length as usize) };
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

fn field<const SIZE: usize>(bytes: &[u8], start: usize) -> Result<[u8; SIZE], Errno> {
    let field = bytes.get(start..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(Errno::Invalid)
}

/// `to` must be null, or have room for `*length` bytes.
pub(super) unsafe fn write(address: Option<&Address>, to: *mut sockaddr, length: *mut socklen_t) {
    if to.is_null() {
        return;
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
    // SAFETY: no more is written than the caller has room for.
    unsafe { write_bytes(&bytes, to.cast(), length) };
}

/// `to` must have room for `*length` bytes. Sets `*length` to the whole length, as the kernel does.
pub(super) unsafe fn write_bytes(bytes: &[u8], to: *mut u8, length: *mut socklen_t) {
    // SAFETY: no more is written than the caller has room for.
    unsafe {
        to.copy_from(bytes.as_ptr(), bytes.len().min(*length as usize));
        *length = bytes.len() as socklen_t;
    }
}
