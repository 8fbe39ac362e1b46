//! The messages of one request: notifications, then one reply, unless the request is given up first.
//!
//! - **S1.** At most one reply goes in, and nothing after it.
//! - **S2.** Once [`Slot::cancel`] has returned true nothing comes out, not even what was queued.
//! - **S3.** [`Slot::expire`] returns the reply if it went in, and otherwise no reply ever will.
//! - **S4.** The reader is woken by every change.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use super::sync::{Mutex, MutexGuard, lock};

/// How many notifications may wait for a slow reader.
pub(crate) const BACKLOG: usize = 256;

pub(crate) struct Slot<M> {
    inner: Mutex<Inner<M>>,
}

struct Inner<M> {
    notifications: VecDeque<M>,
    phase: Phase<M>,
    reader: Option<Waker>,
}

enum Phase<M> {
    Open,
    Replied(M),
    Over,
}

impl<M> Inner<M> {
    /// Ends the request, giving the reply if it was waiting to be read.
    fn end(&mut self) -> Option<M> {
        self.notifications.clear();
        match std::mem::replace(&mut self.phase, Phase::Over) {
            Phase::Replied(reply) => Some(reply),
            Phase::Open | Phase::Over => None,
        }
    }
}

impl<M: PartialEq> Slot<M> {
    pub(crate) fn new() -> Self {
        Self {
            inner: Mutex::new(Inner {
                notifications: VecDeque::new(),
                phase: Phase::Open,
                reader: None,
            }),
        }
    }

    /// Queues a notification, unless its equal is waiting. Past the backlog it replaces the newest.
    pub(crate) fn notify(&self, notification: M) {
        let mut inner = lock(&self.inner);
        if !matches!(inner.phase, Phase::Open) || inner.notifications.contains(&notification) {
            return;
        }
        inner.notifications.truncate(BACKLOG - 1);
        inner.notifications.push_back(notification);
        wake(inner);
    }

    /// Whether this became the reply.
    pub(crate) fn reply(&self, reply: M) -> bool {
        let mut inner = lock(&self.inner);
        let open = matches!(inner.phase, Phase::Open);
        if open {
            inner.phase = Phase::Replied(reply);
            wake(inner);
        }
        open
    }

    /// Whether this ended the request, which it does unless the reply was read already.
    pub(crate) fn cancel(&self) -> bool {
        let mut inner = lock(&self.inner);
        let ended = !matches!(inner.phase, Phase::Over);
        inner.end();
        wake(inner);
        ended
    }

    /// For the reader, at its deadline. Looking and closing are one step, so a reply that has arrived wins.
    pub(crate) fn expire(&self) -> Option<M> {
        lock(&self.inner).end()
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(lock(&self.inner).phase, Phase::Over)
    }

    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<M>> {
        let mut inner = lock(&self.inner);
        if let Some(notification) = inner.notifications.pop_front() {
            return Poll::Ready(Some(notification));
        }
        if matches!(inner.phase, Phase::Open) {
            inner.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(inner.end())
    }
}

fn wake<M>(mut inner: MutexGuard<'_, Inner<M>>) {
    let reader = inner.reader.take();
    drop(inner);
    if let Some(reader) = reader {
        reader.wake();
    }
}
