//! The run's private view of the file system. `docs/files.md` has its contract.
//!
//! A tree in memory lies over the real one. It reads the real one as names are first looked up, and
//! never writes to it. `tree` holds the names, `content` the bytes, and `power` what is not synced.

mod attributes;
mod content;
mod copy;
mod io;
mod locks;
mod mapping;
mod naming;
mod open;
mod power;
mod tree;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastorders_os::{Errno, Fd, FileCall, Reply, Status, Target};

use self::content::RealFiles;
pub(super) use self::open::Opened;
use self::power::Unsynced;
use self::tree::Inode;
pub(super) use self::tree::InodeId;
use super::Kernel;
use crate::machine::Machine;
use crate::trace::{LineKind, NodeId, Operation, StackId};

/// The most that the files which a run has written may hold at once.
const MAX_HELD_BYTES: u64 = 2 << 30;

// The type bits of a mode.
const TYPE: u32 = 0o170_000;
const PIPE: u32 = 0o010_000;
const FOLDER: u32 = 0o040_000;
const REGULAR: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const SOCKET: u32 = 0o140_000;

// What may be done to a file.
const READ: u32 = 4;
const WRITE: u32 = 2;
const EXECUTE: u32 = 1;

#[derive(Default)]
pub(super) struct Disk {
    /// The root is first, once anything has been looked up.
    inodes: Vec<Inode>,
    /// Real files that have several names, by device and inode.
    hard_links: BTreeMap<(u64, u64), InodeId>,
    real: RealFiles,
    user: u32,
    groups: Vec<u32>,
    /// The date of the present call.
    now: Duration,
    held_bytes: u64,
    unsynced: Unsynced,
    /// The addresses of each shared mapping, newest last.
    mappings: Vec<(std::ops::Range<usize>, InodeId)>,
    /// The stand-in for each real descriptor that has been used.
    adopted: BTreeMap<Fd, Fd>,
    /// The hosts whose disks are full.
    full: BTreeSet<NodeId>,
    random_words: u64,
    /// The present call's events, if the run keeps a trace.
    touched: Option<Vec<(u64, Operation)>>,
    caller: Caller,
}

/// Who makes the present call, as a timeline shows it.
#[derive(Clone, Copy, Default)]
pub(crate) enum Caller {
    #[default]
    Unplaced,
    At(StackId),
    /// What a harness reads, such as its terminal's description, is no part of the test.
    Harness,
}

impl Caller {
    fn stack(self) -> Option<StackId> {
        match self {
            Self::At(stack) => Some(stack),
            Self::Unplaced | Self::Harness => None,
        }
    }
}

impl Disk {
    fn touch(&mut self, identity: u64, operation: Operation) {
        if let Some(touched) = &mut self.touched {
            touched.push((identity, operation));
        }
    }

    pub(super) fn take_touched(&mut self) -> impl Iterator<Item = (u64, Operation)> {
        self.touched.take().into_iter().flatten()
    }

    /// Adds what the current task does to the timeline, at the caller's line.
    fn log(&self, machine: &mut Machine, text: impl FnOnce() -> String) {
        if !matches!(self.caller, Caller::Harness)
            && let Some(line) = machine.tell(LineKind::File, text)
        {
            line.stack = self.caller.stack();
        }
    }

    fn has_room(&self, machine: &mut Machine, inode: InodeId) -> Result<(), Errno> {
        if !self.full.contains(&machine.current_host()) {
            return Ok(());
        }
        self.log(machine, || {
            format!("finds the disk full as it writes to {}", self.shown(inode))
        });
        Err(Errno::NoSpace)
    }
}

impl Kernel {
    /// Call before a call that may use the disk or a timer. `clocks` are the monotonic and the wall.
    pub(crate) fn prepare(&mut self, machine: &Machine, clocks: [Duration; 2], caller: Caller) {
        self.clocks = clocks;
        self.disk.now = clocks[1];
        self.disk.caller = caller;
        self.disk.touched = machine.is_tracing().then(Vec::new);
    }

    pub(crate) fn is_a_device(&mut self, machine: &Machine, fd: Fd) -> bool {
        self.files.descriptors.select(machine.current_process());
        let is_a_device =
            self.files.find(fd).is_ok() && !self.is_off_disk(fd) && !self.is_on_disk(fd);
        self.files.descriptors.select(0);
        is_a_device
    }

    /// From now on, the writes of every node that has this one's name fail.
    pub(crate) fn fill_disk(&mut self, machine: &Machine, node: NodeId) {
        self.disk.full.insert(machine.record().nodes[node].host);
    }

    pub(super) fn call_on_file(
        &mut self,
        machine: &mut Machine,
        call: &mut FileCall<'_>,
        progress: &mut usize,
    ) -> Result<Reply, Errno> {
        let done = |()| Reply::DONE;
        let number = |number: u64| Reply::Number(number as i64);
        let descriptor = |fd: Fd| Reply::Number(fd.0.into());
        match *call {
            FileCall::Open(target, how, mode) => self
                .open(machine, target, how, mode, progress)
                .map(descriptor),
            FileCall::Anonymous => self.open_anonymous(machine).map(descriptor),
            FileCall::Adopt(fd, how, offset) => {
                self.adopt(machine, fd, how, offset).map(descriptor)
            }
            FileCall::Status(target) => self
                .status(machine, target)
                .map(|status: Status| Reply::Status(status.into())),
            FileCall::Access(target, wanted) => {
                let inode = self.find(machine, target)?;
                self.disk.permits(inode, wanted).map(done)
            }
            FileCall::ReadLink(target) => self.read_link(machine, target).map(Reply::Path),
            FileCall::Make(target, mode) => {
                self.make(machine, target, mode, None).map(|_| Reply::DONE)
            }
            FileCall::Symlink(b"", _) => Err(Errno::NoEntry),
            FileCall::Symlink(to, target) => self
                .make(machine, target, LINK, Some(to))
                .map(|_| Reply::DONE),
            FileCall::Link(from, to) => self.link(machine, from, to).map(done),
            FileCall::Unlink(target) => self.remove(machine, target, false).map(done),
            FileCall::RemoveFolder(target) => self.remove(machine, target, true).map(done),
            FileCall::Rename(from, to, how) => self.rename(machine, from, to, how).map(done),
            FileCall::SetMode(Target::Open(fd), _) | FileCall::SetOwner(Target::Open(fd), _)
                if self.is_off_disk(fd) =>
            {
                Ok(Reply::DONE)
            }
            FileCall::SetMode(target, mode) => self.set_mode(machine, target, mode).map(done),
            FileCall::SetOwner(target, owner) => self.set_owner(machine, target, owner).map(done),
            FileCall::SetTimes(target, stamps) => self.set_times(machine, target, stamps).map(done),
            FileCall::Truncate(target, length) => self.truncate(machine, target, length).map(done),
            FileCall::Allocate {
                fd,
                ref range,
                grows,
                zeroes,
            } => self
                .allocate(machine, fd, range.clone(), grows, zeroes)
                .map(done),
            FileCall::ReadAt(fd, ref mut sink, offset) => self
                .read_file(machine, self.files.find(fd)?, *sink, Some(offset))
                .map(|size| number(size as u64)),
            FileCall::WriteAt(fd, bytes, offset) => self
                .write_file(machine, self.files.find(fd)?, bytes, Some(offset))
                .map(|size| number(size as u64)),
            FileCall::Seek(fd, offset, whence) => self.seek(fd, offset, whence).map(number),
            FileCall::SetAppend(fd, appends) => {
                if let Ok(opened) = self.opened_mut(self.files.find(fd)?) {
                    opened.how.appends = appends;
                }
                Ok(Reply::DONE)
            }
            FileCall::List(fd, room) => self.list(machine, fd, room).map(Reply::Entries),
            FileCall::Sync(fd) => {
                let opened = self
                    .opened(self.files.find(fd)?)
                    .map_err(|_| Errno::Invalid)?;
                self.disk.sync(machine, opened.usable()?).map(done)
            }
            FileCall::SyncAll => self.disk.sync_all(machine).map(done),
            FileCall::SyncMapping(address) => match self.disk.mapped_at(address) {
                Some(inode) => self.disk.sync(machine, inode).map(done),
                None => Ok(Reply::DONE),
            },
            FileCall::Lock { fd, ref lock, .. } => self.lock(machine, fd, lock).map(done),
            FileCall::TestLock(fd, ref lock) => self.test_lock(machine, fd, lock),
            FileCall::ChangeFolder(target) => self.change_folder(machine, target).map(done),
            FileCall::CurrentFolder => {
                let folder = self.current_folder(machine)?;
                self.disk
                    .is_named(folder)
                    .then(|| Reply::Path(self.disk.path_of(folder)))
                    .ok_or(Errno::NoEntry)
            }
            FileCall::SetMask(mask) => Ok(number(
                std::mem::replace(&mut self.processes.current(machine).mask, mask).into(),
            )),
            FileCall::Backing {
                fd,
                is_shared,
                writes,
            } => self
                .backing(machine, fd, is_shared, writes)
                .map(Reply::Path),
            FileCall::Mapped(fd, ref addresses) => {
                let inode = self.opened(self.files.find(fd)?)?.inode;
                self.disk.mappings.push((addresses.clone(), inode));
                Ok(Reply::DONE)
            }
            FileCall::Volume(Target::Open(fd)) if self.is_off_disk(fd) => {
                Ok(Reply::Path(b"/dev".into()))
            }
            FileCall::Volume(target) => {
                let inode = self.find(machine, target)?;
                Ok(Reply::Path(self.disk.nearest_real_folder(inode)))
            }
        }
    }

    /// Refuses a write of `more` bytes that would take the run past its limit.
    fn check_limit(&mut self, more: u64) -> Result<(), Errno> {
        match self.disk.held_bytes.saturating_add(more) > MAX_HELD_BYTES {
            true => Err(self.refuse("over 2 GiB of files that it has written".into())),
            false => Ok(()),
        }
    }
}
