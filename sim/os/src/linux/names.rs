//! Host names.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::{mem, ptr};

use libc::addrinfo;

use crate::call::{Call, Reply};
use crate::host::with_host;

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
}
