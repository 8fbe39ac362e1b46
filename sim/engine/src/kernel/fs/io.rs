//! Reading, writing, seeking and resizing.

use std::ops::Range;

use lastorders_format::text::counted;
use lastorders_os::{Errno, Fd, Sink, Target, Whence};

use super::open::{FULL, NULL, RANDOM};
use super::power::Edit;
use super::tree::{InodeId, Kind};
use super::{Disk, Kernel, WRITE};
use crate::kernel::files::FileId;
use crate::machine::Machine;
use crate::trace::{Operation, fold};

/// A read copies this much at a time.
const BATCH_BYTES: usize = 1 << 20;
/// As on ext4.
const LONGEST_FILE: u64 = 1 << 44;

impl Disk {
    fn read_device(&mut self, entropy: u64, device: u64, wanted: usize) -> Vec<u8> {
        let mut bytes = vec![0; if device == NULL { 0 } else { wanted }];
        if RANDOM.contains(&device) {
            for chunk in bytes.chunks_mut(8) {
                self.random_words += 1;
                chunk.copy_from_slice(
                    &fold(!entropy, self.random_words).to_le_bytes()[..chunk.len()],
                );
            }
        }
        bytes
    }

    pub(super) fn read_bytes(
        &mut self,
        id: InodeId,
        offset: u64,
        wanted: usize,
    ) -> Result<Vec<u8>, Errno> {
        let Kind::File(file) = &self.inodes[id].kind else {
            return Err(Errno::IsAFolder);
        };
        Ok(match &file.mirror {
            Some(mirror) => mirror.read(offset, wanted)?,
            None => file.content.read(&mut self.real, offset, wanted)?,
        })
    }

    pub(super) fn length(&self, id: InodeId) -> u64 {
        match &self.inodes[id].kind {
            Kind::File(file) => file.content.length(),
            _ => self.inodes[id].status.size,
        }
    }
}

impl Kernel {
    /// With no offset, it uses the file's own and moves it on.
    pub(in crate::kernel) fn read_file(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        sink: &mut dyn Sink,
        at: Option<u64>,
    ) -> Result<usize, Errno> {
        let opened = self.opened(file)?;
        let (id, offset) = (opened.inode, at.unwrap_or(opened.offset));
        if !opened.how.reads {
            return Err(Errno::BadDescriptor);
        }
        let (disk, mut size) = (&mut self.disk, 0);
        loop {
            let wanted = sink.room().min(BATCH_BYTES);
            let bytes = match disk.inodes[id].kind {
                Kind::Device => disk.read_device(
                    machine.record().plan.entropy,
                    disk.inodes[id].status.special_device,
                    wanted,
                ),
                _ => disk.read_bytes(id, offset + size as u64, wanted)?,
            };
            sink.put(&bytes);
            size += bytes.len();
            if bytes.len() < BATCH_BYTES {
                break;
            }
        }
        disk.touch(disk.inodes[id].identity, Operation::Read);
        if disk.inodes[id].is_changed && (size > 0 || offset == 0) {
            disk.log(machine, || {
                format!(
                    "reads {} from {}",
                    counted(size as u64, "byte"),
                    disk.shown(id)
                )
            });
        }
        if at.is_none() {
            self.opened_mut(file)?.offset += size as u64;
        }
        Ok(size)
    }

    pub(in crate::kernel) fn write_file(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        bytes: &[u8],
        at: Option<u64>,
    ) -> Result<usize, Errno> {
        let opened = self.opened(file)?;
        let (id, how) = (opened.inode, opened.how);
        let offset = if how.appends {
            self.disk.length(id)
        } else {
            at.unwrap_or(opened.offset)
        };
        match self.disk.inodes[id].kind {
            _ if !how.writes => return Err(Errno::BadDescriptor),
            Kind::Device if self.disk.inodes[id].status.special_device == FULL => {
                return Err(Errno::NoSpace);
            }
            Kind::Device => return Ok(bytes.len()),
            _ if bytes.is_empty() => return Ok(0),
            _ => self.disk.has_room(machine, id)?,
        }
        self.edit(machine, id, Edit::Write(offset, bytes.into()))?;
        if how.syncs {
            self.disk.sync(machine, id)?;
        }
        if at.is_none() {
            self.opened_mut(file)?.offset = offset + bytes.len() as u64;
        }
        Ok(bytes.len())
    }

    pub(super) fn edit(
        &mut self,
        machine: &mut Machine,
        id: InodeId,
        edit: Edit<'_>,
    ) -> Result<(), Errno> {
        let (end, more) = match &edit {
            Edit::Write(offset, bytes) => (
                offset.saturating_add(bytes.len() as u64),
                bytes.len() as u64,
            ),
            Edit::Resize(length) => (*length, 0),
        };
        if end > LONGEST_FILE {
            return Err(Errno::FileTooLarge);
        }
        self.check_limit(more)?;
        let disk = &mut self.disk;
        disk.log(machine, || match edit {
            Edit::Write(..) => format!("writes {} to {}", counted(more, "byte"), disk.shown(id)),
            Edit::Resize(0) => format!("empties {}", disk.shown(id)),
            Edit::Resize(length) => {
                format!("resizes {} to {}", disk.shown(id), counted(length, "byte"))
            }
        });
        disk.touch(disk.inodes[id].identity, Operation::Write);
        disk.stamp(id, true);
        disk.change(machine, id, edit)
    }

    pub(super) fn truncate(
        &mut self,
        machine: &mut Machine,
        target: Target<'_>,
        length: u64,
    ) -> Result<(), Errno> {
        let id = self.find(machine, target)?;
        if let Target::Open(fd) = target
            && !self.opened(self.files.find(fd)?)?.how.writes
        {
            return Err(Errno::Invalid);
        }
        self.disk.regular(id)?;
        if matches!(target, Target::Path { .. }) {
            self.disk.permits(id, WRITE)?;
        }
        self.edit(machine, id, Edit::Resize(length))
    }

    pub(super) fn allocate(
        &mut self,
        machine: &mut Machine,
        fd: Fd,
        range: Range<u64>,
        grows: bool,
        zeroes: bool,
    ) -> Result<(), Errno> {
        let opened = self.opened(self.files.find(fd)?)?;
        let (id, length) = (opened.inode, self.disk.length(opened.inode));
        if !opened.how.writes {
            return Err(Errno::BadDescriptor);
        }
        self.disk.has_room(machine, id)?;
        if zeroes && range.start < length {
            let size = range.end.min(length) - range.start;
            self.check_limit(size)?;
            self.edit(
                machine,
                id,
                Edit::Write(range.start, vec![0; size as usize].into()),
            )?;
        }
        if grows && range.end > length {
            self.edit(machine, id, Edit::Resize(range.end))?;
        }
        Ok(())
    }

    pub(super) fn seek(&mut self, fd: Fd, by: i64, whence: Whence) -> Result<u64, Errno> {
        let file = self.files.find(fd)?;
        let opened = self.opened(file)?;
        let id = opened.usable()?;
        let length = self.disk.length(id);
        let offset = match whence {
            _ if matches!(self.disk.inodes[id].kind, Kind::Device) => Some(0),
            Whence::Start => u64::try_from(by).ok(),
            Whence::Current => opened.offset.checked_add_signed(by),
            Whence::End => length.checked_add_signed(by),
            // As on a file system that does not tell of its holes.
            Whence::Data | Whence::Hole if by as u64 >= length => return Err(Errno::NoDevice),
            Whence::Data => Some(by as u64),
            Whence::Hole => Some(length),
        };
        let offset = offset
            .filter(|&offset| offset <= LONGEST_FILE)
            .ok_or(Errno::Invalid)?;
        if whence == Whence::End {
            self.disk
                .touch(self.disk.inodes[id].identity, Operation::Read);
        }
        self.opened_mut(file)?.offset = offset;
        Ok(offset)
    }

    /// How many bytes are left to read.
    pub(in crate::kernel) fn left_in_file(&self, file: FileId) -> Result<usize, Errno> {
        let opened = self.opened(file)?;
        Ok(self
            .disk
            .length(opened.inode)
            .saturating_sub(opened.offset)
            .min(i32::MAX as u64) as usize)
    }
}
