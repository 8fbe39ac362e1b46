//! What a client's callers share with the one future that does its I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::error::ClientError;
use crate::state::slot::Slot;
use crate::state::sync::{Mutex, lock};
use crate::wire::{Id, Invalid, Message, RpcError, meta};

/// How many answers to a server's own requests may wait for it to read them. More are dropped.
const UNSENT_ANSWERS: usize = 64;

pub(super) type Incoming = Result<Message, ClientError>;
pub(super) type Observer = Box<dyn Fn(&str, &serde_json::Value) + Send + Sync>;

pub(super) enum Command {
    Send {
        message: Message,
        /// Told once the server has, or will have, the message before any that is sent later.
        sent: Option<oneshot::Sender<Result<(), ClientError>>>,
    },
    /// Nobody waits for this request any more.
    Abandon { id: Id, tell_server: bool },
}

impl Command {
    pub(super) fn send(message: Message) -> Self {
        Self::Send {
            message,
            sent: None,
        }
    }
}

pub(super) struct Link {
    /// Asks the driver to finish.
    pub(super) closing: CancellationToken,
    pub(super) close_timeout: Duration,
    pub(super) message_bytes: usize,
    commands: mpsc::UnboundedSender<Command>,
    answers: mpsc::Sender<Message>,
    observer: Option<Observer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: i64,
    waiting: BTreeMap<Id, Waiter>,
    ended: Option<ClientError>,
    unreadable: Option<Invalid>,
    version: Option<String>,
    sessions_lost: u64,
}

struct Waiter {
    slot: Arc<Slot<Incoming>>,
    is_subscription: bool,
    cancellable: bool,
}

/// The driver's end of a [`Link`].
pub(super) struct Outbox {
    commands: mpsc::UnboundedReceiver<Command>,
    answers: mpsc::Receiver<Message>,
    closing: CancellationToken,
}

impl Outbox {
    /// Ends once the link is closing and all that was queued has been taken. Cancel safe.
    pub(super) async fn next(&mut self) -> Option<Command> {
        tokio::select! {
            biased;
            Some(command) = self.commands.recv() => Some(command),
            () = self.closing.cancelled() => self.commands.try_recv().ok(),
            Some(answer) = self.answers.recv() => Some(Command::send(answer)),
        }
    }
}

impl Link {
    pub(super) fn new(
        close_timeout: Duration,
        message_bytes: usize,
        observer: Option<Observer>,
    ) -> (Arc<Self>, Outbox) {
        let (commands, command_queue) = mpsc::unbounded_channel();
        let (answers, answer_queue) = mpsc::channel(UNSENT_ANSWERS);
        let closing = CancellationToken::new();
        let outbox = Outbox {
            commands: command_queue,
            answers: answer_queue,
            closing: closing.clone(),
        };
        let link = Self {
            closing,
            close_timeout,
            message_bytes,
            commands,
            answers,
            observer,
            state: Mutex::default(),
        };
        (Arc::new(link), outbox)
    }

    pub(super) fn next_id(&self) -> Id {
        let mut state = lock(&self.state);
        state.last_id += 1;
        Id::Number(state.last_id)
    }

    /// Queues a request. If the link has ended, the slot already holds the error.
    pub(super) fn request(&self, id: Id, message: Message) -> Arc<Slot<Incoming>> {
        let slot = Arc::new(Slot::new());
        let mut state = lock(&self.state);
        if let Some(error) = &state.ended {
            slot.reply(Err(error.clone()));
        } else {
            // The protocol forbids cancelling the first, and a server of unknown era may not expect a notification yet.
            let cancellable = !matches!(
                message.method(),
                Some("initialize" | "server/discover" | "ping")
            );
            let is_subscription = message.method() == Some("subscriptions/listen");
            state.waiting.insert(
                id,
                Waiter {
                    slot: slot.clone(),
                    is_subscription,
                    cancellable,
                },
            );
            // Under the lock, so that no cancellation can be queued ahead of it.
            let _ = self.commands.send(Command::send(message));
        }
        slot
    }

    /// Queues a message whose answer, if any, nobody waits for.
    pub(super) fn post(&self, message: Message) -> impl Future<Output = Result<(), ClientError>> {
        let (sent, done) = oneshot::channel();
        let _ = self.commands.send(Command::Send {
            message,
            sent: Some(sent),
        });
        async {
            done.await
                .unwrap_or_else(|_| Err(self.check_open().err().unwrap_or(ClientError::Closed)))
        }
    }

    /// Does nothing if the request has been answered.
    pub(super) fn abandon(&self, id: &Id) {
        let mut state = lock(&self.state);
        if let Some(Waiter {
            cancellable: tell_server,
            ..
        }) = state.waiting.remove(id)
        {
            let _ = self.commands.send(Command::Abandon {
                id: id.clone(),
                tell_server,
            });
        }
    }

    pub(super) fn check_open(&self) -> Result<(), ClientError> {
        lock(&self.state).ended.clone().map_or(Ok(()), Err)
    }

    /// Fails every call, present and future, and has the driver cancel them and finish. The first cause stands.
    pub(super) fn end(&self, cause: ClientError) {
        let cause = lock(&self.state).ended.get_or_insert(cause).clone();
        self.fail_all(&cause, true);
        self.closing.cancel();
    }

    fn fail_all(&self, cause: &ClientError, tell_server: bool) {
        let mut state = lock(&self.state);
        for (id, waiter) in std::mem::take(&mut state.waiting) {
            waiter.slot.reply(Err(cause.clone()));
            let tell_server = tell_server && waiter.cancellable;
            let _ = self.commands.send(Command::Abandon { id, tell_server });
        }
    }

    pub(super) fn finish(&self, id: &Id, outcome: Incoming) {
        let waiter = lock(&self.state).waiting.remove(id);
        if let Some(waiter) = waiter {
            waiter.slot.reply(outcome);
        }
    }

    /// Takes what the server sent. A reply that nobody waits for is dropped.
    pub(super) fn receive(&self, message: Result<Message, Invalid>) {
        match message {
            Err(invalid) => lock(&self.state).unreadable = Some(invalid),
            Ok(Message::Reply { id: None, outcome }) => {
                lock(&self.state).unreadable = outcome.err().map(Invalid::from)
            }
            Ok(Message::Reply {
                id: Some(id),
                outcome,
            }) => self.finish(&id.clone(), Ok(Message::reply(id, outcome))),
            Ok(Message::Request { id, method, .. }) => {
                let outcome = if method == "ping" {
                    Ok(json!({}))
                } else {
                    Err(RpcError::method_not_found(&method))
                };
                let _ = self.answers.try_send(Message::reply(id, outcome));
            }
            Ok(notification) => self.route(notification),
        }
    }

    fn route(&self, notification: Message) {
        let (method, params) = (
            notification.method().unwrap_or_default(),
            notification.params(),
        );
        let owner = Id::from_value(match method {
            "notifications/progress" => &params["progressToken"],
            "notifications/cancelled" => &params["requestId"],
            _ => &params["_meta"][meta::SUBSCRIPTION_ID],
        });
        let Some(id) = owner else {
            return self
                .observer
                .iter()
                .for_each(|observe| observe(method, params));
        };
        let state = lock(&self.state);
        match state.waiting.get(&id) {
            Some(waiter) if method != "notifications/cancelled" => {
                waiter.slot.notify(Ok(notification))
            }
            // Servers end a subscription with this or with a result. Otherwise it names a request of their own.
            Some(waiter) if waiter.is_subscription => {
                drop(state);
                self.finish(&id.clone(), Ok(Message::reply(id, Ok(json!({})))));
            }
            _ => {}
        }
    }

    pub(super) fn timed_out(&self, after: Duration) -> ClientError {
        ClientError::TimedOut {
            after,
            unreadable: lock(&self.state).unreadable.clone().map(Box::new),
        }
    }

    pub(super) fn version(&self) -> Option<String> {
        lock(&self.state).version.clone()
    }

    pub(super) fn set_version(&self, version: &str) {
        lock(&self.state).version = Some(version.to_owned());
    }

    pub(super) fn sessions_lost(&self) -> u64 {
        lock(&self.state).sessions_lost
    }

    #[cfg(feature = "http")]
    pub(super) fn lose_session(&self) {
        lock(&self.state).sessions_lost += 1;
        self.fail_all(&ClientError::SessionLost, false);
    }
}
