//! Host names, and the paths of simulated Unix sockets, which no real folder holds.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::net::IpAddr;
use std::{mem, ptr};

use libc::{addrinfo, mode_t};

use super::ask;
use super::disk::{change, look};
use crate::call::{Call, Reply};
use crate::host::with_host;

/// `path` must be null or a C string. `None` unless a simulated socket has it.
unsafe fn find_socket(path: *const c_char, unlinks: bool) -> Option<c_int> {
    // SAFETY: the caller vouches for the string.
    let path = (!path.is_null())
        .then(|| unsafe { CStr::from_ptr(path) })?
        .to_bytes();
    ask(Call::FindPath { path, unlinks })?.ok().map(|_| 0)
}

overrides! {
    real;

    fn getaddrinfo(name: *const c_char, service: *const c_char, hints: *const addrinfo, out: *mut *mut addrinfo) -> c_int {
        with_host(|host| {
            // libc builds each answer from a number, so it asks nobody, and can free the answer too.
            let mut hints = hints.as_ref().copied().unwrap_or(mem::zeroed());
            hints.ai_flags = hints.ai_flags & !libc::AI_ADDRCONFIG | libc::AI_NUMERICHOST;
            let text = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy());
            let Some(text) = text.filter(|text| text.parse::<IpAddr>().is_err()) else {
                return real(name, service, &hints, out);
            };
            let Ok(Reply::Addresses(addresses)) = host.call(Call::Resolve(&text)) else {
                return libc::EAI_AGAIN;
            };
            let mut end = out;
            end.write(ptr::null_mut());
            for address in addresses {
                let number = CString::new(address.to_string()).unwrap_or_default();
                if real(number.as_ptr(), service, &hints, end) == 0 {
                    while let Some(answer) = (*end).as_mut() {
                        end = &mut answer.ai_next;
                    }
                }
            }
            if (*out).is_null() { libc::EAI_NONAME } else { 0 }
        })
    }

    fn unlink(path: *const c_char) -> c_int {
        find_socket(path, true).or_else(|| change(path))
    }

    fn chmod(path: *const c_char, _mode: mode_t) -> c_int {
        find_socket(path, false)
    }

    fn statx(_folder: c_int, path: *const c_char, _flags: c_int, _mask: c_uint, out: *mut libc::statx) -> c_int {
        find_socket(path, false).or_else(|| look(path))?;
        out.write(mem::zeroed());
        ((*out).stx_mask, (*out).stx_mode) = (libc::STATX_BASIC_STATS, libc::S_IFSOCK as u16 | 0o755);
        Some(0)
    }
}
