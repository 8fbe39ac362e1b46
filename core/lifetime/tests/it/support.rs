use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders_lifetime::{Lifetime, Outcome, Periods, Report, Scope, Work};
use tokio::runtime::{Builder, Runtime};

pub(crate) const DRAIN: Duration = Duration::from_secs(100);
pub(crate) const GRACE: Duration = Duration::from_secs(10);
pub(crate) const CLEANUP: Duration = Duration::from_secs(3);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const PERIODS: Periods = Periods::new().drain(DRAIN).grace(GRACE).cleanup(CLEANUP);

pub(crate) fn lifetime() -> Lifetime {
    Lifetime::with_periods(PERIODS)
}

pub(crate) fn paused_runtime() -> Runtime {
    Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
}

/// On a paused clock, the timeout turns a deadlock into a failure at once.
pub(crate) async fn dispose(scope: &Scope) -> Report {
    let disposal = tokio::time::timeout(DRAIN * 100, scope.dispose())
        .await
        .expect("disposal hangs");
    disposal.report().expect("called from outside").clone()
}

pub(crate) fn counts(report: &Report) -> Vec<(Outcome, Work, usize)> {
    report
        .entries()
        .map(|entry| (entry.outcome, entry.work, entry.count))
        .collect()
}

/// A panic that prints nothing.
pub(crate) fn fail() {
    std::panic::resume_unwind(Box::new(()));
}

pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<&'static str>>>);

impl Log {
    pub(crate) fn push(&self, line: &'static str) {
        self.0.lock().unwrap().push(line);
    }

    /// A future that writes `line` when it is polled.
    pub(crate) fn later(&self, line: &'static str) -> impl Future<Output = ()> + use<> {
        let log = self.clone();
        async move { log.push(line) }
    }

    /// A future that never ends, and writes `line` when it is dropped.
    pub(crate) fn stuck(&self, line: &'static str) -> impl Future<Output = ()> + use<> {
        let log = self.clone();
        let witness = OnDrop(move || log.push(line));
        async move {
            let _witness = witness;
            std::future::pending().await
        }
    }

    pub(crate) fn lines(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}
