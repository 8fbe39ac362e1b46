use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use lastorders_os::{Address, Call, Errno, Fd, Readiness};

use super::stream::{Descriptor, byte_stream, inet};
use crate::run::Run;

/// A simulated TCP listener, from [`Sim::listen`](crate::Sim::listen).
///
/// Dropping it resets the connections that it has not accepted.
pub struct TcpListener {
    listener: Descriptor,
    local: SocketAddr,
}

/// A simulated TCP connection, with 64 KiB buffers.
///
/// `shutdown` half-closes it. Dropping it with unread bytes resets the connection, and so does a
/// write that reaches it after it was dropped.
pub struct TcpStream {
    stream: Descriptor,
    local: SocketAddr,
    peer: SocketAddr,
}

impl TcpListener {
    pub(super) fn bind(run: &Arc<Run>, port: u16) -> io::Result<Self> {
        let fd = run.with_world(|world| {
            world.touch_kernel();
            world.in_kernel(|kernel, caller| kernel.listen_on_node(caller, port))
        });
        let listener = Descriptor {
            run: run.clone(),
            fd: Some(fd.unwrap_or(Err(Errno::NetworkDown))?),
        };
        Ok(Self {
            local: listener.local_address()?,
            listener,
        })
    }

    /// Waits for a connection. It is cancel safe.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// The polling form of [`accept`](Self::accept).
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let reply = ready!(self.listener.poll(cx, Readiness::READ, |fd| Call::Accept {
            fd,
            nonblocking: true
        }))?;
        let stream = Descriptor {
            run: self.listener.run.clone(),
            fd: Some(Fd(reply.number() as i32)),
        };
        let peer = inet(reply)?;
        Poll::Ready(Ok((
            TcpStream {
                local: stream.local_address()?,
                peer,
                stream,
            },
            peer,
        )))
    }

    /// The node's address, and the port.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }
}

impl TcpStream {
    pub(super) async fn connect(run: &Arc<Run>, node: &str, port: u16) -> io::Result<Self> {
        let dialed = run.with_world(|world| {
            let host = *world.kernel.names.hosts.get(node)?;
            let keys = [world.fresh_key(), world.fresh_key()];
            world.touch_kernel();
            Some(world.in_kernel(|kernel, caller| kernel.dial_node(caller, host, port, keys)))
        });
        let unknown = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("there is no node named {node:?}"),
            )
        };
        let (fd, peer) = dialed.flatten().ok_or_else(unknown)??;
        let stream = Descriptor {
            run: run.clone(),
            fd: Some(fd),
        };
        poll_fn(|cx| {
            stream.poll(cx, Readiness::WRITE, |fd| {
                Call::Connect(fd, Address::Inet(peer))
            })
        })
        .await?;
        Ok(Self {
            local: stream.local_address()?,
            peer,
            stream,
        })
    }

    /// The address of this end.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.peer)
    }
}

byte_stream!(TcpStream);

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpListener({})", self.local)
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpStream({} to {})", self.local, self.peer)
    }
}
