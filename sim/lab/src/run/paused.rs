//! `tokio::time::pause`, which acts on one runtime.
//!
//! A test's own runtime keeps its paused clock itself. When its tasks are spread over lanes, the
//! run's clock stands in: a lane is paused only while it is current, and any `advance` is carried
//! over to the run when the poll ends.

use std::sync::atomic::Ordering::Relaxed;

use lastorders_os::hosted;
use tokio::runtime::Handle;

use super::member::Member;
use crate::model::Executor;

impl Member {
    /// Whether the current runtime's clock is paused, which shows in its not asking the system.
    fn clock_is_paused(&self) -> bool {
        let reads = self.clock_reads.get();
        hosted(tokio::time::Instant::now);
        self.clock_reads.get() == reads
    }

    /// A test that pauses the clock asserts exact times, so the search must know.
    pub(super) fn look_for_a_pause(&self) {
        if self.run.policy.executor != Executor::Lanes
            && !self.run.is_paused.load(Relaxed)
            && self.clock_is_paused()
        {
            self.run.is_paused.store(true, Relaxed);
            self.run
                .locked(|state| state.world.record.pauses_clock = true);
        }
    }

    pub(super) fn refuse_a_paused_clock(&self) {
        let handles = |state: &mut super::state::State| -> Vec<Handle> {
            state
                .slots
                .iter()
                .filter_map(|slot| Some(slot.lane.as_ref()?.0.clone()))
                .collect()
        };
        let is_apart = |lane: &Handle| {
            let _entered = lane.enter();
            hosted(|| tokio::time::Instant::now().into_std() != std::time::Instant::now())
        };
        if self.run.policy.executor == Executor::Lanes
            && self
                .run
                .locked(handles)
                .is_some_and(|lanes| lanes.iter().any(is_apart))
        {
            let advice = "The lab's clock jumps over idle time by itself. Remove the call.";
            self.run.locked(|state| {
                state
                    .world
                    .escaped(0, "the scenario calls tokio::time::pause", advice, None)
            });
        }
    }

    /// Call when a lane has been made current.
    pub(super) fn pause_lane(&self) {
        #[cfg(feature = "hunt")]
        if self.run.policy.executor == Executor::OwnOnLanes
            && self.run.is_paused.load(Relaxed)
            && !self.clock_is_paused()
        {
            let may_switch = self.may_switch.replace(false);
            hosted(tokio::time::pause);
            self.may_switch.set(may_switch);
        }
    }

    /// Call at the end of a poll, while its home lane is still entered.
    pub(super) fn resume_lanes(&self) {
        #[cfg(feature = "hunt")]
        if self.run.policy.executor == Executor::OwnOnLanes {
            self.end_redirect();
            self.run.is_paused.store(false, Relaxed);
            self.look_for_a_pause();
            if self.run.is_paused.load(Relaxed) {
                let ahead =
                    hosted(|| tokio::time::Instant::now().into_std() - std::time::Instant::now());
                let now = self.run.now() + crate::model::millis(ahead);
                self.run
                    .locked(|state| state.world.scheduler.advance_to(now));
                self.run.clock.store(now, Relaxed);
                hosted(tokio::time::resume);
            }
        }
    }
}
