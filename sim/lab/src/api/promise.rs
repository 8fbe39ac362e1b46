use std::fmt;
use std::sync::Arc;

use crate::model::{EventKind, Fate, Owed, Site};
use crate::run::Run;

/// Something that must happen before the run ends. From [`Sim::promise`](crate::Sim::promise).
///
/// Dropping it does not keep it.
#[must_use = "a promise that is neither kept nor waived is broken"]
pub struct Promise {
    run: Arc<Run>,
    /// `None` once it is settled, as its number may then be used again.
    number: Option<u64>,
}

impl Promise {
    pub(super) fn new(run: &Arc<Run>, label: &str, site: Site) -> Self {
        let number = run.with_world(|world| world.promise(label, site));
        Self {
            run: run.clone(),
            number,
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
        let Some(number) = self.number.take() else {
            return;
        };
        self.run.with_world(|world| {
            if let Some(Owed { label, .. }) = world.promises.remove(&number) {
                world.log(world.tasks.current, EventKind::Promise, |_| {
                    format!("{verb} {label:?}")
                });
            }
        });
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.run.with_world(|world| {
            let now = world.now();
            let Some(owed) = world.promises.get_mut(&number) else {
                return;
            };
            owed.fate = match std::thread::panicking() {
                true => Fate::DroppedByPanic,
                false => Fate::Dropped(now),
            };
            let label = owed.label.clone();
            world.log(world.tasks.current, EventKind::Broken, |_| {
                format!("drops {label:?}")
            });
        });
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Promise").field(&self.number).finish()
    }
}
