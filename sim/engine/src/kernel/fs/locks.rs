//! Advisory locks.

use lastorders_os::{Errno, Fd, Lock, LockFamily, Pid, Reply};

use super::tree::InodeId;
use super::{Disk, Kernel};
use crate::kernel::files::FileId;
use crate::machine::Machine;
use crate::trace::{NodeId, Operation, ProcessId};

/// What a device's number gains when a node dies with a record lock on one of its files.
const REMOUNT: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    File(FileId),
    Process(ProcessId),
}

#[derive(Clone)]
pub(super) struct Held {
    lock: Lock,
    owner: Owner,
    node: NodeId,
}

impl Held {
    /// Whether the two are locks of one system, on some of the same bytes.
    fn meets(&self, other: &Lock) -> bool {
        let is_whole = |lock: &Lock| lock.family == LockFamily::WholeFile;
        is_whole(&self.lock) == is_whole(other)
            && self.lock.range.start < other.range.end
            && other.range.start < self.lock.range.end
    }

    /// What is left of it on each side of `other`.
    fn around(&self, other: &Lock) -> impl Iterator<Item = Self> {
        let sides = [
            self.lock.range.start..other.range.start,
            other.range.end..self.lock.range.end,
        ];
        sides
            .into_iter()
            .filter(|range| !range.is_empty())
            .map(|range| Self {
                lock: Lock {
                    range,
                    ..self.lock.clone()
                },
                ..self.clone()
            })
    }
}

impl Disk {
    fn obstacle(&self, inode: InodeId, owner: Owner, lock: &Lock) -> Option<&Held> {
        let is_exclusive = lock.is_exclusive?;
        let others = self.inodes[inode]
            .locks
            .iter()
            .filter(|held| held.owner != owner && held.meets(lock));
        { others }.find(|held| is_exclusive || held.lock.is_exclusive == Some(true))
    }

    fn touch_locks(&mut self, inode: InodeId, operation: Operation) {
        self.touch(self.inodes[inode].identity.rotate_left(1), operation);
    }
}

impl Kernel {
    fn locker(&self, machine: &Machine, fd: Fd, lock: &Lock) -> Result<(InodeId, Owner), Errno> {
        let file = self.files.find(fd)?;
        let inode = self.opened(file).map_err(|_| Errno::Invalid)?.usable()?;
        Ok(match lock.family {
            LockFamily::Process => (inode, Owner::Process(machine.current_process())),
            LockFamily::WholeFile | LockFamily::OpenFile => (inode, Owner::File(file)),
        })
    }

    pub(super) fn lock(&mut self, machine: &mut Machine, fd: Fd, lock: &Lock) -> Result<(), Errno> {
        let (inode, owner) = self.locker(machine, fd, lock)?;
        let (how, is_whole) = (
            self.opened(self.files.find(fd)?)?.how,
            lock.family == LockFamily::WholeFile,
        );
        if !is_whole
            && lock.is_exclusive.is_some_and(|is_exclusive| {
                if is_exclusive {
                    !how.writes
                } else {
                    !how.reads
                }
            })
        {
            return Err(Errno::BadDescriptor);
        }
        self.disk.touch_locks(inode, Operation::Write);
        let is_free = self.disk.obstacle(inode, owner, lock).is_none();
        // `flock` lets go of the old lock even if it cannot have the new one.
        if is_free || is_whole {
            let locks = &mut self.disk.inodes[inode].locks;
            let replaced = Vec::from_iter(
                locks.extract_if(.., |held| held.owner == owner && held.meets(lock)),
            );
            locks.extend(replaced.iter().flat_map(|held| held.around(lock)));
            if !replaced.is_empty() {
                self.wake_waiters();
            }
        }
        let verb = match lock.is_exclusive {
            None => "unlocks",
            Some(_) if is_free => "locks",
            Some(_) => "finds a lock on",
        };
        self.disk
            .log(machine, || format!("{verb} {}", self.disk.shown(inode)));
        if !is_free {
            return Err(Errno::WouldBlock);
        }
        let held = Held {
            lock: lock.clone(),
            owner,
            node: machine.current_node(),
        };
        self.disk.inodes[inode]
            .locks
            .extend(lock.is_exclusive.map(|_| held));
        Ok(())
    }

    pub(super) fn test_lock(
        &mut self,
        machine: &Machine,
        fd: Fd,
        lock: &Lock,
    ) -> Result<Reply, Errno> {
        let (inode, owner) = self.locker(machine, fd, lock)?;
        self.disk.touch_locks(inode, Operation::Read);
        Ok(self
            .disk
            .obstacle(inode, owner, lock)
            .map_or(Reply::DONE, |held| match held.owner {
                Owner::Process(process) => {
                    Reply::Lock(held.lock.clone(), self.processes.pid(process))
                }
                Owner::File(_) => Reply::Lock(held.lock.clone(), Pid(-1)),
            }))
    }

    fn drop_locks(&mut self, inode: InodeId, is_dropped: impl Fn(&Held) -> bool) {
        if self.disk.inodes[inode]
            .locks
            .extract_if(.., |held| is_dropped(held))
            .count()
            > 0
        {
            self.disk.touch_locks(inode, Operation::Write);
            self.wake_waiters();
        }
    }

    pub(super) fn drop_locks_of_file(&mut self, inode: InodeId, file: FileId) {
        self.drop_locks(inode, |held| held.owner == Owner::File(file));
    }

    /// As POSIX has it, a process loses these when it closes any descriptor of the file. A node
    /// that has died has lost its own already, and what it closes must not cost its successor.
    pub(in crate::kernel) fn drop_record_locks(&mut self, machine: &Machine, file: FileId) {
        if let Ok(opened) = self.opened(file)
            && !machine.has_died(self.files.all[file].node)
        {
            let owner = Owner::Process(self.files.descriptors.selected());
            self.drop_locks(opened.inode, |held| held.owner == owner);
        }
    }

    pub(super) fn drop_locks_of_node(&mut self, node: NodeId) {
        for id in 0..self.disk.inodes.len() {
            let inode = &mut self.disk.inodes[id];
            // A library such as SQLite keeps its own table of such locks, by device and inode, which
            // a real restart would lose. Devices can be numbered anew after one, so this file's is.
            if inode
                .locks
                .iter()
                .any(|held| held.node == node && held.lock.family == LockFamily::Process)
            {
                inode.status.device += REMOUNT;
            }
            self.drop_locks(id, |held| held.node == node);
        }
    }
}
