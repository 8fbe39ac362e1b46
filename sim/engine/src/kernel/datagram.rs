//! UDP, and Unix datagrams.

use std::collections::VecDeque;
use std::net::SocketAddr;

use lastorders_os::{Address, Control, Errno, Family, Readiness, Sink, SocketKind, SocketOption};

use super::files::FileId;
use super::names::{route, seen_by};
use super::socket::{Socket, State};
use super::wire::Wire;
use super::{Delivery, Kernel};
use crate::machine::Machine;
use crate::trace::Key;

const LARGEST_IN_IPV4: usize = 65_507;
const LARGEST_IN_IPV6: usize = 65_527;
/// What fits the send buffer that Linux gives a Unix socket.
const LARGEST_IN_UNIX: usize = 212_960;
/// Past this many unread bytes, a Unix sender waits.
const MAILBOX_BYTES: usize = 4 << 20;
/// Linux's default for `SO_RCVBUF`, past which UDP drops what arrives.
pub(super) const RECEIVE_BUFFER: usize = 212_992;

// Linux's levels and names for the options that concern control messages.
const IP_TOS: (i32, i32) = (0, 1);
const IP_PKTINFO: (i32, i32) = (0, 8);
const IP_RECVTOS: (i32, i32) = (0, 13);
const IPV6_RECVPKTINFO: (i32, i32) = (41, 49);
const IPV6_RECVTCLASS: (i32, i32) = (41, 66);
const IPV6_TCLASS: (i32, i32) = (41, 67);

/// What Linux charges a buffer for a datagram: a block that also has its headers, and a descriptor.
fn charge(size: usize) -> usize {
    const HEADERS: usize = 380;
    const DESCRIPTOR: usize = 256;
    DESCRIPTOR
        + match size + HEADERS {
            ..=576 => 576,
            block @ ..=16_384 => block.next_power_of_two(),
            block => block,
        }
}

impl Socket {
    fn other_option(&self, (level, name): (i32, i32)) -> i64 {
        self.option(SocketOption::Other {
            level,
            name,
            default: 0,
        })
    }

    /// The control messages that it has asked for, of a datagram that has come to `to`.
    fn control_for(&self, to: SocketAddr, class: u8) -> Control {
        let wants_class = if to.ip().to_canonical().is_ipv4() {
            IP_RECVTOS
        } else {
            IPV6_RECVTCLASS
        };
        let wants_address = if self.family == Family::Ipv4 {
            IP_PKTINFO
        } else {
            IPV6_RECVPKTINFO
        };
        let local = match seen_by(self.family, &Address::Inet(to)) {
            Address::Inet(to) if self.other_option(wants_address) != 0 => Some(to.ip()),
            _ => None,
        };
        let class = (self.other_option(wants_class) != 0).then_some(class);
        Control { class, local }
    }
}

#[derive(Clone)]
pub(super) struct Datagram {
    bytes: Vec<u8>,
    from: SocketAddr,
    to: SocketAddr,
    class: u8,
    sender: FileId,
}

pub(super) struct Mailbox {
    pub(super) peer: Option<Address>,
    /// The other end of a pair, which has no name.
    pub(super) partner: Option<FileId>,
    pub(super) shut_reading: bool,
    pub(super) shut_writing: bool,
    wire: Wire,
    messages: VecDeque<(Vec<u8>, Address, Control)>,
    /// As they are charged.
    unread: usize,
}

impl Mailbox {
    pub(super) fn new(key: Key) -> Self {
        Self {
            peer: None,
            partner: None,
            shut_reading: false,
            shut_writing: false,
            wire: Wire::new(key),
            messages: VecDeque::new(),
            unread: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.unread >= MAILBOX_BYTES
    }

    pub(super) fn next_size(&self) -> Option<usize> {
        self.messages.front().map(|(bytes, ..)| bytes.len())
    }
}

impl Kernel {
    pub(super) fn mailbox(&mut self, file: FileId) -> Result<&mut Mailbox, Errno> {
        match &mut self.socket_mut(file)?.state {
            State::Datagrams(mailbox) => Ok(mailbox),
            _ => Err(Errno::WrongProtocol),
        }
    }

    pub(super) fn mailbox_readiness(&self, mailbox: &Mailbox) -> Readiness {
        let partner = mailbox.partner.and_then(|file| self.socket(file).ok());
        let must_wait = partner.is_some_and(
            |socket| matches!(&socket.state, State::Datagrams(theirs) if theirs.is_full()),
        );
        Readiness::WRITE.when(!must_wait)
            | Readiness::READ.when(mailbox.next_size().is_some() || mailbox.shut_reading)
            | Readiness::READ_HANG_UP.when(mailbox.shut_reading)
            | Readiness::HANG_UP.when(mailbox.shut_reading && mailbox.shut_writing)
    }

    /// Gives an unbound UDP socket a port. Returns where it sends from, and to.
    fn aim(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        to: SocketAddr,
    ) -> Result<[SocketAddr; 2], Errno> {
        let (to, ip) = route(machine, to)?;
        let socket = self.socket(file)?;
        if socket.local.is_none() {
            self.bind(machine, file, socket.unbound())?;
        }
        match self.socket(file)?.local {
            Some(Address::Inet(at)) if at.ip().is_unspecified() => {
                Ok([SocketAddr::new(ip, at.port()), to])
            }
            Some(Address::Inet(at)) => Ok([at, to]),
            _ => Err(Errno::Invalid),
        }
    }

    fn named_mailbox(&mut self, machine: &mut Machine, path: &[u8]) -> Result<FileId, Errno> {
        let file = self.bound_to(machine, path)?;
        self.mailbox(file).map(|_| file)
    }

    pub(super) fn connect_mailbox(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        to: Address,
    ) -> Result<(), Errno> {
        let family = self.socket(file)?.family;
        self.socket(file)?.check_family(&to)?;
        let (peer, partner) = match to {
            Address::Inet(to) => {
                let [from, to] = self
                    .aim(machine, file, to)?
                    .map(|at| seen_by(family, &Address::Inet(at)));
                self.socket_mut(file)?.local = Some(from);
                (to, None)
            }
            Address::Unix(ref path) => (to.clone(), Some(self.named_mailbox(machine, path)?)),
        };
        let mailbox = self.mailbox(file)?;
        (mailbox.peer, mailbox.partner) = (Some(peer), partner);
        Ok(())
    }

    pub(super) fn send_datagram(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        bytes: &[u8],
        to: Option<&Address>,
        control: Control,
    ) -> Result<(), Errno> {
        let socket = self.socket_mut(file)?;
        let (own, is_unix) = (
            socket.local.clone().unwrap_or(socket.unbound()),
            socket.family == Family::Unix,
        );
        socket.error.take().map_or(Ok(()), Err)?;
        let mailbox = self.mailbox(file)?;
        let partner = mailbox.partner.filter(|_| to.is_none());
        let nobody = if is_unix {
            Errno::NotConnected
        } else {
            Errno::NeedsAddress
        };
        let to = to.or(mailbox.peer.as_ref()).ok_or(nobody)?.clone();
        let largest = match &to {
            Address::Unix(_) => LARGEST_IN_UNIX,
            Address::Inet(to) if to.ip().to_canonical().is_ipv4() => LARGEST_IN_IPV4,
            Address::Inet(_) => LARGEST_IN_IPV6,
        };
        let to = match to {
            Address::Unix(_) if !is_unix => return Err(Errno::FamilyNotSupported),
            Address::Inet(_) if is_unix => return Err(Errno::Invalid),
            _ if bytes.len() > largest => return Err(Errno::MessageTooLong),
            _ if mailbox.shut_writing => return Err(Errno::BrokenPipe),
            Address::Unix(path) => {
                let receiver = partner.map_or_else(|| self.named_mailbox(machine, &path), Ok)?;
                return self.send_locally(machine, [file, receiver], bytes, own);
            }
            Address::Inet(to) if to.port() == 0 => return Err(Errno::Invalid),
            Address::Inet(to) if to.is_ipv6() && self.socket(file)?.family == Family::Ipv4 => {
                return Err(Errno::FamilyNotSupported);
            }
            Address::Inet(to) => to,
        };
        let [mut from, to] = self.aim(machine, file, to)?;
        from.set_ip(control.local.map_or(from.ip(), |ip| ip.to_canonical()));
        let own_class =
            self.socket(file)?
                .other_option(if to.is_ipv4() { IP_TOS } else { IPV6_TCLASS });
        let receiver = self.receiver(machine.record(), SocketKind::Datagram, [from, to], false);
        let (node, may_lose) = (
            receiver.map(|file| self.files.all[file].node),
            !self.network.is_one_machine,
        );
        let wire = &mut self.mailbox(file)?.wire;
        wire.log_send(machine, bytes, node);
        let copies = if may_lose { wire.copies(machine) } else { 1 };
        // Loopback keeps datagrams in order. Elsewhere each takes its own time, and so may overtake.
        let arrivals = [(); 2].map(|()| {
            if may_lose {
                machine.now() + wire.latency(machine)
            } else {
                machine.now()
            }
        });
        let datagram = Datagram {
            bytes: bytes.to_vec(),
            from,
            to,
            class: control.class.unwrap_or(own_class as u8),
            sender: file,
        };
        for &arrival in &arrivals[..copies as usize] {
            if arrival == machine.now() {
                self.land(machine, datagram.clone());
            } else {
                let number = self
                    .datagrams
                    .last_key_value()
                    .map_or(0, |(last, _)| last + 1);
                self.datagrams.insert(number, datagram.clone());
                machine.deliver_at(arrival, Delivery::Datagram(number).into());
            }
        }
        Ok(())
    }

    fn send_locally(
        &mut self,
        machine: &mut Machine,
        [sender, receiver]: [FileId; 2],
        bytes: &[u8],
        from: Address,
    ) -> Result<(), Errno> {
        let Ok(theirs) = self.mailbox(receiver) else {
            let own = self.mailbox(sender)?;
            (own.peer, own.partner) = (None, None);
            return Err(Errno::ConnectionRefused);
        };
        if theirs.shut_reading {
            return Err(Errno::BrokenPipe);
        }
        let posted = self.post(receiver, bytes.to_vec(), from, Control::default());
        if self.mailbox(receiver)?.is_full() {
            self.socket_mut(receiver)?.turned_away.insert(sender);
        }
        posted?;
        let node = self.files.all[receiver].node;
        self.mailbox(sender)?
            .wire
            .log_send(machine, bytes, Some(node));
        Ok(())
    }

    pub(super) fn land(
        &mut self,
        machine: &Machine,
        Datagram {
            bytes,
            from,
            to,
            class,
            sender,
        }: Datagram,
    ) {
        let receiver = self.receiver(machine.record(), SocketKind::Datagram, [from, to], false);
        let nodes = [Some(sender), receiver].map(|file| Some(self.files.all[file?].node));
        if self.network.is_cut(machine.record(), nodes, true) {
            return;
        }
        let is_taken = receiver.is_some_and(|file| {
            let Ok(
                socket @ Socket {
                    state: State::Datagrams(mailbox),
                    ..
                },
            ) = self.socket(file)
            else {
                return false;
            };
            let (from, control) = (
                seen_by(socket.family, &Address::Inet(from)),
                socket.control_for(to, class),
            );
            let is_wanted = mailbox.peer.as_ref().is_none_or(|peer| *peer == from);
            let buffer = match socket.option(SocketOption::ReceiveBuffer) {
                0 => RECEIVE_BUFFER,
                set => set as usize,
            };
            // A full buffer drops it, and tells nobody.
            if is_wanted && (mailbox.unread == 0 || mailbox.unread + charge(bytes.len()) <= buffer)
            {
                let _ = self.post(file, bytes, from, control);
            }
            is_wanted
        });
        if !is_taken
            && self
                .mailbox(sender)
                .is_ok_and(|mailbox| mailbox.peer.is_some())
        {
            self.socket_mut(sender)
                .into_iter()
                .for_each(|socket| socket.error = Some(Errno::ConnectionRefused));
            self.notify(sender, Readiness::ERROR);
        }
    }

    fn post(
        &mut self,
        file: FileId,
        bytes: Vec<u8>,
        from: Address,
        control: Control,
    ) -> Result<(), Errno> {
        let mailbox = self.mailbox(file).map_err(|_| Errno::ConnectionRefused)?;
        if mailbox.is_full() {
            return Err(Errno::WouldBlock);
        }
        mailbox.unread += charge(bytes.len());
        mailbox.messages.push_back((bytes, from, control));
        self.notify(file, Readiness::READ);
        Ok(())
    }

    /// Returns the message's whole length.
    pub(super) fn receive_datagram(
        &mut self,
        file: FileId,
        sink: &mut dyn Sink,
        peek: bool,
    ) -> Result<(usize, (Address, Control)), Errno> {
        self.socket_mut(file)?.error.take().map_or(Ok(()), Err)?;
        let mailbox = self.mailbox(file)?;
        let (bytes, from, control) = mailbox.messages.front().ok_or(Errno::WouldBlock)?;
        sink.put(&bytes[..bytes.len().min(sink.room())]);
        let received = (bytes.len(), (from.clone(), *control));
        if !peek {
            mailbox.unread -= charge(received.0);
            mailbox.messages.pop_front();
            if !mailbox.is_full() {
                self.offer_room(file);
            }
        }
        Ok(received)
    }
}
