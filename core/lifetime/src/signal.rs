use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use tokio_util::sync::CancellationToken;

use crate::node::Node;
use crate::reason::Reason;
use crate::state::Phase;

/// Tells a runner to stop, and why. Await it, or ask [`is_set`](Self::is_set).
///
/// It fires once and stays fired. Waiting is cancel safe, and `&mut signal` may be awaited again
/// and again in a `select!` loop. Holding a signal does not hold up disposal.
pub struct Signal {
    node: Arc<Node>,
    fires_at: Phase,
    /// This waiter's slot, which is void once the signal has fired.
    slot: Option<usize>,
}

impl Signal {
    pub(crate) fn new(node: Arc<Node>, fires_at: Phase) -> Self {
        Self {
            node,
            fires_at,
            slot: None,
        }
    }

    /// Whether it has fired. This takes no lock.
    pub fn is_set(&self) -> bool {
        self.node.has_reached(self.fires_at)
    }

    /// Why it fired, if it has.
    pub fn reason(&self) -> Option<Reason> {
        self.node.lock().state.event(self.fires_at).reason
    }

    /// A token that is cancelled when this signal fires. Cancelling it affects nothing here.
    pub fn token(&self) -> CancellationToken {
        let mut locked = self.node.lock();
        let event = locked.state.event(self.fires_at);
        if event.reason.is_none() {
            return event.token.get_or_insert_default().child_token();
        }
        let token = CancellationToken::new();
        token.cancel();
        token
    }
}

impl Future for Signal {
    type Output = Reason;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reason> {
        let this = self.get_mut();
        let mut locked = this.node.lock();
        let event = locked.state.event(this.fires_at);
        if let Some(reason) = event.reason {
            this.slot = None;
            return Poll::Ready(reason);
        }
        match this.slot {
            None => this.slot = Some(event.waiters.insert(cx.waker().clone())),
            Some(slot) if event.waiters[slot].will_wake(cx.waker()) => {}
            Some(slot) => {
                let stale = mem::replace(&mut event.waiters[slot], cx.waker().clone());
                drop(locked);
                drop(stale);
            }
        }
        Poll::Pending
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            // Bound, so that it is dropped after the lock is released.
            let _waker = self
                .node
                .lock()
                .state
                .event(self.fires_at)
                .waiters
                .try_remove(slot);
        }
    }
}

impl Clone for Signal {
    fn clone(&self) -> Self {
        Self::new(self.node.clone(), self.fires_at)
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal")
            .field("reason", &self.reason())
            .finish()
    }
}
