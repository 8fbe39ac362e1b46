//! What all the trials of one run share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::options::Options;

/// Enough for a server that hangs in every trial to have them all wait together.
const DEFAULT_JOBS: u32 = 20;

pub(super) struct Context<'a> {
    pub(super) options: &'a Options,
    jobs: u32,
    slots: Arc<Semaphore>,
    one_at_a_time: Cell<bool>,
    /// Whether the command may exit with 0 and leave the server running. It may, until it is seen not to.
    pub(super) may_detach: Cell<bool>,
    notes: RefCell<Vec<(&'static str, String)>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(options: &'a Options) -> Self {
        // There is only one port.
        let jobs = if options.url.is_some() {
            1
        } else {
            options.jobs.unwrap_or(DEFAULT_JOBS)
        };
        Self {
            options,
            jobs,
            slots: Arc::new(Semaphore::new(jobs as usize)),
            one_at_a_time: Cell::new(jobs == 1),
            may_detach: Cell::new(true),
            notes: RefCell::default(),
        }
    }

    /// Whether several copies of the server may run at once.
    pub(super) fn is_shared(&self) -> bool {
        !self.one_at_a_time.get()
    }

    pub(super) fn stop_sharing(&self, trouble: &str) {
        self.one_at_a_time.set(true);
        self.note("sharing", format!("copies of the server do not work side by side, so trials ran one at a time: {trouble}"));
    }

    /// A permit to run one copy of the server.
    pub(super) async fn slot(&self, alone: bool) -> OwnedSemaphorePermit {
        if !alone || self.jobs == 1 {
            return self.queue_for(1).await;
        }
        // Queueing for every slot would hold up all the trials behind this one, for as long as the slowest ahead of it.
        loop {
            match self.slots.clone().try_acquire_many_owned(self.jobs) {
                Ok(all) => return all,
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            }
        }
    }

    /// Waits until no process of any trial is left.
    pub(super) async fn all_ended(&self) {
        drop(self.queue_for(self.jobs).await);
    }

    async fn queue_for(&self, slots: u32) -> OwnedSemaphorePermit {
        self.slots
            .clone()
            .acquire_many_owned(slots)
            .await
            .expect("the semaphore is never closed")
    }

    /// Keeps the first note on each topic.
    pub(super) fn note(&self, topic: &'static str, note: String) {
        let mut notes = self.notes.borrow_mut();
        if notes.iter().all(|(known, _)| *known != topic) {
            notes.push((topic, note));
        }
    }

    pub(super) fn take_notes(&self) -> Vec<String> {
        self.notes
            .take()
            .into_iter()
            .map(|(_, note)| note)
            .collect()
    }
}
