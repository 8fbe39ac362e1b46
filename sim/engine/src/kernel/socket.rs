//! What every socket has: a family, an address and options.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use lastorders_os::{Address, Errno, Family, Fd, Readiness, SocketKind, SocketOption};

use super::Kernel;
use super::connection::End;
use super::datagram::Mailbox;
use super::files::{Body, FileId};
use super::listener::Listener;
use crate::machine::Machine;
use crate::trace::{Object, TaskId};

/// Which interface opened a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Libc,
    Pipe,
}

pub(super) enum State {
    Fresh,
    Listening(Listener),
    /// Connecting, connected, or past it.
    Stream(End),
    Datagrams(Mailbox),
}

pub(super) struct Socket {
    pub(super) family: Family,
    pub(super) kind: SocketKind,
    pub(super) origin: Origin,
    /// Its address stands for its whole node, loopback included.
    pub(super) is_by_name: bool,
    pub(super) local: Option<Address>,
    /// What `bind` gave it, which it goes back to if a connection fails.
    pub(super) bound: Option<Address>,
    /// What a Unix socket that is bound is known by.
    pub(super) key: Vec<u8>,
    pub(super) state: State,
    pub(super) options: Vec<(SocketOption, i64)>,
    /// Reported once, by the next call that looks.
    pub(super) error: Option<Errno>,
    /// Unix sockets that have found its backlog or its mailbox full.
    pub(super) turned_away: BTreeSet<FileId>,
    /// The task that opened it, or that last accepted or received on it.
    pub(super) user: Option<TaskId>,
}

impl Socket {
    pub(super) fn new(family: Family, kind: SocketKind, origin: Origin, state: State) -> Self {
        Self {
            family,
            kind,
            origin,
            is_by_name: false,
            local: None,
            state,
            options: Vec::new(),
            error: None,
            bound: None,
            key: Vec::new(),
            turned_away: BTreeSet::new(),
            user: None,
        }
    }

    pub(super) fn is_listening(&self) -> bool {
        matches!(self.state, State::Listening(_))
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        match &self.local {
            Some(Address::Inet(at)) => Some(at.ip().to_canonical()),
            _ => None,
        }
    }

    /// The address of a socket that has none.
    pub(super) fn unbound(&self) -> Address {
        match self.family {
            Family::Ipv4 => Address::Inet((Ipv4Addr::UNSPECIFIED, 0).into()),
            Family::Ipv6 => Address::Inet((Ipv6Addr::UNSPECIFIED, 0).into()),
            Family::Unix => Address::Unix(Vec::new()),
        }
    }

    pub(super) fn check_family(&self, address: &Address) -> Result<(), Errno> {
        match (self.family, address) {
            (Family::Unix, Address::Unix(_)) => Ok(()),
            (Family::Ipv4, Address::Inet(at)) if at.is_ipv4() => Ok(()),
            (Family::Ipv6, Address::Inet(at)) if at.is_ipv6() => Ok(()),
            (Family::Ipv4, _) => Err(Errno::FamilyNotSupported),
            _ => Err(Errno::Invalid),
        }
    }

    pub(super) fn option(&self, option: SocketOption) -> i64 {
        let set = self.options.iter().find(|(known, _)| *known == option);
        set.map(|&(_, value)| value).unwrap_or(match option {
            SocketOption::Linger => -1,
            SocketOption::Other { default, .. } => default,
            _ => 0,
        })
    }

    pub(super) fn timeout(&self, option: SocketOption) -> Option<Duration> {
        let micros = u64::try_from(self.option(option))
            .ok()
            .filter(|&micros| micros > 0);
        micros.map(Duration::from_micros)
    }
}

impl Kernel {
    pub(super) fn socket(&self, file: FileId) -> Result<&Socket, Errno> {
        match &self.files.all[file].body {
            Body::Socket(socket) => Ok(socket),
            Body::Gone => Err(Errno::NetworkDown),
            _ => Err(Errno::NotASocket),
        }
    }

    pub(super) fn socket_mut(&mut self, file: FileId) -> Result<&mut Socket, Errno> {
        match &mut self.files.all[file].body {
            Body::Socket(socket) => Ok(socket),
            Body::Gone => Err(Errno::NetworkDown),
            _ => Err(Errno::NotASocket),
        }
    }

    pub(crate) fn address_by_name(&mut self, fd: Fd) -> Result<(), Errno> {
        self.socket_mut(self.files.find(fd)?)?.is_by_name = true;
        Ok(())
    }

    pub(super) fn add_socket(
        &mut self,
        machine: &Machine,
        mut socket: Socket,
        nonblocking: bool,
    ) -> Result<(Fd, FileId), Errno> {
        socket.user = Some(machine.current());
        let file = self.files.add(
            Body::Socket(Box::new(socket)),
            machine.current_node(),
            nonblocking,
        );
        Ok((self.files.open(file)?, file))
    }

    pub(super) fn socket_readiness(&self, file: FileId, socket: &Socket) -> Readiness {
        let ready = match &socket.state {
            State::Fresh => Readiness::WRITE | Readiness::HANG_UP,
            State::Listening(listener) => Readiness::READ.when(listener.has_backlog()),
            State::Stream(end) => self.stream_readiness(*end),
            State::Datagrams(mailbox) => self.mailbox_readiness(mailbox),
        };
        let ready = ready | Readiness::ERROR.when(socket.error.is_some());
        ready & self.noticed_on(file)
    }

    pub(super) fn offer_room(&mut self, file: FileId) {
        let waiting = self
            .socket_mut(file)
            .map(|socket| std::mem::take(&mut socket.turned_away));
        for sender in waiting.unwrap_or_default() {
            self.notify(sender, Readiness::WRITE);
        }
    }

    pub(super) fn close_socket(&mut self, machine: &mut Machine, file: FileId, socket: Socket) {
        if let Some(address) = &socket.local {
            self.touched.push(Object::Names);
            self.unbind(file, &socket, address);
        }
        for &sender in &socket.turned_away {
            self.notify(sender, Readiness::WRITE);
        }
        let aborts = socket.option(SocketOption::Linger) == 0;
        match socket.state {
            State::Listening(listener) => self.stop_listening(machine, listener),
            State::Stream(end) => self.close_end(machine, end, aborts),
            State::Fresh | State::Datagrams(_) => {}
        }
    }
}
