use std::fmt;
use std::sync::Arc;

use lastorders_engine::{Promised, Run, Site};

/// Something that must happen before the run ends. From [`Sim::promise`](crate::Sim::promise).
///
/// Dropping it does not keep it.
#[must_use = "a promise that is neither kept nor waived is broken"]
pub struct Promise {
    run: Arc<Run>,
    /// `None` once it is settled.
    owed: Option<Promised>,
}

impl Promise {
    pub(super) fn new(run: &Arc<Run>, label: &str, site: Site) -> Self {
        Self {
            run: run.clone(),
            owed: run.promise(label, site),
        }
    }

    /// It happened.
    pub fn keep(mut self) {
        self.settle("keeps");
    }

    /// It is no longer owed, as when the client that it was owed to has left.
    pub fn waive(mut self) {
        self.settle("waives");
    }

    fn settle(&mut self, verb: &str) {
        if let Some(owed) = self.owed.take() {
            self.run.settle(owed, verb);
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if let Some(owed) = self.owed.take() {
            self.run.break_promise(owed);
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Promise").field(&self.owed).finish()
    }
}
