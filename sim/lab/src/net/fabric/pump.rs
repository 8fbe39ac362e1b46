//! Carries packets between the two kernels: delayed, held by partitions, and never lost.

use std::mem::ManuallyDrop;
use std::task::{Context, Poll, Waker};

use turmoil_net::{Packet, TcpFlags, TcpSegment, Transport};

use super::{
    ACCEPTOR, ADDRESSES, DIALER, End, FRONT_DOOR, Fabric, ordered, poll_now, segment, with_fabric,
};
use crate::engine::signal::waker_that;

impl Fabric {
    pub(super) fn reset_from(&self, end: End) -> Packet {
        let dialer_port = self.connections[end.connection].sides[DIALER].endpoint.1;
        let ports = [dialer_port, FRONT_DOOR];
        Packet {
            src: ADDRESSES[end.side],
            dst: ADDRESSES[end.peer().side],
            ttl: 64,
            payload: Transport::Tcp(TcpSegment {
                src_port: ports[end.side],
                dst_port: ports[end.peer().side],
                seq: 0,
                ack: 0,
                flags: TcpFlags {
                    rst: true,
                    ..TcpFlags::default()
                },
                window: 0,
                payload: Default::default(),
            }),
        }
    }

    /// Sends all that the kernels have to send, and whatever that provokes at once.
    pub(super) fn pump(&mut self) {
        let mut packets = std::mem::take(&mut self.egress);
        self.net.egress_all(&mut packets);
        while !packets.is_empty() {
            for mut packet in packets.drain(..) {
                let side = usize::from(packet.src == ADDRESSES[ACCEPTOR]);
                let segment = segment(&mut packet);
                let connection = self.by_dialer_port[&[segment.src_port, segment.dst_port][side]];
                self.send(End { connection, side }, packet);
            }
            self.net.egress_all(&mut packets);
        }
        self.egress = packets;
    }

    pub(super) fn send(&mut self, from: End, mut packet: Packet) {
        let TcpSegment { flags, payload, .. } = segment(&mut packet);
        let is_noticeable = flags.syn || flags.fin || flags.rst || !payload.is_empty();
        let side = &mut self.connections[from.connection].sides[from.side];
        let arrival = self
            .run
            .with_world(|world| side.wire.arrival(world, is_noticeable));
        side.in_flight.push_back((arrival.unwrap_or(0), packet));
        if side.in_flight.len() == 1 {
            self.release(from);
        }
    }

    /// Delivers what has arrived from `from`, and arranges to be called again for the rest.
    fn release(&mut self, from: End) {
        let link = ordered(self.endpoint(from).0, self.endpoint(from.peer()).0);
        loop {
            let in_flight = &mut self.connections[from.connection].sides[from.side].in_flight;
            let Some(&(arrival, _)) = in_flight.front() else {
                return;
            };
            let is_held = self.run.with_world(|world| {
                let is_cut = world.partitions.contains(&link);
                if arrival <= world.now && !is_cut {
                    return false;
                }
                let run = self.run.clone();
                let again = waker_that(move || {
                    let _ = with_fabric(&run, |fabric| {
                        fabric.release(from);
                        fabric.pump();
                    });
                });
                match is_cut {
                    true => world.waiting_for_heal.push(again),
                    false => world.deliver_at(arrival, again),
                }
                true
            });
            match in_flight.pop_front() {
                Some((_, packet)) if is_held == Some(false) => self.deliver(from.peer(), packet),
                held => return held.into_iter().for_each(|held| in_flight.push_front(held)),
            }
        }
    }

    fn deliver(&mut self, to: End, mut packet: Packet) {
        let is_unwanted = self.side(to).is_closed && !segment(&mut packet).payload.is_empty();
        if is_unwanted {
            packet = self.reset_from(to.peer());
        }
        let segment = segment(&mut packet);
        if segment.flags.rst && self.side(to).bytes_in_kernel > 0 {
            // As on Linux, what arrived before a reset can still be read.
            let _ = self.fill_inbox(to, &mut Context::from_waker(Waker::noop()));
        }
        let connection = &mut self.connections[to.connection];
        let side = &mut connection.sides[to.side];
        side.bytes_in_kernel += segment.payload.len();
        side.saw_fin |= segment.flags.fin && !side.saw_reset;
        side.saw_reset |= segment.flags.rst;
        if to.side == DIALER {
            segment.src_port = FRONT_DOOR;
        } else {
            if segment.flags.syn {
                let listener = self.listeners.get(&side.endpoint);
                connection.inner_port = listener.map_or(FRONT_DOOR, |(port, _)| *port);
            }
            segment.dst_port = connection.inner_port;
        }
        self.net.deliver(packet);
        if is_unwanted {
            self.send(to, self.reset_from(to));
        } else if to.side == DIALER {
            self.finish_dialing(to.connection);
        }
    }

    fn finish_dialing(&mut self, connection: usize) {
        let connection = &mut self.connections[connection];
        let Some(dial) = &mut connection.dial else {
            return;
        };
        self.net.set_current(self.hosts[DIALER]);
        match poll_now(dial.as_mut()) {
            Poll::Pending => return,
            Poll::Ready(Ok(socket)) => {
                connection.sides[DIALER].socket = Some(ManuallyDrop::new(socket))
            }
            Poll::Ready(Err(error)) => connection.dial_error = Some(error),
        }
        connection.dial = None;
        connection
            .dial_waker
            .take()
            .into_iter()
            .for_each(Waker::wake);
    }
}
