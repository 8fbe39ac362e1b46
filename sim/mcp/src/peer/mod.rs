//! A client that sends exactly what it is told, when it is told, and keeps a [`Ledger`].
//!
//! It never times out, retries or reconnects. Sending does not wait: it gives an [`Exchange`] to wait on, under whatever deadline
//! the test chooses. Its I/O runs in tokio tasks, which end when the last clone of the [`Peer`] is dropped.
//!
//! ```no_run
//! # async fn example(stream: tokio::io::DuplexStream) {
//! use lastorders_sim_mcp::{peer::Peer, rules, wire::Era};
//!
//! let peer = Peer::over(stream, Era::Legacy);
//! peer.open().await.expect("the handshake succeeds");
//! let call = peer.send(peer.call_tool("slow", serde_json::json!({})));
//! peer.close_input();
//! println!("{}", rules::reply(&call.settled().await));
//! # }
//! ```

mod state;
mod stdio;
mod streamable;

use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use http::Method;
pub use http::Uri;
use lastorders_mcp::wire::{Era, Identity, Message};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use self::state::{Shared, State};
use self::stdio::Output;
use self::streamable::Endpoint;
use crate::ledger::{Entry, Ledger};

/// One client of one server: one stdio connection, or one HTTP session. It answers the server's pings, and refuses its other requests.
#[derive(Clone)]
pub struct Peer {
    era: Era,
    transport: Transport,
    shared: Arc<Shared>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

#[derive(Clone)]
enum Transport {
    Stdio {
        writer: mpsc::UnboundedSender<Output>,
        reader: AbortHandle,
    },
    Http(Arc<Endpoint>),
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("era", &self.era)
            .field("http", &self.is_http())
            .finish_non_exhaustive()
    }
}

pub(crate) fn identity() -> Identity {
    Identity::new("lastorders", env!("CARGO_PKG_VERSION"))
}

impl Peer {
    /// A peer on the server's stdout and stdin. Call it inside a tokio runtime.
    pub fn stdio(
        output: impl AsyncRead + Send + 'static,
        input: impl AsyncWrite + Send + 'static,
        era: Era,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let (writer, jobs) = mpsc::unbounded_channel();
        let mut tasks = JoinSet::new();
        tasks.spawn(stdio::write(input, jobs, shared.clone()));
        let reader = tasks.spawn(stdio::read(output, writer.clone(), shared.clone()));
        Self {
            era,
            transport: Transport::Stdio { writer, reader },
            shared,
            tasks: Arc::new(Mutex::new(tasks)),
        }
    }

    /// The same, on one two-way stream. Such a stream cannot close one way, so [`close_output`](Self::close_output) only stops reading.
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static, era: Era) -> Self {
        let (output, input) = tokio::io::split(stream);
        Self::stdio(output, input, era)
    }

    /// A peer on Streamable HTTP. Each exchange has its own connection from `connect`; `uri` gives only the path and `Host`.
    pub fn http<C, S>(connect: impl Fn() -> C + Send + Sync + 'static, uri: Uri, era: Era) -> Self
    where
        C: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let connect = Box::new(move || -> streamable::Connecting {
            let connecting = connect();
            Box::pin(async move { Ok(Box::pin(connecting.await?) as _) })
        });
        Self {
            era,
            transport: Transport::Http(Arc::new(Endpoint { uri, connect })),
            shared: Arc::default(),
            tasks: Arc::default(),
        }
    }

    /// The era of its requests.
    pub fn era(&self) -> Era {
        self.era
    }

    /// The same connection and ledger in another era, for when the server refuses the first.
    #[must_use]
    pub fn speaking(self, era: Era) -> Self {
        Self { era, ..self }
    }

    /// Whether it speaks HTTP.
    pub fn is_http(&self) -> bool {
        matches!(self.transport, Transport::Http(_))
    }

    /// The session id that the server gave. It is still sent after a DELETE.
    pub fn session(&self) -> Option<String> {
        self.shared.read(|state| state.session.clone())
    }

    /// A copy of the record so far.
    pub fn ledger(&self) -> Ledger {
        self.shared.read(|state| state.ledger.clone())
    }

    /// An id that this peer has not used, for a request built by hand.
    pub fn next_id(&self) -> i64 {
        self.shared.update(|state| {
            state.last_id += 1;
            state.last_id
        })
    }

    /// Builds a request of this peer's era. `params` is an object, or `Null` for none.
    pub fn request(&self, method: &str, params: Value) -> Message {
        identity().request(self.era, self.next_id(), method, params)
    }

    /// Builds `tools/call`, asking for progress.
    pub fn call_tool(&self, name: &str, arguments: Value) -> Message {
        identity().call_tool(self.era, self.next_id(), name, arguments)
    }

    /// Builds the first request of `era`: `initialize` or `server/discover`.
    pub fn greeting(&self, era: Era) -> Message {
        match era {
            Era::Legacy => identity().initialize(self.next_id()),
            Era::Modern => identity().discover(self.next_id()),
        }
    }

    /// Greets the server, ends the handshake if the era has one, and gives the greeting's result.
    ///
    /// # Errors
    /// The greeting's entry, if it got anything but a result.
    pub async fn open(&self) -> Result<Value, Box<Entry>> {
        let greeting = self.send(self.greeting(self.era)).settled().await;
        let Some(Ok(result)) = greeting.outcome() else {
            return Err(greeting.into());
        };
        if self.era == Era::Legacy {
            let version = result["protocolVersion"]
                .as_str()
                .unwrap_or(self.era.version());
            self.shared
                .update(|state| state.version = Some(version.to_owned()));
            let initialized = self.send(Message::initialized());
            if self.is_http() {
                // Connections may overtake one another.
                initialized.begun().await;
            }
        }
        Ok(result.clone())
    }

    /// Sends a message. On stdio, messages go out in the order of the calls.
    pub fn send(&self, message: Message) -> Exchange {
        self.send_together(&[message]).remove(0)
    }

    /// Sends messages at one instant: in one write on stdio, and on a connection each on HTTP.
    pub fn send_together(&self, messages: &[Message]) -> Vec<Exchange> {
        let indices: Vec<_> = self.shared.update(|state| {
            messages
                .iter()
                .map(|message| state.ledger.sent(message))
                .collect()
        });
        match &self.transport {
            Transport::Stdio { writer, .. } => {
                let _ = writer.send(Output::Bytes(
                    messages.iter().flat_map(Message::to_line).collect(),
                    indices.clone(),
                ));
                self.shared.update(|state| {
                    state
                        .output_ended
                        .as_ref()
                        .map(|cause| state.ledger.closed(cause))
                });
            }
            Transport::Http(endpoint) => {
                for (message, &index) in messages.iter().zip(&indices) {
                    self.start(endpoint, index, |state| endpoint.post(message, state));
                }
            }
        }
        indices
            .into_iter()
            .map(|index| Exchange {
                index,
                shared: self.shared.clone(),
            })
            .collect()
    }

    /// Writes bytes as they are, and records nothing. It does nothing on HTTP.
    pub fn send_bytes(&self, bytes: impl Into<Vec<u8>>) {
        if let Transport::Stdio { writer, .. } = &self.transport {
            let _ = writer.send(Output::Bytes(bytes.into(), Vec::new()));
        }
    }

    /// Cancels a request as its era demands: by closing its stream on modern HTTP, and else by a notification.
    pub fn cancel(&self, request: &Exchange) {
        match request.entry().id {
            Some(id) if !(self.is_http() && self.era == Era::Modern) => {
                drop(self.send(Message::cancelled(id)))
            }
            _ => request.leave(),
        }
    }

    /// Opens a standing stream: a subscription in the modern era, or a GET. Legacy stdio has none.
    pub fn open_stream(&self) -> Option<Exchange> {
        match self.era {
            Era::Modern => Some(self.send(identity().listen(self.next_id()))),
            Era::Legacy => self.bodiless(Method::GET),
        }
    }

    /// Sends DELETE, unless there is no session.
    pub fn delete(&self) -> Option<Exchange> {
        self.session().and_then(|_| self.bodiless(Method::DELETE))
    }

    /// Closes the server's stdin, after all that was sent. It does nothing on HTTP.
    pub fn close_input(&self) {
        if let Transport::Stdio { writer, .. } = &self.transport {
            let _ = writer.send(Output::Close);
        }
    }

    /// Drops the reading end of the server's stdout, and returns once it is closed. It does nothing on HTTP.
    pub async fn close_output(&self) {
        if let Transport::Stdio { reader, .. } = &self.transport {
            reader.abort();
            while !reader.is_finished() {
                tokio::task::yield_now().await;
            }
            self.shared.update(|state| {
                state.output_ended = Some("the client closed the server's output".to_owned())
            });
            self.shared.update(|state| {
                (0..state.ledger.entries().len()).for_each(|index| leave(state, index))
            });
        }
    }

    /// Stops or resumes reading, with every connection left open. On HTTP, a little is still read ahead.
    pub fn pause_reading(&self, paused: bool) {
        self.shared.update(|state| state.paused = paused);
    }

    /// Waits until the server's stdout has ended. It never returns on HTTP.
    pub async fn output_ended(&self) {
        self.shared
            .until(|state| state.output_ended.is_some())
            .await;
    }

    fn bodiless(&self, method: Method) -> Option<Exchange> {
        let Transport::Http(endpoint) = &self.transport else {
            return None;
        };
        let index = self
            .shared
            .update(|state| state.ledger.open(None, method.as_str()));
        self.start(endpoint, index, |state| endpoint.bodiless(method, state));
        Some(Exchange {
            index,
            shared: self.shared.clone(),
        })
    }

    fn start(
        &self,
        endpoint: &Arc<Endpoint>,
        index: usize,
        build: impl FnOnce(&State) -> streamable::Outgoing,
    ) {
        let (request, endpoint, shared) = (
            self.shared.read(build),
            endpoint.clone(),
            self.shared.clone(),
        );
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move { endpoint.exchange(request, index, &shared).await });
    }
}

fn leave(state: &mut State, index: usize) {
    let entry = state.ledger.entry(index);
    if entry.ended.is_none() {
        entry.withdrawn.get_or_insert_with(Instant::now);
        entry.end("the client left");
    }
}

/// A handle to one [`Entry`] of a peer's ledger. Dropping it changes nothing, and every wait is cancel safe.
#[derive(Clone, Debug)]
pub struct Exchange {
    index: usize,
    shared: Arc<Shared>,
}

impl Exchange {
    /// The entry as it stands.
    pub fn entry(&self) -> Entry {
        self.shared
            .read(|state| state.ledger.entries()[self.index].clone())
    }

    /// Waits for any sign of the server: an HTTP status, a notification, a reply, or the end.
    pub async fn begun(&self) -> Entry {
        self.until(|entry| {
            entry.status.is_some() || entry.notified.is_some() || entry.reply.is_some()
        })
        .await
    }

    /// Waits for the reply, or until none can come.
    pub async fn settled(&self) -> Entry {
        self.until(|entry| entry.reply.is_some()).await
    }

    /// Waits until nothing more can come: the end of its HTTP response, or of the server's stdout.
    pub async fn ended(&self) -> Entry {
        self.until(|_| false).await
    }

    /// Gives up without a word. On HTTP this closes its connection.
    pub fn leave(&self) {
        self.shared.update(|state| leave(state, self.index));
    }

    async fn until(&self, holds: impl Fn(&Entry) -> bool) -> Entry {
        let done = |state: &State| {
            let entry = &state.ledger.entries()[self.index];
            entry.ended.is_some() || holds(entry)
        };
        self.shared.until(done).await;
        self.entry()
    }
}
