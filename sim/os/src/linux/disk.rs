//! What the host needs of the real file system, and a guard for it where calls cannot be trapped.

use std::ffi::{OsStr, c_char, c_int};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, mem};

use libc::{O_ACCMODE, O_CREAT, O_RDONLY, O_TRUNC, mode_t};

use super::{raw, refuse};
use crate::file_call::{Entry, Status};

type Path = *const c_char;

/// A name or a path, as std takes it.
pub fn real_path(bytes: &[u8]) -> &std::path::Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// That of a link is its own.
pub fn real_status(path: &std::path::Path) -> io::Result<Status> {
    let found = std::fs::symlink_metadata(path)?;
    let time = |seconds: i64, nanos: i64| Duration::new(seconds.max(0) as u64, nanos as u32);
    let modified = time(found.mtime(), found.mtime_nsec());
    Ok(Status {
        device: found.dev(),
        inode: found.ino(),
        mode: found.mode(),
        links: found.nlink(),
        user: found.uid(),
        group: found.gid(),
        special_device: found.rdev(),
        size: found.size(),
        blocks: found.blocks(),
        // The real one moves as runs read the file.
        accessed: modified,
        modified,
        changed: time(found.ctime(), found.ctime_nsec()),
        born: (found
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok()))
        .unwrap_or(modified),
    })
}

/// What a real folder holds, in no order.
pub fn real_entries(folder: &std::path::Path) -> io::Result<Vec<Entry>> {
    let entry = |found: io::Result<std::fs::DirEntry>| {
        let found = found?;
        let kind = match found.file_type() {
            Ok(kind) if kind.is_dir() => libc::S_IFDIR,
            Ok(kind) if kind.is_file() => libc::S_IFREG,
            Ok(kind) if kind.is_symlink() => libc::S_IFLNK,
            // A listing need not say, and the caller then asks.
            _ => 0,
        };
        Ok(Entry {
            name: found.file_name().into_encoded_bytes(),
            inode: found.ino(),
            kind,
            next: 0,
        })
    };
    std::fs::read_dir(folder)?.map(entry).collect()
}

/// The user of this process, and its groups with the main one first.
pub fn credentials() -> (u32, Vec<u32>) {
    // SAFETY: the list has the length that it is said to have.
    unsafe {
        let mut groups = vec![0; libc::getgroups(0, std::ptr::null_mut()).max(0) as usize];
        libc::getgroups(groups.len() as c_int, groups.as_mut_ptr());
        groups.insert(0, libc::getegid());
        (libc::geteuid(), groups)
    }
}

/// A file in memory that is gone with the last process to have it open, and a path by which this
/// process and its children can open it meanwhile.
pub fn memory_file() -> io::Result<(File, PathBuf)> {
    // SAFETY: the name is a C string, and a descriptor that it returns is new.
    unsafe {
        match libc::memfd_create(c"lastorders".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok((File::from_raw_fd(fd), path_of(fd).into())),
        }
    }
}

/// The path of one of this process's real descriptors.
pub(super) fn path_of(fd: c_int) -> String {
    format!("/proc/{}/fd/{fd}", std::process::id())
}

pub(super) fn offset_of(fd: c_int) -> u64 {
    // SAFETY: it takes plain numbers, and moves nothing.
    unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) }.max(0) as u64
}

pub(super) fn is_a_socket(fd: c_int) -> bool {
    // SAFETY: zeroes are a valid `stat`, which the call fills in.
    unsafe {
        let mut found: libc::stat = mem::zeroed();
        libc::fstat(fd, &mut found) == 0 && found.st_mode & libc::S_IFMT == libc::S_IFSOCK
    }
}

/// With no trap there is no private view, so a run may only read.
fn change() -> Option<c_int> {
    let why =
        "files that it changes, on a system that cannot trap its calls and so keep them private";
    (!raw::traps_calls()).then(|| refuse(why))?
}

fn opening(flags: c_int) -> Option<c_int> {
    (flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY).then(change)?
}

macro_rules! guard {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        overrides! {
            real;
            $(fn $name($($argument: $type),*) -> c_int { change() })*
        }
    };
}

guard! {
    fn mkdir(path: Path, mode: mode_t);
    fn rmdir(path: Path);
    fn unlink(path: Path);
    fn unlinkat(folder: c_int, path: Path, flags: c_int);
    fn rename(from: Path, to: Path);
    fn linkat(from_folder: c_int, from: Path, to_folder: c_int, to: Path, flags: c_int);
    fn symlink(target: Path, path: Path);
    fn chmod(path: Path, mode: mode_t);
}

overrides! {
    real;

    fn open(_path: Path, flags: c_int, _mode: mode_t) -> c_int {
        opening(flags)
    }

    fn open64(_path: Path, flags: c_int, _mode: mode_t) -> c_int {
        opening(flags)
    }

    fn openat64(_folder: c_int, _path: Path, flags: c_int, _mode: mode_t) -> c_int {
        opening(flags)
    }
}
