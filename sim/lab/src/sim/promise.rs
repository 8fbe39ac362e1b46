use std::fmt;
use std::sync::Arc;

use crate::engine::record::EventKind;
use crate::engine::run::Run;
use crate::engine::world::{Fate, Owed};
use crate::site::Site;

/// Something that must happen before the run ends. From [`Sim::promise`](crate::Sim::promise).
///
/// Dropping it does not keep it.
#[must_use = "a promise that is neither kept nor waived is broken"]
pub struct Promise {
    run: Arc<Run>,
    number: u64,
}

impl Promise {
    pub(super) fn new(run: &Arc<Run>, label: &str, site: Site) -> Self {
        let number = run.with_world(|world| {
            let task = world.current;
            world.log(task, EventKind::Promise, |_| format!("promises {label:?}"));
            world.promises_made += 1;
            let owed = Owed {
                label: label.to_owned(),
                site,
                task,
                fate: Fate::Held,
            };
            world.promises.insert(world.promises_made, owed);
            world.promises_made
        });
        Self {
            run: run.clone(),
            number: number.unwrap_or(0),
        }
    }

    /// It happened.
    pub fn keep(self) {
        self.settle("keeps");
    }

    /// It is no longer owed, as when the client that it was owed to has left.
    pub fn waive(self) {
        self.settle("waives");
    }

    fn settle(&self, verb: &str) {
        self.run.with_world(|world| {
            if let Some(Owed { label, .. }) = world.promises.remove(&self.number) {
                world.log(world.current, EventKind::Promise, |_| {
                    format!("{verb} {label:?}")
                });
            }
        });
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.run.with_world(|world| {
            let Some(owed) = world.promises.get_mut(&self.number) else {
                return;
            };
            owed.fate = match std::thread::panicking() {
                true => Fate::DroppedByPanic,
                false => Fate::Dropped(world.now),
            };
            let label = owed.label.clone();
            world.log(world.current, EventKind::Broken, |_| {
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
