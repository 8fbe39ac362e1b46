//! A connection: two byte queues, a few flags, and the packets in flight between them.

use std::collections::VecDeque;

use lastorders_os::{Address, Errno, Readiness};

use super::files::FileId;
use super::wire::Wire;
use super::{Delivery, Kernel};
use crate::machine::Machine;
use crate::trace::{Key, Millis, NodeId, TaskId};

/// One end of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct End(pub(super) u64);

impl End {
    pub(super) fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub(super) fn has_dialed(self) -> bool {
        self.0 & 1 == 0
    }

    /// That of what this end has sent.
    fn delivery(self) -> u64 {
        Delivery::Packets(self.0).into()
    }

    pub(super) fn connection(self) -> usize {
        self.0 as usize / 2
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    /// With whether it was dialled by a node's name.
    Tcp(bool),
    Unix,
    /// With how many bytes it holds each way.
    Pipe(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Packet {
    Syn,
    SynAck,
    /// The bytes are in the receiver's inbox already, behind those that have arrived.
    Data(usize),
    Fin,
    /// Of a SYN-ACK or a FIN. It matters only to a side that has forgotten the connection.
    Ack,
    Reset,
}

pub(super) struct Side {
    /// `None` until it is accepted, and once it is closed.
    pub(super) file: Option<FileId>,
    pub(super) node: Option<NodeId>,
    pub(super) address: Address,
    /// For what this side sends.
    pub(super) wire: Wire,
    in_flight: VecDeque<(Millis, Packet)>,
    pub(super) inbox: VecDeque<u8>,
    pub(super) arrived: usize,
    pub(super) is_established: bool,
    pub(super) sent_fin: bool,
    pub(super) saw_fin: bool,
    pub(super) shut_reading: bool,
    pub(super) is_reset: bool,
    pub(super) is_closed: bool,
    /// It had ended when its node stopped reading. tokio never forgets an end that it has seen, and
    /// would spin on a read that had to wait.
    pub(super) reads_to_the_end: bool,
    /// Its last write found too little room.
    pub(super) wants_room: bool,
    /// The tasks that last read and wrote it.
    pub(super) users: [Option<TaskId>; 2],
}

impl Side {
    pub(super) fn new(key: Key, address: Address) -> Self {
        Self {
            file: None,
            node: None,
            address,
            wire: Wire::new(key),
            in_flight: VecDeque::new(),
            inbox: VecDeque::new(),
            arrived: 0,
            is_established: false,
            sent_fin: false,
            saw_fin: false,
            shut_reading: false,
            is_reset: false,
            is_closed: false,
            reads_to_the_end: false,
            wants_room: false,
            users: [None; 2],
        }
    }
}

pub(super) struct Connection {
    pub(super) transport: Transport,
    pub(super) sides: [Side; 2],
    /// The listener that has answered its SYN.
    pub(super) listener: Option<FileId>,
    /// A call to `connect` has said how the handshake ended.
    pub(super) is_announced: bool,
}

impl Kernel {
    /// Returns the first side, which is the one that dials.
    pub(super) fn add_connection(&mut self, transport: Transport, sides: [Side; 2]) -> End {
        self.connections.push(Connection {
            transport,
            sides,
            listener: None,
            is_announced: false,
        });
        End(2 * (self.connections.len() as u64 - 1))
    }

    pub(super) fn side(&self, end: End) -> &Side {
        &self.connections[end.connection()].sides[end.0 as usize % 2]
    }

    pub(super) fn side_mut(&mut self, end: End) -> &mut Side {
        &mut self.connections[end.connection()].sides[end.0 as usize % 2]
    }

    pub(super) fn transport(&self, end: End) -> Transport {
        self.connections[end.connection()].transport
    }

    pub(super) fn is_tcp(&self, end: End) -> bool {
        matches!(self.transport(end), Transport::Tcp(_))
    }

    pub(super) fn notify_end(&mut self, end: End, what: Readiness) {
        if let Some(file) = self.side(end).file {
            self.notify(file, what);
        }
    }

    pub(super) fn transmit(&mut self, machine: &mut Machine, from: End, packet: Packet) {
        let (is_tcp, is_pipe) = (
            self.is_tcp(from),
            matches!(self.transport(from), Transport::Pipe(_)),
        );
        // Half of a request has no reply, which a service would be given real time to make.
        let may_be_late = !matches!(packet, Packet::Ack)
            && (is_tcp || !self.network.is_one_machine)
            && !self.services.has(from.peer());
        let side = self.side_mut(from);
        let arrival = side.wire.arrival(machine, may_be_late);
        side.in_flight.push_back((arrival, packet));
        if is_pipe && arrival > machine.now() {
            machine.deliver_at(arrival, from.delivery());
        } else if side.in_flight.len() == 1 {
            self.release_packets(machine, from);
        }
    }

    /// Sends a SYN once more, to arrive when the present call is over.
    pub(super) fn dial_again(&mut self, machine: &mut Machine, dialer: End) {
        self.side_mut(dialer)
            .in_flight
            .push_back((machine.now(), Packet::Syn));
        machine.deliver_at(machine.now(), dialer.delivery());
    }

    /// Delivers what has arrived from `from`, and arranges to be called again for the rest.
    pub(super) fn release_packets(&mut self, machine: &mut Machine, from: End) {
        while let Some(&(arrival, packet)) = self.side(from).in_flight.front() {
            if let (Packet::Syn, None) = (packet, self.side(from.peer()).node) {
                self.side_mut(from.peer()).node = self.node_dialed(machine, from);
            }
            let nodes = [from, from.peer()].map(|end| self.side(end).node);
            let is_pipe = matches!(self.transport(from), Transport::Pipe(_));
            if !is_pipe
                && self
                    .network
                    .is_cut(machine.record(), nodes, self.is_tcp(from))
            {
                return self.network.held.push(from.delivery());
            }
            if arrival > machine.now() {
                if !is_pipe {
                    machine.deliver_at(arrival, from.delivery());
                }
                return;
            }
            self.side_mut(from).in_flight.pop_front();
            self.receive_packet(machine, from.peer(), packet);
            self.relay(machine, from.peer());
        }
    }

    fn receive_packet(&mut self, machine: &mut Machine, to: End, packet: Packet) {
        let is_tcp = self.is_tcp(to);
        let side = self.side_mut(to);
        match packet {
            Packet::Syn => self.answer_syn(machine, to),
            // Linux has forgotten the connection, and says so to whatever still comes.
            Packet::Data(_) | Packet::Fin | Packet::Ack
                if is_tcp && side.is_reset && side.is_closed =>
            {
                self.reset(machine, to)
            }
            Packet::Ack => {}
            _ if side.is_reset => {}
            Packet::SynAck if side.is_closed => self.reset(machine, to),
            Packet::SynAck => {
                side.is_established = true;
                self.notify_end(to, Readiness::WRITE);
                self.complete_handshake(to.peer());
                self.acknowledge(machine, to);
            }
            Packet::Data(_) if is_tcp && (side.is_closed || side.shut_reading && side.sent_fin) => {
                self.fail(to, Errno::ConnectionReset);
                self.reset(machine, to);
            }
            Packet::Data(_) if side.is_closed => {}
            Packet::Data(size) => {
                side.arrived += size;
                self.notify_end(to, Readiness::READ);
            }
            Packet::Fin => {
                side.saw_fin = true;
                let is_over = side.sent_fin;
                self.notify_end(
                    to,
                    Readiness::READ | Readiness::READ_HANG_UP | Readiness::HANG_UP.when(is_over),
                );
                self.acknowledge(machine, to);
            }
            // With both directions closed in good order, Linux has forgotten the connection.
            Packet::Reset if is_tcp && side.saw_fin && side.sent_fin => {}
            Packet::Reset => {
                let error = match side {
                    Side {
                        is_established: false,
                        ..
                    } => Errno::ConnectionRefused,
                    Side { saw_fin: true, .. } if is_tcp => Errno::BrokenPipe,
                    _ => Errno::ConnectionReset,
                };
                self.fail(to, error);
                self.abandon_handshake(machine, to);
            }
        }
    }

    fn acknowledge(&mut self, machine: &mut Machine, from: End) {
        if self.is_tcp(from) && self.side(from.peer()).is_reset {
            self.transmit(machine, from, Packet::Ack);
        }
    }

    fn fail(&mut self, end: End, error: Errno) {
        let side = self.side_mut(end);
        side.is_reset = true;
        if let Some(Ok(socket)) = side.file.map(|file| self.socket_mut(file)) {
            socket.error = Some(error);
        }
        self.notify_end(end, Readiness::ALL);
    }

    /// Drops what `from` has sent beyond the first `kept` bytes that its peer has yet to read.
    pub(super) fn drop_unsent(&mut self, from: End, kept: usize) {
        let peer = self.side_mut(from.peer());
        peer.inbox.truncate(kept);
        peer.arrived = peer.arrived.min(kept);
        let mut left = peer.inbox.len() - peer.arrived;
        for (_, packet) in &mut self.side_mut(from).in_flight {
            if let Packet::Data(size) = packet {
                *size = left.min(*size);
                left -= *size;
            }
        }
    }

    pub(super) fn reset(&mut self, machine: &mut Machine, from: End) {
        self.side_mut(from).is_reset = true;
        self.transmit(machine, from, Packet::Reset);
    }
}
