//! What a client's callers share with the one future that does its I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::error::ClientError;
use super::queued::{Incoming, Queued};
use crate::budget::{Budget, SMALL_BYTES};
use crate::state::slot::Slot;
use crate::state::sync::{Mutex, lock};
use crate::wire::{Id, Invalid, Message, RpcError, Text, Unparsed, meta};

/// How many answers to a server's own requests may wait for it to read them. More are dropped.
const UNSENT_ANSWERS: usize = 64;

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
    pub(super) budget: Budget,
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
        budget: Budget,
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
            budget,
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

    pub(super) fn read(&self, bytes: Vec<u8>) -> Result<Unparsed, Invalid> {
        Unparsed::read(bytes, self.budget.limit())
    }

    /// The whole of a message, if the budget allows.
    pub(super) fn parse(&self, text: Text) -> Result<Message, ClientError> {
        Queued::hold(text, &self.budget)?.parse()
    }

    /// Takes what the server sent. A reply that nobody waits for is dropped.
    pub(super) fn receive(&self, message: Result<Unparsed, Invalid>) {
        let message = match message {
            Ok(message) => message,
            Err(invalid) => return lock(&self.state).unreadable = Some(invalid),
        };
        match message.outline {
            Message::Reply { id: None, outcome } => {
                // This is kept, so its `data` is only if it is small.
                let whole = (message.text.weight <= SMALL_BYTES).then(|| self.parse(message.text));
                let outcome = match whole {
                    Some(Ok(Message::Reply { outcome, .. })) => outcome,
                    _ => outcome,
                };
                lock(&self.state).unreadable = outcome.err().map(Invalid::from);
            }
            Message::Reply { id: Some(id), .. } => {
                self.finish(&id, Queued::hold(message.text, &self.budget))
            }
            // The answer would repeat the id, and wait outside the budget.
            Message::Request { id, .. } if id.weight() > SMALL_BYTES => {}
            Message::Request { id, method, .. } => {
                let outcome = if method == "ping" {
                    Ok(json!({}))
                } else {
                    Err(RpcError::method_not_found(&method))
                };
                let _ = self.answers.try_send(Message::reply(id, outcome));
            }
            Message::Notification { .. } => self.route(message),
        }
    }

    fn route(&self, notification: Unparsed) {
        let outline = &notification.outline;
        let (method, params) = (outline.method().unwrap_or_default(), outline.params());
        let owner = Id::from_value(match method {
            "notifications/progress" => &params["progressToken"],
            "notifications/cancelled" => &params["requestId"],
            _ => &params["_meta"][meta::SUBSCRIPTION_ID],
        });
        let Some(id) = owner else {
            if let Some(observe) = &self.observer
                && let Ok(whole) = self.parse(notification.text)
            {
                observe(method, whole.params());
            }
            return;
        };
        let state = lock(&self.state);
        match state.waiting.get(&id) {
            Some(waiter) if method != "notifications/cancelled" => {
                // The other half is for replies, which notifications that nobody takes must not crowd out.
                if !self.budget.is_half_full()
                    && let Ok(queued) = Queued::hold(notification.text, &self.budget)
                {
                    waiter.slot.notify(Ok(queued));
                }
            }
            // Servers end a subscription with this or with a result. Otherwise it names a request of their own.
            Some(waiter) if waiter.is_subscription => {
                drop(state);
                self.finish(
                    &id.clone(),
                    Ok(Queued::Made(Message::reply(id, Ok(json!({}))))),
                );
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
