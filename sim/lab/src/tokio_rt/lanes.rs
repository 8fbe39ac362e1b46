//! The seam with tokio's unstable API.
//!
//! tokio will not let a hook choose the next task, so each task gets a whole event loop to itself,
//! a lane, and the lab chooses which lane to tick.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use tokio::runtime::event_loop::EventLoop;
use tokio::runtime::{Builder, RngSeed};

use super::Observer;
use crate::model::ActorId;

/// Each lane allocates a buffer for this many.
const EVENTS_PER_TICK: usize = 32;

pub(crate) struct LaneFactory {
    builder: Builder,
    serial: u8,
    woken_from_outside: Arc<OnceLock<super::Outsider>>,
}

fn observer<O: Observer>(serial: u8) -> Option<Rc<O>> {
    O::current().filter(|observer| observer.serial() == serial)
}

pub(crate) fn seed_runtime(builder: &mut Builder, seed: u64) {
    builder.rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
}

impl LaneFactory {
    /// A lane that a thread outside the run wakes is named in `woken_from_outside`.
    pub(crate) fn new<O: Observer>(
        serial: u8,
        woken_from_outside: Arc<OnceLock<super::Outsider>>,
    ) -> Self {
        let tell =
            move |news: &dyn Fn(&O)| observer::<O>(serial).into_iter().for_each(|own| news(&own));
        let mut builder = Builder::new_current_thread();
        builder
            .enable_all()
            .max_io_events_per_tick(EVENTS_PER_TICK)
            .on_before_task_poll(move |task| tell(&|own| own.before_poll(task.id())))
            .on_after_task_poll(move |_| tell(&O::after_poll))
            .on_task_terminate(move |task| tell(&|own| own.terminated(task.id())))
            // With no idle threads, every blocking closure starts on a thread of its own.
            .thread_keep_alive(Duration::ZERO)
            .max_blocking_threads(1 << 20)
            .thread_name_fn(move || {
                tell(&O::pool_thread_needed);
                "lastorders-blocking".into()
            });
        Self {
            builder,
            serial,
            woken_from_outside,
        }
    }

    pub(crate) fn build<O: Observer>(&mut self, lane: ActorId, seed: u64) -> EventLoop {
        let (serial, outside) = (self.serial, self.woken_from_outside.clone());
        seed_runtime(&mut self.builder, seed);
        self.builder
            .on_task_spawn(move |task| {
                observer::<O>(serial)
                    .inspect(|own| own.spawned(lane, task.id(), task.spawned_at().into()));
            })
            .on_work_available(move || match observer::<O>(serial) {
                Some(own) => own.woken(lane),
                None => drop(outside.set(super::Outsider {
                    lane,
                    is_another_run: O::current().is_some(),
                })),
            })
            .build_event_loop()
            .expect("the run has used up its simulated descriptors")
    }
}
