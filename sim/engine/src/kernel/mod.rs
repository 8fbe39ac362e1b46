//! The simulated kernel: descriptors, sockets, epoll, futex queues and names.
//!
//! A new system call is a variant of `Call` and an override in `lastorders-os`, and an arm of
//! [`Kernel::call`] here.

mod calls;
mod connection;
mod datagram;
mod describe;
mod epoll;
mod files;
mod futex;
mod listener;
mod names;
mod network;
mod options;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use std::collections::BTreeMap;
use std::task::Waker;

pub(crate) use self::calls::Outcome;
use self::connection::Connection;
use self::datagram::Datagram;
use self::files::Files;
use self::futex::Futexes;
use self::names::Names;
pub(crate) use self::names::address_of;
pub use self::network::Misconduct;
use self::network::Network;
use crate::sched::Scheduler;
use crate::trace::{ActorId, CaveatKind, Event, EventKind, Millis, NodeId, Point, Record, TaskId};

/// Who is calling, and what the kernel may ask of the rest of the run.
pub(crate) struct Caller<'a> {
    pub(crate) scheduler: &'a mut Scheduler,
    pub(crate) record: &'a mut Record,
    pub(crate) task: TaskId,
}

impl Caller<'_> {
    fn now(&self) -> Millis {
        self.scheduler.clock.now
    }

    fn node(&self) -> NodeId {
        self.record.tasks[self.task].node
    }

    fn host(&self) -> NodeId {
        self.record.host_of(self.task)
    }

    fn decide(&mut self, point: Point, hint: u32) -> u32 {
        self.scheduler.decide(self.record, self.task, point, hint)
    }

    fn log(&mut self, kind: EventKind, text: impl FnOnce() -> String) -> Option<&mut Event> {
        self.record
            .log(self.scheduler.clock.now, self.task, kind, |_| text())
    }

    fn caveat(&mut self, kind: CaveatKind, about: impl ToString) {
        self.record.caveat(kind, self.task, &about.to_string());
    }
}

/// One wait of one actor. It is stale once that actor has had another turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sleeper {
    pub(crate) actor: ActorId,
    pub(crate) turn: u32,
}

/// What a call leaves for its caller to do.
pub(crate) enum Wakeup {
    Sleeper(Sleeper),
    /// The lane's I/O driver has events to hand out.
    Lane(ActorId),
    Wake(Waker),
    /// Only to be dropped, which is foreign code too.
    Discard(Waker),
}

pub(crate) struct Kernel {
    pub(crate) wakeups: Vec<Wakeup>,
    pub(crate) futexes: Futexes,
    pub(crate) names: Names,
    files: Files,
    connections: Vec<Connection>,
    /// By the number of their delivery.
    datagrams: BTreeMap<u64, Datagram>,
    network: Network,
}

impl Kernel {
    /// `serial` keeps the descriptors of runs in one process apart. With `is_one_machine`, sockets
    /// behave as on loopback: large buffers, and nothing split or lost.
    pub(crate) fn new(serial: u8, is_one_machine: bool) -> Self {
        Self {
            wakeups: Vec::new(),
            futexes: Futexes::default(),
            names: Names::default(),
            files: Files::new(serial),
            connections: Vec::new(),
            datagrams: BTreeMap::new(),
            network: Network::new(is_one_machine),
        }
    }
}
