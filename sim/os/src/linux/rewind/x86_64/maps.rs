//! What a worker has mapped before its first run.

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::slice;

use libc::{PROT_EXEC, PROT_NONE};

use super::kernel;
use super::layout::{ORIGINALS, READ_WRITE};

/// The private mappings that are writable or inaccessible, in order, each with its access. The
/// result must be used up before any page is saved.
pub(super) fn private() -> Option<impl Iterator<Item = (Range<usize>, c_int)>> {
    Some(read()?.split(|&byte| byte == b'\n').filter_map(parse))
}

/// The text of `/proc/self/maps`, in the memory that will hold the originals.
fn read() -> Option<&'static [u8]> {
    let path = c"/proc/self/maps".as_ptr() as c_long;
    let mut length = 0;
    // SAFETY: the path is a C string, and nothing else uses that memory yet.
    unsafe {
        let fd = kernel(libc::SYS_open, [path, libc::O_RDONLY.into(), 0, 0, 0, 0]);
        loop {
            let at = (ORIGINALS.start + length) as c_long;
            match usize::try_from(kernel(libc::SYS_read, [fd, at, 1 << 20, 0, 0, 0])).ok()? {
                0 => break,
                size => length += size,
            }
        }
        kernel(libc::SYS_close, [fd, 0, 0, 0, 0, 0]);
        Some(slice::from_raw_parts(ORIGINALS.start as *const u8, length))
    }
}

/// The span and access of a line of the maps, if it is private, and writable or inaccessible.
fn parse(line: &[u8]) -> Option<(Range<usize>, c_int)> {
    let mut fields = line.split(|byte| b"- ".contains(byte));
    let mut address = || usize::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    let span = address()?..address()?;
    match line.split(|&byte| byte == b' ').nth(1)? {
        b"rw-p" => Some((span, READ_WRITE)),
        b"rwxp" => Some((span, READ_WRITE | PROT_EXEC)),
        b"---p" => Some((span, PROT_NONE)),
        _ => None,
    }
}
