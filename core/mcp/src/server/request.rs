//! A request, held as its text. The whole of it is parsed only if its handler asks.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::call::Peer;
use super::engine::Engine;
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

/// How a request's arguments are going to be read.
pub(super) enum Reading {
    AsValue,
    /// By a typed tool, which can do without the `Value`.
    AsType,
    /// A retry repeats them, but its handler has them already.
    Never,
}

const ARGUMENTS: &[&str] = &["params", "arguments"];

/// What a legacy peer's `initialize` settled.
pub(super) struct Handshake {
    pub(super) version: &'static str,
    capabilities: Text,
    #[cfg_attr(
        not(feature = "http"),
        expect(dead_code, reason = "only an HTTP session gives way")
    )]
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
    /// Arguments that could never fit as a `Value`, and so were taken out of `text`.
    pub(super) bulk: Option<Box<str>>,
    /// Stands for the type that `bulk` was parsed into.
    pub(super) typed: OnceLock<Held>,
    params: OnceLock<Value>,
    capabilities: OnceLock<Value>,
    held: Held,
}

impl Request {
    /// Checks the request's terms: its own in the modern era, and the peer's handshake in the legacy one.
    pub(super) fn new<E: From<RpcError> + From<Shortage>>(
        era: Era,
        engine: &Engine,
        peer: &Peer,
        allowance: &Arc<Allowance>,
        arrival: Arrival,
    ) -> Result<Self, E> {
        let Arrival {
            id,
            method,
            outline,
            mut text,
        } = arrival;
        let handshake = peer.handshake.get().filter(|_| era == Era::Legacy).cloned();
        let terms = route::terms(era, &method, &outline, handshake.is_some())?;
        // A handler's `params()` cannot fail, so the room to parse is set aside now.
        let capabilities = handshake.as_ref().map_or(0, |it| it.capabilities.weight);
        let fixed = capabilities + id.weight() + method.len() + weight_of(&outline);
        let bytes = |text: &Text| fixed + text.len() + text.weight;
        let mut bulk = None;
        match engine.reading(&terms, &method, &outline) {
            Reading::Never => drop(text.take(ARGUMENTS)),
            Reading::AsType if allowance.budget.check_size(bytes(&text)).is_err() => {
                bulk = text.take(ARGUMENTS);
            }
            Reading::AsType | Reading::AsValue => {}
        }
        let bytes = bytes(&text) + bulk.as_deref().map_or(0, str::len);
        Ok(Self {
            held: allowance.budget.take(bytes)?,
            id,
            method,
            outline,
            terms,
            handshake,
            allowance: allowance.clone(),
            session: None,
            text,
            bulk,
            typed: OnceLock::new(),
            params: OnceLock::new(),
            capabilities: OnceLock::new(),
        })
    }

    /// Whether it could hold `more` bytes besides its own, if nothing else were held.
    pub(super) fn check_size_with(&self, more: usize) -> Result<(), Shortage> {
        let budget = &self.allowance.budget;
        budget.check_size(self.held.share_of(budget) + more)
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
        self.bulk
            .as_deref()
            .unwrap_or_else(|| self.text.at(ARGUMENTS))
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
