//! Opening and closing files, and listing folders.

use lastorders_os::{Entry, Errno, Fd, Opening, Target};

use super::power::Edit;
use super::tree::{InodeId, Kind, Slot};
use super::walk::Ending;
use super::{FOLDER, Kernel, READ, REGULAR, TYPE, WRITE};
use crate::kernel::files::{Body, FileId};
use crate::machine::Machine;
use crate::trace::{Rng, fold};

// Linux's numbers for the devices that are simulated.
pub(super) const NULL: u64 = 0x103;
pub(super) const ZERO: u64 = 0x105;
pub(super) const FULL: u64 = 0x107;
pub(super) const RANDOM: [u64; 2] = [0x108, 0x109];
const TERMINAL: u64 = 0x500;

pub(in crate::kernel) struct Opened {
    pub(super) inode: InodeId,
    pub(in crate::kernel) how: Opening,
    /// In a folder, the number of the next entry.
    pub(super) offset: u64,
    /// A folder's entries, as they were when its listing began.
    listing: Vec<Entry>,
}

impl Opened {
    /// Its inode, unless it is only a path.
    pub(super) fn usable(&self) -> Result<InodeId, Errno> {
        if self.how.is_only_a_path {
            Err(Errno::BadDescriptor)
        } else {
            Ok(self.inode)
        }
    }
}

impl Kernel {
    pub(super) fn opened(&self, file: FileId) -> Result<&Opened, Errno> {
        match &self.files.all[file].body {
            Body::Disk(opened) => Ok(opened),
            _ => Err(Errno::CannotSeek),
        }
    }

    pub(super) fn opened_mut(&mut self, file: FileId) -> Result<&mut Opened, Errno> {
        match &mut self.files.all[file].body {
            Body::Disk(opened) => Ok(opened),
            _ => Err(Errno::CannotSeek),
        }
    }

    /// Whether it is open, as a socket, a pipe or the like.
    pub(super) fn is_off_disk(&self, fd: Fd) -> bool {
        self.files
            .find(fd)
            .is_ok_and(|file| self.opened(file).is_err())
    }

    /// Whether it is a plain file or a folder, and not a device.
    pub(in crate::kernel) fn is_on_disk(&self, fd: Fd) -> bool {
        let opened = self.files.find(fd).and_then(|file| self.opened(file));
        opened.is_ok_and(|opened| !matches!(self.disk.inodes[opened.inode].kind, Kind::Device))
    }

    fn add_opened(
        &mut self,
        machine: &Machine,
        inode: InodeId,
        how: Opening,
        offset: u64,
    ) -> Result<Fd, Errno> {
        self.disk.inodes[inode].users += 1;
        let opened = Opened {
            inode,
            how,
            offset,
            listing: Vec::new(),
        };
        let file = self.files.add(
            Body::Disk(Box::new(opened)),
            machine.current_node(),
            how.nonblocking,
        );
        self.files.open(file)
    }

    pub(in crate::kernel) fn close_opened(&mut self, file: FileId, opened: &Opened) {
        self.drop_locks_of_file(opened.inode, file);
        self.disk.let_go(opened.inode);
    }

    /// `progress` is for a named pipe, which may have to wait for its other end.
    pub(super) fn open(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        how: Opening,
        mode: u32,
        progress: &mut usize,
    ) -> Result<Fd, Errno> {
        let mode = REGULAR | mode & 0o7777 & !self.processes.current(machine).mask;
        let inode = match target {
            Target::Open(fd) if self.is_off_disk(fd) => {
                return self.files.open(self.files.find(fd)?);
            }
            _ if how.is_nameless => {
                let folder = self.find(machine, target)?;
                self.may_add_to(machine, folder)?;
                let inode = self
                    .disk
                    .create(folder, b"(a file with no name)", mode, None);
                return self.add_opened(machine, inode, how, 0);
            }
            Target::Path { path, .. } if how.creates => {
                let ending = if path.ends_with(b"/") {
                    Ending::Entry
                } else {
                    Ending::Inode
                };
                let walk = self.walk(machine, target, ending)?;
                match walk.found {
                    _ if walk.wants_a_folder && !walk.is_relative() => {
                        return Err(Errno::IsAFolder);
                    }
                    Some(_) if how.is_exclusive => return Err(Errno::Exists),
                    Some(inode) => inode,
                    None => {
                        let inode = self.add_entry(machine, &walk, mode, None)?;
                        return self.add_opened(machine, inode, how, 0);
                    }
                }
            }
            _ => self.find(machine, target)?,
        };
        self.open_existing(machine, inode, how, progress)
    }

    fn open_existing(
        &mut self,
        machine: &mut Machine,
        id: InodeId,
        how: Opening,
        progress: &mut usize,
    ) -> Result<Fd, Errno> {
        let (inode, changes) = (&self.disk.inodes[id], how.writes || how.truncates);
        match inode.kind {
            Kind::Folder(_) if changes || how.creates => return Err(Errno::IsAFolder),
            Kind::Folder(_) => {}
            _ if how.wants_a_folder => return Err(Errno::NotAFolder),
            Kind::Link(_) if !how.is_only_a_path => return Err(Errno::Loop),
            _ => {}
        }
        self.disk.permits(
            id,
            if how.reads { READ } else { 0 } | if changes { WRITE } else { 0 },
        )?;
        let device = inode.status.special_device;
        match inode.kind {
            _ if how.is_only_a_path => {}
            Kind::Socket => return Err(Errno::NoDevice),
            Kind::Pipe(_) => return self.open_named_pipe(machine, id, how, progress),
            Kind::Device if device == TERMINAL => return Err(Errno::NoDevice),
            Kind::Device if ![NULL, ZERO, FULL].contains(&device) && !RANDOM.contains(&device) => {
                return Err(self.refuse(format!("the device {}", self.disk.shown(id))));
            }
            Kind::File(_) if changes && matches!(self.disk.top_folder(id), b"proc" | b"sys") => {
                return Err(self.refuse(format!(
                    "a setting of the real kernel, {}",
                    self.disk.shown(id)
                )));
            }
            Kind::File(_) if how.truncates => self.edit(machine, id, Edit::Resize(0))?,
            _ => {}
        }
        self.add_opened(machine, id, how, 0)
    }

    /// While it waits for the other end, `progress` holds its descriptor and that end's count so far.
    fn open_named_pipe(
        &mut self,
        machine: &Machine,
        id: InodeId,
        how: Opening,
        progress: &mut usize,
    ) -> Result<Fd, Errno> {
        let pipe = match self.disk.inodes[id].kind {
            Kind::Pipe(Some(pipe)) => pipe,
            _ => self.add_pipe(),
        };
        self.disk.inodes[id].kind = Kind::Pipe(Some(pipe));
        let has_partner = self.pipes[pipe].has_partner(how.reads) || how.reads && how.writes;
        let openings = self.pipes[pipe].openings[usize::from(how.reads)] + 1;
        if *progress > 0 {
            let is_met = *progress >> 32 != openings;
            return is_met
                .then_some(Fd(*progress as i32))
                .ok_or(Errno::WouldBlock);
        }
        if how.nonblocking && !how.reads && !has_partner {
            return Err(Errno::NoDevice);
        }
        let fd = self.open_pipe(machine, pipe, [how.reads, how.writes], how.nonblocking)?;
        self.wake_waiters();
        if has_partner || how.nonblocking {
            return Ok(fd);
        }
        *progress = openings << 32 | fd.0 as usize;
        Err(Errno::WouldBlock)
    }

    pub(super) fn open_anonymous(&mut self, machine: &Machine) -> Result<Fd, Errno> {
        let root = self.disk.root()?;
        let inode = self
            .disk
            .create(root, b"(a file in memory)", REGULAR | 0o777, None);
        let how = Opening {
            reads: true,
            writes: true,
            ..Opening::default()
        };
        self.add_opened(machine, inode, how, 0)
    }

    pub(super) fn adopt(
        &mut self,
        machine: &Machine,
        real: Fd,
        how: Opening,
        offset: u64,
    ) -> Result<Fd, Errno> {
        if let Some(&known) = self.disk.adopted.get(&real) {
            return Ok(known);
        }
        let (root, link) = (self.disk.root()?, format!("/proc/self/fd/{}", real.0));
        let path = std::fs::read_link(&link)?;
        let named = self
            .disk
            .walk(root, path.as_os_str().as_encoded_bytes(), true);
        let inode = match named.ok().and_then(|walk| walk.found) {
            Some(inode) => inode,
            None => self.disk.read_nameless(link.into())?,
        };
        let fd = self.add_opened(machine, inode, how, offset)?;
        self.disk.adopted.insert(real, fd);
        Ok(fd)
    }

    /// A real descriptor is being closed.
    pub(in crate::kernel) fn disown(&mut self, machine: &mut Machine, real: Fd) {
        if let Some(fd) = self.disk.adopted.remove(&real) {
            let _ = self.close(machine, fd);
        }
    }

    /// The order differs from run to run, as it does between machines.
    fn listing(&mut self, machine: &Machine, id: InodeId) -> Result<Vec<Entry>, Errno> {
        let dots = [(&b"."[..], id), (b"..", self.disk.inodes[id].parent)];
        let mut slots = Vec::from(dots.map(|(name, inode)| (name.to_vec(), Slot::Known(inode))));
        slots.extend(
            self.disk
                .entries(id)?
                .map(|(name, slot)| (name.clone(), slot)),
        );
        let mut rng = Rng::new(fold(machine.record().plan.entropy, slots.len() as u64));
        for last in (1..slots.len()).rev() {
            slots.swap(last, rng.below(last as u64 + 1) as usize);
        }
        let entry = |((name, slot), next)| {
            let (inode, kind) = match slot {
                Slot::Known(id) => (
                    self.disk.inodes[id].status.inode,
                    self.disk.inodes[id].status.mode & TYPE,
                ),
                Slot::Unread(inode, kind) => (inode, kind),
                Slot::Absent => (0, FOLDER),
            };
            Entry {
                name,
                inode,
                kind,
                next,
            }
        };
        Ok(slots.into_iter().zip(1..).map(entry).collect())
    }

    pub(super) fn list(
        &mut self,
        machine: &mut Machine,
        fd: Fd,
        mut room: usize,
    ) -> Result<Vec<Entry>, Errno> {
        let file = self.files.find(fd)?;
        let opened = self.opened(file).map_err(|_| Errno::NotAFolder)?;
        let id = opened.usable()?;
        if opened.offset == 0 {
            self.opened_mut(file)?.listing = self.listing(machine, id)?;
            self.disk
                .log(machine, || format!("lists {}", self.disk.shown(id)));
        }
        let opened = self.opened_mut(file)?;
        let rest = opened
            .listing
            .get(opened.offset as usize..)
            .unwrap_or_default();
        let fits = |entry: &&Entry| {
            room.checked_sub(entry.size())
                .map(|left| room = left)
                .is_some()
        };
        let entries = Vec::from_iter(rest.iter().take_while(fits).cloned());
        if entries.is_empty() && !rest.is_empty() {
            return Err(Errno::Invalid);
        }
        opened.offset += entries.len() as u64;
        Ok(entries)
    }
}
