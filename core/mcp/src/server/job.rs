//! One run of a handler, from its start to its one outcome.

use std::mem;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::call::Call;
use super::cancel::{CancelReason, Trigger};
use super::tasks::Task;
use crate::budget::Held;
use crate::state::sync::{Mutex, lock};
use crate::wire::RpcError;

pub(super) type Outcome = Result<Value, RpcError>;

/// Where a handler's outcome is to go.
pub(super) enum Output {
    Call {
        call: Arc<Call>,
        progress: f64,
    },
    /// Between the rounds of a multi round-trip request.
    Parked,
    Task(Arc<Task>),
    Done,
}

impl Output {
    pub(super) fn call(call: Arc<Call>) -> Self {
        Self::Call {
            call,
            progress: f64::NEG_INFINITY,
        }
    }
}

pub(super) struct Job {
    pub(super) trigger: Arc<Trigger>,
    output: Mutex<Output>,
    /// Stands for the answers that the handler has been given, which it may keep.
    answers: Mutex<Vec<Held>>,
}

impl Job {
    pub(super) fn new(trigger: Arc<Trigger>, output: Output) -> Arc<Self> {
        Arc::new(Self {
            trigger,
            output: Mutex::new(output),
            answers: Mutex::default(),
        })
    }

    pub(super) fn task(&self) -> Option<Arc<Task>> {
        match &*lock(&self.output) {
            Output::Task(task) => Some(task.clone()),
            _ => None,
        }
    }

    pub(super) fn progress(&self, now: f64, total: Option<f64>, message: Option<&str>) {
        let Output::Call { call, progress } = &mut *lock(&self.output) else {
            return;
        };
        if !now.is_finite() || now <= *progress {
            return;
        }
        *progress = now;
        let mut params = json!({ "progress": now });
        if let Some(total) = total.filter(|total| total.is_finite()) {
            params["total"] = json!(total);
        }
        if let Some(message) = message {
            params["message"] = json!(message);
        }
        call.progress(params);
    }

    /// Takes the call that the handler is answering, and leaves it waiting for the next.
    pub(super) fn park(&self) -> Option<Arc<Call>> {
        let mut output = lock(&self.output);
        let Output::Call { call, .. } = &*output else {
            return None;
        };
        let call = call.clone();
        *output = Output::Parked;
        Some(call)
    }

    /// Gives a parked handler its next call. If the handler has ended meanwhile, the call is answered here.
    pub(super) fn resume(&self, call: Arc<Call>, answers: Held) {
        lock(&self.answers).push(answers);
        let mut output = lock(&self.output);
        match *output {
            Output::Parked => *output = Output::call(call),
            _ => call.reply(Err(self
                .trigger
                .reason()
                .unwrap_or(CancelReason::Expired)
                .into())),
        }
    }

    /// Only the first outcome counts.
    fn finish(&self, outcome: Outcome) {
        let output = mem::replace(&mut *lock(&self.output), Output::Done);
        match output {
            Output::Call { call, .. } => call.reply(outcome),
            Output::Task(task) => task.finish(outcome),
            Output::Parked | Output::Done => {}
        }
    }

    /// The future to spawn. There is an outcome however it ends, even if it is dropped unpolled.
    pub(super) fn run<F: Future<Output = Outcome>>(
        self: Arc<Self>,
        grace: Duration,
        permit: Option<OwnedSemaphorePermit>,
        handler: F,
    ) -> impl Future<Output = ()> {
        let ending = Ending(self);
        async move {
            let job = &ending.0;
            if job.trigger.reason().is_some() {
                return;
            }
            let mut handler = pin!(AssertUnwindSafe(handler).catch_unwind());
            tokio::select! {
                biased;
                reason = job.trigger.requested() => {
                    // Before the cleanup, so that the reply has all of that time to get out.
                    job.finish(Err(reason.into()));
                    // A cancelled lifetime keeps the time itself, and reports whom it had to abort.
                    let grace = if job.trigger.lifetime.is_set() { Duration::MAX } else { grace };
                    let _ = tokio::time::timeout(grace, handler).await;
                }
                outcome = &mut handler => {
                    // Before the reply, on which the client may at once send another call.
                    drop(permit);
                    job.finish(match (job.trigger.reason(), outcome) {
                        (Some(reason), _) => Err(reason.into()),
                        (None, Ok(outcome)) => outcome,
                        (None, Err(_)) => Err(RpcError::internal("the handler panicked")),
                    });
                }
            }
        }
    }
}

struct Ending(Arc<Job>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.finish(Err(self
            .0
            .trigger
            .reason()
            .unwrap_or(CancelReason::Shutdown)
            .into()));
    }
}
