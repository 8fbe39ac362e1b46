use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::error::ClientError;
use super::link::Link;
use super::queued::Incoming;
use crate::awake::sleep_awake;
use crate::state::slot::Slot;
use crate::wire::{Id, Message};

/// Something that arrived for a [`Call`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Progress, or a subscription's acknowledgement or news.
    Notification {
        /// Its method.
        method: String,
        /// Its parameters.
        params: Value,
    },
    /// The result, which is the last event.
    Result(Value),
}

/// A request that has been sent. Dropping it before its reply tells the server to stop working on it.
#[must_use = "dropping a call cancels it"]
pub struct Call {
    link: Arc<Link>,
    id: Id,
    slot: Arc<Slot<Incoming>>,
    deadline: Option<(Duration, BoxFuture<'static, ()>)>,
}

impl Call {
    pub(super) fn send(link: &Arc<Link>, build: impl FnOnce(Id) -> Message) -> Self {
        let id = link.next_id();
        let message = build(id.clone());
        Self {
            slot: link.request(id.clone(), message),
            link: link.clone(),
            id,
            deadline: None,
        }
    }

    /// The request's id.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// Replaces the time allowed for the reply. It counts while the call is being awaited.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.deadline = timeout.map(|timeout| (timeout, sleep_awake(timeout).boxed()));
        self
    }

    /// The next event. After the result or an error, it gives [`ClientError::Closed`]. Cancel safe.
    pub async fn next(&mut self) -> Result<Event, ClientError> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// Waits for the result, passing over notifications.
    pub async fn result(mut self) -> Result<Value, ClientError> {
        self.next_result().await
    }

    pub(super) async fn next_result(&mut self) -> Result<Value, ClientError> {
        loop {
            if let Event::Result(result) = self.next().await? {
                return Ok(result);
            }
        }
    }

    /// Gives up on the call, unless its outcome has already arrived.
    pub(super) fn expire(&mut self) -> Option<Result<Value, ClientError>> {
        self.deadline = None;
        let arrived = self.slot.expire();
        self.link.abandon(&self.id);
        match event(arrived?) {
            Ok(Event::Notification { .. }) => None,
            Ok(Event::Result(result)) => Some(Ok(result)),
            Err(error) => Some(Err(error)),
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, ClientError>> {
        // The deadline comes first so that endless progress cannot put it off. A reply that is there still beats it.
        if let Some((after, timer)) = &mut self.deadline
            && timer.poll_unpin(cx).is_ready()
        {
            let after = *after;
            return Poll::Ready(
                self.expire()
                    .unwrap_or_else(|| Err(self.link.timed_out(after)))
                    .map(Event::Result),
            );
        }
        let next = self
            .slot
            .poll_next(cx)
            .map(|incoming| event(incoming.unwrap_or(Err(ClientError::Closed))));
        if matches!(next, Poll::Ready(Ok(Event::Result(_)) | Err(_))) {
            self.deadline = None;
        }
        next
    }
}

fn event(incoming: Incoming) -> Result<Event, ClientError> {
    match incoming?.parse()? {
        Message::Reply { outcome, .. } => Ok(Event::Result(outcome?)),
        Message::Notification { method, params } | Message::Request { method, params, .. } => {
            Ok(Event::Notification { method, params })
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.link.abandon(&self.id);
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Call")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
