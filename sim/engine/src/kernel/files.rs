//! The open files behind descriptors, and who is waiting on each.

use std::ops::RangeInclusive;
use std::task::Waker;

use lastorders_os::{Errno, Fd, Readiness};

use super::descriptors::{Descriptor, Descriptors};
use super::epoll::Epoll;
use super::fs::Opened;
use super::pipe::PipeEnd;
use super::socket::{Socket, State};
use super::timer::Timer;
use super::{Kernel, Wakeup};
use crate::machine::{Machine, Sleeper};
use crate::trace::{NodeId, Object, ProcessId};

/// Linux's numbers for the access modes and the status flags.
const WRITE_ONLY: i64 = 1;
const READ_WRITE: i64 = 2;
const APPEND: i64 = 0o2000;
const NONBLOCK: i64 = 0o4000;
const PATH: i64 = 0o10000000;

pub(super) type FileId = usize;

pub(super) enum Body {
    Socket(Box<Socket>),
    Epoll(Box<Epoll>),
    /// A file, a folder or a device.
    Disk(Box<Opened>),
    Pipe(PipeEnd),
    Timer(Timer),
    /// A pidfd.
    Process(ProcessId),
    /// The stdin, stdout or stderr of the run's own process. It has nothing to read.
    Console,
    EventFd {
        count: u64,
        is_semaphore: bool,
    },
    /// Stands in for the process-wide pipe through which tokio's handler reaches its runtimes.
    SignalPipe {
        is_set: bool,
    },
    /// Closed, or cut off by its node's crash.
    Gone,
}

pub(super) struct File {
    pub(super) body: Body,
    pub(super) node: NodeId,
    pub(super) nonblocking: bool,
    descriptors: u32,
    /// The epolls that watch it, each with the descriptor that it was added by.
    pub(super) epolls: Vec<(FileId, Fd)>,
    sleepers: Vec<Sleeper>,
    wakers: Vec<(Readiness, Waker)>,
}

pub(super) struct Files {
    pub(super) descriptors: Descriptors,
    pub(super) all: Vec<File>,
    pub(super) signal_pipe: Option<FileId>,
}

impl Files {
    pub(super) fn new(serial: u8) -> Self {
        Self {
            descriptors: Descriptors::new(serial),
            all: Vec::new(),
            signal_pipe: None,
        }
    }

    pub(super) fn add(&mut self, body: Body, node: NodeId, nonblocking: bool) -> FileId {
        self.all.push(File {
            body,
            node,
            nonblocking,
            descriptors: 0,
            epolls: Vec::new(),
            sleepers: Vec::new(),
            wakers: Vec::new(),
        });
        self.all.len() - 1
    }

    pub(super) fn open(&mut self, file: FileId) -> Result<Fd, Errno> {
        self.open_from(file, 0)
    }

    /// The descriptor has at least the number `lowest`.
    pub(super) fn open_from(&mut self, file: FileId, lowest: i32) -> Result<Fd, Errno> {
        let fd = self.descriptors.free_number(lowest)?;
        self.open_as(file, fd, true);
        Ok(fd)
    }

    pub(super) fn open_as(&mut self, file: FileId, fd: Fd, closes_on_exec: bool) {
        self.all[file].descriptors += 1;
        self.descriptors.set(
            fd,
            Descriptor {
                file,
                closes_on_exec,
            },
        );
    }

    pub(super) fn find(&self, fd: Fd) -> Result<FileId, Errno> {
        self.descriptors.get(fd).map(|descriptor| descriptor.file)
    }

    /// Gives the new process `child` the descriptors of the present one.
    pub(super) fn fork(&mut self, child: ProcessId) {
        self.descriptors.fork();
        for (_, descriptor) in self.descriptors.of(child) {
            self.all[descriptor.file].descriptors += 1;
        }
    }

    /// Returns whether an `exec` would have closed it before.
    pub(super) fn close_on_exec(&mut self, fd: Fd, closes: Option<bool>) -> Result<bool, Errno> {
        let old = self.descriptors.get(fd)?;
        let closes_on_exec = closes.unwrap_or(old.closes_on_exec);
        self.descriptors.set(
            fd,
            Descriptor {
                closes_on_exec,
                ..old
            },
        );
        Ok(old.closes_on_exec)
    }

    /// As `F_GETFL` gives them.
    pub(super) fn flags(&self, fd: Fd) -> Result<i64, Errno> {
        let file = &self.all[self.find(fd)?];
        let access = |reads, writes| match (reads, writes) {
            (true, true) => READ_WRITE,
            (false, true) => WRITE_ONLY,
            (_, false) => 0,
        };
        let flags = match &file.body {
            Body::Disk(opened) if opened.how.is_only_a_path => PATH,
            Body::Disk(opened) if opened.how.appends => {
                access(opened.how.reads, opened.how.writes) | APPEND
            }
            Body::Disk(opened) => access(opened.how.reads, opened.how.writes),
            Body::Pipe(end) => access(end.reads, end.writes),
            _ => READ_WRITE,
        };
        Ok(if file.nonblocking {
            flags | NONBLOCK
        } else {
            flags
        })
    }
}

impl Kernel {
    pub(crate) fn close(&mut self, machine: &mut Machine, fd: Fd) -> Result<(), Errno> {
        let file = match self.files.find(fd) {
            Err(Errno::NetworkDown) => return Ok(()),
            found => found?,
        };
        self.files.descriptors.remove(fd);
        self.files.all[file].descriptors -= 1;
        self.drop_record_locks(machine, file);
        if self.files.all[file].descriptors == 0 && self.files.signal_pipe != Some(file) {
            self.release(machine, file);
        }
        Ok(())
    }

    /// Closes those of the descriptors of `process` that `is_unwanted` accepts.
    pub(super) fn close_some(
        &mut self,
        machine: &mut Machine,
        process: ProcessId,
        is_unwanted: impl Fn(Fd, Descriptor) -> bool,
    ) {
        let before = self.files.descriptors.select(process);
        for (fd, descriptor) in Vec::from_iter(self.files.descriptors.of(process)) {
            if is_unwanted(fd, descriptor) {
                self.touch(descriptor.file);
                let _ = self.close(machine, fd);
            }
        }
        self.files.descriptors.select(before);
    }

    pub(super) fn close_range(
        &mut self,
        machine: &mut Machine,
        range: RangeInclusive<Fd>,
        at_exec: bool,
    ) -> Result<(), Errno> {
        let open = self
            .files
            .descriptors
            .of(machine.current_process())
            .map(|(fd, _)| fd);
        for fd in Vec::from_iter(open.filter(|fd| range.contains(fd))) {
            match at_exec {
                true => drop(self.files.close_on_exec(fd, Some(true))?),
                false => self.close(machine, fd)?,
            }
        }
        Ok(())
    }

    /// `dup2`.
    pub(super) fn replace(&mut self, machine: &mut Machine, from: Fd, to: Fd) -> Result<Fd, Errno> {
        let file = self.files.find(from)?;
        if to.0 < 0 {
            return Err(Errno::BadDescriptor);
        }
        let _ = self.close(machine, to);
        self.files.open_as(file, to, true);
        Ok(to)
    }

    pub(super) fn release(&mut self, machine: &mut Machine, file: FileId) {
        let wakers = std::mem::take(&mut self.files.all[file].wakers);
        self.wakeups.extend(
            wakers
                .into_iter()
                .map(|(_, waker)| Wakeup::Waker(waker, false)),
        );
        for (epoll, fd) in std::mem::take(&mut self.files.all[file].epolls) {
            self.forget_interest(epoll, (file, fd));
        }
        match std::mem::replace(&mut self.files.all[file].body, Body::Gone) {
            Body::Socket(socket) => self.close_socket(machine, file, *socket),
            Body::Disk(opened) => self.close_opened(file, &opened),
            Body::Pipe(end) => self.close_pipe(file, end),
            _ => {}
        }
    }

    pub(super) fn readiness(&self, file: FileId) -> Readiness {
        match &self.files.all[file].body {
            Body::Socket(socket) => self.socket_readiness(file, socket),
            Body::Epoll(epoll) => Readiness::READ.when(self.has_events(epoll)),
            Body::EventFd { count, .. } => Readiness::WRITE | Readiness::READ.when(*count > 0),
            Body::SignalPipe { is_set } => Readiness::READ.when(*is_set),
            Body::Disk(_) | Body::Console => Readiness::READ | Readiness::WRITE,
            Body::Pipe(end) => self.pipe_readiness(*end),
            Body::Timer(timer) => Readiness::READ.when(timer.has_expired()),
            Body::Process(process) => Readiness::READ.when(self.processes.has_ended(*process)),
            Body::Gone => Readiness::NONE,
        }
    }

    /// Notes that the present call touches `file`, whose identity in the trace this gives.
    pub(super) fn touch(&mut self, file: FileId) {
        let object = match &self.files.all[file].body {
            // Its tasks only see what it has handed out, which is memory.
            Body::Epoll(epoll) if epoll.is_a_lanes() => return,
            Body::Socket(socket) => match socket.state {
                State::Stream(end) => Object::Connection(end.connection()),
                // Whoever has the address can reach these.
                State::Fresh | State::Listening(_) | State::Datagrams(_) => Object::Names,
            },
            Body::Pipe(end) => Object::Pipe(end.pipe),
            Body::Process(_) => Object::Processes,
            _ => Object::File(file),
        };
        if self.touched.last() != Some(&object) {
            self.touched.push(object);
        }
    }

    /// Raises an edge: tells all who wait on `file` for any of `what`.
    pub(super) fn notify(&mut self, file: FileId, what: Readiness) {
        self.touch(file);
        let File {
            sleepers, wakers, ..
        } = &mut self.files.all[file];
        self.wakeups.extend(sleepers.drain(..).map(Wakeup::Sleeper));
        let woken = wakers.extract_if(.., |(interest, _)| interest.meets(what));
        self.wakeups
            .extend(woken.map(|(_, waker)| Wakeup::Waker(waker, true)));
        for index in 0..self.files.all[file].epolls.len() {
            let (epoll, fd) = self.files.all[file].epolls[index];
            self.raise(epoll, (file, fd), what);
        }
    }

    pub(super) fn sleep_on(&mut self, file: FileId, sleeper: Sleeper) {
        let sleepers = &mut self.files.all[file].sleepers;
        sleepers.retain(|earlier| earlier.actor != sleeper.actor);
        sleepers.push(sleeper);
    }

    /// Wakes `waker` when a pipe is ready.
    pub(crate) fn wake_when(&mut self, fd: Fd, interest: Readiness, waker: Waker) {
        let file = self.files.find(fd).ok();
        let Some(file) = file.filter(|&file| !self.readiness(file).meets(interest)) else {
            return self.wakeups.push(Wakeup::Waker(waker, true));
        };
        let wakers = &mut self.files.all[file].wakers;
        let replaced = wakers.extract_if(.., |(of, _)| *of == interest);
        self.wakeups
            .extend(replaced.map(|(_, old)| Wakeup::Waker(old, false)));
        wakers.push((interest, waker));
    }

    /// Every waker that is still held, for the end of the run.
    pub(crate) fn take_wakers(&mut self) -> Vec<Waker> {
        let held = self
            .files
            .all
            .iter_mut()
            .flat_map(|file| file.wakers.drain(..));
        held.map(|(_, waker)| waker).collect()
    }

    /// A new descriptor for the signal pipe.
    pub(crate) fn open_signal_pipe(&mut self) -> Result<Fd, Errno> {
        let known = self.files.signal_pipe;
        let file =
            known.unwrap_or_else(|| self.files.add(Body::SignalPipe { is_set: false }, 0, true));
        self.files.signal_pipe = Some(file);
        self.files.open(file)
    }
}
