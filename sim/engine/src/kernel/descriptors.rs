//! A table of descriptors for each process.

use std::collections::BTreeMap;
use std::ops::Range;

use lastorders_os::{Errno, Fd};

use super::files::FileId;
use crate::trace::ProcessId;

/// A high descriptor has its run's serial above these bits. Those are never used twice.
const INDEX_BITS: u32 = 22;
const MAX_HIGH: i32 = (1 << INDEX_BITS) - 2;
/// A child's numbers stay below this, as under a usual limit on open files.
const CHILD_LIMIT: i32 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub(super) file: FileId,
    pub(super) closes_on_exec: bool,
}

#[derive(Clone, Default)]
struct Table {
    open: BTreeMap<i32, Descriptor>,
    /// No number below this is free.
    lowest_free: i32,
}

pub(super) struct Descriptors {
    /// The run's own process has low numbers while there are any, and then high ones.
    low: Range<i32>,
    high: Range<i32>,
    tables: Vec<Table>,
    /// Whose table is meant.
    process: ProcessId,
}

impl Descriptors {
    pub(super) fn new(serial: u8) -> Self {
        let first = Fd::FIRST | i32::from(serial) << INDEX_BITS;
        Self {
            low: lastorders_os::low_descriptors(),
            high: first..first,
            tables: vec![Table::default()],
            process: 0,
        }
    }

    /// Returns whose table was meant before.
    pub(super) fn select(&mut self, process: ProcessId) -> ProcessId {
        std::mem::replace(&mut self.process, process)
    }

    pub(super) fn selected(&self) -> ProcessId {
        self.process
    }

    /// Gives the next process a copy of the table.
    pub(super) fn fork(&mut self) {
        let open = self.tables[self.process].open.clone();
        self.tables.push(Table {
            open,
            lowest_free: 0,
        });
    }

    pub(super) fn of(&self, process: ProcessId) -> impl Iterator<Item = (Fd, Descriptor)> {
        self.tables[process]
            .open
            .iter()
            .map(|(&fd, &open)| (Fd(fd), open))
    }

    /// A descriptor from another run finds its network down.
    pub(super) fn get(&self, fd: Fd) -> Result<Descriptor, Errno> {
        let is_foreign = fd.0 >= Fd::FIRST && !self.high.contains(&fd.0);
        let missing = if is_foreign {
            Errno::NetworkDown
        } else {
            Errno::BadDescriptor
        };
        self.tables[self.process]
            .open
            .get(&fd.0)
            .copied()
            .ok_or(missing)
    }

    pub(super) fn free_number(&mut self, lowest: i32) -> Result<Fd, Errno> {
        let numbers = if self.process == 0 {
            self.low.clone()
        } else {
            0..CHILD_LIMIT
        };
        let table = &mut self.tables[self.process];
        let start = table.lowest_free.max(numbers.start);
        let free = (start.max(lowest)..numbers.end).find(|fd| !table.open.contains_key(fd));
        if lowest <= start {
            table.lowest_free = free.unwrap_or(numbers.end);
        }
        match free {
            Some(fd) => Ok(Fd(fd)),
            None if self.process > 0 || self.high.len() as i32 == MAX_HIGH => {
                Err(Errno::TooManyFiles)
            }
            None => {
                self.high.end += 1;
                Ok(Fd(self.high.end - 1))
            }
        }
    }

    pub(super) fn set(&mut self, fd: Fd, descriptor: Descriptor) {
        self.tables[self.process].open.insert(fd.0, descriptor);
    }

    pub(super) fn remove(&mut self, fd: Fd) {
        let table = &mut self.tables[self.process];
        table.open.remove(&fd.0);
        table.lowest_free = table.lowest_free.min(fd.0);
    }
}
