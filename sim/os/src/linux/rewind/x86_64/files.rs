//! Real descriptors in a worker. A run may read files that it opens itself.
//!
//! The worker is given up before a run changes any file, so the fork that makes the run again
//! finds the files as the run did.

use std::ffi::{c_int, c_long};

use libc::{O_ACCMODE, O_CREAT, O_RDONLY, O_TRUNC};

use super::calls::with_output;
use super::kernel;

const MAX_DESCRIPTORS: usize = 4096;

/// A bit for each descriptor that this run has opened and not closed.
static mut OPENED: [u64; MAX_DESCRIPTORS / 64] = [0; MAX_DESCRIPTORS / 64];

/// Only in a worker. The word and the bit of `fd`.
unsafe fn place(fd: c_long) -> Option<(*mut u64, u64)> {
    let fd = usize::try_from(fd as c_int).ok();
    let fd = fd.filter(|&fd| fd < MAX_DESCRIPTORS)?;
    // SAFETY: only the address is taken.
    Some((unsafe { &raw mut OPENED[fd / 64] }, 1 << (fd % 64)))
}

/// Does a worker's call on files. `None` if it is no such call, or could not be undone. The
/// arguments must be the run's own.
pub(super) unsafe fn call(number: c_long, arguments: [c_long; 6]) -> Option<c_long> {
    let [first, second, third, fourth, ..] = arguments;
    let stat = size_of::<libc::stat>() as c_long;
    // SAFETY: this is a worker, and the caller vouches for the call.
    unsafe {
        let own = place(first).filter(|&(word, bit)| *word & bit != 0);
        let pass = || kernel(number, arguments);
        let filling = |start, length| with_output(number, arguments, start, length);
        Some(match number {
            libc::SYS_open => open(number, arguments, second as c_int)?,
            libc::SYS_openat => open(number, arguments, third as c_int)?,
            libc::SYS_close => {
                let (word, bit) = own?;
                *word &= !bit;
                pass()
            }
            libc::SYS_read | libc::SYS_getdents64 if own.is_some() => filling(second, third)?,
            libc::SYS_lseek | libc::SYS_fadvise64 if own.is_some() => pass(),
            libc::SYS_pread64 | libc::SYS_readlink => filling(second, third)?,
            libc::SYS_readlinkat => filling(third, fourth)?,
            libc::SYS_getcwd => filling(first, second)?,
            libc::SYS_stat | libc::SYS_lstat | libc::SYS_fstat => filling(second, stat)?,
            libc::SYS_newfstatat => filling(third, stat)?,
            libc::SYS_statx => filling(arguments[4], size_of::<libc::statx>() as c_long)?,
            libc::SYS_statfs | libc::SYS_fstatfs => {
                filling(second, size_of::<libc::statfs>() as c_long)?
            }
            libc::SYS_access | libc::SYS_faccessat | libc::SYS_faccessat2 => pass(),
            libc::SYS_fcntl => match second as c_int {
                libc::F_GETFD | libc::F_GETFL => pass(),
                libc::F_SETFD | libc::F_SETFL if own.is_some() => pass(),
                _ => return None,
            },
            libc::SYS_ioctl if [libc::TCGETS, libc::TIOCGWINSZ].contains(&(second as _)) => {
                filling(third, size_of::<libc::termios>() as c_long)?
            }
            // With no timeout, it only asks.
            libc::SYS_poll if third as c_int == 0 => filling(first, second.saturating_mul(8))?,
            libc::SYS_write | libc::SYS_writev if matches!(first as c_int, 1 | 2) => pass(),
            _ => return None,
        })
    }
}

/// As `call`, for an `open` with these flags.
unsafe fn open(number: c_long, arguments: [c_long; 6], flags: c_int) -> Option<c_long> {
    if flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY {
        return None;
    }
    // SAFETY: this is a worker, and the caller vouches for the call.
    unsafe {
        let fd = kernel(number, arguments);
        if fd >= 0 {
            let (word, bit) = place(fd)?;
            *word |= bit;
        }
        Some(fd)
    }
}

/// Only in a worker, and nothing of the run may be used again.
pub(super) unsafe fn close_opened() {
    // SAFETY: the caller vouches for it.
    for (index, mut word) in unsafe { OPENED }.into_iter().enumerate() {
        while word != 0 {
            let fd = 64 * index as c_long + c_long::from(word.trailing_zeros());
            // SAFETY: the run opened it.
            unsafe { kernel(libc::SYS_close, [fd, 0, 0, 0, 0, 0]) };
            word &= word - 1;
        }
    }
}
