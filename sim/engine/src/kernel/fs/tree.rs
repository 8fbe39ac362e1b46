//! Inodes and the entries of folders, read from the real file system as they are first needed.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use lastorders_os::{self as os, Errno, Status};

use super::content::Content;
use super::locks::Held;
use super::mapping::Mirror;
use super::power::Change;
use super::{Disk, EXECUTE, FOLDER, LINK, PIPE, REGULAR, SOCKET, TYPE};
use crate::trace::{Operation, fold, hash};

pub(in crate::kernel) type InodeId = usize;

pub(super) const ROOT: InodeId = 0;
/// The run's own files are numbered from here, clear of real ones.
const FIRST_NUMBER: u64 = 1 << 48;
/// A power failure can leave folders inside one another.
const DEEPEST: usize = 4_096;

#[derive(Default)]
pub(super) struct Regular {
    pub(super) content: Content,
    /// Oldest first.
    pub(super) unsynced: VecDeque<Change>,
    pub(super) mirror: Option<Mirror>,
}

#[derive(Clone, Copy)]
pub(super) enum Slot {
    Absent,
    Known(InodeId),
    /// A listing has shown it, with this inode number and these type bits.
    Unread(u64, u32),
}

#[derive(Default)]
pub(super) struct Folder {
    real: Option<PathBuf>,
    is_listed: bool,
    entries: BTreeMap<Vec<u8>, Slot>,
}

pub(super) enum Kind {
    File(Box<Regular>),
    Folder(Folder),
    Link(Vec<u8>),
    /// With the kernel's pipe, once it has been opened.
    Pipe(Option<usize>),
    Socket,
    Device,
}

pub(super) struct Inode {
    pub(super) kind: Kind,
    /// Its size and its links are worked out when they are asked for.
    pub(super) status: Status,
    /// Where it was last given a name.
    pub(super) parent: InodeId,
    pub(super) name: Vec<u8>,
    /// What the trace knows it by, in any order of look-ups.
    pub(super) identity: u64,
    pub(super) names: u64,
    /// Open files, and unsynced changes of names, that need its bytes kept.
    pub(super) users: u32,
    /// The run has made or changed it.
    pub(super) is_changed: bool,
    pub(super) locks: Vec<Held>,
}

impl Inode {
    pub(super) fn is_a_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder(_))
    }
}

impl Disk {
    pub(super) fn root(&mut self) -> Result<InodeId, Errno> {
        if self.inodes.is_empty() {
            (self.user, self.groups) = os::credentials();
            self.read_inode(ROOT, b"", "/".into())?;
        }
        Ok(ROOT)
    }

    fn add_inode(&mut self, parent: InodeId, name: &[u8], kind: Kind, status: Status) -> InodeId {
        let folder = self.inodes.get(parent).map_or(0, |folder| folder.identity);
        self.inodes.push(Inode {
            kind,
            status,
            parent,
            name: name.to_vec(),
            identity: fold(folder, hash(name)),
            names: 0,
            users: 0,
            is_changed: false,
            locks: Vec::new(),
        });
        self.inodes.len() - 1
    }

    /// Takes in the real file at `path`.
    fn read_inode(
        &mut self,
        parent: InodeId,
        name: &[u8],
        path: PathBuf,
    ) -> Result<InodeId, Errno> {
        let status = os::real_status(&path)?;
        let key = (status.device, status.inode);
        if let Some(&known) = self.hard_links.get(&key) {
            return Ok(known);
        }
        let kind = match status.mode & TYPE {
            FOLDER => Kind::Folder(Folder {
                real: Some(path),
                ..Folder::default()
            }),
            REGULAR => Kind::File(Box::new(Regular {
                content: Content::of_real(path.into(), status.size),
                ..Regular::default()
            })),
            LINK => Kind::Link(
                std::fs::read_link(path)?
                    .into_os_string()
                    .into_encoded_bytes(),
            ),
            PIPE => Kind::Pipe(None),
            SOCKET => Kind::Socket,
            _ => Kind::Device,
        };
        let id = self.add_inode(parent, name, kind, status);
        let inode = &mut self.inodes[id];
        inode.names = if inode.is_a_folder() { 1 } else { status.links };
        if inode.names > 1 {
            inode.identity = fold(key.0, key.1);
            self.hard_links.insert(key, id);
        }
        Ok(id)
    }

    /// Takes in a real file that has been removed, and that `path` still leads to.
    pub(super) fn read_nameless(&mut self, path: PathBuf) -> Result<InodeId, Errno> {
        let id = self.create(ROOT, b"(a file with no name)", REGULAR | 0o600, None);
        let length = std::fs::metadata(&path)?.len();
        self.regular(id)?.content = Content::of_real(path.into(), length);
        Ok(id)
    }

    /// A new inode on the device of `folder`. It has no name yet.
    pub(super) fn create(
        &mut self,
        folder: InodeId,
        name: &[u8],
        mode: u32,
        link: Option<&[u8]>,
    ) -> InodeId {
        let kind = match mode & TYPE {
            FOLDER => Kind::Folder(Folder::default()),
            LINK => Kind::Link(link.unwrap_or_default().to_vec()),
            PIPE => Kind::Pipe(None),
            SOCKET => Kind::Socket,
            _ => Kind::File(Box::default()),
        };
        let status = Status {
            device: self.inodes[folder].status.device,
            inode: FIRST_NUMBER + self.inodes.len() as u64,
            mode,
            links: 2,
            user: self.user,
            group: self.groups[0],
            size: if mode & TYPE == FOLDER {
                super::content::PAGE
            } else {
                link.map_or(0, <[u8]>::len) as u64
            },
            accessed: self.now,
            modified: self.now,
            changed: self.now,
            born: self.now,
            ..Status::default()
        };
        let id = self.add_inode(folder, name, kind, status);
        self.inodes[id].is_changed = true;
        id
    }

    fn folder(&mut self, id: InodeId) -> Result<&mut Folder, Errno> {
        match &mut self.inodes[id].kind {
            Kind::Folder(folder) => Ok(folder),
            _ => Err(Errno::NotAFolder),
        }
    }

    pub(super) fn regular(&mut self, id: InodeId) -> Result<&mut Regular, Errno> {
        match &mut self.inodes[id].kind {
            Kind::File(file) => Ok(file),
            Kind::Folder(_) => Err(Errno::IsAFolder),
            _ => Err(Errno::Invalid),
        }
    }

    fn touch_name(&mut self, folder: InodeId, name: &[u8], operation: Operation) {
        if self.touched.is_some() {
            self.touch(!fold(self.inodes[folder].identity, hash(name)), operation);
        }
    }

    pub(super) fn look_up(&mut self, id: InodeId, name: &[u8]) -> Result<Option<InodeId>, Errno> {
        self.touch_name(id, name, Operation::Read);
        let folder = self.folder(id)?;
        let real = match (folder.entries.get(name), &folder.real) {
            (Some(&Slot::Known(inode)), _) => return Ok(Some(inode)),
            (Some(Slot::Absent), _) | (_, None) => return Ok(None),
            (None, _) if folder.is_listed => return Ok(None),
            (_, Some(real)) => real.join(os::real_path(name)),
        };
        let found = match self.read_inode(id, name, real) {
            Err(Errno::NoEntry) => None,
            found => Some(found?),
        };
        self.folder(id)?
            .entries
            .insert(name.to_vec(), found.map_or(Slot::Absent, Slot::Known));
        Ok(found)
    }

    /// The names in a folder, in order.
    pub(super) fn entries(
        &mut self,
        id: InodeId,
    ) -> Result<impl Iterator<Item = (&Vec<u8>, Slot)>, Errno> {
        self.touch(self.inodes[id].identity, Operation::Read);
        let folder = self.folder(id)?;
        if let Some(real) = folder.real.as_ref().filter(|_| !folder.is_listed) {
            for entry in os::real_entries(real)? {
                folder
                    .entries
                    .entry(entry.name)
                    .or_insert(Slot::Unread(entry.inode, entry.kind));
            }
            folder.is_listed = true;
        }
        let entries = folder.entries.iter().map(|(name, &slot)| (name, slot));
        Ok(entries.filter(|(_, slot)| !matches!(slot, Slot::Absent)))
    }

    /// Makes `name` lead to `new`. It must have been looked up.
    pub(super) fn set_entry(&mut self, id: InodeId, name: &[u8], new: Option<InodeId>) {
        let Ok(folder) = self.folder(id) else { return };
        let old = match new {
            None if folder.real.is_none() => folder.entries.remove(name),
            _ => folder
                .entries
                .insert(name.to_vec(), new.map_or(Slot::Absent, Slot::Known)),
        };
        self.touch_name(id, name, Operation::Write);
        self.touch(self.inodes[id].identity, Operation::Update);
        self.stamp(id, true);
        if let Some(new) = new {
            self.count_name(id, new, 1);
            self.inodes[new].parent = id;
            self.inodes[new].name = name.to_vec();
        }
        if let Some(Slot::Known(old)) = old {
            self.count_name(id, old, -1);
            self.free_if_unused(old);
        }
    }

    fn count_name(&mut self, folder: InodeId, inode: InodeId, more: i64) {
        self.inodes[inode].names = self.inodes[inode].names.saturating_add_signed(more);
        self.stamp(inode, false);
        if self.inodes[inode].is_a_folder() {
            let links = &mut self.inodes[folder].status.links;
            *links = links.saturating_add_signed(more).max(1);
        }
    }

    /// Notes a change to an inode, and perhaps to what it holds.
    pub(super) fn stamp(&mut self, id: InodeId, is_modified: bool) {
        let inode = &mut self.inodes[id];
        inode.is_changed = true;
        inode.status.changed = self.now;
        if is_modified {
            inode.status.modified = self.now;
        }
    }

    pub(super) fn let_go(&mut self, id: InodeId) {
        self.inodes[id].users -= 1;
        self.free_if_unused(id);
    }

    fn free_if_unused(&mut self, id: InodeId) {
        if let Inode {
            names: 0,
            users: 0,
            kind: Kind::File(file),
            ..
        } = &mut self.inodes[id]
        {
            self.held_bytes -= std::mem::take(&mut **file).content.held_bytes();
        }
    }

    pub(super) fn is_named(&self, id: InodeId) -> bool {
        self.inodes[id].names > 0
    }

    /// `wanted` is some of `READ`, `WRITE` and `EXECUTE`.
    pub(super) fn permits(&self, id: InodeId, wanted: u32) -> Result<(), Errno> {
        let Status {
            mode, user, group, ..
        } = self.inodes[id].status;
        let granted = match self.user {
            0 if mode & 0o111 == 0 && mode & TYPE != FOLDER => !EXECUTE,
            0 => u32::MAX,
            own if own == user => mode >> 6,
            _ if self.groups.contains(&group) => mode >> 3,
            _ => mode,
        };
        (granted & wanted == wanted)
            .then_some(())
            .ok_or(Errno::Denied)
    }

    /// The inode, its folder, and so on up to but not including the root.
    pub(super) fn ancestry(&self, id: InodeId) -> impl Iterator<Item = InodeId> {
        let up = std::iter::successors(Some(id), |&id| Some(self.inodes[id].parent));
        up.take_while(|&id| id != ROOT).take(DEEPEST)
    }

    pub(super) fn path_of(&self, id: InodeId) -> Vec<u8> {
        let names = Vec::from_iter(self.ancestry(id).map(|id| &self.inodes[id].name));
        let path = Vec::from_iter(
            names
                .iter()
                .rev()
                .flat_map(|name| b"/".iter().chain(*name))
                .copied(),
        );
        if path.is_empty() { b"/".into() } else { path }
    }

    /// The end of its path, which is enough for a reader and the same on every machine.
    pub(super) fn shown(&self, id: InodeId) -> String {
        self.shown_in(self.inodes[id].parent, &self.inodes[id].name)
    }

    pub(super) fn shown_in(&self, folder: InodeId, name: &[u8]) -> String {
        String::from_utf8_lossy(&[&self.inodes[folder].name[..], b"/", name].concat()).into_owned()
    }

    pub(super) fn real_folder(&self, id: InodeId) -> Option<&Path> {
        match &self.inodes[id].kind {
            Kind::Folder(folder) => folder.real.as_deref(),
            _ => None,
        }
    }

    pub(super) fn nearest_real_folder(&self, id: InodeId) -> Vec<u8> {
        let real = self.ancestry(id).find_map(|id| self.real_folder(id));
        real.map_or(b"/".into(), |path| {
            path.as_os_str().as_encoded_bytes().to_vec()
        })
    }

    /// The name of the folder of the root that holds it.
    pub(super) fn top_folder(&self, id: InodeId) -> &[u8] {
        self.ancestry(id)
            .last()
            .map_or(&[], |top| &self.inodes[top].name)
    }
}
