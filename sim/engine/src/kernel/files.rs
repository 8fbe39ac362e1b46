//! Descriptors, the open files behind them, and who is waiting on each.

use std::task::Waker;

use lastorders_os::{Errno, Fd, Readiness};

use super::epoll::Epoll;
use super::socket::{Socket, State};
use super::{Kernel, Wakeup};
use crate::machine::{Machine, Sleeper};
use crate::trace::{NodeId, Object};

/// A descriptor's number has its run's serial above these bits. Numbers are never used twice.
const INDEX_BITS: u32 = 22;
const MAX_DESCRIPTORS: usize = (1 << INDEX_BITS) - 2;

pub(super) type FileId = usize;

pub(super) enum Body {
    Socket(Box<Socket>),
    Epoll(Box<Epoll>),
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
    first: i32,
    descriptors: Vec<Option<FileId>>,
    pub(super) all: Vec<File>,
    pub(super) signal_pipe: Option<FileId>,
}

impl Files {
    pub(super) fn new(serial: u8) -> Self {
        Self {
            first: Fd::FIRST | i32::from(serial) << INDEX_BITS,
            descriptors: Vec::new(),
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
        if self.descriptors.len() == MAX_DESCRIPTORS {
            return Err(Errno::TooManyFiles);
        }
        self.all[file].descriptors += 1;
        self.descriptors.push(Some(file));
        Ok(Fd(self.first + self.descriptors.len() as i32 - 1))
    }

    /// A descriptor from another run finds its network down.
    pub(super) fn find(&self, fd: Fd) -> Result<FileId, Errno> {
        let index = usize::try_from(fd.0.wrapping_sub(self.first)).ok();
        let known = index.and_then(|index| self.descriptors.get(index));
        known.ok_or(Errno::NetworkDown)?.ok_or(Errno::BadDescriptor)
    }
}

impl Kernel {
    pub(crate) fn close(&mut self, machine: &mut Machine, fd: Fd) -> Result<(), Errno> {
        let file = match self.files.find(fd) {
            Err(Errno::NetworkDown) => return Ok(()),
            found => found?,
        };
        self.files.descriptors[(fd.0 - self.files.first) as usize] = None;
        self.files.all[file].descriptors -= 1;
        if self.files.all[file].descriptors == 0 && self.files.signal_pipe != Some(file) {
            self.release(machine, file);
        }
        Ok(())
    }

    pub(super) fn release(&mut self, machine: &mut Machine, file: FileId) {
        let wakers = std::mem::take(&mut self.files.all[file].wakers);
        self.wakeups.extend(
            wakers
                .into_iter()
                .map(|(_, waker)| Wakeup::Waker(waker, false)),
        );
        for (epoll, fd) in std::mem::take(&mut self.files.all[file].epolls) {
            self.forget_interest(epoll, fd);
        }
        if let Body::Socket(socket) = std::mem::replace(&mut self.files.all[file].body, Body::Gone)
        {
            self.close_socket(machine, file, *socket);
        }
    }

    pub(super) fn readiness(&self, file: FileId) -> Readiness {
        match &self.files.all[file].body {
            Body::Socket(socket) => self.socket_readiness(file, socket),
            Body::Epoll(epoll) => Readiness::READ.when(self.has_events(epoll)),
            Body::EventFd { count, .. } => Readiness::WRITE | Readiness::READ.when(*count > 0),
            Body::SignalPipe { is_set } => Readiness::READ.when(*is_set),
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
            self.raise(epoll, fd, what);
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
