//! Calls on files and folders, as plain data.

use std::ops::Range;
use std::time::Duration;

use crate::call::{Fd, Sink};

/// What a call acts on.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// Whatever a path leads to.
    Path {
        /// Where a relative path starts, if not in the current folder.
        folder: Option<Fd>,
        /// As the caller wrote it.
        path: &'a [u8],
        /// A symbolic link at its end is followed.
        follows: bool,
    },
    /// Whatever a descriptor has open.
    Open(Fd),
}

/// The flags of `open`.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "each is the flag of that meaning")]
pub struct Opening {
    pub reads: bool,
    pub writes: bool,
    pub appends: bool,
    pub creates: bool,
    pub is_exclusive: bool,
    pub truncates: bool,
    pub wants_a_folder: bool,
    pub is_only_a_path: bool,
    /// `O_TMPFILE`.
    pub is_nameless: bool,
    pub nonblocking: bool,
    /// `O_SYNC` or `O_DSYNC`.
    pub syncs: bool,
}

/// What `stat` tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub struct Status {
    pub device: u64,
    pub inode: u64,
    /// The type and the permissions.
    pub mode: u32,
    pub links: u64,
    pub user: u32,
    pub group: u32,
    pub special_device: u64,
    pub size: u64,
    pub blocks: u64,
    /// Since 1970.
    pub accessed: Duration,
    pub modified: Duration,
    pub changed: Duration,
    pub born: Duration,
}

/// One line of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub struct Entry {
    pub name: Vec<u8>,
    pub inode: u64,
    /// The type bits of its mode.
    pub kind: u32,
    /// The position of the next one.
    pub next: u64,
}

impl Entry {
    /// How much of a caller's buffer it takes.
    pub fn size(&self) -> usize {
        (self.name.len() + 20).next_multiple_of(8)
    }
}

/// Where an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum Whence {
    Start,
    Current,
    End,
    Data,
    Hole,
}

/// The three kinds of advisory lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockFamily {
    /// `flock`.
    WholeFile,
    /// `F_SETLK`, which belongs to a process.
    Process,
    /// `F_OFD_SETLK`, which belongs to an open file, and conflicts with the one above.
    OpenFile,
}

/// An advisory lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// Whose it is, and what it conflicts with.
    pub family: LockFamily,
    /// `None` lets go.
    pub is_exclusive: Option<bool>,
    /// The bytes that it covers.
    pub range: Range<u64>,
}

/// What a rename does with a file that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum Renaming {
    Replace,
    NoReplace,
    Exchange,
}

/// A new time for a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum Stamp {
    Omit,
    Now,
    At(Duration),
}

/// A call on the file system.
#[allow(missing_docs, reason = "each is the system call of that name")]
pub enum FileCall<'a> {
    Open(Target<'a>, Opening, u32),
    /// `memfd_create`.
    Anonymous,
    Status(Target<'a>),
    /// With the permission bits that are wanted.
    Access(Target<'a>, u32),
    ReadLink(Target<'a>),
    /// A folder, a named pipe or a plain file, by the type bits of the mode.
    Make(Target<'a>, u32),
    Symlink(&'a [u8], Target<'a>),
    Link(Target<'a>, Target<'a>),
    Unlink(Target<'a>),
    RemoveFolder(Target<'a>),
    Rename(Target<'a>, Target<'a>, Renaming),
    SetMode(Target<'a>, u32),
    SetOwner(Target<'a>, [Option<u32>; 2]),
    SetTimes(Target<'a>, [Stamp; 2]),
    Truncate(Target<'a>, u64),
    Allocate {
        fd: Fd,
        range: Range<u64>,
        grows: bool,
        zeroes: bool,
    },
    ReadAt(Fd, &'a mut dyn Sink, u64),
    WriteAt(Fd, &'a [u8], u64),
    Seek(Fd, i64, Whence),
    SetAppend(Fd, bool),
    /// With how many bytes the caller has room for.
    List(Fd, usize),
    Sync(Fd),
    SyncAll,
    /// `msync`, of the mapping that has this address.
    SyncMapping(usize),
    Lock {
        fd: Fd,
        lock: Lock,
        waits: bool,
    },
    TestLock(Fd, Lock),
    ChangeFolder(Target<'a>),
    CurrentFolder,
    SetMask(u32),
    /// A real path that has the same content, to be mapped or executed. With `is_shared`, what is
    /// written to it is written to the file.
    Backing {
        fd: Fd,
        is_shared: bool,
        writes: bool,
    },
    /// A shared mapping of the file now has these addresses.
    Mapped(Fd, Range<usize>),
    /// The nearest real folder, which is on the same file system.
    Volume(Target<'a>),
    /// The simulated stand-in for a real descriptor of a file, with its flags and its offset.
    Adopt(Fd, Opening, u64),
}

impl FileCall<'_> {
    /// Whether it may change what a disk holds.
    pub fn changes_the_disk(&self) -> bool {
        match self {
            Self::Open(_, how, _) => how.creates || how.truncates,
            Self::Make(..)
            | Self::Symlink(..)
            | Self::Link(..)
            | Self::Unlink(_)
            | Self::RemoveFolder(_)
            | Self::Rename(..)
            | Self::SetMode(..)
            | Self::SetOwner(..)
            | Self::SetTimes(..)
            | Self::Truncate(..)
            | Self::Allocate { .. }
            | Self::WriteAt(..)
            | Self::Sync(_)
            | Self::SyncAll
            | Self::SyncMapping(_) => true,
            _ => false,
        }
    }
}
