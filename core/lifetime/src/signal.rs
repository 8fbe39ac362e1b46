use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio_util::sync::CancellationToken;

use super::node::Node;
use super::state::{Event, RunnerId};
use super::supervised::Supervised;
use crate::reason::Reason;

/// Tells a runner to stop, and why. Await it, or ask [`is_set`](Self::is_set).
///
/// It fires once and stays fired. Waiting is cancel safe, and `&mut signal` may be awaited again
/// and again in a `select!` loop. Holding a signal does not hold up disposal.
pub struct Signal {
    node: Arc<Node>,
    event: Event,
    /// The runner that it was given to, which may start helpers.
    runner: Option<RunnerId>,
    /// This waiter's slot, which is void once the signal has fired, and a copy of what is in it.
    waiter: Option<(usize, Waker)>,
}

impl Signal {
    pub(crate) fn new(node: Arc<Node>, event: Event) -> Self {
        Self {
            node,
            event,
            runner: None,
            waiter: None,
        }
    }

    pub(crate) fn given_to(mut self, runner: Option<RunnerId>) -> Self {
        self.runner = runner;
        self
    }

    /// Whether it has fired. This takes no lock.
    pub fn is_set(&self) -> bool {
        self.node.has_reached(self.event.phase())
    }

    /// Why it fired, if it has.
    pub fn reason(&self) -> Option<Reason> {
        self.node.lock().state.reason(self.event)
    }

    /// A token that is cancelled when this signal fires. Cancelling it affects nothing here.
    pub fn token(&self) -> CancellationToken {
        self.node.lock().state.token(self.event)
    }

    /// Describes a helper of the runner or [`Guard`](crate::Guard) that was given this signal: more work
    /// in flight, in the same lifetime.
    ///
    /// While that sponsor is in flight, a helper is admitted during the drain too, up to
    /// [`MAX_HELPERS`](crate::MAX_HELPERS). It may outlast its sponsor, and start helpers of its own.
    /// With any other signal, it is refused once disposal has begun.
    pub fn helper(&self) -> Supervised {
        Supervised::helper(self.node.clone(), self.runner)
    }

    /// Leaves `waker` to be woken, unless the signal has just fired.
    fn wait(&mut self, waker: &Waker) -> bool {
        if self
            .waiter
            .as_ref()
            .is_some_and(|(_, left)| left.will_wake(waker))
        {
            return true;
        }
        self.stop_waiting();
        let (kept, left) = (waker.clone(), waker.clone());
        let mut waiters = self.node.waiters();
        if self.is_set() {
            return false;
        }
        self.waiter = Some((waiters[self.event as usize].insert(left), kept));
        true
    }

    fn stop_waiting(&mut self) {
        if let Some((slot, _)) = self.waiter.take() {
            // Bound, so that it is dropped after the lock is released.
            let _waker = self.node.waiters()[self.event as usize].try_remove(slot);
        }
    }
}

impl Future for Signal {
    type Output = Reason;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reason> {
        let this = self.get_mut();
        if this.is_set() || !this.wait(cx.waker()) {
            return Poll::Ready(
                this.reason()
                    .expect("the reason is stored before the phase"),
            );
        }
        Poll::Pending
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl Clone for Signal {
    fn clone(&self) -> Self {
        Self::new(self.node.clone(), self.event).given_to(self.runner)
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal")
            .field("reason", &self.reason())
            .finish()
    }
}
