use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

use super::fabric::{End, Endpoint, Fabric, address, with_fabric};
use super::wire::log_link;
use crate::engine::run::Run;
use crate::engine::signal::waker_that;

/// A simulated TCP listener, from [`Sim::listen`](crate::Sim::listen).
///
/// Dropping it resets the connections that it has not accepted.
pub struct TcpListener {
    run: Arc<Run>,
    endpoint: Endpoint,
}

/// A simulated TCP connection, with 64 KiB buffers.
///
/// `shutdown` half-closes it. Dropping it with unread bytes resets the connection, and so does a
/// write that reaches it after it was dropped.
pub struct TcpStream {
    run: Arc<Run>,
    end: End,
    local: SocketAddr,
    peer: SocketAddr,
}

/// One operation, charged to the task's budget as on a real socket.
fn operate<T>(
    run: &Arc<Run>,
    cx: &mut Context<'_>,
    operation: impl FnOnce(&mut Fabric, &mut Context<'_>) -> Poll<io::Result<T>>,
) -> Poll<io::Result<T>> {
    let budget = ready!(poll_proceed(cx));
    let Poll::Ready(result) = with_fabric(run, |fabric| operation(fabric, cx))? else {
        if run.waits.is_some() {
            // A socket keeps the waker of an earlier poll, and a report sees only fresh clones.
            drop(cx.waker().clone());
        }
        return Poll::Pending;
    };
    budget.made_progress();
    Poll::Ready(result)
}

/// A socket may be dropped on any thread, but only the run's own can close it.
fn close(run: &Arc<Run>, close: impl Fn(&mut Fabric) + Send + Sync + 'static) {
    if run.is_lab_thread() {
        let _ = with_fabric(run, close);
    } else {
        let own = run.clone();
        let later = waker_that(move || drop(with_fabric(&own, &close)));
        run.with_world(|world| world.deliver_at(world.now, later));
    }
}

impl TcpListener {
    pub(crate) fn bind(run: &Arc<Run>, port: u16) -> io::Result<Self> {
        let host = run.with_world(|world| world.host_of(world.current_node()));
        let endpoint = with_fabric(run, |fabric| fabric.listen(host.unwrap_or(0), port))??;
        let run = run.clone();
        Ok(Self { run, endpoint })
    }

    /// Waits for a connection. It is cancel safe.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    /// The polling form of [`accept`](Self::accept).
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        operate(&self.run, cx, |fabric, cx| {
            let end = ready!(fabric.poll_accept(self.endpoint, cx))?;
            let stream = TcpStream::new(&self.run, fabric, end);
            let peer = stream.peer;
            Poll::Ready(Ok((stream, peer)))
        })
    }

    /// The node's address, and the port.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(address(self.endpoint))
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        let endpoint = self.endpoint;
        close(&self.run, move |fabric| fabric.stop_listening(endpoint));
    }
}

impl TcpStream {
    fn new(run: &Arc<Run>, fabric: &Fabric, end: End) -> Self {
        Self {
            run: run.clone(),
            end,
            local: address(fabric.endpoint(end)),
            peer: address(fabric.endpoint(end.peer())),
        }
    }

    pub(crate) async fn connect(run: &Arc<Run>, node: &str, port: u16) -> io::Result<Self> {
        let route = run.with_world(|world| {
            let to = *world.hosts.get(node)?;
            if world.detailed {
                log_link(world, &format!("connects to {node}:{port}"));
            }
            let keys = [world.fresh_key(), world.fresh_key()];
            Some((world.host_of(world.current_node()), to, keys))
        });
        let Some((from, to, keys)) = route.flatten() else {
            let why = format!("there is no node named {node:?}");
            return Err(io::Error::new(io::ErrorKind::NotFound, why));
        };
        let stream = with_fabric(run, |fabric| {
            let end = fabric.dial(from, (to, port), keys)?;
            io::Result::Ok(Self::new(run, fabric, end))
        })??;
        poll_fn(|cx| operate(run, cx, |fabric, cx| fabric.poll_dialed(stream.end, cx))).await?;
        Ok(stream)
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        operate(&self.run, cx, |fabric, cx| {
            fabric.poll_read(self.end, cx, buf)
        })
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        operate(&self.run, cx, |fabric, cx| {
            fabric.poll_write(self.end, cx, buf)
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(with_fabric(&self.run, |fabric| {
            fabric.shut_down(self.end, cx)
        }))
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        let end = self.end;
        close(&self.run, move |fabric| fabric.close(end));
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpListener({})", address(self.endpoint))
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpStream({} to {})", self.local, self.peer)
    }
}
