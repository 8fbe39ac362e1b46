//! Takes a closed lifetime through drain, grace, abort, wind-down and cleanup.
//!
//! This is a task of its own, so that no caller has to stay for it (L5, L6).

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::inside;
use super::node::{Locked, Node};
use super::runtime::timeout;
use super::state::{Order, Phase};
use crate::hook::Hook;
use crate::reason::Reason;
use crate::report::{Outcome, Site, Work};

/// Carries out an order, and starts a driver for each lifetime that it closes.
pub(crate) fn advance(node: &Arc<Node>, phase: Phase, reason: Reason, owner_dropped: bool) {
    node.advance(
        Order {
            phase,
            reason,
            owner_dropped,
        },
        start,
    );
}

fn start(node: Arc<Node>) {
    let mut locked = node.lock();
    if locked.is_empty() && locked.state.hooks.is_empty() {
        locked.state.driven = false;
        return node.settle(locked);
    }
    let reason = locked.state.stop_reason();
    drop(locked);
    let driver = Driver {
        node: node.clone(),
        reason,
        running_hook: None,
        finished: false,
    };
    if node.spawner.is_available() {
        node.spawner.spawn(driver.run());
    }
}

/// Dropping it completes disposal, or leaves that to the last runner if it did not get to finish.
struct Driver {
    node: Arc<Node>,
    reason: Reason,
    running_hook: Option<Site>,
    finished: bool,
}

impl Driver {
    async fn run(mut self) {
        let periods = self.node.periods;
        let drained = |locked: &Locked| locked.is_drained() || locked.state.phase > Phase::Stopping;
        let _ = timeout(periods.drain, self.until(drained)).await;
        self.advance(Phase::Cancelled);
        let has_consumers = self
            .wait_or_abort(periods.grace, Locked::is_quiet, Phase::Aborted)
            .await;
        if has_consumers {
            self.advance(Phase::WindingDown);
            self.wait_or_abort(periods.cleanup, Locked::is_empty, Phase::ConsumersAborted)
                .await;
        }
        while let Some(hook) = self.next_hook() {
            self.run_hook(hook).await;
        }
        self.finished = true;
    }

    /// Waits for runners to go, and aborts them after `period`. Yields whether there are consumers.
    async fn wait_or_abort(
        &self,
        period: Duration,
        gone: fn(&Locked) -> bool,
        abort: Phase,
    ) -> bool {
        if let Ok(has_consumers) = timeout(period, self.until(gone)).await {
            return has_consumers;
        }
        self.advance(abort);
        self.until(gone).await
    }

    fn advance(&self, phase: Phase) {
        advance(&self.node, phase, self.reason, false);
    }

    fn until(&self, done: fn(&Locked) -> bool) -> impl Future<Output = bool> {
        poll_fn(move |cx| self.node.poll_until(cx, done))
    }

    fn next_hook(&self) -> Option<Hook> {
        self.node.lock().state.hooks.pop()
    }

    async fn run_hook(&mut self, mut hook: Hook) {
        self.running_hook = Some(hook.site);
        let mut node = Some(self.node.clone());
        let run = poll_fn(move |cx| inside::enter(&mut node, || hook.poll(cx)));
        let outcome = timeout(self.node.periods.cleanup, run)
            .await
            .unwrap_or(Outcome::Aborted);
        self.record_hook(outcome);
    }

    fn record_hook(&mut self, outcome: Outcome) {
        if let Some(site) = self.running_hook.take() {
            self.node
                .lock()
                .state
                .report
                .record(outcome, Work::Hook, site);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.finished {
            // The runtime has gone, and with it the means to wait.
            self.advance(Phase::ConsumersAborted);
            self.record_hook(Outcome::Aborted);
            let skipped = self.node.lock().state.skip_hooks();
            drop(skipped);
        }
        let mut locked = self.node.lock();
        locked.state.driven = false;
        self.node.settle(locked);
    }
}
