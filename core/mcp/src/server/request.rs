//! A request, held as its text. The whole of it is parsed only if its handler asks.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::call::Peer;
use super::outgoing::Allowance;
use super::route::{self, Terms};
use super::tasks::Fields;
use crate::budget::{Held, Shortage};
use crate::wire::{Era, Id, RpcError, Text, weight_of};

/// A request as it came.
pub(super) struct Arrival {
    pub(super) id: Id,
    pub(super) method: String,
    /// The parameters that the core itself reads.
    pub(super) outline: Value,
    pub(super) text: Text,
}

/// What a legacy peer's `initialize` settled.
pub(super) struct Handshake {
    pub(super) version: &'static str,
    capabilities: Text,
    pub(super) held: Held,
}

/// A request whose terms have been checked, and for which there is room.
pub(super) struct Request {
    pub(super) id: Id,
    pub(super) method: String,
    pub(super) outline: Value,
    pub(super) terms: Terms,
    pub(super) handshake: Option<Arc<Handshake>>,
    pub(super) allowance: Arc<Allowance>,
    /// Keeps an HTTP session in use while the request is being handled or answered.
    pub(super) session: Option<Box<dyn Send + Sync>>,
    text: Text,
    params: OnceLock<Value>,
    capabilities: OnceLock<Value>,
    _held: Held,
}

impl Request {
    /// Checks the request's terms: its own in the modern era, and the peer's handshake in the legacy one.
    pub(super) fn new<E: From<RpcError> + From<Shortage>>(
        era: Era,
        peer: &Peer,
        allowance: &Arc<Allowance>,
        arrival: Arrival,
    ) -> Result<Self, E> {
        let Arrival {
            id,
            method,
            outline,
            text,
        } = arrival;
        // First, since the outline of such a request has no terms.
        allowance.budget.check_size(text.weight)?;
        let handshake = peer.handshake.get().filter(|_| era == Era::Legacy).cloned();
        let terms = route::terms(era, &method, &outline, handshake.is_some())?;
        // A handler's `params()` cannot fail, so the room to parse is set aside now.
        let parsed = text.weight + handshake.as_ref().map_or(0, |it| it.capabilities.weight);
        let kept = text.len() + id.weight() + method.len() + weight_of(&outline);
        Ok(Self {
            _held: allowance.budget.take(kept + parsed)?,
            id,
            method,
            outline,
            terms,
            handshake,
            allowance: allowance.clone(),
            session: None,
            text,
            params: OnceLock::new(),
            capabilities: OnceLock::new(),
        })
    }

    pub(super) fn params(&self) -> &Value {
        self.params.get_or_init(|| self.text.value_at(&["params"]))
    }

    pub(super) fn capabilities(&self) -> &Value {
        match &self.handshake {
            Some(handshake) => self
                .capabilities
                .get_or_init(|| handshake.capabilities.value_at(&[])),
            None if self.terms.era == Era::Legacy => &self.terms.capabilities,
            None => route::declared(self.params()),
        }
    }

    /// A tool's arguments, as JSON.
    pub(super) fn arguments(&self) -> &str {
        self.text.at(&["params", "arguments"])
    }

    /// The client's answers to requests for input, which count for as long as they are kept.
    pub(super) fn responses(&self) -> Result<(Fields, Held), RpcError> {
        let responses = self.text.value_at(&["params", "inputResponses"]);
        let held = self.allowance.budget.force(weight_of(&responses));
        Ok((route::fields(responses, "inputResponses")?, held))
    }

    /// What is kept of an `initialize`.
    pub(super) fn settle(&self, version: &'static str) -> Result<Arc<Handshake>, RpcError> {
        let capabilities = self.text.part(&["params", "capabilities"]);
        let held = self.allowance.budget.keep(capabilities.len())?;
        Ok(Arc::new(Handshake {
            version,
            capabilities,
            held,
        }))
    }
}
