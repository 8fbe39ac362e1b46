//! A flag that is set once, and a future that waits for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use lastorders_os::unhosted;

use super::Thread;
use crate::trace::{MarkKind, Object, Operation, lock};

#[derive(Debug, Default)]
struct Waiting {
    tickets: u64,
    wakers: BTreeMap<u64, Waker>,
}

/// A flag that a moment sets.
#[derive(Debug, Default)]
pub struct Latch {
    is_set: AtomicBool,
    waiting: Mutex<Waiting>,
}

impl Latch {
    /// Whether it has been set.
    pub fn is_set(&self) -> bool {
        self.touch(Operation::Read);
        let is_set = self.is_set.load(Ordering::Acquire);
        if let Some(thread) = Thread::current().filter(|_| is_set) {
            let is_the_stop = std::ptr::eq(self, &*thread.run.stop);
            thread.mark(MarkKind::Moment { is_the_stop });
        }
        is_set
    }

    /// Any build shows this to the trace, so that a moment which nobody looks at races with nothing.
    fn touch(&self, operation: Operation) {
        if let Some(thread) = Thread::current() {
            thread.touch(
                Object::Memory((&raw const self.is_set).addr(), 0),
                operation,
            );
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.with_waiting(|waiting| !waiting.wakers.is_empty())
    }

    /// No turn can be lost under this lock, and `work` hands back any waker that it displaces.
    fn with_waiting<R>(&self, work: impl FnOnce(&mut Waiting) -> R) -> R {
        unhosted(|| work(&mut lock(&self.waiting)))
    }

    fn ticket(&self) -> u64 {
        self.with_waiting(|waiting| {
            waiting.tickets += 1;
            waiting.tickets
        })
    }

    /// Wakes `waker` when the flag is set, with no `Waiter` to keep alive.
    pub fn on_fire(&self, waker: Waker) {
        let ticket = self.ticket();
        self.with_waiting(|waiting| waiting.wakers.insert(ticket, waker));
    }

    pub(super) fn fire(&self) {
        self.touch(Operation::Write);
        self.is_set.store(true, Ordering::Release);
        let wakers = self.with_waiting(|waiting| std::mem::take(&mut waiting.wakers));
        wakers.into_values().for_each(Waker::wake);
    }
}

/// Gives up its waker when dropped, so that a report never lists a wait that is over.
#[derive(Debug)]
pub struct Waiter {
    /// What it waits for.
    pub latch: Arc<Latch>,
    ticket: u64,
}

impl Waiter {
    /// One that has yet to be polled.
    pub fn new(latch: Arc<Latch>) -> Self {
        Self {
            ticket: latch.ticket(),
            latch,
        }
    }

    /// Ready once the flag is set.
    pub fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        if self.latch.is_set() {
            return Poll::Ready(());
        }
        let waker = cx.waker().clone();
        let (_old, is_set) = self.latch.with_waiting(|waiting| {
            (
                waiting.wakers.insert(self.ticket, waker),
                self.latch.is_set(),
            )
        });
        if is_set {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.latch
            .with_waiting(|waiting| waiting.wakers.remove(&self.ticket));
    }
}

/// A waker that does `action`, for work that needs no task of its own.
pub fn waker_that(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Action<F>(F);

    impl<F: Fn()> Wake for Action<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Arc::new(Action(action)).into()
}
