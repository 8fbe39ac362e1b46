//! Making, linking, removing and renaming.

use lastorders_os::{Errno, Renaming, Target};

use super::power::Rebinding;
use super::tree::{InodeId, Kind};
use super::walk::{Ending, Walk};
use super::{Disk, EXECUTE, FOLDER, Kernel, LINK, SOCKET, TYPE, WRITE};
use crate::machine::Machine;

const STICKY: u32 = 0o1000;

impl Disk {
    fn may_remove(&self, folder: InodeId, inode: InodeId) -> Result<(), Errno> {
        self.permits(folder, WRITE | EXECUTE)?;
        let owners = [
            0,
            self.inodes[folder].status.user,
            self.inodes[inode].status.user,
        ];
        match self.inodes[folder].status.mode & STICKY != 0 && !owners.contains(&self.user) {
            true => Err(Errno::NotPermitted),
            false => Ok(()),
        }
    }

    /// Whether `inode` can give way to something that is a folder, or is not.
    fn can_go(&mut self, inode: InodeId, for_a_folder: bool) -> Result<(), Errno> {
        match (self.inodes[inode].is_a_folder(), for_a_folder) {
            (true, false) => Err(Errno::IsAFolder),
            (false, true) => Err(Errno::NotAFolder),
            (true, true) if self.entries(inode)?.next().is_some() => Err(Errno::NotEmpty),
            _ => Ok(()),
        }
    }

    fn same_device(&self, inodes: [InodeId; 2]) -> Result<(), Errno> {
        let [one, other] = inodes.map(|inode| self.inodes[inode].status.device);
        (one == other).then_some(()).ok_or(Errno::CrossesDevices)
    }
}

impl Kernel {
    pub(super) fn may_add_to(
        &mut self,
        machine: &mut Machine,
        folder: InodeId,
    ) -> Result<(), Errno> {
        if !self.disk.inodes[folder].is_a_folder() {
            return Err(Errno::NotAFolder);
        }
        if !self.disk.is_named(folder) || self.disk.top_folder(folder) == b"proc" {
            return Err(Errno::NoEntry);
        }
        self.disk.permits(folder, WRITE | EXECUTE)?;
        if self.disk.top_folder(folder) == b"sys" {
            return Err(self.refuse(format!(
                "a setting of the real kernel, {}",
                self.disk.shown(folder)
            )));
        }
        self.disk.has_room(machine, folder)
    }

    /// Makes a new inode at the end of `walk`, where there is none.
    pub(super) fn add_entry(
        &mut self,
        machine: &mut Machine,
        walk: &Walk,
        mode: u32,
        link: Option<&[u8]>,
    ) -> Result<InodeId, Errno> {
        self.may_add_to(machine, walk.folder)?;
        let inode = self.disk.create(walk.folder, &walk.name, mode, link);
        self.disk
            .log(machine, || format!("creates {}", self.disk.shown(inode)));
        let describe = |disk: &Disk| format!("the creation of {}", disk.shown(inode));
        self.disk
            .rebind(machine, vec![Rebinding::of(walk, Some(inode))], describe);
        Ok(inode)
    }

    fn vacant(
        &mut self,
        machine: &Machine,
        target: Target<'_>,
        is_a_folder: bool,
    ) -> Result<Walk, Errno> {
        match self.walk(machine, target, Ending::Entry)? {
            Walk { found: Some(_), .. } => Err(Errno::Exists),
            Walk {
                wants_a_folder: true,
                ..
            } if !is_a_folder => Err(Errno::NoEntry),
            walk => Ok(walk),
        }
    }

    pub(super) fn make(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        mode: u32,
        link: Option<&[u8]>,
    ) -> Result<InodeId, Errno> {
        let walk = self.vacant(machine, target, mode & TYPE == FOLDER)?;
        let mode = if mode == LINK {
            LINK | 0o777
        } else {
            mode & !self.processes.current(machine).mask
        };
        self.add_entry(machine, &walk, mode, link)
    }

    pub(super) fn link(
        &mut self,
        machine: &mut Machine,
        from: Target<'_>,
        to: Target<'_>,
    ) -> Result<(), Errno> {
        let (inode, walk) = (self.find(machine, from)?, self.vacant(machine, to, false)?);
        self.may_add_to(machine, walk.folder)?;
        if self.disk.inodes[inode].is_a_folder() {
            return Err(Errno::NotPermitted);
        }
        self.disk
            .same_device([self.disk.inodes[inode].parent, walk.folder])?;
        let shown = |disk: &Disk| disk.shown_in(walk.folder, &walk.name);
        self.disk.log(machine, || {
            format!("links {} as {}", self.disk.shown(inode), shown(&self.disk))
        });
        self.disk
            .rebind(machine, vec![Rebinding::of(&walk, Some(inode))], |disk| {
                format!("the link {}", shown(disk))
            });
        Ok(())
    }

    pub(super) fn remove(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        is_a_folder: bool,
    ) -> Result<(), Errno> {
        let walk = self.walk(machine, target, Ending::Entry)?;
        match (&walk.name[..], is_a_folder) {
            (b".", true) => return Err(Errno::Invalid),
            (b"..", true) => return Err(Errno::NotEmpty),
            (b"", true) => return Err(Errno::Busy),
            _ => {}
        }
        let inode = self.disk.arrive(machine, &walk)?;
        self.disk.may_remove(walk.folder, inode)?;
        self.disk.can_go(inode, is_a_folder)?;
        self.disk.log(machine, || {
            format!("removes {}", self.disk.shown_in(walk.folder, &walk.name))
        });
        self.disk
            .rebind(machine, vec![Rebinding::of(&walk, None)], |_| String::new());
        Ok(())
    }

    pub(super) fn rename(
        &mut self,
        machine: &mut Machine,
        from: Target<'_>,
        to: Target<'_>,
        how: Renaming,
    ) -> Result<(), Errno> {
        let (from, to) = (
            self.walk(machine, from, Ending::Entry)?,
            self.walk(machine, to, Ending::Entry)?,
        );
        let disk = &mut self.disk;
        disk.same_device([from.folder, to.folder])?;
        if from.is_relative() || to.is_relative() {
            return Err(if from.is_relative() || how != Renaming::NoReplace {
                Errno::Busy
            } else {
                Errno::Exists
            });
        }
        let inode = disk.arrive(
            machine,
            &Walk {
                wants_a_folder: false,
                name: from.name.clone(),
                ..from
            },
        )?;
        let is_a_folder = disk.inodes[inode].is_a_folder();
        let holds = |outer: InodeId, inner: InodeId| disk.ancestry(inner).any(|id| id == outer);
        match (how, to.found) {
            (Renaming::NoReplace, Some(_)) => return Err(Errno::Exists),
            (Renaming::Exchange, None) => return Err(Errno::NoEntry),
            (Renaming::Exchange, Some(old))
                if to.wants_a_folder && !disk.inodes[old].is_a_folder() =>
            {
                return Err(Errno::NotAFolder);
            }
            _ if !is_a_folder
                && (from.wants_a_folder || to.wants_a_folder && how != Renaming::Exchange) =>
            {
                return Err(Errno::NotAFolder);
            }
            _ if holds(inode, to.folder) => return Err(Errno::Invalid),
            (Renaming::Exchange, Some(old)) if holds(old, from.folder) => {
                return Err(Errno::Invalid);
            }
            (_, Some(old)) if holds(old, from.folder) => return Err(Errno::NotEmpty),
            (_, Some(old)) if old == inode => return Ok(()),
            _ => disk.may_remove(from.folder, inode)?,
        }
        match to.found {
            Some(old) => disk.may_remove(to.folder, old)?,
            None if !disk.is_named(to.folder) => return Err(Errno::NoEntry),
            None => disk.permits(to.folder, WRITE | EXECUTE)?,
        }
        if let Some(old) = to.found.filter(|_| how != Renaming::Exchange) {
            disk.can_go(old, is_a_folder)?;
        }
        let both = |disk: &Disk| {
            format!(
                "{} to {}",
                disk.shown_in(from.folder, &from.name),
                disk.shown_in(to.folder, &to.name)
            )
        };
        disk.log(machine, || format!("renames {}", both(disk)));
        let left = to.found.filter(|_| how == Renaming::Exchange);
        let changes = vec![Rebinding::of(&to, Some(inode)), Rebinding::of(&from, left)];
        disk.rebind(machine, changes, |disk| {
            format!("the rename of {}", both(disk))
        });
        Ok(())
    }

    /// What the kernel knows a Unix socket by: its abstract name, or else its inode.
    pub(in crate::kernel) fn socket_key(
        &mut self,
        machine: &mut Machine,
        path: &[u8],
        binds: bool,
    ) -> Result<Vec<u8>, Errno> {
        if path.first().is_none_or(|&byte| byte == 0) {
            return Ok(path.to_vec());
        }
        let target = Target::Path {
            folder: None,
            path,
            follows: true,
        };
        let inode = match binds {
            true => match self.make(machine, target, SOCKET | 0o777, None) {
                Err(Errno::Exists) => return Err(Errno::AddressInUse),
                made => made?,
            },
            false => self.find(machine, target)?,
        };
        self.disk.permits(inode, WRITE)?;
        match self.disk.inodes[inode].kind {
            Kind::Socket => Ok([&b"/"[..], &inode.to_ne_bytes()].concat()),
            _ => Err(Errno::ConnectionRefused),
        }
    }
}
