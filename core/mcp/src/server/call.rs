//! Accepted requests, and the peers that they belong to.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};

use futures_util::Stream;
use lastorders_lifetime::Scope;
use serde_json::Value;

use super::cancel::{CancelReason, Trigger};
use super::route::{self, Description, Terms};
use crate::state::slot::Slot;
use crate::state::sync::{Mutex, lock};
use crate::wire::{Era, Id, Message, RpcError};

/// A request whose terms have been checked.
pub(super) struct Request {
    pub(super) id: Id,
    pub(super) method: String,
    pub(super) params: Value,
    pub(super) terms: Terms,
    /// Keeps an HTTP session in use while the request is being handled or answered.
    pub(super) session: Option<Box<dyn Send + Sync>>,
}

impl Request {
    /// Checks the request's terms: its own in the modern era, and the peer's handshake in the legacy one.
    pub(super) fn new(
        era: Era,
        peer: &Peer,
        id: Id,
        method: String,
        params: Value,
    ) -> Result<Self, RpcError> {
        Ok(Self {
            terms: route::terms(era, &method, &params, peer.handshake.get())?,
            id,
            method,
            params,
            session: None,
        })
    }
}

/// A request that a handler is to answer.
pub(super) struct Call {
    pub(super) request: Arc<Request>,
    description: Arc<Description>,
    trigger: Arc<Trigger>,
    slot: Slot<Message>,
    _session: Option<Box<dyn Send + Sync>>,
}

impl Call {
    pub(super) fn new(
        mut request: Request,
        description: Arc<Description>,
        trigger: Arc<Trigger>,
    ) -> Arc<Self> {
        // A context may be kept long after its call, and must not keep the session from being reclaimed.
        let _session = request.session.take();
        Arc::new(Self {
            request: Arc::new(request),
            description,
            trigger,
            slot: Slot::new(),
            _session,
        })
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        self.slot.notify(Message::notification(method, params));
    }

    pub(super) fn reply(&self, outcome: Result<Value, RpcError>) {
        let Request {
            id, method, terms, ..
        } = &*self.request;
        let outcome = outcome.and_then(|result| self.description.stamp(terms.era, method, result));
        self.slot.reply(Message::reply(id.clone(), outcome));
    }

    /// Silences the request and tells its handler, unless the reply is already on its way.
    fn cancel(&self, reason: CancelReason) {
        if self.slot.cancel() {
            self.trigger.fire(reason);
        }
    }
}

/// What a transport is to send for one call. Dropping it early cancels the call, unless it was detached.
pub(super) struct Exchange {
    call: Arc<Call>,
    pub(super) detached: bool,
}

impl Stream for Exchange {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        self.call.slot.poll_next(cx)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.detached {
            self.call.cancel(CancelReason::Disconnect);
        }
    }
}

/// One space of request ids: a stdio connection, an HTTP session, or a single modern HTTP request.
pub(super) struct Peer {
    pub(super) scope: Scope,
    pub(super) handshake: OnceLock<Terms>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    by_id: BTreeMap<Id, Weak<Call>>,
    /// Dead entries are swept whenever the table has doubled.
    sweep_at: usize,
}

impl Calls {
    fn unanswered(&self, id: &Id) -> Option<Arc<Call>> {
        self.by_id
            .get(id)?
            .upgrade()
            .filter(|call| !call.slot.is_over())
    }

    fn check_free(&self, id: &Id) -> Result<(), RpcError> {
        match self.unanswered(id) {
            Some(_) => Err(RpcError::invalid_request(format!(
                "a request with id {id} is still unanswered"
            ))),
            None => Ok(()),
        }
    }
}

impl Peer {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            handshake: OnceLock::new(),
            calls: Mutex::default(),
        }
    }

    pub(super) fn check_free(&self, id: &Id) -> Result<(), RpcError> {
        lock(&self.calls).check_free(id)
    }

    pub(super) fn admit(&self, call: &Arc<Call>) -> Result<Exchange, RpcError> {
        let mut calls = lock(&self.calls);
        calls.check_free(&call.request.id)?;
        if calls.by_id.len() >= calls.sweep_at {
            calls.by_id.retain(|_, call| call.strong_count() > 0);
            calls.sweep_at = 2 * calls.by_id.len() + 16;
        }
        calls
            .by_id
            .insert(call.request.id.clone(), Arc::downgrade(call));
        Ok(Exchange {
            call: call.clone(),
            detached: false,
        })
    }

    /// Takes a notification. Unknown and malformed ones are ignored, as the protocol asks.
    pub(super) fn notified(&self, method: &str, params: &Value) {
        if method == "notifications/cancelled"
            && let Some(call) = Id::from_value(&params["requestId"])
                .and_then(|id| lock(&self.calls).unanswered(&id))
        {
            call.cancel(CancelReason::Client);
        }
    }
}
