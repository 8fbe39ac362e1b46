//! Calls on the real file system. The host hears of each, and then it goes to libc unchanged.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::hash::{DefaultHasher, Hasher};

use libc::{O_ACCMODE, O_CREAT, O_RDONLY, O_TRUNC, mode_t, off64_t};

use super::preloaded::{Use, told};
use crate::host::{DiskUse, with_host};

type Path = *const c_char;

pub(super) fn announce<T>(how: DiskUse) -> Option<T> {
    with_host(|host| host.uses_disk(how));
    None
}

/// The path must be null, or end with a zero byte.
pub(super) unsafe fn look<T>(path: Path) -> Option<T> {
    // SAFETY: the caller vouches for it.
    unsafe { told::<()>(path, Use::ReadPath) };
    with_host(|host| {
        let mut hasher = DefaultHasher::new();
        if !path.is_null() {
            // SAFETY: the caller vouches for it.
            hasher.write(unsafe { CStr::from_ptr(path) }.to_bytes());
        }
        host.uses_disk(DiskUse::Look(hasher.finish()));
    });
    None
}

/// As for `look`.
pub(super) unsafe fn change<T>(path: Path) -> Option<T> {
    // SAFETY: the caller vouches for it.
    unsafe { told::<()>(path, Use::WritePath) };
    announce(DiskUse::Write)
}

/// As for `look`.
unsafe fn opening(path: Path, flags: c_int) -> Option<c_int> {
    if flags & O_ACCMODE == O_RDONLY && flags & (O_CREAT | O_TRUNC) == 0 {
        // SAFETY: the caller vouches for it.
        return unsafe { look(path) };
    }
    // SAFETY: the caller vouches for it.
    unsafe { change(path) }
}

overrides! {
    real;

    fn open64(path: Path, flags: c_int, _mode: mode_t) -> c_int {
        opening(path, flags)
    }

    fn openat64(_folder: c_int, path: Path, flags: c_int, _mode: mode_t) -> c_int {
        opening(path, flags)
    }

    fn opendir(path: Path) -> *mut c_void {
        look(path)
    }

    fn mkdir(path: Path, _mode: mode_t) -> c_int {
        change(path)
    }

    fn rmdir(path: Path) -> c_int {
        change(path)
    }

    fn unlinkat(_folder: c_int, _path: Path, _flags: c_int) -> c_int {
        announce(DiskUse::Write)
    }

    fn rename(from: Path, to: Path) -> c_int {
        told::<()>(from, Use::WritePath);
        change(to)
    }

    fn linkat(_from_folder: c_int, _from: Path, _to_folder: c_int, _to: Path, _flags: c_int) -> c_int {
        announce(DiskUse::Write)
    }

    fn symlink(_target: Path, path: Path) -> c_int {
        change(path)
    }

    fn ftruncate64(_fd: c_int, _length: off64_t) -> c_int {
        announce(DiskUse::Write)
    }
}
