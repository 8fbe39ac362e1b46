//! The other runs of this process, which may hold a process-wide lock that this one waits for.
//!
//! parking_lot and DashMap keep such locks. A thread that was given up on while it held one and
//! waited for the next would block every later run, and ordinary tests too.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::run::Run;
use crate::trace::lock;

const POLL: Duration = Duration::from_micros(200);

static LIVE: Mutex<Vec<Arc<Run>>> = Mutex::new(Vec::new());

impl Run {
    /// The run counts as a neighbour of others while `work` lasts.
    pub(super) fn among_neighbours(self: &Arc<Self>, work: impl FnOnce()) {
        // A forked process has none, and may have inherited the lock shut.
        if self.has_own_process {
            return work();
        }
        lock(&LIVE).push(self.clone());
        work();
        lock(&LIVE).retain(|run| !Arc::ptr_eq(run, self));
    }

    /// Waits for the runs that are under way. Returns whether one woke a thread of this run.
    pub(super) fn is_freed_by_a_neighbour(&self, patience: Duration) -> bool {
        if self.has_own_process {
            return false;
        }
        let is_freed = |run: &Run| run.unblocked_from_outside.load(Acquire);
        let (began, earlier) = (Instant::now(), lock(&LIVE).clone());
        let may_free = |run: &Arc<Run>| {
            (!run.awaits_neighbours.load(Acquire) || is_freed(run))
                && earlier.iter().any(|other| Arc::ptr_eq(run, other))
        };
        self.awaits_neighbours.store(true, Release);
        while !is_freed(self) && began.elapsed() < patience && lock(&LIVE).iter().any(may_free) {
            self.progress.fetch_add(1, Relaxed);
            std::thread::sleep(POLL);
        }
        self.awaits_neighbours.store(false, Release);
        is_freed(self)
    }
}
