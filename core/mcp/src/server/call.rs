//! Accepted requests, and the peers that they belong to.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};

use futures_util::Stream;
use lastorders_lifetime::Scope;
use serde_json::{Value, json};

use super::cancel::{CancelReason, Trigger};
use super::outgoing::{Allowance, Outgoing};
use super::request::{Handshake, Request};
use super::route::Description;
use crate::budget::Held;
use crate::state::slot::Slot;
use crate::state::sync::{Mutex, lock};
use crate::wire::{Era, Id, Message, RpcError, excerpt, meta, weight_of};

/// The means to answer a request. It keeps no more of it than that takes, since it lasts until the reply is read.
pub(super) struct Call {
    id: Id,
    method: String,
    era: Era,
    progress_token: Option<Value>,
    allowance: Arc<Allowance>,
    description: Arc<Description>,
    trigger: Arc<Trigger>,
    slot: Slot<Outgoing>,
    _session: Option<Box<dyn Send + Sync>>,
    _held: Held,
}

impl Call {
    pub(super) fn new(
        request: &mut Request,
        description: Arc<Description>,
        trigger: Arc<Trigger>,
    ) -> Arc<Self> {
        let token = &request.outline["_meta"]["progressToken"];
        let weight = request.id.weight() + request.method.len() + weight_of(token);
        Arc::new(Self {
            id: request.id.clone(),
            method: request.method.clone(),
            era: request.terms.era,
            progress_token: Id::from_value(token).map(|_| token.clone()),
            allowance: request.allowance.clone(),
            description,
            trigger,
            slot: Slot::new(),
            // A context may be kept long after its call, and must not keep the session from being reclaimed.
            _session: request.session.take(),
            _held: request.allowance.budget.force(weight),
        })
    }

    /// The parameters that tie a message to this call as a subscription.
    pub(super) fn subscription_tag(&self) -> Value {
        json!({ "_meta": { meta::SUBSCRIPTION_ID: self.id.to_value() } })
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        if let Some(notification) = self
            .allowance
            .notification(&Message::notification(method, params))
        {
            self.slot.notify(notification);
        }
    }

    /// Sends progress, if it was asked for and there is room.
    pub(super) fn progress(&self, mut params: Value) {
        if let Some(token) = &self.progress_token
            && self.allowance.budget.check_reply().is_ok()
        {
            params["progressToken"] = token.clone();
            self.notify("notifications/progress", params);
        }
    }

    pub(super) fn reply(&self, outcome: Result<Value, RpcError>) {
        let outcome =
            outcome.and_then(|result| self.description.stamp(self.era, &self.method, result));
        self.slot.reply(
            self.allowance
                .reply(Message::reply(self.id.clone(), outcome)),
        );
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

impl Exchange {
    /// What a server on stdio must send as it ends a subscription, if this is one.
    pub(super) fn teardown(&self) -> Option<Message> {
        (self.call.method == "subscriptions/listen").then(|| {
            let mut params = self.call.subscription_tag();
            params["requestId"] = self.call.id.to_value();
            Message::notification("notifications/cancelled", params)
        })
    }
}

impl Stream for Exchange {
    type Item = Outgoing;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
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
    pub(super) handshake: OnceLock<Arc<Handshake>>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    /// By the id's hash and a serial, so that a dead entry is small however long its id was.
    by_id: BTreeMap<(u64, u64), Weak<Call>>,
    admitted: u64,
    /// Dead entries are swept whenever the table has doubled.
    sweep_at: usize,
}

fn hash_of(id: &Id) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(id)
}

impl Calls {
    fn unanswered(&self, id: &Id) -> Option<Arc<Call>> {
        let hash = hash_of(id);
        self.by_id
            .range((hash, 0)..=(hash, u64::MAX))
            .filter_map(|(_, call)| call.upgrade())
            .find(|call| call.id == *id && !call.slot.is_over())
    }

    fn check_free(&self, id: &Id) -> Result<(), RpcError> {
        match self.unanswered(id) {
            Some(_) => Err(RpcError::invalid_request(format!(
                "a request with id {} is still unanswered",
                excerpt(&id.to_string())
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
        calls.check_free(&call.id)?;
        if calls.by_id.len() >= calls.sweep_at {
            calls.by_id.retain(|_, call| call.strong_count() > 0);
            calls.sweep_at = 2 * calls.by_id.len() + 16;
        }
        calls.admitted += 1;
        let key = (hash_of(&call.id), calls.admitted);
        calls.by_id.insert(key, Arc::downgrade(call));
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
