use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use lastorders_engine::{Latch, MomentId, Run, Thread, Waiter, waker_that};
use lastorders_format::plan::Key;

/// Resolves when a server should shut down. It fires in every run, at a moment the lab chooses.
#[derive(Debug)]
#[must_use = "a stop does nothing unless it is awaited or asked"]
pub struct Stop(Waiter);

fn watch_the_stop() {
    if let Some(thread) = Thread::current() {
        thread.run().watches_stop();
    }
}

impl Stop {
    pub(super) fn new(run: &Run) -> Self {
        Self(Waiter::new(run.stop().clone()))
    }

    /// Whether the stop has fired.
    pub fn is_set(&self) -> bool {
        watch_the_stop();
        self.0.latch.is_set()
    }
}

impl Clone for Stop {
    fn clone(&self) -> Self {
        Self(Waiter::new(self.0.latch.clone()))
    }
}

impl Future for Stop {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        watch_the_stop();
        self.0.poll(cx)
    }
}

/// Resolves at a moment that the lab chooses. From [`Sim::moment`](crate::Sim::moment).
///
/// Dropping it withdraws the moment from the search.
#[must_use = "a moment does nothing unless it is awaited or asked"]
pub struct Moment {
    run: Arc<Run>,
    id: Option<MomentId>,
    waiter: Waiter,
}

impl Moment {
    pub(super) fn new(run: &Arc<Run>, label: &str) -> Self {
        let latch = Arc::<Latch>::default();
        let id = run
            .fresh_key()
            .and_then(|key| run.add_moment(key, label, &latch));
        Self {
            run: run.clone(),
            id,
            waiter: Waiter::new(latch),
        }
    }

    /// Whether the moment has come.
    pub fn is_set(&self) -> bool {
        self.waiter.latch.is_set()
    }

    pub(super) fn on_fire(&self, action: impl Fn() + Send + Sync + 'static) {
        self.waiter.latch.on_fire(waker_that(action));
    }
}

/// Does `action` at a moment that nothing awaits, and that cannot be withdrawn.
pub(super) fn at_some_moment(
    run: &Run,
    key: Key,
    label: &str,
    action: impl Fn() + Send + Sync + 'static,
) {
    let latch = Arc::<Latch>::default();
    latch.on_fire(waker_that(action));
    run.add_moment(key, label, &latch);
}

impl Future for Moment {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.waiter.poll(cx)
    }
}

impl Drop for Moment {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.run.withdraw_moment(id);
        }
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Moment")
            .field("is_set", &self.is_set())
            .finish()
    }
}
