//! Reading, writing and closing one end of a connection.

use std::net::Shutdown;

use lastorders_os::{Address, Errno, Family, Fd, Readiness, Sink, SocketKind, SocketOption};

use super::Kernel;
use super::connection::{End, Packet, Side, Transport};
use super::files::FileId;
use super::socket::{Origin, Socket, State};
use crate::machine::Machine;
use crate::trace::{Key, LineKind};

impl Kernel {
    /// The two ends of a `Sim::pipe`.
    pub(crate) fn pipe(
        &mut self,
        machine: &mut Machine,
        keys: [Key; 2],
        capacity: usize,
    ) -> Result<[Fd; 2], Errno> {
        self.connected_pair(machine, keys, Transport::Pipe(capacity), true)
    }

    pub(super) fn connected_pair(
        &mut self,
        machine: &mut Machine,
        keys: [Key; 2],
        transport: Transport,
        nonblocking: bool,
    ) -> Result<[Fd; 2], Errno> {
        let near = self.add_connection(
            transport,
            keys.map(|key| Side::new(key, Address::Unix(Vec::new()))),
        );
        let origin = if transport == Transport::Unix {
            Origin::Libc
        } else {
            Origin::Pipe
        };
        let mut open = |end| {
            let socket = Socket::new(Family::Unix, SocketKind::Stream, origin, State::Stream(end));
            let (fd, file) = self.add_socket(machine, socket, nonblocking)?;
            let side = self.side_mut(end);
            (side.file, side.is_established) = (Some(file), true);
            side.node = (origin == Origin::Libc).then(|| machine.current_node());
            side.users[0] = (origin == Origin::Libc).then_some(machine.current());
            Ok::<_, Errno>(fd)
        };
        Ok([open(near)?, open(near.peer())?])
    }

    fn buffer(&self, end: End, option: SocketOption) -> usize {
        let socket = self.side(end).file.and_then(|file| self.socket(file).ok());
        match socket.map_or(0, |socket| socket.option(option)) {
            0 => self.network.buffer,
            set => set as usize,
        }
    }

    /// How many bytes `end` can have sent that its peer has not read.
    pub(super) fn capacity(&self, end: End) -> usize {
        match self.transport(end) {
            Transport::Pipe(capacity) => capacity,
            _ => {
                self.buffer(end, SocketOption::SendBuffer)
                    + self.buffer(end.peer(), SocketOption::ReceiveBuffer)
            }
        }
    }

    pub(super) fn room(&self, end: End) -> usize {
        self.capacity(end)
            .saturating_sub(self.side(end.peer()).inbox.len())
    }

    /// Without a network between them, an end knows at once that its peer will read no more.
    fn is_unheard(&self, end: End) -> bool {
        let peer = self.side(end.peer());
        !self.is_tcp(end)
            && (peer.is_closed || peer.shut_reading)
            && !self.network.has_vanished(peer.node)
    }

    pub(super) fn stream_readiness(&self, end: End) -> Readiness {
        let side = self.side(end);
        let reads_no_more = side.saw_fin || side.shut_reading || side.is_reset;
        let writes_no_more = side.sent_fin || side.is_reset || self.is_unheard(end);
        Readiness::READ.when(side.arrived > 0 || reads_no_more)
            | Readiness::READ_HANG_UP.when(reads_no_more)
            | Readiness::HANG_UP.when(reads_no_more && writes_no_more)
            | Readiness::WRITE.when(writes_no_more || side.is_established && self.room(end) > 0)
    }

    pub(super) fn read(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        end: End,
        sink: &mut dyn Sink,
        peek: bool,
    ) -> Result<usize, Errno> {
        let (is_tcp, may_split) = (self.is_tcp(end), !peek && !self.network.is_one_machine);
        let is_libc = self.socket(file)?.origin == Origin::Libc;
        let side = self.side_mut(end);
        side.users[0] = Some(machine.current());
        let (available, is_over) = (
            side.arrived.min(sink.room()),
            side.saw_fin || side.shut_reading || side.is_reset,
        );
        if side.arrived == 0 && (sink.room() > 0 || is_libc) {
            // TCP reports an orderly end before any error that came after it.
            if !(is_tcp && side.saw_fin)
                && let Some(error) = self.socket_mut(file)?.error.take()
            {
                return Err(error);
            }
            if !is_over {
                return Err(Errno::WouldBlock);
            }
        }
        let size = self
            .side_mut(end.peer())
            .wire
            .read_size(machine, available, may_split);
        let side = self.side_mut(end);
        let (front, back) = side.inbox.as_slices();
        sink.put(&front[..size.min(front.len())]);
        sink.put(&back[..size.saturating_sub(front.len())]);
        if peek {
            return Ok(size);
        }
        side.inbox.drain(..size);
        side.arrived -= size;
        // tokio takes a short read to mean that nothing is left.
        if size < available {
            self.notify(file, Readiness::READ);
        }
        let writer = end.peer();
        // Like Linux, a socket wakes its writer only once there is room worth waking for.
        let is_worth_it = matches!(self.transport(end), Transport::Pipe(_))
            || self.room(writer) * 3 >= self.capacity(writer);
        if is_worth_it && std::mem::take(&mut self.side_mut(writer).wants_room) {
            self.notify_end(writer, Readiness::WRITE);
        }
        Ok(size)
    }

    pub(super) fn write(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        end: End,
        bytes: &[u8],
        may_split: bool,
    ) -> Result<usize, Errno> {
        let (room, is_tcp) = (self.room(end), self.is_tcp(end));
        let may_split = may_split && !self.network.is_one_machine;
        // Which transfers are counted is fixed by the tokens that name them.
        let offered = is_tcp.then(|| {
            self.side_mut(end)
                .wire
                .write_size(machine, bytes.len(), may_split)
        });
        self.side_mut(end).users[1] = Some(machine.current());
        if is_tcp && let Some(error) = self.socket_mut(file)?.error.take() {
            return Err(error);
        }
        if self.side(end).sent_fin || self.side(end).is_reset || self.is_unheard(end) {
            return Err(Errno::BrokenPipe);
        }
        let to = self.side(end.peer()).node;
        let side = self.side_mut(end);
        side.wants_room |= room < bytes.len();
        if !side.is_established || room == 0 && !bytes.is_empty() {
            return Err(Errno::WouldBlock);
        }
        if bytes.is_empty() {
            return Ok(0);
        }
        let fits = room.min(bytes.len());
        let size = offered
            .unwrap_or_else(|| side.wire.write_size(machine, fits, may_split))
            .min(fits);
        side.wire.log_send(machine, &bytes[..size], to);
        self.side_mut(end.peer()).inbox.extend(&bytes[..size]);
        self.transmit(machine, end, Packet::Data(size));
        if size < fits && self.socket(file)?.origin == Origin::Libc {
            self.notify(file, Readiness::WRITE);
        }
        Ok(size)
    }

    pub(super) fn shut_down(
        &mut self,
        machine: &mut Machine,
        end: End,
        how: Shutdown,
    ) -> Result<(), Errno> {
        let is_tcp = self.is_tcp(end);
        let side = self.side_mut(end);
        let is_over = is_tcp && (side.is_reset || side.saw_fin && side.sent_fin);
        side.shut_reading |= how != Shutdown::Write;
        if is_over || !side.is_established {
            return Err(Errno::NotConnected);
        }
        if how != Shutdown::Read {
            self.finish_sending(machine, end, "half-closes");
        }
        if how != Shutdown::Write && !is_tcp {
            self.notify_end(end.peer(), Readiness::WRITE);
        }
        self.notify_end(
            end,
            Readiness::WRITE | Readiness::READ.when(how != Shutdown::Write),
        );
        Ok(())
    }

    fn finish_sending(&mut self, machine: &mut Machine, end: End, verb: &str) {
        let is_pointless = !self.is_tcp(end) && self.side(end.peer()).is_closed;
        if !std::mem::replace(&mut self.side_mut(end).sent_fin, true) && !is_pointless {
            self.log_link(machine, end, verb);
            self.transmit(machine, end, Packet::Fin);
        }
    }

    pub(super) fn log_link(&self, machine: &mut Machine, end: End, text: &str) {
        if let Some(event) = machine.note(LineKind::Link, || text.to_owned()) {
            event.target = self.side(end.peer()).node;
        }
    }

    /// `aborts` is a linger of zero.
    pub(super) fn close_end(&mut self, machine: &mut Machine, end: End, aborts: bool) {
        let transport = self.transport(end);
        let side = self.side_mut(end);
        let has_unread = side.arrived > 0 && !matches!(transport, Transport::Pipe(_));
        (side.file, side.is_closed, side.arrived) = (None, true, 0);
        if !side.is_established || side.is_reset {
            // Nobody is there to tell.
        } else if has_unread || aborts && self.is_tcp(end) {
            self.log_link(
                machine,
                end,
                if has_unread {
                    "closes with bytes unread: a reset"
                } else {
                    "resets"
                },
            );
            if self.is_tcp(end) {
                // Linux drops what the peer has had no room for.
                self.drop_unsent(end, self.buffer(end.peer(), SocketOption::ReceiveBuffer));
            }
            self.reset(machine, end);
        } else {
            self.finish_sending(machine, end, "closes");
        }
        if !self.network.has_vanished(self.side(end).node) {
            self.side_mut(end).inbox = Default::default();
            if self.is_unheard(end.peer()) {
                self.notify_end(end.peer(), Readiness::WRITE);
            }
        }
    }
}
