//! A flag that is set once, and a future that waits for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use crate::sync::lock;

#[derive(Debug, Default)]
pub(crate) struct Signal {
    set: AtomicBool,
    tickets: AtomicU64,
    waiting: Mutex<BTreeMap<u64, Waker>>,
}

impl Signal {
    pub(crate) fn is_set(&self) -> bool {
        self.set.load(Ordering::Acquire)
    }

    /// Wakes `waker` when the flag is set, with no `Waiter` to keep alive.
    pub(crate) fn on_fire(&self, waker: Waker) {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        lock(&self.waiting).insert(ticket, waker);
    }

    pub(super) fn fire(&self) {
        self.set.store(true, Ordering::Release);
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        waiting.into_values().for_each(Waker::wake);
    }
}

/// Gives up its waker when dropped, so that a report never lists a wait that is over.
#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) signal: Arc<Signal>,
    ticket: u64,
}

impl Waiter {
    pub(crate) fn new(signal: Arc<Signal>) -> Self {
        let ticket = signal.tickets.fetch_add(1, Ordering::Relaxed);
        Self { signal, ticket }
    }

    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        let mut waiting = lock(&self.signal.waiting);
        if self.signal.is_set() {
            return Poll::Ready(());
        }
        waiting.insert(self.ticket, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        lock(&self.signal.waiting).remove(&self.ticket);
    }
}

/// A waker that does `action`, for work that needs no task of its own.
pub(crate) fn waker_that(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Action<F>(F);

    impl<F: Fn()> Wake for Action<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Arc::new(Action(action)).into()
}
