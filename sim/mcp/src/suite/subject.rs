//! The server under test, as its user describes it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::Uri;
use lastorders::{Pipe, Sim, Stop, TcpListener, TcpStream};
use lastorders_mcp::Era;
use serde_json::Value;
use tokio::io::Join;

/// A server's stdin and stdout, as one stream. `into_inner` gives them apart.
pub type Stdio = Join<Pipe, Pipe>;

/// A server's listening socket. Dropping it stops it listening. `lastorders_mcp::Server::serve_http` takes it as it is.
#[derive(Debug)]
pub struct Listener(pub(super) TcpListener);

impl Listener {
    /// Waits for a connection. It is cancel safe.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        Ok(self.0.accept().await?.0)
    }

    /// The lab's own listener.
    pub fn into_inner(self) -> TcpListener {
        self.0
    }
}

impl lastorders_mcp::Listener for Listener {
    type Stream = TcpStream;

    async fn accept(&mut self) -> io::Result<TcpStream> {
        Self::accept(self).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Stdio,
    Http,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stdio => "stdio",
            Self::Http => "http",
        })
    }
}

pub(super) type Serving = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;
pub(super) type Start<Io> = Arc<dyn Fn(Io, Stop, Sim) -> Serving + Send + Sync>;

/// A server's error, which has been formatted already.
pub(super) struct Failure(pub(super) String);

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub(super) struct Subject {
    pub(super) stdio: Option<Start<Stdio>>,
    pub(super) http: Option<Start<Listener>>,
    pub(super) uri: Uri,
    pub(super) tools: Vec<(String, Value)>,
    pub(super) only: Option<Era>,
    pub(super) session_idle: Option<Duration>,
    pub(super) stdio_deadline: Duration,
    pub(super) http_deadline: Duration,
}

impl Default for Subject {
    fn default() -> Self {
        Self {
            stdio: None,
            http: None,
            uri: Uri::from_static("http://localhost/mcp"),
            tools: Vec::new(),
            only: None,
            session_idle: None,
            stdio_deadline: Duration::from_secs(2),
            http_deadline: Duration::from_secs(60),
        }
    }
}

impl Subject {
    pub(super) fn serves(&self, transport: Transport) -> bool {
        match transport {
            Transport::Stdio => self.stdio.is_some(),
            Transport::Http => self.http.is_some(),
        }
    }

    pub(super) fn deadline(&self, transport: Transport) -> Duration {
        match transport {
            Transport::Stdio => self.stdio_deadline,
            Transport::Http => self.http_deadline,
        }
    }
}
