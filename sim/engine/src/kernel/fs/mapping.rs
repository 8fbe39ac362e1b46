//! Files that are mapped or executed, which takes a real descriptor.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use lastorders_os::{Errno, Fd};

use super::content::{PAGE, read_at};
use super::open::ZERO;
use super::power::Edit;
use super::tree::{InodeId, Kind};
use super::{Disk, Kernel};
use crate::machine::Machine;
use crate::trace::NodeId;

/// A copy of a file in real memory. Every change is made to both, and a mapping changes only this.
pub(super) struct Mirror {
    file: File,
    path: PathBuf,
    /// Those that have mapped it.
    nodes: Vec<NodeId>,
}

impl Mirror {
    pub(super) fn read(&self, offset: u64, wanted: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; wanted];
        let size = read_at(&self.file, offset, &mut bytes)?;
        bytes.truncate(size);
        Ok(bytes)
    }

    pub(super) fn apply(&self, edit: &Edit<'_>) -> io::Result<()> {
        match edit {
            Edit::Write(offset, bytes) => {
                (&self.file).seek(SeekFrom::Start(*offset))?;
                (&self.file).write_all(bytes)
            }
            Edit::Resize(length) => self.file.set_len(*length),
        }
    }
}

impl Disk {
    pub(super) fn mapped_at(&self, address: usize) -> Option<InodeId> {
        let mapping = self
            .mappings
            .iter()
            .rfind(|(addresses, _)| addresses.contains(&address));
        mapping.map(|&(_, inode)| inode)
    }

    fn mirror(&mut self, id: InodeId) -> Result<Mirror, Errno> {
        let (file, path) = lastorders_os::memory_file()?;
        let mirror = Mirror {
            file,
            path,
            nodes: Vec::new(),
        };
        mirror.apply(&Edit::Resize(self.length(id)))?;
        for page in Vec::from_iter(self.regular(id)?.content.stored_pages()) {
            let bytes = self.read_bytes(id, page * PAGE, PAGE as usize)?;
            mirror.apply(&Edit::Write(page * PAGE, bytes.into()))?;
        }
        Ok(mirror)
    }

    /// Takes what has been stored through a mapping for writes by `node`, one for each page.
    pub(super) fn absorb(
        &mut self,
        machine: &Machine,
        id: InodeId,
        node: NodeId,
    ) -> Result<(), Errno> {
        let Some(mirror) = self.regular(id)?.mirror.take() else {
            return Ok(());
        };
        for offset in (0..self.length(id)).step_by(PAGE as usize) {
            let bytes = mirror.read(offset, PAGE as usize)?;
            if bytes != self.read_bytes(id, offset, PAGE as usize)? {
                self.change_as(machine, node, id, Edit::Write(offset, bytes.into()))?;
            }
        }
        self.regular(id)?.mirror = Some(mirror);
        Ok(())
    }

    /// Cuts a node that has died off from the files that only it has mapped.
    pub(super) fn unmap_all_of(&mut self, machine: &Machine, node: NodeId) -> Result<(), Errno> {
        for id in 0..self.inodes.len() {
            let Kind::File(file) = &mut self.inodes[id].kind else {
                continue;
            };
            let Some(mirror) = file
                .mirror
                .as_mut()
                .filter(|mirror| mirror.nodes.contains(&node))
            else {
                continue;
            };
            mirror.nodes.retain(|&other| other != node);
            let is_unmapped = mirror.nodes.is_empty();
            self.absorb(machine, id, node)?;
            self.regular(id)?.mirror.take_if(|_| is_unmapped);
        }
        Ok(())
    }
}

impl Kernel {
    pub(super) fn backing(
        &mut self,
        machine: &Machine,
        fd: Fd,
        is_shared: bool,
        writes: bool,
    ) -> Result<Vec<u8>, Errno> {
        let opened = self
            .opened(self.files.find(fd)?)
            .map_err(|_| Errno::WrongDevice)?;
        let (id, how) = (opened.usable()?, opened.how);
        if !how.reads || writes && !how.writes {
            return Err(Errno::Denied);
        }
        let file = match &self.disk.inodes[id].kind {
            Kind::Device if self.disk.inodes[id].status.special_device == ZERO => {
                return Ok(b"/dev/zero".into());
            }
            Kind::File(file) => file,
            _ => return Err(Errno::WrongDevice),
        };
        let may_write = is_shared && how.writes;
        if let Some(real) = file
            .content
            .unchanged()
            .filter(|_| !may_write && file.mirror.is_none())
        {
            return Ok(real.as_os_str().as_encoded_bytes().to_vec());
        }
        let size = file.content.stored_bytes();
        let mut mirror = match self.disk.regular(id)?.mirror.take() {
            Some(mirror) => mirror,
            None => self.check_limit(size).and_then(|()| self.disk.mirror(id))?,
        };
        if !mirror.nodes.contains(&machine.current_node()) {
            mirror.nodes.push(machine.current_node());
        }
        let path = mirror.path.as_os_str().as_encoded_bytes().to_vec();
        self.disk.regular(id)?.mirror = Some(mirror);
        Ok(path)
    }
}
