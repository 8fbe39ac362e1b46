//! The seam with turmoil-net: its TCP stack, under a packet pump of our own.
//!
//! turmoil-net cannot add hosts to a running network, so there are just two. Every socket that
//! dials lives on one and every socket that listens on the other, and the pump knows which nodes
//! each connection really joins. It also makes up for these defects:
//!
//! 1. The window reopens only after one large read, so reads take all there is into an inbox.
//! 2. Data for a closed socket is never refused, so the pump answers it with a reset.
//! 3. Retransmission counts pump calls, not time. So it is off, and packets are held, never lost.
//! 4. A connect that is polled after the peer has closed is "refused", so the pump polls it.

mod pump;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::Future;
use std::io;
use std::mem::ManuallyDrop;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil_net::shim::tokio::net as kernel;
use turmoil_net::{EnterGuard, HostId, KernelConfig, Net, Packet, TcpSegment, Transport};

use super::wire::{Wire, log_link};
use crate::engine::record::NodeId;
use crate::engine::run::Run;
use crate::plan::Key;
use crate::rules::Millis;

const DIALER: usize = 0;
const ACCEPTOR: usize = 1;
const ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 168, 0, 1)),
    IpAddr::V4(Ipv4Addr::new(192, 168, 0, 2)),
];
/// Every dialer aims here. Nothing listens on it, so a packet that is not redirected is refused.
const FRONT_DOOR: u16 = 1;

/// A host of the scenario's, and a port on it.
pub(super) type Endpoint = (NodeId, u16);

/// One end of one connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    connection: usize,
    side: usize,
}

impl End {
    pub(super) fn peer(self) -> Self {
        let side = 1 - self.side;
        Self { side, ..self }
    }
}

type Dial = Pin<Box<dyn Future<Output = io::Result<kernel::TcpStream>>>>;

struct Connection {
    sides: [Side; 2],
    /// The port that the acceptor's socket has inside turmoil-net.
    inner_port: u16,
    dial: Option<Dial>,
    dial_error: Option<io::Error>,
    dial_waker: Option<Waker>,
}

struct Side {
    endpoint: Endpoint,
    /// Only a descriptor, so at the end of a run it is forgotten with the whole network.
    socket: Option<ManuallyDrop<kernel::TcpStream>>,
    inbox: VecDeque<u8>,
    bytes_in_kernel: usize,
    saw_fin: bool,
    saw_reset: bool,
    is_closed: bool,
    /// For what this side sends.
    wire: Wire,
    in_flight: VecDeque<(Millis, Packet)>,
}

pub(super) struct Fabric {
    run: Arc<Run>,
    hosts: [HostId; 2],
    connections: Vec<Connection>,
    by_dialer_port: FxHashMap<u16, usize>,
    listeners: BTreeMap<Endpoint, (u16, ManuallyDrop<kernel::TcpListener>)>,
    egress: Vec<Packet>,
    net: EnterGuard,
}

thread_local! {
    // turmoil-net's own thread-local may be destroyed first, so this one must have no destructor.
    static FABRIC: RefCell<Option<ManuallyDrop<Fabric>>> = const { RefCell::new(None) };
}

/// The key of a pair of hosts in the set of partitions.
pub(crate) fn ordered(a: NodeId, b: NodeId) -> (NodeId, NodeId) {
    (a.min(b), a.max(b))
}

pub(super) fn address((host, port): Endpoint) -> SocketAddr {
    SocketAddr::from((Ipv4Addr::from(0x0A00_0000 + host as u32 + 1), port))
}

pub(super) fn with_fabric<R>(run: &Arc<Run>, work: impl FnOnce(&mut Fabric) -> R) -> io::Result<R> {
    if !run.is_lab_thread() {
        let why = "simulated TCP works only in the tasks of its own run, not on other threads";
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    FABRIC.with_borrow_mut(|fabric| {
        let is_live = run.with_world(|world| {
            if fabric.is_none() {
                world.cleanups.push(dismantle);
            }
        });
        is_live.ok_or(io::ErrorKind::NetworkDown)?;
        Ok(work(fabric.get_or_insert_with(|| {
            ManuallyDrop::new(Fabric::new(run.clone()))
        })))
    })
}

fn dismantle() {
    if let Some(fabric) = FABRIC.take().map(ManuallyDrop::into_inner) {
        // Unfinished dials close their sockets as they drop, and `net` drops last.
        fabric.net.set_current(fabric.hosts[DIALER]);
    }
}

fn poll_now<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn segment(packet: &mut Packet) -> &mut TcpSegment {
    match &mut packet.payload {
        Transport::Tcp(segment) => segment,
        Transport::Udp(_) => unreachable!("the lab opens no UDP socket"),
    }
}

impl Fabric {
    fn new(run: Arc<Run>) -> Self {
        let config = KernelConfig::default()
            .mtu(u32::from(u16::MAX))
            .default_backlog(usize::MAX)
            .retx_threshold(u32::MAX);
        let mut net = Net::with_config(config);
        Self {
            run,
            hosts: ADDRESSES.map(|address| net.add_host(address)),
            connections: Vec::new(),
            by_dialer_port: FxHashMap::default(),
            listeners: BTreeMap::new(),
            egress: Vec::new(),
            net: net.enter(),
        }
    }

    /// Also makes turmoil-net act for that side's host.
    fn side(&mut self, end: End) -> &mut Side {
        self.net.set_current(self.hosts[end.side]);
        &mut self.connections[end.connection].sides[end.side]
    }

    pub(super) fn endpoint(&self, end: End) -> Endpoint {
        self.connections[end.connection].sides[end.side].endpoint
    }

    pub(super) fn listen(&mut self, host: NodeId, port: u16) -> io::Result<Endpoint> {
        let mut ports = if port == 0 {
            32_768..=49_151
        } else {
            port..=port
        };
        let port = ports.find(|&port| !self.listeners.contains_key(&(host, port)));
        let endpoint = (host, port.ok_or(io::ErrorKind::AddrInUse)?);
        self.net.set_current(self.hosts[ACCEPTOR]);
        let any_port = SocketAddr::new(ADDRESSES[ACCEPTOR], 0);
        let Poll::Ready(listener) = poll_now(pin!(kernel::TcpListener::bind(any_port))) else {
            unreachable!("binding never waits")
        };
        let listener = ManuallyDrop::new(listener?);
        let inner_port = listener.local_addr()?.port();
        self.listeners.insert(endpoint, (inner_port, listener));
        Ok(endpoint)
    }

    pub(super) fn stop_listening(&mut self, endpoint: Endpoint) {
        self.net.set_current(self.hosts[ACCEPTOR]);
        let listener = self.listeners.remove(&endpoint);
        drop(listener.map(|(_, listener)| ManuallyDrop::into_inner(listener)));
        self.run
            .with_world(|world| log_link(world, "stops listening"));
        self.pump();
    }

    pub(super) fn poll_accept(
        &mut self,
        on: Endpoint,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<End>> {
        self.net.set_current(self.hosts[ACCEPTOR]);
        let (socket, dialer) = ready!(self.listeners[&on].1.poll_accept(cx))?;
        let end = End {
            connection: self.by_dialer_port[&dialer.port()],
            side: ACCEPTOR,
        };
        self.side(end).socket = Some(ManuallyDrop::new(socket));
        self.run.with_world(|world| log_link(world, "accepts"));
        Poll::Ready(Ok(end))
    }

    pub(super) fn dial(&mut self, from: NodeId, to: Endpoint, keys: [Key; 2]) -> io::Result<End> {
        self.net.set_current(self.hosts[DIALER]);
        let front_door = SocketAddr::new(ADDRESSES[ACCEPTOR], FRONT_DOOR);
        let mut dial: Dial = Box::pin(kernel::TcpStream::connect(front_door));
        if let Poll::Ready(Err(error)) = poll_now(dial.as_mut()) {
            return Err(error);
        }
        // Nothing else is waiting to go out, so the one packet is this connection's SYN.
        self.net.egress_all(&mut self.egress);
        let port = segment(&mut self.egress[0]).src_port;
        let connection = self.connections.len();
        self.by_dialer_port.insert(port, connection);
        self.connections.push(Connection {
            sides: [((from, port), keys[0]), (to, keys[1])].map(|(endpoint, key)| Side {
                endpoint,
                socket: None,
                inbox: VecDeque::new(),
                bytes_in_kernel: 0,
                saw_fin: false,
                saw_reset: false,
                is_closed: false,
                wire: Wire::new(key),
                in_flight: VecDeque::new(),
            }),
            inner_port: FRONT_DOOR,
            dial: Some(dial),
            dial_error: None,
            dial_waker: None,
        });
        self.pump();
        let side = DIALER;
        Ok(End { connection, side })
    }

    pub(super) fn poll_dialed(&mut self, end: End, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let connection = &mut self.connections[end.connection];
        if connection.dial.is_some() {
            connection.dial_waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(connection.dial_error.take().map_or(Ok(()), Err))
    }

    /// Moves all that the kernel holds for `end` into its inbox.
    fn fill_inbox(&mut self, end: End, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let side = self.side(end);
        let socket = side
            .socket
            .as_deref_mut()
            .ok_or(io::ErrorKind::NotConnected);
        let mut bytes = vec![0; side.bytes_in_kernel];
        let mut buf = ReadBuf::new(&mut bytes);
        ready!(Pin::new(socket.map_err(io::Error::from)?).poll_read(cx, &mut buf))?;
        let length = buf.filled().len();
        bytes.truncate(length);
        side.bytes_in_kernel = 0;
        match side.inbox.is_empty() {
            true => side.inbox = bytes.into(),
            false => side.inbox.extend(bytes),
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_read(
        &mut self,
        end: End,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.side(end).inbox.is_empty() && buf.remaining() > 0 {
            match ready!(self.fill_inbox(end, cx)) {
                Err(error) if !self.side(end).saw_fin => return Poll::Ready(Err(error)),
                _ if self.side(end).inbox.len() > 1024 => self.pump(),
                _ => {}
            }
        }
        let sides = &mut self.connections[end.connection].sides;
        let available = sides[end.side].inbox.len().min(buf.remaining());
        let wire = &mut sides[end.peer().side].wire;
        let size = self
            .run
            .with_world(|world| wire.read_size(world, available));
        let size = size.unwrap_or(available);
        io::Read::read_exact(&mut sides[end.side].inbox, buf.initialize_unfilled_to(size))?;
        buf.advance(size);
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_write(
        &mut self,
        end: End,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.net.set_current(self.hosts[end.side]);
        let side = &mut self.connections[end.connection].sides[end.side];
        let Some(socket) = side.socket.as_deref_mut() else {
            return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
        };
        let size = self
            .run
            .with_world(|world| side.wire.write_size(world, buf.len()));
        let written = ready!(Pin::new(socket).poll_write(cx, &buf[..size.unwrap_or(0)]));
        let size = written.map_err(|error| match side.saw_fin {
            true => io::ErrorKind::BrokenPipe.into(),
            false => error,
        })?;
        self.run
            .with_world(|world| side.wire.log_send(world, &buf[..size]));
        self.pump();
        Poll::Ready(Ok(size))
    }

    pub(super) fn shut_down(&mut self, end: End, cx: &mut Context<'_>) {
        if let Some(socket) = self.side(end).socket.as_deref_mut() {
            // It fails only on a connection that has been reset, which is shut down already.
            let _ = Pin::new(socket).poll_shutdown(cx);
        }
        self.run.with_world(|world| log_link(world, "half-closes"));
        self.pump();
    }

    pub(super) fn close(&mut self, end: End) {
        let side = self.side(end);
        let (socket, unread) = (side.socket.take(), std::mem::take(&mut side.inbox));
        side.is_closed = true;
        if socket.is_some() {
            self.run.with_world(|world| log_link(world, "closes"));
        }
        if !unread.is_empty() {
            self.send(end, self.reset_from(end));
        }
        self.net.set_current(self.hosts[end.side]);
        drop(socket.map(ManuallyDrop::into_inner));
        if end.side == DIALER {
            let connection = &mut self.connections[end.connection];
            (connection.dial, connection.dial_waker) = (None, None);
        }
        self.pump();
    }
}
