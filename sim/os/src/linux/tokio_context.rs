//! Three cells of tokio's thread-local context that it has no API for.
//!
//! Each is found by watching which bytes change as tokio is put through known states. Only values
//! that are valid at any time are ever written, so no pointer is.

use tokio::macros::support::thread_rng_n;
use tokio::runtime::{Builder, RngSeed};

use super::thread_locals::{ThreadLocals, ThreadSlot};

/// Where the cells are, on any thread.
#[derive(Clone, Copy)]
pub struct TokioContext {
    /// Whether the thread is in a runtime.
    runtime: ThreadSlot<1>,
    /// Its value in a tick, and where `block_in_place` is allowed.
    ticking: [u8; 1],
    blocking: [u8; 1],
    /// The scheduler whose queue takes the wakers of tasks that yield.
    scheduler: ThreadSlot<8>,
    /// The generator that `select!` draws from.
    random: ThreadSlot<8>,
}

impl TokioContext {
    /// `None` unless exactly one place behaves as each cell should.
    pub fn find() -> Option<Self> {
        std::thread::spawn(Self::find_on_a_new_thread).join().ok()?
    }

    fn find_on_a_new_thread() -> Option<Self> {
        let snapshot = ThreadLocals::snapshot;
        let mut states = Vec::new();
        let lanes = [1_u64, 2, 3].map(|seed| {
            let seed = RngSeed::from_bytes(&seed.to_le_bytes());
            let mut builder = Builder::new_current_thread();
            builder.enable_all().rng_seed(seed).build_event_loop().ok()
        });
        for lane in lanes {
            let mut lane = lane?;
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
            runtime,
            ticking: runtime.within(&states[2]),
            blocking: runtime.within(&states[1]),
            scheduler,
            random,
        })
    }

    /// Lets the poll that is about to start call `block_in_place`, as on a worker thread.
    pub fn allow_blocking(&self) {
        if self.runtime.get() == self.ticking {
            // SAFETY: both values say that the thread is in a runtime.
            unsafe { self.runtime.replace(self.blocking) };
        }
    }

    /// Whether the thread is in a poll, and has not left that for `block_in_place`.
    pub fn is_in_a_runtime(&self) -> bool {
        [self.ticking, self.blocking].contains(&self.runtime.get())
    }

    /// For the rest of the tick, makes a `block_on` inside a poll wake its own yields, which the
    /// lane would hold until the poll is over.
    pub fn detach(&self) {
        // SAFETY: null is no scheduler, and tokio puts back the outer one as the tick ends.
        unsafe { self.scheduler.replace([0; 8]) };
    }

    /// The state of the thread's generator.
    pub fn random(&self) -> [u8; 8] {
        self.random.get()
    }

    /// Sets that state, and returns the old one.
    pub fn replace_random(&self, state: [u8; 8]) -> [u8; 8] {
        // SAFETY: it is two plain numbers.
        unsafe { self.random.replace(state) }
    }
}
