//! `tokio::time::pause`, which acts on one runtime.
//!
//! A test's own runtime keeps its paused clock itself. When its tasks are spread over lanes, the
//! run's clock stands in: a lane is paused only while it is current, and any `advance` is carried
//! over to the run when the poll ends.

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

    pub(super) fn set_paused(self, is_paused: bool) {
        self.shared(|shared| shared.is_paused = is_paused);
    }

    /// A test that pauses the clock asserts exact times, so the search must know.
    pub(super) fn look_for_a_pause(self) {
        let is_the_codes = self.thread.run().executor() != Executor::Lanes;
        if is_the_codes && self.clock_is_paused() && !self.is_paused() {
            self.set_paused(true);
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

    /// Call when a lane has been made current.
    pub(super) fn pause_lane(self) {
        #[cfg(feature = "hunt")]
        if self.thread.run().executor() == Executor::OwnOnLanes
            && self.is_paused()
            && !self.clock_is_paused()
        {
            self.thread.uninterrupted(|| hosted(tokio::time::pause));
        }
    }

    /// Call at the end of a poll, while its home lane is still entered.
    pub(super) fn resume_lanes(self) {
        #[cfg(feature = "hunt")]
        if self.thread.run().executor() == Executor::OwnOnLanes {
            self.end_redirect();
            self.set_paused(false);
            self.look_for_a_pause();
            if self.is_paused() {
                let ahead =
                    hosted(|| tokio::time::Instant::now().into_std() - std::time::Instant::now());
                self.thread.run().advance(lastorders_engine::millis(ahead));
                hosted(tokio::time::resume);
            }
        }
    }
}
