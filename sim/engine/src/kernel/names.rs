//! Host names, addresses, and which socket has each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use lastorders_os::{Address, Errno, Family, SocketKind, SocketOption};

use super::Kernel;
use super::files::FileId;
use super::socket::Socket;
use crate::machine::Machine;
use crate::trace::{CaveatKind, NodeId, fold};

const FIRST_HOST: u32 = 0x0A00_0001;
const FIRST_FREE_PORT: u16 = 32_768;
const FIRST_DIALING_PORT: u16 = 49_152;
const PORTS_EACH: u16 = 16_384;

#[derive(Default)]
pub(crate) struct Names {
    ports: BTreeMap<(SocketKind, u16), Vec<FileId>>,
    /// Unix sockets, by their keys.
    paths: BTreeMap<Vec<u8>, FileId>,
    pub(super) ever_bound: BTreeSet<u16>,
    pub(super) ever_bound_paths: BTreeSet<Vec<u8>>,
    ports_given: u16,
    dials: u16,
}

pub(crate) fn address_of(host: NodeId) -> IpAddr {
    Ipv4Addr::from(FIRST_HOST + host as u32).into()
}

/// `ip` as a socket of that family sees it.
pub(super) fn seen_by(family: Family, address: &Address) -> Address {
    let Address::Inet(at) = address else {
        return address.clone();
    };
    let ip = match (family, at.ip().to_canonical()) {
        (Family::Ipv6, IpAddr::V4(ip)) => ip.to_ipv6_mapped().into(),
        (_, ip) => ip,
    };
    Address::Inet(SocketAddr::new(ip, at.port()))
}

impl Names {
    pub(super) fn resolve(&self, machine: &mut Machine, name: &str) -> Result<Vec<IpAddr>, Errno> {
        let plain = name.trim_end_matches('.').to_ascii_lowercase();
        if plain == "localhost" || plain.ends_with(".localhost") {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let services = machine
            .rules()
            .services
            .iter()
            .filter(|service| service.host.eq_ignore_ascii_case(&plain));
        let addresses = Vec::from_iter(services.map(|service| service.address.ip()));
        if !addresses.is_empty() {
            return Ok(addresses);
        }
        let alike = || {
            machine
                .hosts()
                .iter()
                .filter(|(known, _)| known.eq_ignore_ascii_case(&plain))
                .map(|(_, host)| host)
                .min()
        };
        let host = machine.hosts().get(name).or_else(alike);
        host.copied()
            .map(|host| vec![address_of(host)])
            .ok_or_else(|| {
                machine.caveat(CaveatKind::UnknownHost, name);
                Errno::NoEntry
            })
    }

    pub(super) fn dialing_port(&mut self) -> u16 {
        self.dials = self.dials.wrapping_add(1);
        FIRST_DIALING_PORT + self.dials.wrapping_sub(1) % PORTS_EACH
    }
}

pub(super) fn node_at(machine: &Machine, ip: IpAddr) -> Option<NodeId> {
    let IpAddr::V4(ip) = ip.to_canonical() else {
        return None;
    };
    Some(u32::from(ip).wrapping_sub(FIRST_HOST) as usize)
        .filter(|&node| node < machine.record().nodes.len())
}

/// Whether `ip` is loopback, unspecified or some node's.
pub(super) fn is_local(machine: &Machine, ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    ip.is_loopback() || ip.is_unspecified() || node_at(machine, ip).is_some()
}

/// Where something sent to `to` really goes, and the address that it comes from.
pub(super) fn route(machine: &mut Machine, to: SocketAddr) -> Result<(SocketAddr, IpAddr), Errno> {
    if !is_local(machine, to.ip()) && !machine.rules().allows_service(to) {
        machine.caveat(CaveatKind::NoRoute, to);
        return Err(Errno::NetworkUnreachable);
    }
    let ip = to.ip().to_canonical();
    let loopback = if ip.is_ipv4() {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    };
    let ip = if ip.is_unspecified() { loopback } else { ip };
    let from = if ip.is_loopback() {
        loopback
    } else {
        address_of(machine.current_host())
    };
    Ok((SocketAddr::new(ip, to.port()), from))
}

impl Kernel {
    /// Whether what is sent to `ip` can reach the socket.
    fn covers(&self, file: FileId, ip: IpAddr) -> bool {
        let Ok(socket) = self.socket(file) else {
            return false;
        };
        let Some(own) = socket.ip() else { return false };
        let takes_both = own.is_ipv6() && socket.option(SocketOption::Ipv6Only) == 0;
        own == ip || own.is_unspecified() && (takes_both || own.is_ipv4() == ip.is_ipv4())
    }

    /// Whether another socket stands in the way of this one's port.
    pub(super) fn is_taken(&self, file: FileId, port: u16) -> bool {
        let Ok(own) = self.socket(file) else {
            return false;
        };
        let others = self
            .names
            .ports
            .get(&(own.kind, port))
            .into_iter()
            .flatten();
        others.filter(|&&other| other != file).any(|&id| {
            let Ok(other) = self.socket(id) else {
                return false;
            };
            let both = |option| own.option(option) != 0 && other.option(option) != 0;
            let may_share = both(SocketOption::ReusePort)
                || both(SocketOption::ReuseAddress) && !other.is_listening();
            let overlaps = own.ip().is_some_and(|ip| self.covers(id, ip))
                || other.ip().is_some_and(|ip| self.covers(file, ip));
            overlaps && !may_share
        })
    }

    pub(super) fn bind(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        address: Address,
    ) -> Result<(), Errno> {
        let socket = self.socket(file)?;
        socket.check_family(&address)?;
        let kind = socket.kind;
        let mut at = match address {
            _ if socket.local.is_some() => return Err(Errno::Invalid),
            Address::Inet(at) => at,
            Address::Unix(path) => {
                let key = self.socket_key(machine, &path, true)?;
                if !key.is_empty() && *self.names.paths.entry(key.clone()).or_insert(file) != file {
                    return Err(Errno::AddressInUse);
                }
                self.names.ever_bound_paths.insert(path.clone());
                let socket = self.socket_mut(file)?;
                socket.local = Some(Address::Unix(path));
                socket.key = key;
                return Ok(());
            }
        };
        if !is_local(machine, at.ip()) {
            machine.caveat(CaveatKind::NoRoute, at);
            return Err(Errno::AddressNotAvailable);
        }
        self.socket_mut(file)?.local = Some(Address::Inet(at));
        let port = match at.port() {
            0 => self.free_port(kind),
            port => Some(port).filter(|&port| !self.is_taken(file, port)),
        };
        at.set_port(port.unwrap_or(0));
        let socket = self.socket_mut(file)?;
        socket.local = port.map(|_| Address::Inet(at));
        socket.bound = socket.local.clone();
        let port = port.ok_or(Errno::AddressInUse)?;
        self.names.ports.entry((kind, port)).or_default().push(file);
        self.names.ever_bound.insert(port);
        Ok(())
    }

    /// A real kernel seldom gives the same port twice.
    fn free_port(&mut self, kind: SocketKind) -> Option<u16> {
        let start = self.names.ports_given;
        let mut ports = (0..PORTS_EACH).map(|nth| FIRST_FREE_PORT + (start + nth) % PORTS_EACH);
        let is_free = |port: &u16| {
            self.names
                .ports
                .get(&(kind, *port))
                .is_none_or(Vec::is_empty)
        };
        let port = ports.find(is_free)?;
        self.names.ports_given = (port - FIRST_FREE_PORT + 1) % PORTS_EACH;
        Some(port)
    }

    pub(super) fn unbind(&mut self, file: FileId, socket: &Socket, address: &Address) {
        match address {
            Address::Inet(at) => {
                let users = self.names.ports.get_mut(&(socket.kind, at.port()));
                users
                    .into_iter()
                    .for_each(|users| users.retain(|&user| user != file));
            }
            Address::Unix(_) => drop(self.names.paths.remove(&socket.key)),
        }
    }

    /// The Unix socket that is bound to `path`.
    pub(super) fn bound_to(&mut self, machine: &mut Machine, path: &[u8]) -> Result<FileId, Errno> {
        let key = self.socket_key(machine, path, false)?;
        self.names
            .paths
            .get(&key)
            .copied()
            .ok_or(Errno::ConnectionRefused)
    }

    /// The socket that takes what is sent to `to`.
    pub(super) fn receiver(
        &self,
        record: &crate::trace::Record,
        kind: SocketKind,
        [from, to]: [SocketAddr; 2],
        is_by_name: bool,
    ) -> Option<FileId> {
        let fit = |file: FileId| {
            let socket = self
                .socket(file)
                .ok()
                .filter(|socket| kind == SocketKind::Datagram || socket.is_listening())?;
            let is_its_node = address_of(record.nodes[self.files.all[file].node].host) == to.ip();
            match socket.ip()? {
                ip if ip == to.ip() => Some(0),
                _ if self.covers(file, to.ip()) => Some(1),
                // `Sim`'s two calls name a node and no interface, so loopback is among them.
                ip if is_by_name && ip.is_loopback() && is_its_node => Some(2),
                _ => (socket.is_by_name && to.ip().is_loopback()).then_some(2),
            }
        };
        let bound = self.names.ports.get(&(kind, to.port()))?.iter();
        // Among those that share a port, Linux goes by a hash of the sender's address.
        let rank = |(nth, &file): (usize, &FileId)| {
            let is_shared = self.socket(file).ok()?.option(SocketOption::ReusePort) != 0;
            let draw = fold(fold(record.plan.entropy, from.port().into()), nth as u64);
            Some((fit(file)?, if is_shared { draw } else { 0 }, file))
        };
        bound
            .enumerate()
            .filter_map(rank)
            .min()
            .map(|(.., file)| file)
    }
}
