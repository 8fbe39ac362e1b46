//! The seam with tokio's unstable API.
//!
//! tokio will not let a hook choose the next task, so each task gets a whole event loop to itself,
//! a lane, and the lab chooses which lane to tick.

use std::time::Duration;

use lastorders_engine::{ActorId, Lane, Seen, Visit};
pub(super) use tokio::runtime::event_loop::EventLoop;
use tokio::runtime::{Builder, RngSeed};

use super::observer::observe_in;

/// Each lane allocates a buffer for this many.
const EVENTS_PER_TICK: usize = 32;

pub(super) fn seed_runtime(builder: &mut Builder, seed: u64) {
    builder.rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
}

pub(super) struct TokioLane(pub(super) EventLoop);

impl Lane for TokioLane {
    fn poll(&mut self) {
        self.0.tick(1);
    }

    fn visit(&mut self, why: Visit) -> Seen {
        let was_ticked = match why {
            Visit::Woken { has_tasks: true } if self.0.next_sleep() == Some(Duration::ZERO) => {
                return Seen {
                    sleep: Some(Duration::ZERO),
                    was_ticked: false,
                };
            }
            // The tick also makes the lane report its next wake.
            Visit::Woken { .. } | Visit::Serve => true,
            Visit::Peek | Visit::Polled => false,
        };
        if was_ticked {
            self.0.tick(0);
        }
        let sleep = self.0.next_sleep();
        Seen { sleep, was_ticked }
    }

    fn close(self: Box<Self>) {
        self.0.shutdown_background();
    }
}

pub(super) struct LaneFactory {
    builder: Builder,
    serial: u8,
}

impl LaneFactory {
    pub(super) fn new(serial: u8) -> Self {
        let mut builder = Builder::new_current_thread();
        builder
            .enable_all()
            .max_io_events_per_tick(EVENTS_PER_TICK)
            .on_before_task_poll(move |task| {
                observe_in(serial, |own| own.before_poll(task.id()));
            })
            .on_after_task_poll(move |_| {
                observe_in(serial, |own| own.after_poll());
            })
            .on_task_terminate(move |task| {
                observe_in(serial, |own| own.terminated(task.id()));
            })
            // With no idle threads, every blocking closure starts on a thread of its own.
            .thread_keep_alive(Duration::ZERO)
            .max_blocking_threads(1 << 20)
            .thread_name_fn(move || {
                observe_in(serial, |own| own.thread.pool_thread_needed());
                "lastorders-blocking".into()
            });
        Self { builder, serial }
    }

    /// `woken_from_outside` is called if a thread that is not the run's wakes the lane.
    pub(super) fn build(
        &mut self,
        lane: ActorId,
        seed: u64,
        woken_from_outside: impl Fn() + Send + Sync + 'static,
    ) -> TokioLane {
        let serial = self.serial;
        seed_runtime(&mut self.builder, seed);
        let built = self
            .builder
            .on_task_spawn(move |task| {
                observe_in(serial, |own| {
                    own.spawned(lane, task.id(), task.spawned_at().into())
                });
            })
            .on_work_available(move || {
                if observe_in(serial, |own| own.woken(lane)).is_none() {
                    woken_from_outside();
                }
            })
            .build_event_loop();
        TokioLane(built.expect("the run has used up its simulated descriptors"))
    }
}
