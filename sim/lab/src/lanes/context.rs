//! Three cells of tokio's thread-local context that it has no API for.
//!
//! Each is found by watching which bytes change as tokio is put through known states. The lab
//! only ever writes back a value that tokio itself has stored there.

use lastorders_os::{ThreadLocals, ThreadSlot};
use tokio::macros::support::thread_rng_n;

use super::event_loops::TokioLane;

#[derive(Clone, Copy)]
pub(crate) struct Context {
    /// Whether the thread is in a runtime, and its value where `block_in_place` is allowed.
    runtime: (ThreadSlot<1>, [u8; 1]),
    /// The scheduler whose queue takes the wakers of tasks that yield.
    scheduler: ThreadSlot<8>,
    /// The generator that `select!` draws from.
    pub(super) random: ThreadSlot<8>,
}

impl Context {
    /// `lanes` must have different seeds.
    pub(super) fn find(lanes: &mut [TokioLane; 3]) -> Option<Self> {
        let snapshot = ThreadLocals::snapshot;
        let mut states = Vec::new();
        for TokioLane(lane) in lanes {
            states.push(snapshot());
            states.push(lane.handle().block_on(async { snapshot() }));
            states.extend(
                lane.tick_with(0, || [snapshot(), (thread_rng_n(2), snapshot()).1])
                    .1,
            );
        }
        // Each lane gave four: outside, in `block_on`, in a tick, and in that tick after a draw.
        let runtime = ThreadSlot::find(&states, 1, |seen| {
            let [outside, blocking, ticking, _] = seen[..4] else {
                return false;
            };
            let are_distinct = outside != blocking && blocking != ticking && ticking != outside;
            are_distinct
                && seen
                    .chunks(4)
                    .all(|lane| lane == [outside, blocking, ticking, ticking])
        })?;
        let scheduler = ThreadSlot::find(&states, 8, |seen: &[[u8; 8]]| {
            let is_pointer = |value| u64::from_ne_bytes(value) > u32::MAX.into();
            seen.chunks(4)
                .all(|lane| lane[..2] == [[0; 8]; 2] && is_pointer(lane[2]) && lane[2] == lane[3])
        })?;
        let random = ThreadSlot::find(&states, 4, |seen: &[[u8; 8]]| {
            seen.chunks(4)
                .all(|lane| lane[2][..4] != lane[3][..4] && lane[2][4..] != lane[3][4..])
        })?;
        Some(Self {
            runtime: (runtime, runtime.within(&states[1])),
            scheduler,
            random,
        })
    }

    /// Lets the poll that is about to start call `block_in_place`, as on a worker thread.
    pub(crate) fn allow_blocking(&self) {
        self.runtime.0.replace(self.runtime.1);
    }

    /// Makes a `block_on` inside the poll wake its own yields, which the lane would hold until the
    /// poll is over. Returns what `attach` needs.
    pub(crate) fn detach(&self) -> [u8; 8] {
        self.scheduler.replace([0; 8])
    }

    pub(crate) fn attach(&self, scheduler: [u8; 8]) {
        self.scheduler.replace(scheduler);
    }
}
