//! The listener and its connections.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::endpoint::{Endpoint, Traffic};
use super::options::HttpOptions;
use super::socket::Socket;
use crate::server::builder::Server;
use crate::server::engine::Engine;
use crate::server::limits::Timing;
use crate::server::stop::{self, StopCause, Stopped};

/// The pause after a failed accept, which usually means that file descriptors have run out for now.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// hyper adds its timeout to the clock, which `Duration::MAX` would overflow.
const LONGEST_READ: Duration = Duration::from_secs(365 * 86_400);

/// The limit on a request's head, and so on the buffer that each connection has outside the budget.
const HEAD_BYTES: usize = 32 << 10;

/// A source of connections. Dropping it must stop it listening.
pub trait Listener {
    /// One connection.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// The next connection. The future is dropped unfinished only at the stop. After an error the server pauses and tries again.
    fn accept(&mut self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn accept(&mut self) -> io::Result<TcpStream> {
        let (stream, _) = Self::accept(self).await?;
        // Events are small, and must not wait for the one before to be acknowledged.
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }
}

/// A listener in memory: each stream sent to the channel is a connection, such as one end of a `tokio::io::duplex`.
impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Listener for UnboundedReceiver<S> {
    type Stream = S;

    async fn accept(&mut self) -> io::Result<S> {
        self.recv().await.ok_or(io::ErrorKind::NotConnected.into())
    }
}

/// Listens on `127.0.0.1`, where a local server belongs. Port 0 picks a free one.
pub async fn bind_loopback(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

impl Server {
    /// Serves Streamable HTTP, over HTTP/1.1, until `stop` completes. The listener is dropped first.
    pub async fn serve_http(
        self,
        listener: impl Listener,
        options: HttpOptions,
        stop: impl Future<Output = ()>,
    ) -> Stopped {
        let (engine, lifetime) = Engine::start(self, Timing::HTTP);
        let endpoint = Arc::new(Endpoint::new(engine, options));
        // Not in the lifetime: connections outlast it, to deliver its last replies. Each keeps its own deadline.
        let mut connections = JoinSet::new();
        tokio::select! {
            biased;
            () = stop::requested(&lifetime, stop) => {}
            () = accept(listener, &endpoint, &mut connections) => {}
        }
        lifetime.close("the server was told to stop");
        while connections.join_next().await.is_some() {}
        Stopped::once_disposed(&lifetime, StopCause::Requested).await
    }
}

async fn accept(
    mut listener: impl Listener,
    endpoint: &Arc<Endpoint>,
    connections: &mut JoinSet<()>,
) {
    loop {
        let Ok(stream) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < endpoint.engine.services.limits.connections {
            connections.spawn(connection(stream, endpoint.clone()));
        }
        // A listener that is always ready must not hide the stop.
        tokio::task::coop::consume_budget().await;
    }
}

async fn connection(stream: impl AsyncRead + AsyncWrite + Unpin, endpoint: Arc<Endpoint>) {
    let services = &endpoint.engine.services;
    let socket = Socket::new(stream, services.limits.write_timeout);
    let traffic = Traffic::new(&endpoint.engine);
    let deadline = async {
        services.root.stopping().await;
        stop::last_call(&services.root, services.timing, || {
            traffic.owes_reply.load(Relaxed)
        })
        .await;
    };
    let talk = async {
        tokio::select! {
            biased;
            () = speak_http(&socket, &endpoint, &traffic) => {}
            () = hang_up(&socket, &traffic) => return,
        }
        if traffic.unread_body.load(Relaxed) || socket.has_input().await {
            // Closing with bytes unread resets the connection, which can destroy the response before the client reads it.
            let discard = async {
                let mut stream = &socket;
                stream.shutdown().await.ok();
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
            };
            let _ = tokio::time::timeout(services.timing.flush, discard).await;
        }
    };
    tokio::select! {
        biased;
        () = deadline => {}
        () = talk => {}
    }
}

/// Completes at the end of the input, if that is how the peer gives up its latest request.
///
/// It is polled right after hyper, which is what changes the flag.
async fn hang_up(socket: &Socket<impl AsyncRead + Unpin>, traffic: &Traffic) {
    poll_fn(|cx| {
        if traffic.ends_with_input.load(Relaxed) && socket.poll_peek(cx) == Poll::Ready(false) {
            return Poll::Ready(());
        }
        Poll::Pending
    })
    .await;
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    endpoint: &Endpoint,
    traffic: &Traffic,
) {
    let services = &endpoint.engine.services;
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(endpoint.respond(request, traffic).await)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(services.limits.read_timeout.min(LONGEST_READ))
            .max_buf_size(HEAD_BYTES)
            .half_close(true)
            // The wall clock would make simulated runs differ.
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        ended = &mut connection => {
            if ended.is_err_and(|error| error.is_parse_too_large()) {
                traffic.unread_body.store(true, Relaxed);
            }
            return;
        }
        _ = services.root.stopping() => connection.as_mut().graceful_shutdown(),
    }
    // An error means that the peer has gone, or spoke something other than HTTP; hyper has told it what it could.
    let _ = connection.await;
}
