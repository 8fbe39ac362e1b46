//! The simulated kernel: descriptors, sockets, pipes, epoll, files and processes.
//!
//! A new system call is a variant of `Call` and an arm of a decoder in `lastorders-os`, and an arm of
//! [`Kernel::call`] here.

mod calls;
mod connection;
mod datagram;
mod describe;
mod descriptors;
mod epoll;
mod files;
mod fs;
mod listener;
mod names;
mod network;
mod options;
mod pipe;
mod process;
mod service;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod timer;
mod transfer;
mod waiting;
mod wire;

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use lastorders_os::{Errno, Signal};

use self::connection::Connection;
use self::datagram::Datagram;
use self::files::{FileId, Files};
pub(crate) use self::fs::Caller;
use self::fs::Disk;
use self::names::Names;
pub(crate) use self::names::address_of;
pub use self::network::Misconduct;
use self::network::Network;
use self::pipe::Pipe;
use self::process::Processes;
use self::service::Services;
pub(crate) use self::waiting::Outcome;
use crate::machine::{Machine, Sleeper};
use crate::trace::{ActorId, Object, Operation, ProcessId};

/// What a call leaves to be done once it is over. A waker is woken, or else only dropped.
enum Wakeup {
    Sleeper(Sleeper),
    /// The lane's I/O driver has events to hand out.
    Lane(ActorId),
    Waker(Waker, bool),
    /// For the run's own process.
    Signal(Signal),
}

/// What the machine is to hand back at some later time. It keeps one as a number.
enum Delivery {
    /// What one end of a connection has sent.
    Packets(u64),
    Datagram(u64),
    Timer(FileId),
    Alarm(ProcessId),
    /// A recorded reply is due.
    Service,
}

impl Delivery {
    const KINDS: u64 = 5;

    fn of(number: u64) -> Self {
        let which = number / Self::KINDS;
        match number % Self::KINDS {
            0 => Self::Packets(which),
            1 => Self::Datagram(which),
            2 => Self::Timer(which as FileId),
            3 => Self::Alarm(which as ProcessId),
            _ => Self::Service,
        }
    }
}

impl From<Delivery> for u64 {
    fn from(delivery: Delivery) -> Self {
        let (kind, which) = match delivery {
            Delivery::Packets(end) => (0, end),
            Delivery::Datagram(number) => (1, number),
            Delivery::Timer(file) => (2, file as u64),
            Delivery::Alarm(process) => (3, process as u64),
            Delivery::Service => (4, 0),
        };
        which * Delivery::KINDS + kind
    }
}

pub(crate) struct Kernel {
    wakeups: Vec<Wakeup>,
    /// What the present call has changed or looked at.
    touched: Vec<Object>,
    names: Names,
    files: Files,
    connections: Vec<Connection>,
    /// By the number of their delivery.
    datagrams: BTreeMap<u64, Datagram>,
    network: Network,
    pipes: Vec<Pipe>,
    disk: Disk,
    processes: Processes,
    services: Services,
    /// Those that wait for a lock, a child, a signal or the other end of a named pipe.
    waiters: Vec<Sleeper>,
    /// The monotonic clock and the wall clock, as of the present call.
    clocks: [Duration; 2],
    /// What the present call has asked for that cannot be simulated.
    refusal: Option<String>,
}

impl Kernel {
    /// `serial` keeps the descriptors of runs in one process apart. With `is_one_machine`, sockets
    /// behave as on loopback: large buffers, and nothing split or lost.
    pub(crate) fn new(serial: u8, is_one_machine: bool) -> Self {
        Self {
            wakeups: Vec::new(),
            touched: Vec::new(),
            names: Names::default(),
            files: Files::new(serial),
            connections: Vec::new(),
            datagrams: BTreeMap::new(),
            network: Network::new(is_one_machine),
            pipes: Vec::new(),
            disk: Disk::default(),
            processes: Processes::default(),
            services: Services::default(),
            waiters: Vec::new(),
            clocks: Default::default(),
            refusal: None,
        }
    }

    /// Something that was in flight arrives, or a timer is due.
    pub(crate) fn deliver(&mut self, machine: &mut Machine, delivery: u64) {
        match Delivery::of(delivery) {
            Delivery::Packets(end) => self.release_packets(machine, connection::End(end)),
            Delivery::Datagram(number) => {
                if let Some(datagram) = self.datagrams.remove(&number) {
                    self.land(machine, datagram);
                }
            }
            Delivery::Timer(file) => self.expire(machine, file),
            Delivery::Alarm(process) => self.sound_alarm(machine, process),
            Delivery::Service => machine.listen_to_services(),
        }
    }

    /// Fails the present call, and with it the run.
    fn refuse(&mut self, what: String) -> Errno {
        self.refusal = Some(what);
        Errno::NotPermitted
    }

    pub(crate) fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    /// Tells the machine what the calls since the last time have touched, and whom they have woken.
    /// Wakers are foreign code, so they go to `outbox`, each with whether to wake it.
    pub(crate) fn report_to(&mut self, machine: &mut Machine, outbox: &mut Vec<(Waker, bool)>) {
        for object in self.touched.drain(..) {
            machine.touch(object, Operation::Write);
        }
        for (identity, operation) in self.disk.take_touched() {
            machine.touch(Object::Disk(identity), operation);
        }
        for wakeup in self.wakeups.drain(..) {
            match wakeup {
                Wakeup::Sleeper(sleeper) => machine.rouse(sleeper),
                Wakeup::Lane(lane) => machine.serve_lane(lane),
                Wakeup::Waker(waker, wakes) => outbox.push((waker, wakes)),
                Wakeup::Signal(signal) => machine.raise(signal),
            }
        }
    }
}
