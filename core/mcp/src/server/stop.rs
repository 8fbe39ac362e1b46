use lastorders_lifetime::{Report, Scope};

use super::limits::Timing;
use crate::awake::sleep_awake;

/// What made a server stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopCause {
    /// The `stop` future completed, or a handler closed the server's scope.
    Requested,
    /// The input reached its end, or failed.
    InputClosed,
    /// The output was closed, or failed.
    OutputClosed,
}

/// How a server stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stopped {
    /// The first thing that made it stop.
    pub cause: StopCause,
    /// How the handlers, runners and hooks ended.
    pub report: Report,
}

impl Stopped {
    pub(super) async fn once_disposed(root: &Scope, cause: StopCause) -> Self {
        Self {
            cause,
            report: root.dispose().await.report().cloned().unwrap_or_default(),
        }
    }
}

/// Completes when `stop` does, or when something else has closed the server's lifetime.
pub(super) async fn requested(root: &Scope, stop: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = stop => {}
        _ = root.stopping() => {}
    }
}

/// Completes when a connection has had all the time that a stopping server gives it. Start it at the stop.
///
/// The flush period begins only after disposal, when every reply exists, however late a stall has made that.
pub(super) async fn last_call(root: &Scope, timing: Timing, owes_reply: impl Fn() -> bool) {
    let budget = tokio::time::sleep(timing.before_flush());
    root.disposed().await;
    if owes_reply() {
        budget.await;
    }
    sleep_awake(timing.flush).await;
}
