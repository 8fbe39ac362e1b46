//! Messages on their way to a peer, held as text and counted until they are written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use crate::budget::{Budget, Held, SMALL_BYTES};
use crate::wire::{Message, RpcError, code};

/// What one connection may make the server hold.
pub(super) struct Allowance {
    pub(super) budget: Budget,
    unread: AtomicUsize,
    caught_up: Notify,
}

impl Allowance {
    pub(super) fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self {
            budget,
            unread: AtomicUsize::new(0),
            caught_up: Notify::new(),
        })
    }

    fn most_unread(&self) -> usize {
        self.budget.limit() / 8
    }

    /// Whether the peer has so much to read that no more work should start for it.
    pub(super) fn is_behind(&self) -> bool {
        self.unread.load(SeqCst) > self.most_unread()
    }

    pub(super) async fn caught_up(&self) {
        loop {
            let caught_up = self.caught_up.notified();
            if !self.is_behind() {
                return;
            }
            caught_up.await;
        }
    }

    /// A reply, or an error in its place if it is large and there is no room. A request is never left unanswered.
    pub(super) fn reply(self: &Arc<Self>, reply: Message) -> Outgoing {
        let text = reply.to_string();
        let room = if text.len() > SMALL_BYTES {
            self.budget.make_room_for_reply()
        } else {
            Ok(())
        };
        match (room, &reply) {
            (Err(shortage), Message::Reply { id, .. }) => {
                let error =
                    RpcError::new(code::CUT_OFF, format!("the reply was dropped: {shortage}"));
                self.hold(&Message::Reply {
                    id: id.clone(),
                    outcome: Err(error),
                })
            }
            _ => self.hold_text(&reply, text),
        }
    }

    /// A notification, unless it is large and there is no room.
    pub(super) fn notification(self: &Arc<Self>, notification: &Message) -> Option<Outgoing> {
        let has_room = self.budget.check_reply().is_ok();
        Some(self.hold(notification)).filter(|outgoing| has_room || outgoing.size <= SMALL_BYTES)
    }

    pub(super) fn hold(self: &Arc<Self>, message: &Message) -> Outgoing {
        self.hold_text(message, message.to_string())
    }

    fn hold_text(self: &Arc<Self>, message: &Message, mut text: String) -> Outgoing {
        text.shrink_to_fit();
        let size = text.len();
        self.unread.fetch_add(size, SeqCst);
        Outgoing {
            text,
            outcome: match message {
                Message::Reply { outcome, .. } => {
                    Some(outcome.as_ref().map(drop).map_err(|error| error.code))
                }
                _ => None,
            },
            size,
            held: self.budget.force(size + size_of::<Outgoing>()),
            allowance: self.clone(),
        }
    }
}

pub(super) struct Outgoing {
    text: String,
    /// For a reply, whether it is a result or has an error code.
    pub(super) outcome: Option<Result<(), i64>>,
    /// What it added to the unread bytes.
    size: usize,
    held: Held,
    allowance: Arc<Allowance>,
}

impl Outgoing {
    pub(super) fn framed(mut self, before: &str, after: &str) -> Self {
        self.held.add(before.len() + after.len());
        self.text.reserve_exact(before.len() + after.len());
        self.text.insert_str(0, before);
        self.text.push_str(after);
        self
    }
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl PartialEq for Outgoing {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        let before = self.allowance.unread.fetch_sub(self.size, SeqCst);
        if (before - self.size..before).contains(&self.allowance.most_unread()) {
            self.allowance.caught_up.notify_waiters();
        }
    }
}
