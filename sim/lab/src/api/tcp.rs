//! tokio's own TCP types, addressed by the names of nodes.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use lastorders_engine::Run;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{self, TcpSocket};

/// Linux's `somaxconn`.
const BACKLOG: u32 = 4_096;

/// A simulated TCP listener, from [`Sim::listen`](crate::Sim::listen).
///
/// Dropping it resets the connections that it has not accepted.
pub struct TcpListener(net::TcpListener);

/// A simulated TCP connection, with 64 KiB buffers.
///
/// `shutdown` half-closes it. Dropping it with unread bytes resets the connection, and so does a
/// write that reaches it after it was dropped.
pub struct TcpStream {
    stream: net::TcpStream,
    /// A socket forgets these once it is reset.
    local: SocketAddr,
    peer: SocketAddr,
}

/// A socket, and the address of `node` or else of the calling task's own node.
#[cfg(unix)]
fn socket(run: &Run, node: Option<&str>, port: u16) -> io::Result<(TcpSocket, SocketAddr)> {
    use std::os::fd::AsRawFd;

    let ip = run.address_of(node)?;
    let socket = TcpSocket::new_v4()?;
    run.address_by_name(lastorders_os::Fd(socket.as_raw_fd()))?;
    Ok((socket, SocketAddr::new(ip, port)))
}

#[cfg(not(unix))]
fn socket(_: &Run, _: Option<&str>, _: u16) -> io::Result<(TcpSocket, SocketAddr)> {
    Err(io::ErrorKind::Unsupported.into())
}

impl TcpListener {
    pub(super) fn bind(run: &Run, port: u16) -> io::Result<Self> {
        let (socket, address) = socket(run, None, port)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    /// Waits for a connection. It is cancel safe.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = self.0.accept().await?;
        Ok((TcpStream::new(stream, peer)?, peer))
    }

    /// The polling form of [`accept`](Self::accept).
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let (stream, peer) = std::task::ready!(self.0.poll_accept(cx))?;
        Poll::Ready(Ok((TcpStream::new(stream, peer)?, peer)))
    }

    /// The node's address, and the port.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl TcpStream {
    fn new(stream: net::TcpStream, peer: SocketAddr) -> io::Result<Self> {
        Ok(Self {
            local: stream.local_addr()?,
            peer,
            stream,
        })
    }

    pub(super) async fn connect(run: &Run, node: &str, port: u16) -> io::Result<Self> {
        let (socket, peer) = socket(run, Some(node), port)?;
        Self::new(socket.connect(peer).await?, peer)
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

impl AsyncRead for TcpStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // It fails only on a connection that is over, which is shut down already.
        Pin::new(&mut self.stream).poll_shutdown(cx).map(|_| Ok(()))
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.local_addr() {
            Ok(local) => write!(f, "TcpListener({local})"),
            Err(_) => f.write_str("TcpListener"),
        }
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpStream({} to {})", self.local, self.peer)
    }
}
