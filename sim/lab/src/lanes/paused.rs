//! `tokio::time::pause`, which acts on one runtime.
//!
//! A test's own runtime keeps its paused clock itself. A scenario has many, so it may not pause.

use lastorders_engine::Executor;
use lastorders_os::hosted;
use tokio::runtime::Handle;

use super::observer::Observer;

impl Observer<'_> {
    /// Whether the current runtime's clock is paused, which shows in its not asking the system.
    fn clock_is_paused(self) -> bool {
        let reads = self.thread.clock_reads();
        hosted(tokio::time::Instant::now);
        self.thread.clock_reads() == reads
    }

    fn is_paused(self) -> bool {
        self.shared(|shared| shared.is_paused) == Some(true)
    }

    /// A test that pauses the clock asserts exact times, so the search must know.
    pub(super) fn look_for_a_pause(self) {
        let is_the_codes = self.thread.run().executor() != Executor::Lanes;
        if is_the_codes && self.clock_is_paused() && !self.is_paused() {
            self.shared(|shared| shared.is_paused = true);
            self.thread.clock_paused();
        }
    }

    pub(super) fn refuse_a_paused_clock(self) {
        let run = self.thread.run();
        if run.executor() != Executor::Lanes {
            return;
        }
        let is_apart = |lane: &Handle| {
            let _entered = lane.enter();
            hosted(|| tokio::time::Instant::now().into_std() != std::time::Instant::now())
        };
        let lanes = self.shared(|shared| Vec::from_iter(shared.handles().cloned()));
        if lanes.is_some_and(|lanes| lanes.iter().any(is_apart)) {
            let advice = "The lab's clock jumps over idle time by itself. Remove the call.";
            run.escape("the scenario calls tokio::time::pause", advice);
        }
    }
}
