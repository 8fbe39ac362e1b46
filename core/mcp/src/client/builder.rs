use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;

use super::error::ClientError;
use super::greeting::Greeter;
use super::handle::{Client, Closing, Inner, InputHandler};
use super::link::{Link, Observer, Outbox};
use crate::budget::{self, Budget, CONNECTION_BYTES};
use crate::probe::ProbeOptions;
use crate::wire::{Era, Identity, MAX_MESSAGE_BYTES};

/// Describes a [`Client`], and connects it with one of the `connect` methods.
#[must_use]
pub struct ClientBuilder {
    identity: Identity,
    era: Option<Era>,
    probe: ProbeOptions,
    request_timeout: Duration,
    close_timeout: Duration,
    message_bytes: usize,
    connection_bytes: Option<usize>,
    on_input: Option<InputHandler>,
    observer: Option<Observer>,
}

impl ClientBuilder {
    /// A client with no capabilities, under the name and version that servers see, which probes for the era.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            identity: Identity::new(name, version),
            era: None,
            probe: ProbeOptions::default(),
            request_timeout: Duration::from_secs(60),
            close_timeout: Duration::from_secs(5),
            message_bytes: MAX_MESSAGE_BYTES,
            connection_bytes: None,
            on_input: None,
            observer: None,
        }
    }

    /// Speaks this era, with no probe.
    pub fn era(mut self, era: Era) -> Self {
        self.era = Some(era);
        self
    }

    /// Replaces the probe's deadlines.
    pub fn probe(mut self, options: ProbeOptions) -> Self {
        self.probe = options;
        self
    }

    /// Declares a capability, such as `"elicitation"` with `{}`. [`on_input`](Self::on_input) serves it.
    pub fn capability(mut self, name: &str, settings: Value) -> Self {
        self.identity = self.identity.capability(name, settings);
        self
    }

    /// Declares the tasks extension, so that a modern server may answer a tool call with a task.
    pub fn with_tasks(mut self) -> Self {
        self.identity = self.identity.with_tasks();
        self
    }

    /// Answers a modern server's requests for input during [`Client::call_tool`]. Each has a `method` and `params`.
    pub fn on_input<F>(mut self, handler: impl Fn(Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, ClientError>> + Send + 'static,
    {
        self.on_input = Some(Box::new(move |request| handler(request).boxed()));
        self
    }

    /// Sees the method and parameters of notifications that belong to no call. It runs in the client's task, and must not block.
    pub fn on_notification(
        mut self,
        observer: impl Fn(&str, &Value) + Send + Sync + 'static,
    ) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// How long each request may wait for its reply. Default: 60 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How long [`Client::close`] waits for the server. Default: 5 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.close_timeout = timeout;
        self
    }

    /// The limit on one incoming message. Default: 16 MiB.
    pub fn message_bytes(mut self, limit: usize) -> Self {
        self.message_bytes = limit;
        self
    }

    /// The limit on what the server may make the client hold: messages that are arriving or wait to be taken, and any one message
    /// once it is parsed. Past half of it a call's notifications are dropped, and past all of it a reply fails its call.
    ///
    /// Default: 384 MiB, or 24 times [`message_bytes`](Self::message_bytes) if that is more.
    pub fn connection_bytes(mut self, limit: usize) -> Self {
        self.connection_bytes = Some(limit);
        self
    }

    pub(super) async fn open(
        self,
        driver: impl FnOnce(Arc<Link>, Outbox) -> Closing,
    ) -> Result<Client, ClientError> {
        let default = budget::scaled(CONNECTION_BYTES, self.message_bytes);
        let budget = Budget::new("client", self.connection_bytes.unwrap_or(default), None);
        let (link, outbox) = Link::new(
            self.close_timeout,
            self.message_bytes,
            budget,
            self.observer,
        );
        let mut driver = driver(link.clone(), outbox).shared();
        let greeter = Greeter {
            link: link.clone(),
            identity: self.identity,
            timeout: self.request_timeout,
        };
        // The I/O runs in this task for now, and before the greeting, so bytes that have arrived are read before any timer is.
        let greeting = {
            let mut greeting = pin!(greeter.greet(self.era, self.probe));
            let mut io = driver.clone().fuse();
            poll_fn(|cx| {
                let _ = io.poll_unpin(cx);
                greeting.poll_unpin(cx)
            })
            .await
        };
        let (verdict, description) = match greeting {
            Ok(greeting) => greeting,
            Err(error) => {
                link.end(ClientError::Closed);
                let _ = (&mut driver).await;
                return Err(error);
            }
        };
        let ended = EndOnDrop(link);
        let task = tokio::spawn(async move {
            let _ended = ended;
            driver.await
        });
        let driver = task
            .map(|joined| joined.unwrap_or_else(|_| Err(task_died())))
            .boxed()
            .shared();
        let inner = Inner {
            greeter,
            verdict,
            description,
            on_input: self.on_input,
            sessions_replaced: Default::default(),
            driver,
        };
        Ok(Client {
            inner: Arc::new(inner),
        })
    }
}

fn task_died() -> ClientError {
    ClientError::Transport("the client's task panicked, or its runtime has shut down".to_owned())
}

/// Leaves no caller waiting on a task that is gone.
struct EndOnDrop(Arc<Link>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(task_died());
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ClientBuilder")
            .field("identity", &self.identity)
            .finish_non_exhaustive()
    }
}
