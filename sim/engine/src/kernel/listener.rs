//! Listening, connecting and accepting.

use std::collections::VecDeque;
use std::net::SocketAddr;

use lastorders_os::{Address, Errno, Family, Fd, Readiness, SocketKind, SocketOption};

use super::Kernel;
use super::connection::{End, Packet, Side, Transport};
use super::describe::place;
use super::files::FileId;
use super::names::{node_at, route, seen_by};
use super::socket::{Socket, State};
use crate::machine::Machine;
use crate::trace::{CaveatKind, Key, LineKind, NodeId};

/// Linux's `somaxconn`.
const LONGEST_BACKLOG: usize = 4_096;

#[derive(Default)]
pub(super) struct Listener {
    limit: usize,
    /// Connections that are ready to accept.
    pub(super) backlog: VecDeque<End>,
    /// Those whose SYN has been answered, but whose dialer has yet to hear so.
    answered: VecDeque<End>,
    /// Those whose SYN found the backlog full. A real dialer sends it again until there is room.
    unanswered: VecDeque<End>,
}

impl Listener {
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Handshakes mostly end in the order that they began.
    fn forget_answered(&mut self, end: End) -> Option<End> {
        self.answered
            .remove(self.answered.iter().position(|&it| it == end)?)
    }

    fn is_full(&self) -> bool {
        self.backlog.len() + self.answered.len() > self.limit
    }
}

impl Kernel {
    fn listener(&mut self, file: FileId) -> Result<&mut Listener, Errno> {
        match &mut self.socket_mut(file)?.state {
            State::Listening(listener) => Ok(listener),
            State::Datagrams(_) => Err(Errno::NotSupported),
            State::Fresh | State::Stream(_) => Err(Errno::Invalid),
        }
    }

    pub(super) fn listen(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        backlog: u32,
    ) -> Result<(), Errno> {
        let socket = self.socket(file)?;
        if let State::Fresh = socket.state {
            match &socket.local {
                None if socket.family == Family::Unix => return Err(Errno::Invalid),
                None => self.bind(machine, file, socket.unbound())?,
                Some(Address::Inet(at)) if self.is_taken(file, at.port()) => {
                    return Err(Errno::AddressInUse);
                }
                Some(_) => {}
            }
            let socket = self.socket_mut(file)?;
            socket.state = State::Listening(Listener::default());
            let record = machine.record();
            let place = socket
                .local
                .as_ref()
                .filter(|_| record.is_detailed)
                .map(|at| place(record, at));
            machine.note(LineKind::Link, || {
                format!("listens on {}", place.unwrap_or_default())
            });
        }
        self.listener(file)?.limit = LONGEST_BACKLOG.min(backlog as usize);
        Ok(())
    }

    /// Starts a connection. A Unix socket's is made at once.
    pub(super) fn dial(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        to: Address,
        keys: [Key; 2],
    ) -> Result<End, Errno> {
        let socket = self.socket(file)?;
        socket.check_family(&to)?;
        if matches!(to, Address::Inet(to) if to.ip().to_canonical().is_ipv4())
            && socket.option(SocketOption::Ipv6Only) != 0
        {
            return Err(Errno::NetworkUnreachable);
        }
        let (bound, is_by_name, family) = (socket.local.clone(), socket.is_by_name, socket.family);
        let (transport, from, to, listener) = match to {
            Address::Inet(to) => {
                let (to, ip) = route(machine, to)?;
                let from = match bound {
                    Some(Address::Inet(at)) if at.ip().is_unspecified() => {
                        SocketAddr::new(ip, at.port())
                    }
                    Some(Address::Inet(at)) => at,
                    _ => SocketAddr::new(ip, self.names.dialing_port()),
                };
                (
                    Transport::Tcp(is_by_name),
                    Address::Inet(from),
                    Address::Inet(to),
                    None,
                )
            }
            Address::Unix(path) => {
                let listener = self.bound_to(machine, &path).inspect_err(|_| {
                    if !self.names.ever_bound_paths.contains(&path) {
                        machine.caveat(CaveatKind::NothingListens, String::from_utf8_lossy(&path));
                    }
                })?;
                match self.listener(listener) {
                    Err(Errno::NotSupported) => return Err(Errno::WrongProtocol),
                    Err(_) => return Err(Errno::ConnectionRefused),
                    Ok(full) if full.is_full() => {
                        self.socket_mut(listener)?.turned_away.insert(file);
                        return Err(Errno::WouldBlock);
                    }
                    Ok(_) => {}
                }
                let from = bound.unwrap_or(Address::Unix(Vec::new()));
                (Transport::Unix, from, Address::Unix(path), Some(listener))
            }
        };
        let text = machine
            .record()
            .is_detailed
            .then(|| format!("connects to {}", place(machine.record(), &to)));
        let end = self.add_connection(
            transport,
            [Side::new(keys[0], from.clone()), Side::new(keys[1], to)],
        );
        let side = self.side_mut(end);
        (side.file, side.node, side.users) = (
            Some(file),
            Some(machine.current_node()),
            [Some(machine.current()); 2],
        );
        let socket = self.socket_mut(file)?;
        (socket.state, socket.local) = (State::Stream(end), Some(seen_by(family, &from)));
        self.side_mut(end.peer()).node = listener
            .map(|file| self.files.all[file].node)
            .or_else(|| self.node_dialed(machine, end));
        self.log_link(machine, end, &text.unwrap_or_default());
        if listener.is_some() {
            self.connections[end.connection()].listener = listener;
            self.side_mut(end).is_established = true;
            self.complete_handshake(end.peer());
        } else {
            self.transmit(machine, end, Packet::Syn);
        }
        Ok(end)
    }

    /// The node that listens where `dialer` is calling, or else the one whose address that is.
    pub(super) fn node_dialed(&self, machine: &Machine, dialer: End) -> Option<NodeId> {
        let listening = self
            .listener_for(machine, dialer)
            .map(|file| self.files.all[file].node);
        let Address::Inet(to) = self.side(dialer.peer()).address else {
            return listening;
        };
        listening.or_else(|| node_at(machine, to.ip()))
    }

    fn listener_for(&self, machine: &Machine, dialer: End) -> Option<FileId> {
        let ends = [dialer, dialer.peer()].map(|end| &self.side(end).address);
        match (ends, self.transport(dialer)) {
            ([Address::Inet(from), Address::Inet(to)], Transport::Tcp(is_by_name)) => self
                .receiver(
                    machine.record(),
                    SocketKind::Stream,
                    [*from, *to],
                    is_by_name,
                ),
            _ => None,
        }
    }

    pub(super) fn answer_syn(&mut self, machine: &mut Machine, end: End) {
        let Some(file) = self.listener_for(machine, end.peer()) else {
            if let Address::Inet(to) = self.side(end).address
                && machine.rules().allows_service(to)
            {
                return self.connect_service(machine, end, to);
            }
            if let Address::Inet(to) = self.side(end).address
                && !self.names.ever_bound.contains(&to.port())
                && machine.record().policy.notes_refusals
            {
                machine.caveat(CaveatKind::NothingListens, to);
            }
            if let Some(dialer) = self.side(end.peer()).users[0] {
                machine.log(dialer, LineKind::Link, |_| {
                    "is refused: nothing listens there".into()
                });
            }
            return self.reset(machine, end);
        };
        self.side_mut(end).node = Some(self.files.all[file].node);
        self.connections[end.connection()].listener = Some(file);
        let Ok(listener) = self.listener(file) else {
            return;
        };
        if listener.is_full() {
            return listener.unanswered.push_back(end);
        }
        listener.answered.push_back(end);
        self.transmit(machine, end, Packet::SynAck);
    }

    pub(super) fn complete_handshake(&mut self, end: End) {
        self.side_mut(end).is_established = true;
        if let Some(file) = self.connections[end.connection()].listener
            && let Ok(listener) = self.listener(file)
        {
            listener.forget_answered(end);
            listener.backlog.push_back(end);
            self.notify(file, Readiness::READ);
        }
    }

    /// A dialer that has given up leaves its place to the next.
    pub(super) fn abandon_handshake(&mut self, machine: &mut Machine, end: End) {
        if !self.side(end).is_established
            && let Some(file) = self.connections[end.connection()].listener
            && let Ok(listener) = self.listener(file)
            && listener.forget_answered(end).is_some()
            && let Some(next) = listener.unanswered.pop_front()
        {
            // Through the agenda, since a long line of dialers may all have given up.
            self.dial_again(machine, next.peer());
        }
    }

    pub(super) fn accept(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        nonblocking: bool,
    ) -> Result<(Fd, Address), Errno> {
        self.socket_mut(file)?.user = Some(machine.current());
        let listener = self.listener(file)?;
        let end = listener.backlog.pop_front().ok_or(Errno::WouldBlock)?;
        let next = listener.unanswered.pop_front();
        let Socket {
            family,
            kind,
            origin,
            ref options,
            ..
        } = *self.socket(file)?;
        let mut socket = Socket::new(family, kind, origin, State::Stream(end));
        let side = self.side(end);
        (socket.options, socket.local) = (options.clone(), Some(seen_by(family, &side.address)));
        socket.error = side.is_reset.then_some(if side.saw_fin {
            Errno::BrokenPipe
        } else {
            Errno::ConnectionReset
        });
        let (fd, accepted) = self.add_socket(machine, socket, nonblocking)?;
        let side = self.side_mut(end);
        (side.file, side.users) = (Some(accepted), [Some(machine.current()), None]);
        side.node = Some(machine.current_node());
        self.log_link(machine, end, "accepts");
        self.offer_room(file);
        next.into_iter()
            .for_each(|next| self.answer_syn(machine, next));
        Ok((fd, seen_by(family, &self.side(end.peer()).address)))
    }

    pub(super) fn stop_listening(&mut self, machine: &mut Machine, listener: Listener) {
        machine.note(LineKind::Link, || "stops listening".into());
        self.log_backlog(machine, &listener, "is reset, never accepted");
        let queues = [
            (listener.backlog, false),
            (listener.answered, true),
            (listener.unanswered, false),
        ];
        for (end, was_answered) in queues
            .into_iter()
            .flat_map(|(ends, was_answered)| ends.into_iter().map(move |end| (end, was_answered)))
        {
            let side = self.side_mut(end);
            (side.is_closed, side.inbox, side.arrived) = (true, Default::default(), 0);
            if was_answered {
                // Its dialer learns of this when it answers in turn.
                side.is_reset = true;
            } else if !side.is_reset {
                self.reset(machine, end);
            }
        }
    }
}
