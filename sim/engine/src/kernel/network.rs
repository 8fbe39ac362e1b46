//! What befalls whole nodes: partitions, crashes, and peers that misbehave.

use std::collections::BTreeSet;
use std::net::Shutdown;

use lastorders_os::Readiness;

use super::Kernel;
use super::files::{Body, FileId};
use super::socket::{Origin, State};
use crate::machine::Machine;
use crate::trace::{NodeId, Record};

/// Each of a stream's two buffers: small enough that a scenario can fill them.
const BUFFER_BYTES: usize = 64 << 10;
/// What Linux lets them grow to, which an existing test may rely on.
const LOOPBACK_BUFFER_BYTES: usize = 2 << 20;

/// How a node treats all of its sockets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misconduct {
    /// It shuts down their sending sides.
    HalfClose,
    /// It never reads again.
    StopReading,
    /// It never reads, writes or closes again.
    Vanish,
}

impl Misconduct {
    /// What a timeline says that the node does.
    pub fn verb(self) -> &'static str {
        match self {
            Self::HalfClose => "half-closes",
            Self::StopReading => "stops reading",
            Self::Vanish => "vanishes",
        }
    }
}

pub(super) struct Network {
    pub(super) is_one_machine: bool,
    pub(super) buffer: usize,
    /// Pairs of hosts that cannot reach each other, lower first.
    partitions: BTreeSet<(NodeId, NodeId)>,
    misconduct: BTreeSet<(NodeId, Misconduct)>,
    /// Deliveries that wait for a partition to heal.
    pub(super) held: Vec<u64>,
}

fn link(record: &Record, nodes: [NodeId; 2]) -> (NodeId, NodeId) {
    let [a, b] = nodes.map(|node| record.nodes[node].host);
    (a.min(b), a.max(b))
}

impl Network {
    pub(super) fn new(is_one_machine: bool) -> Self {
        Self {
            is_one_machine,
            buffer: if is_one_machine {
                LOOPBACK_BUFFER_BYTES
            } else {
                BUFFER_BYTES
            },
            partitions: BTreeSet::new(),
            misconduct: BTreeSet::new(),
            held: Vec::new(),
        }
    }

    pub(super) fn has_vanished(&self, node: Option<NodeId>) -> bool {
        node.is_some_and(|node| self.misconduct.contains(&(node, Misconduct::Vanish)))
    }

    pub(super) fn is_cut(
        &self,
        record: &Record,
        [a, b]: [Option<NodeId>; 2],
        is_routed: bool,
    ) -> bool {
        let is_parted = is_routed
            && a.zip(b)
                .is_some_and(|(a, b)| self.partitions.contains(&link(record, [a, b])));
        is_parted || a != b && (self.has_vanished(a) || self.has_vanished(b))
    }
}

impl Kernel {
    /// The readiness that a socket still shows, given how its node behaves.
    pub(super) fn noticed_on(&self, file: FileId) -> Readiness {
        let stops_reading = (self.files.all[file].node, Misconduct::StopReading);
        match self.socket(file).map(|socket| &socket.state) {
            _ if !self.network.misconduct.contains(&stops_reading) => Readiness::ALL,
            Ok(State::Listening(_)) => Readiness::ALL,
            Ok(&State::Stream(end)) if self.side(end).reads_to_the_end => Readiness::ALL,
            _ => Readiness::WRITE,
        }
    }

    pub(crate) fn partition(&mut self, record: &Record, nodes: [NodeId; 2]) {
        self.network.partitions.insert(link(record, nodes));
    }

    pub(crate) fn heal(&mut self, machine: &mut Machine, nodes: [NodeId; 2]) {
        self.network
            .partitions
            .remove(&link(machine.record(), nodes));
        for delivery in std::mem::take(&mut self.network.held) {
            machine.deliver_at(machine.now(), delivery);
        }
    }

    pub(crate) fn misbehave(&mut self, machine: &mut Machine, node: NodeId, how: Misconduct) {
        let is_new = self.network.misconduct.insert((node, how));
        for file in 0..self.files.all.len() {
            if self.files.all[file].node == node
                && let Ok(&State::Stream(end)) = self.socket(file).map(|socket| &socket.state)
            {
                match how {
                    // One that is over already has nothing left to close.
                    Misconduct::HalfClose => {
                        self.shut_down(machine, end, Shutdown::Write).unwrap_or(())
                    }
                    Misconduct::StopReading if is_new => {
                        let has_ended = self.stream_readiness(end).meets(Readiness::READ_HANG_UP);
                        self.side_mut(end).reads_to_the_end = has_ended;
                    }
                    _ => {}
                }
            }
        }
    }

    /// Ends a crashed node's processes, and closes the sockets and pipes that its threads still hold.
    pub(crate) fn close_all_of(&mut self, machine: &mut Machine, node: NodeId) {
        self.kill_all_of(machine, node);
        for file in 0..self.files.all.len() {
            let is_its_own = match &self.files.all[file].body {
                Body::Socket(socket) => socket.origin == Origin::Libc,
                body => matches!(body, Body::Pipe(_)),
            };
            if self.files.all[file].node == node && is_its_own {
                self.release(machine, file);
            }
        }
    }
}
