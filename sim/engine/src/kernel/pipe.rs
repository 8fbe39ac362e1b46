//! Pipes, with and without a name.

use std::collections::VecDeque;

use lastorders_os::{Errno, Fd, Readiness, Sink};

use super::Kernel;
use super::files::{Body, FileId};
use crate::machine::Machine;
use crate::trace::{LineKind, Record, TaskId};

/// A write of no more than this is never split.
const PAGE: usize = 4_096;
const DEFAULT_CAPACITY: usize = 64 << 10;
const LARGEST_CAPACITY: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct PipeEnd {
    pub(super) pipe: usize,
    pub(super) reads: bool,
    pub(super) writes: bool,
    /// The task that last used it, for a report.
    pub(super) user: TaskId,
}

pub(super) struct Pipe {
    bytes: VecDeque<u8>,
    capacity: usize,
    ends: Vec<FileId>,
    readers: u32,
    writers: u32,
    /// How often it has been opened to read, and to write.
    pub(super) openings: [usize; 2],
}

impl Pipe {
    pub(super) fn unread(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it is open for what an end that `reads` needs.
    pub(super) fn has_partner(&self, reads: bool) -> bool {
        if reads {
            self.writers > 0
        } else {
            self.readers > 0
        }
    }

    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.bytes.len())
    }
}

impl Kernel {
    pub(super) fn add_pipe(&mut self) -> usize {
        self.pipes.push(Pipe {
            bytes: VecDeque::new(),
            capacity: DEFAULT_CAPACITY,
            ends: Vec::new(),
            readers: 0,
            writers: 0,
            openings: [0; 2],
        });
        self.pipes.len() - 1
    }

    pub(super) fn open_pipe(
        &mut self,
        machine: &Machine,
        pipe: usize,
        [reads, writes]: [bool; 2],
        nonblocking: bool,
    ) -> Result<Fd, Errno> {
        let end = PipeEnd {
            pipe,
            reads,
            writes,
            user: machine.current(),
        };
        let file = self
            .files
            .add(Body::Pipe(end), machine.current_node(), nonblocking);
        let pipe = &mut self.pipes[pipe];
        pipe.ends.push(file);
        pipe.readers += u32::from(reads);
        pipe.writers += u32::from(writes);
        pipe.openings[0] += usize::from(reads);
        pipe.openings[1] += usize::from(writes);
        self.touch(file);
        self.files.open(file)
    }

    pub(super) fn close_pipe(&mut self, file: FileId, end: PipeEnd) {
        let pipe = &mut self.pipes[end.pipe];
        pipe.ends.retain(|&other| other != file);
        pipe.readers -= u32::from(end.reads);
        pipe.writers -= u32::from(end.writes);
        if pipe.ends.is_empty() {
            pipe.bytes = VecDeque::new();
        } else if pipe.readers == 0 || pipe.writers == 0 {
            self.notify_pipe(end.pipe, Readiness::ALL);
        }
    }

    fn notify_pipe(&mut self, pipe: usize, what: Readiness) {
        for index in 0..self.pipes[pipe].ends.len() {
            self.notify(self.pipes[pipe].ends[index], what);
        }
    }

    pub(super) fn pipe_readiness(&self, end: PipeEnd) -> Readiness {
        let pipe = &self.pipes[end.pipe];
        Readiness::READ.when(end.reads && !pipe.bytes.is_empty())
            | Readiness::HANG_UP.when(end.reads && pipe.writers == 0 && pipe.openings[1] > 0)
            | Readiness::WRITE.when(end.writes && pipe.room() >= PAGE)
            | Readiness::ERROR.when(end.writes && pipe.readers == 0)
    }

    pub(super) fn read_pipe(&mut self, end: PipeEnd, sink: &mut dyn Sink) -> Result<usize, Errno> {
        let pipe = &mut self.pipes[end.pipe];
        if !end.reads {
            return Err(Errno::BadDescriptor);
        }
        if pipe.bytes.is_empty() {
            return if pipe.writers == 0 {
                Ok(0)
            } else {
                Err(Errno::WouldBlock)
            };
        }
        let (size, was_full) = (sink.room().min(pipe.bytes.len()), pipe.room() < PAGE);
        let (front, back) = pipe.bytes.as_slices();
        sink.put(&front[..size.min(front.len())]);
        sink.put(&back[..size.saturating_sub(front.len())]);
        pipe.bytes.drain(..size);
        if was_full {
            self.notify_pipe(end.pipe, Readiness::WRITE);
        }
        Ok(size)
    }

    pub(super) fn write_pipe(
        &mut self,
        machine: &mut Machine,
        end: PipeEnd,
        bytes: &[u8],
    ) -> Result<usize, Errno> {
        let pipe = &mut self.pipes[end.pipe];
        let room = pipe.room();
        let size = match bytes.len() {
            _ if !end.writes => return Err(Errno::BadDescriptor),
            0 => return Ok(0),
            _ if pipe.readers == 0 => return Err(Errno::BrokenPipe),
            size if size <= room => size,
            size if size <= PAGE || room < PAGE => return Err(Errno::WouldBlock),
            _ => room / PAGE * PAGE,
        };
        pipe.bytes.extend(&bytes[..size]);
        machine.tell(LineKind::Send, || {
            format!("writes {} to a pipe", super::wire::preview(&bytes[..size]))
        });
        self.notify_pipe(end.pipe, Readiness::READ);
        Ok(size)
    }

    /// Returns how much it holds, after setting that.
    pub(super) fn size_pipe(
        &mut self,
        file: FileId,
        wanted: Option<usize>,
    ) -> Result<usize, Errno> {
        let Body::Pipe(end) = self.files.all[file].body else {
            return Err(Errno::BadDescriptor);
        };
        let pipe = &mut self.pipes[end.pipe];
        match wanted.map(|size| size.max(PAGE).next_power_of_two()) {
            Some(size) if size > LARGEST_CAPACITY => return Err(Errno::NotPermitted),
            Some(size) if size < pipe.bytes.len() => return Err(Errno::Busy),
            size => pipe.capacity = size.unwrap_or(pipe.capacity),
        }
        Ok(pipe.capacity)
    }

    /// Why `task` may be waiting on each pipe that it used last.
    pub(super) fn pipes_of(&self, record: &Record, task: TaskId) -> impl Iterator<Item = String> {
        let end_of = |file: FileId| match self.files.all[file].body {
            Body::Pipe(end) => Some(end),
            _ => None,
        };
        let own = (0..self.files.all.len())
            .filter_map(end_of)
            .filter(move |end| end.user == task);
        own.filter_map(move |end| {
            let pipe = &self.pipes[end.pipe];
            let is_partner = |file| {
                end_of(file).is_some_and(|other| other.pipe == end.pipe && other.reads != end.reads)
            };
            let holds_it = |&process: &usize| {
                self.files
                    .descriptors
                    .of(process)
                    .any(|(_, open)| is_partner(open.file))
            };
            let holder = self
                .processes
                .name(record, (0..self.processes.count()).rfind(holds_it)?);
            match end.reads {
                true => pipe
                    .bytes
                    .is_empty()
                    .then(|| format!("reading a pipe that {holder} holds open")),
                false => (pipe.room() < PAGE)
                    .then(|| format!("writing to a full pipe, which {holder} does not read")),
            }
        })
    }
}
