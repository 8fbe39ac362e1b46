//! The simulated kernel: descriptors, sockets, epoll, and names.
//!
//! A new system call is a variant of `Call` and an override in `lastorders-os`, and an arm of
//! [`Kernel::call`] here.

mod calls;
mod connection;
mod datagram;
mod describe;
mod epoll;
mod files;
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
use self::names::Names;
pub(crate) use self::names::address_of;
pub use self::network::Misconduct;
use self::network::Network;
use crate::machine::{Machine, Sleeper};
use crate::trace::{ActorId, Object, Operation};

/// What a call leaves to be done once it is over. A waker is woken, or else only dropped.
enum Wakeup {
    Sleeper(Sleeper),
    /// The lane's I/O driver has events to hand out.
    Lane(ActorId),
    Waker(Waker, bool),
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
        }
    }

    /// Tells the machine what the calls since the last time have touched, and whom they have woken.
    /// Wakers are foreign code, so they go to `outbox`, each with whether to wake it.
    pub(crate) fn report_to(&mut self, machine: &mut Machine, outbox: &mut Vec<(Waker, bool)>) {
        for object in self.touched.drain(..) {
            machine.touch(object, Operation::Write);
        }
        for wakeup in self.wakeups.drain(..) {
            match wakeup {
                Wakeup::Sleeper(sleeper) => machine.rouse(sleeper),
                Wakeup::Lane(lane) => machine.serve_lane(lane),
                Wakeup::Waker(waker, wakes) => outbox.push((waker, wakes)),
            }
        }
    }
}
