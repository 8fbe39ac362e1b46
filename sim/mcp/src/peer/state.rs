//! What a peer's handles and its I/O tasks share.

use std::sync::{Mutex, PoisonError};

use lastorders_mcp::wire::{Message, RpcError};
use serde_json::json;
use tokio::sync::Notify;

use crate::ledger::Ledger;

/// The most bytes that one peer reads.
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) ledger: Ledger,
    pub(super) last_id: i64,
    pub(super) session: Option<String>,
    pub(super) version: Option<String>,
    pub(super) bytes_read: usize,
    pub(super) paused: bool,
    /// Why the stdio stream from the server has ended.
    pub(super) output_ended: Option<String>,
}

impl State {
    pub(super) fn count(&mut self, bytes: usize) {
        self.bytes_read += bytes;
        if self.bytes_read > MAX_BYTES {
            self.ledger
                .flooded(format!("more than {} MiB", MAX_BYTES >> 20));
        }
    }

    pub(super) fn too_large(&mut self) {
        self.ledger.flooded(format!(
            "a message of more than {} MiB",
            lastorders_mcp::wire::MAX_MESSAGE_BYTES >> 20
        ));
    }

    /// Records one line or event, and gives the answer if it was a request.
    pub(super) fn receive(&mut self, bytes: &[u8]) -> Option<Message> {
        let message = Message::parse(bytes)
            .map_err(|_| self.ledger.stray(bytes))
            .ok()?;
        self.ledger.received(&message);
        match message {
            Message::Request { id, method, .. } if method == "ping" => {
                Some(Message::reply(id, Ok(json!({}))))
            }
            Message::Request { id, method, .. } => {
                Some(Message::reply(id, Err(RpcError::method_not_found(&method))))
            }
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

impl Shared {
    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_waiters();
        result
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.read(&holds) {
                return;
            }
            changed.await;
        }
    }
}
