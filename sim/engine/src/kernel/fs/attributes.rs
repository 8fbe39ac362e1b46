//! What `stat` tells, and the calls that set it.

use lastorders_os::{Errno, Stamp, Status, Target};

use super::tree::{InodeId, Kind};
use super::{Disk, Kernel, PIPE, SOCKET, TYPE, WRITE};
use crate::kernel::files::Body;
use crate::machine::Machine;
use crate::trace::Operation;

const SECTOR: u64 = 512;
/// No real device has this number.
const NO_DEVICE: u64 = 1 << 44;

impl Disk {
    fn owns(&self, id: InodeId) -> Result<(), Errno> {
        [0, self.inodes[id].status.user]
            .contains(&self.user)
            .then_some(())
            .ok_or(Errno::NotPermitted)
    }

    /// Returns the status, for the caller to change.
    fn changing(&mut self, id: InodeId) -> &mut Status {
        self.touch(self.inodes[id].identity, Operation::Write);
        self.stamp(id, false);
        &mut self.inodes[id].status
    }
}

impl Kernel {
    pub(super) fn status(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
    ) -> Result<Status, Errno> {
        if let Target::Open(fd) = target
            && self.is_off_disk(fd)
        {
            let file = self.files.find(fd)?;
            let (kind, inode) = match self.files.all[file].body {
                Body::Socket(_) => (SOCKET | 0o777, 2 * file),
                Body::Pipe(end) => (PIPE | 0o600, 2 * end.pipe + 1),
                Body::Console => (PIPE | 0o600, 2 * file),
                _ => (0o600, 2 * file),
            };
            return Ok(Status {
                device: NO_DEVICE,
                inode: inode as u64 + 1,
                mode: kind,
                links: 1,
                ..Status::default()
            });
        }
        let id = self.find(machine, target)?;
        self.disk
            .touch(self.disk.inodes[id].identity, Operation::Read);
        let inode = &self.disk.inodes[id];
        let mut status = inode.status;
        if inode.names == 0 || !inode.is_a_folder() {
            status.links = inode.names;
        }
        if let Kind::File(file) = &inode.kind {
            status.size = file.content.length();
            status.blocks = file.content.stored_bytes() / SECTOR;
            if inode.is_changed && matches!(target, Target::Path { .. }) {
                self.disk.log(machine, || {
                    format!("finds {}, of size {}", self.disk.shown(id), status.size)
                });
            }
        }
        Ok(status)
    }

    pub(super) fn read_link(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
    ) -> Result<Vec<u8>, Errno> {
        if matches!(target, Target::Open(fd) if self.is_off_disk(fd)) {
            return Ok(b"anon_inode:[simulated]".into());
        }
        let id = self.find(machine, target)?;
        match (&self.disk.inodes[id].kind, target) {
            (_, Target::Open(_)) => Ok(self.disk.path_of(id)),
            (Kind::Link(to), _) => Ok(to.clone()),
            _ => Err(Errno::Invalid),
        }
    }

    pub(super) fn set_mode(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        mode: u32,
    ) -> Result<(), Errno> {
        let id = self.find(machine, target)?;
        self.disk.owns(id)?;
        let status = self.disk.changing(id);
        status.mode = status.mode & TYPE | mode & 0o7777;
        Ok(())
    }

    pub(super) fn set_owner(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        [user, group]: [Option<u32>; 2],
    ) -> Result<(), Errno> {
        let (id, disk) = (self.find(machine, target)?, &mut self.disk);
        let old = disk.inodes[id].status;
        let (user, group) = (user.unwrap_or(old.user), group.unwrap_or(old.group));
        let is_modest = user == old.user && (group == old.group || disk.groups.contains(&group));
        disk.owns(id)?;
        if disk.user != 0 && !is_modest {
            return Err(Errno::NotPermitted);
        }
        let status = disk.changing(id);
        status.user = user;
        status.group = group;
        Ok(())
    }

    pub(super) fn set_times(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        stamps: [Stamp; 2],
    ) -> Result<(), Errno> {
        let (id, now) = (self.find(machine, target)?, self.disk.now);
        match self.disk.owns(id) {
            Err(_) if stamps == [Stamp::Now; 2] => self.disk.permits(id, WRITE)?,
            owns => owns?,
        }
        let status = self.disk.changing(id);
        for (time, stamp) in [&mut status.accessed, &mut status.modified]
            .into_iter()
            .zip(stamps)
        {
            match stamp {
                Stamp::Omit => {}
                Stamp::Now => *time = now,
                Stamp::At(then) => *time = then,
            }
        }
        Ok(())
    }
}
