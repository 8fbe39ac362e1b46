//! What a model asks of a lifetime, so that one model runs on the real one and on its twins.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use lastorders_lifetime::Periods;
use lastorders_lifetime::loom::Lifetime;

pub(super) type Job<T = ()> = Pin<Box<dyn Future<Output = T> + Send>>;
pub(super) type Life = Arc<dyn Subject>;

/// `None` and `false` stand for a refusal.
pub(super) trait Subject: Send + Sync {
    fn guard(self: Arc<Self>) -> Option<Box<dyn Send>>;
    fn stopping(self: Arc<Self>) -> Job;
    /// Yields whether disposal is complete, rather than only started.
    fn dispose(self: Arc<Self>) -> Job<bool>;
    fn spawn(self: Arc<Self>, runner: Job) -> bool;
    fn child(self: Arc<Self>) -> Option<Life>;
    fn on_dispose(&self, hook: Job) -> bool;
}

/// The production code, with periods that never run out.
pub(super) fn real() -> Life {
    Arc::new(Lifetime::new())
}

/// The production code, with periods that may run out at any moment.
pub(super) fn real_in_a_hurry() -> Life {
    Arc::new(Lifetime::with_periods(
        Periods::new().drain(Duration::ZERO).grace(Duration::ZERO),
    ))
}

impl Subject for Lifetime {
    fn guard(self: Arc<Self>) -> Option<Box<dyn Send>> {
        Some(Box::new(self.scope().guard().ok()?))
    }

    fn stopping(self: Arc<Self>) -> Job {
        Box::pin(async move { _ = self.scope().stopping().await })
    }

    fn dispose(self: Arc<Self>) -> Job<bool> {
        Box::pin(async move { self.scope().dispose().await.report().is_some() })
    }

    fn spawn(self: Arc<Self>, runner: Job) -> bool {
        self.scope().spawn(|_| runner).is_ok()
    }

    fn child(self: Arc<Self>) -> Option<Life> {
        Some(Arc::new(self.scope().child().ok()?))
    }

    fn on_dispose(&self, hook: Job) -> bool {
        self.scope().on_dispose(hook).is_ok()
    }
}
