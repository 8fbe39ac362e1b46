//! From a path to the entry that it names.

use lastorders_os::{Errno, Target};

use super::tree::{InodeId, Kind};
use super::{Disk, EXECUTE, Kernel};
use crate::machine::Machine;

const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4_095;
const MOST_LINKS: u32 = 40;
/// Programs look for many things in these, and no reader of a report cares.
const SYSTEM_FOLDERS: [&[u8]; 8] = [
    b"bin", b"dev", b"etc", b"lib", b"proc", b"sbin", b"sys", b"usr",
];

/// The last step of a path.
pub(super) struct Walk {
    pub(super) folder: InodeId,
    pub(super) name: Vec<u8>,
    pub(super) found: Option<InodeId>,
    /// The path ends with a slash.
    pub(super) wants_a_folder: bool,
}

impl Walk {
    /// Whether it ends at `.`, `..` or the root, and so at no entry of its own.
    pub(super) fn is_relative(&self) -> bool {
        matches!(&self.name[..], b"." | b".." | b"")
    }
}

/// What to do with a symbolic link at the end of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// As the target says, or follow it if a slash comes after it.
    Inode,
    /// Never follow it, as the call is on the entry itself.
    Entry,
}

/// Last first.
fn names(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
        .map(<[u8]>::to_vec)
}

impl Disk {
    pub(super) fn walk(
        &mut self,
        mut folder: InodeId,
        path: &[u8],
        follows: bool,
    ) -> Result<Walk, Errno> {
        let (mut rest, mut links) = (Vec::from_iter(names(path)), 0);
        let mut wants_a_folder = path.ends_with(b"/");
        loop {
            let name = rest.pop().unwrap_or_default();
            if !self.inodes[folder].is_a_folder() {
                return Err(Errno::NotAFolder);
            }
            self.permits(folder, EXECUTE)?;
            let found = match &name[..] {
                b"" | b"." => Some(folder),
                b".." => Some(self.inodes[folder].parent),
                _ if name.len() > LONGEST_NAME => return Err(Errno::NameTooLong),
                _ => self.look_up(folder, &name)?,
            };
            match found.map(|inode| &self.inodes[inode].kind) {
                Some(Kind::Link(_)) if links == MOST_LINKS => return Err(Errno::Loop),
                Some(Kind::Link(to)) if follows || !rest.is_empty() => {
                    links += 1;
                    wants_a_folder |= rest.is_empty() && to.ends_with(b"/");
                    rest.extend(names(to));
                    if to.starts_with(b"/") {
                        folder = self.root()?;
                    }
                }
                _ if rest.is_empty() => {
                    return Ok(Walk {
                        folder,
                        name,
                        found,
                        wants_a_folder,
                    });
                }
                _ => folder = found.ok_or(Errno::NoEntry)?,
            }
        }
    }

    /// The inode at the end of a walk, which must be there.
    pub(super) fn arrive(&self, machine: &mut Machine, walk: &Walk) -> Result<InodeId, Errno> {
        match walk.found {
            Some(inode) if walk.wants_a_folder && !self.inodes[inode].is_a_folder() => {
                Err(Errno::NotAFolder)
            }
            Some(inode) => Ok(inode),
            None => {
                // A search of the PATH tells a reader nothing either.
                let is_telling = || {
                    !SYSTEM_FOLDERS.contains(&self.top_folder(walk.folder))
                        && !self.shown(walk.folder).ends_with("bin")
                };
                if machine.record().is_detailed && is_telling() {
                    self.log(machine, || {
                        format!("finds no {}", self.shown_in(walk.folder, &walk.name))
                    });
                }
                Err(Errno::NoEntry)
            }
        }
    }
}

impl Kernel {
    pub(super) fn current_folder(&mut self, machine: &Machine) -> Result<InodeId, Errno> {
        if let Some(folder) = self.processes.current(machine).folder {
            return Ok(folder);
        }
        let (root, real) = (self.disk.root()?, std::env::current_dir()?);
        let walk = self
            .disk
            .walk(root, real.as_os_str().as_encoded_bytes(), true)?;
        self.processes.current(machine).folder = walk.found;
        walk.found.ok_or(Errno::NoEntry)
    }

    pub(super) fn change_folder(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
    ) -> Result<(), Errno> {
        let folder = self.find(machine, target)?;
        if !self.disk.inodes[folder].is_a_folder() {
            return Err(Errno::NotAFolder);
        }
        self.disk.permits(folder, EXECUTE)?;
        self.processes.current(machine).folder = Some(folder);
        Ok(())
    }

    pub(super) fn walk(
        &mut self,
        machine: &Machine,
        target: Target<'_>,
        ending: Ending,
    ) -> Result<Walk, Errno> {
        let Target::Path {
            folder,
            path,
            follows,
        } = target
        else {
            return Err(Errno::Invalid);
        };
        let start = match (path, folder) {
            (b"", _) => return Err(Errno::NoEntry),
            _ if path.len() > LONGEST_PATH => return Err(Errno::NameTooLong),
            ([b'/', ..], _) => self.disk.root()?,
            (_, Some(fd)) => {
                self.opened(self.files.find(fd)?)
                    .map_err(|_| Errno::NotAFolder)?
                    .inode
            }
            (_, None) => self.current_folder(machine)?,
        };
        self.disk.walk(
            start,
            path,
            ending == Ending::Inode && (follows || path.ends_with(b"/")),
        )
    }

    pub(super) fn find(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
    ) -> Result<InodeId, Errno> {
        if let Target::Open(fd) = target {
            return Ok(self
                .opened(self.files.find(fd)?)
                .map_err(|_| Errno::Invalid)?
                .inode);
        }
        let walk = self.walk(machine, target, Ending::Inode)?;
        self.disk.arrive(machine, &walk)
    }
}
