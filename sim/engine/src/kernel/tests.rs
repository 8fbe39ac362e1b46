//! Addresses beyond loopback, tried where no call can leave the process.

use std::net::SocketAddr;

use lastorders_os::{Address, Call, Errno, Family, Fd, Reply, Sink, SocketKind, SocketOption};

use super::{Kernel, Outcome};
use crate::machine::{Machine, Next, Script, Tracking};
use crate::trace::{CaveatKind, NodeId, Plan, Role, Site};

const APP: NodeId = 0;
const DATABASE: NodeId = 1;
/// Set aside for documentation, and the address just past the last node's.
const STRANGERS: [&str; 4] = [
    "192.0.2.1:80",
    "[2001:db8::1]:80",
    "[::ffff:192.0.2.1]:80",
    "10.0.0.3:80",
];

struct Bytes(Vec<u8>);

impl Sink for Bytes {
    fn room(&self) -> usize {
        64 - self.0.len()
    }

    fn put(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }
}

/// Two nodes, each with one task of the same number.
struct Machines {
    kernel: Kernel,
    machine: Machine,
}

fn inet(text: &str) -> Address {
    Address::Inet(text.parse().unwrap())
}

impl Machines {
    fn new() -> Self {
        let mut machine = Machine::new(
            Default::default(),
            &Plan::default(),
            Box::<Script>::default(),
            Tracking::default(),
        );
        machine.add_node("app", Role::Scenario, Site::caller());
        machine.add_node("database", Role::Server, Site::caller());
        Self {
            kernel: Kernel::new(0, false),
            machine,
        }
    }

    fn on<R>(&mut self, task: NodeId, work: impl FnOnce(&mut Kernel, &mut Machine) -> R) -> R {
        self.machine.act_as(task);
        let result = work(&mut self.kernel, &mut self.machine);
        while let Next::Arrive(delivery) = self.machine.next() {
            self.kernel.deliver(&mut self.machine, delivery);
        }
        result
    }

    fn call(&mut self, node: NodeId, mut call: Call<'_>) -> Result<Reply, Errno> {
        match self.on(node, |kernel, machine| {
            kernel.call(machine, &mut call, &mut 0, None)
        }) {
            Outcome::Done(result) => result,
            Outcome::Blocks(..) => panic!("a call with no sleeper blocks"),
        }
    }

    fn socket(&mut self, node: NodeId, kind: SocketKind, like: &str) -> Fd {
        let is_ipv4 = like.parse::<SocketAddr>().unwrap().is_ipv4();
        let family = if is_ipv4 { Family::Ipv4 } else { Family::Ipv6 };
        Fd(self
            .call(
                node,
                Call::Socket {
                    family,
                    kind,
                    nonblocking: false,
                },
            )
            .unwrap()
            .number() as i32)
    }

    fn bind(&mut self, node: NodeId, kind: SocketKind, at: &str) -> Result<Fd, Errno> {
        let fd = self.socket(node, kind, at);
        self.call(node, Call::Bind(fd, inet(at))).map(|_| fd)
    }

    fn listen(&mut self, node: NodeId, at: &str) -> Result<Fd, Errno> {
        let fd = self.bind(node, SocketKind::Stream, at)?;
        self.call(node, Call::Listen(fd, 8)).map(|_| fd)
    }

    fn connect(&mut self, node: NodeId, to: &str) -> Result<Fd, Errno> {
        let fd = self.socket(node, SocketKind::Stream, to);
        self.call(node, Call::Connect(fd, inet(to))).map(|_| fd)
    }

    /// The address that the next connection comes from, less its port.
    fn accept(&mut self, node: NodeId, fd: Fd) -> Result<String, Errno> {
        match self.call(
            node,
            Call::Accept {
                fd,
                nonblocking: false,
            },
        )? {
            Reply::From(_, Some(Address::Inet(from))) => Ok(from.ip().to_string()),
            other => panic!("accept gives {other:?}"),
        }
    }

    fn send(&mut self, node: NodeId, fd: Fd, to: &str) -> Result<Reply, Errno> {
        self.call(
            node,
            Call::Send {
                fd,
                bytes: b"ping",
                to: Some(inet(to)),
                control: Default::default(),
                dont_wait: false,
            },
        )
    }

    fn receive(&mut self, node: NodeId, fd: Fd) -> Result<Vec<u8>, Errno> {
        let mut bytes = Bytes(Vec::new());
        self.call(
            node,
            Call::Receive {
                fd,
                sink: &mut bytes,
                peek: false,
                dont_wait: false,
                wait_for_all: false,
            },
        )?;
        Ok(bytes.0)
    }

    fn notes(&self) -> Vec<(CaveatKind, &str)> {
        self.machine
            .record()
            .caveats
            .iter()
            .map(|caveat| (caveat.kind, &*caveat.about))
            .collect()
    }
}

#[test]
fn any_other_address_is_unreachable_and_noted() {
    for stranger in STRANGERS {
        let mut net = Machines::new();
        net.listen(DATABASE, "[::]:80").unwrap();
        assert_eq!(net.connect(APP, stranger), Err(Errno::NetworkUnreachable));
        assert_eq!(net.notes(), [(CaveatKind::NoRoute, stranger)]);
        let udp = net.socket(APP, SocketKind::Datagram, stranger);
        assert_eq!(net.send(APP, udp, stranger), Err(Errno::NetworkUnreachable));
        assert_eq!(
            net.call(APP, Call::Connect(udp, inet(stranger))),
            Err(Errno::NetworkUnreachable)
        );
        assert_eq!(net.listen(APP, stranger), Err(Errno::AddressNotAvailable));
    }
}

#[test]
fn a_nodes_name_leads_to_its_listener() {
    let mut net = Machines::new();
    let address = Reply::Addresses(vec![[10, 0, 0, 2].into()]);
    assert_eq!(net.call(APP, Call::Resolve("database")), Ok(address));
    let listener = net.listen(DATABASE, "0.0.0.0:80").unwrap();
    net.connect(APP, "10.0.0.2:80").unwrap();
    assert_eq!(net.accept(DATABASE, listener).unwrap(), "10.0.0.1");
    assert_eq!(net.call(APP, Call::Resolve("cache")), Err(Errno::NoEntry));
    assert_eq!(net.notes(), [(CaveatKind::UnknownHost, "cache")]);
}

#[test]
fn each_node_has_ports_of_its_own_and_all_share_the_wildcard() {
    let mut net = Machines::new();
    let listeners = [(APP, "10.0.0.1:80"), (DATABASE, "10.0.0.2:80")]
        .map(|(node, at)| net.listen(node, at).unwrap());
    net.connect(APP, "10.0.0.2:80").unwrap();
    assert_eq!(net.accept(APP, listeners[APP]), Err(Errno::WouldBlock));
    assert!(net.accept(DATABASE, listeners[DATABASE]).is_ok());
    assert_eq!(
        net.connect(APP, "127.0.0.1:80"),
        Err(Errno::ConnectionRefused)
    );
    assert_eq!(net.listen(APP, "0.0.0.0:80"), Err(Errno::AddressInUse));
}

#[test]
fn the_wildcard_of_ipv6_takes_ipv4_unless_told_not_to() {
    let mut net = Machines::new();
    let both = net.listen(APP, "[::]:80").unwrap();
    net.connect(APP, "0.0.0.0:80").unwrap();
    assert_eq!(net.accept(APP, both).unwrap(), "::ffff:127.0.0.1");
    assert_eq!(net.listen(APP, "0.0.0.0:80"), Err(Errno::AddressInUse));

    let only = net.socket(APP, SocketKind::Stream, "[::]:81");
    for call in [
        Call::SetOption(only, SocketOption::Ipv6Only, 1),
        Call::Bind(only, inet("[::]:81")),
        Call::Listen(only, 1),
    ] {
        net.call(APP, call).unwrap();
    }
    assert_eq!(
        net.connect(APP, "127.0.0.1:81"),
        Err(Errno::ConnectionRefused)
    );
    assert!(net.listen(APP, "0.0.0.0:81").is_ok());
}

#[test]
fn a_partition_holds_connections_and_drops_datagrams() {
    let mut net = Machines::new();
    let listener = net.listen(DATABASE, "10.0.0.2:80").unwrap();
    let [near, far] = [(APP, "0.0.0.0:0"), (DATABASE, "0.0.0.0:53")]
        .map(|(node, at)| net.bind(node, SocketKind::Datagram, at).unwrap());
    net.kernel.partition(net.machine.record(), [APP, DATABASE]);
    assert_eq!(net.connect(APP, "10.0.0.2:80"), Err(Errno::InProgress));
    net.send(APP, near, "10.0.0.2:53").unwrap();
    assert_eq!(net.accept(DATABASE, listener), Err(Errno::WouldBlock));

    net.on(APP, |kernel, machine| kernel.heal(machine, [APP, DATABASE]));
    assert!(net.accept(DATABASE, listener).is_ok());
    assert_eq!(net.receive(DATABASE, far), Err(Errno::WouldBlock));
    net.send(APP, near, "10.0.0.2:53").unwrap();
    assert_eq!(net.receive(DATABASE, far).unwrap(), b"ping");
}

#[test]
fn a_descriptor_of_another_run_finds_its_network_down() {
    let (mut earlier, mut later) = (Machines::new(), Machines::new());
    earlier.kernel = Kernel::new(1, false);
    let (stale, _) = (
        earlier.listen(APP, "0.0.0.0:80").unwrap(),
        later.listen(APP, "0.0.0.0:80"),
    );
    assert_eq!(later.accept(APP, stale), Err(Errno::NetworkDown));
}
