//! How a run answers its lanes and the operating system.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::Id;
use tracing::dispatcher::{self, DefaultGuard};

use super::baton::Pause;
use super::hooks::{LaneHooks, LaneId};
use super::idle::Ending;
use super::lanes;
use super::record::{CaveatKind, TaskId};
use super::run::{NOBODY, PART, Part, Run, set_current};
use super::world::World;
use crate::os::{self, Block, Host, Unblocked};
use crate::plan::Decision;
use crate::rng::fold;
use crate::rules::millis;
use crate::site::Site;
use crate::sync::lock;

/// Far from zero, so that code can subtract from an `Instant`.
const BOOT_TIME: Duration = Duration::from_secs(1 << 28);
/// 1 January 2026. A run starts at some second of that day.
const EPOCH_SECONDS: u64 = 1_767_225_600;
/// A contended lock is usually held by a thread outside the run, which lets go in real time.
const LOCK_PATIENCE: Duration = Duration::from_millis(25);

thread_local! {
    static SUBSCRIBED: Cell<Option<DefaultGuard>> = const { Cell::new(None) };
}

impl Run {
    pub(super) fn join(self: &Arc<Self>, part: Part) {
        set_current(Some(self.clone()));
        PART.set(part);
        SUBSCRIBED.set(self.dispatch.as_ref().map(dispatcher::set_default));
    }

    pub(super) fn leave(&self) {
        os::set_host(None);
        SUBSCRIBED.set(None);
        set_current(None);
    }

    /// A pool thread is about to run or drop the closure `task`.
    pub(super) fn closure_entered(self: &Arc<Self>, task: TaskId) {
        match PART.get() {
            Part::Pool(taken) if taken != Some(task) => {
                os::set_host(None);
                self.release_pool_thread();
                PART.set(Part::Pool(Some(task)));
                self.baton.wait_for_turn(task);
                os::set_host(Some(self.clone()));
            }
            _ => {}
        }
    }

    fn release_pool_thread(&self) {
        match PART.get() {
            Part::Pool(Some(_)) => self.baton.give_back(Pause::Finished),
            _ => self.baton.settled(),
        }
    }

    fn pause_closure(&self, task: TaskId, pause: Pause) {
        let waits = self.waits.as_ref();
        waits.inspect(|waits| lock(waits).began(task, self.progress.load(Relaxed), true));
        self.baton.give_back(pause);
        self.baton.wait_for_turn(task);
        waits.inspect(|waits| lock(waits).ended(task, self.progress.load(Relaxed)));
    }

    /// Judges a run whose own threads never will, and gives up on them.
    pub(super) fn abandon(&self, why: &'static str, blame: impl FnOnce(&mut World)) {
        let world = lock(&self.world).take();
        let record = world.map(|mut world| {
            blame(&mut world);
            let record = world.judge(Ending::CutShort);
            // Its tasks' destructors could block, or touch what the stuck thread is using.
            std::mem::forget(world);
            Ok(record)
        });
        self.publish(record, false);
        if let Some(Ok(record)) = &mut lock(&self.verdict).record {
            record.ends_search = Some(why);
        }
        self.publish(None, true);
    }
}

impl LaneHooks for Run {
    fn spawned(&self, lane: LaneId, task: Id, site: Site) {
        let from_outside = !self.is_member();
        self.with_world(|world| {
            if from_outside {
                world.announced = Some(None);
                lock(&self.woken_from_outside).get_or_insert(lane);
            }
            world.task_spawned(lane, task, site);
        });
    }

    fn woken(&self, lane: LaneId) {
        if self.is_member() {
            lock(&self.woken).push(lane);
        } else {
            lock(&self.woken_from_outside).get_or_insert(lane);
        }
    }

    fn before_poll(&self, id: Id) {
        let preempt_at = self.with_world(|world| {
            if let Some(&(task, _)) = world.by_tokio_id.get(&id) {
                world.current = task;
            }
            let task = world.current;
            self.running.store(task, Relaxed);
            world.home_lane(task).map(lanes::enter);
            let point = world.actors.all[world.polling].point(Decision::Preempt);
            world.pull(task, point, 0)
        });
        if let Some(nth @ 1..) = preempt_at {
            lanes::preempt_at(nth);
        }
    }

    fn after_poll(&self) {
        lanes::leave();
        self.running.store(NOBODY, Relaxed);
    }

    fn terminated(&self, task: Id) {
        self.with_world(|world| world.task_terminated(task));
    }

    fn pool_thread_needed(&self) {
        self.baton.expect_thread();
        if !self.is_member() {
            lock(&self.woken_from_outside).get_or_insert(0);
            return;
        }
        self.starting_pool_thread.store(true, Relaxed);
        self.with_world(|world| {
            if let Some(thread) = world.closure_spawned() {
                world.enqueue(thread, false);
            }
        });
    }

    fn pool_thread_started(self: Arc<Self>) {
        self.baton.wait_at_gate();
        self.join(Part::Pool(None));
    }

    fn pool_thread_stopping(&self) {
        self.leave();
        self.release_pool_thread();
    }
}

impl Host for Run {
    fn monotonic(&self) -> Duration {
        BOOT_TIME + Duration::from_millis(self.now())
    }

    fn since_epoch(&self) -> Duration {
        let start = EPOCH_SECONDS + self.entropy % 86_400;
        Duration::from_secs(start) + Duration::from_millis(self.now())
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(8) {
            let word = fold(self.entropy, self.random_words.fetch_add(1, Relaxed));
            chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
        }
    }

    fn block(&self, block: Block) -> Unblocked {
        let Part::Pool(Some(task)) = PART.get() else {
            // Blocking inside a task blocks for real, and the time then counts as having passed.
            let unblocked = os::block_for_real(block);
            if let (Unblocked::TimedOut, Some(timeout)) = (unblocked, block.timeout) {
                self.with_world(|world| world.advance_to(world.now + millis(timeout)));
            }
            return unblocked;
        };
        let has_changed = || block.word.is_some_and(|word| word.has_changed());
        if block.timeout.is_none() && block.word.is_some_and(|word| word.may_be_a_lock()) {
            let timeout = Some(LOCK_PATIENCE);
            if os::block_for_real(Block { timeout, ..block }) == Unblocked::Woken {
                return Unblocked::Woken;
            }
        }
        let deadline = block.timeout.map(|timeout| self.now() + millis(timeout));
        let has_expired = || deadline.is_some_and(|deadline| self.now() >= deadline);
        if !has_changed() && !has_expired() {
            self.pause_closure(task, Pause::Blocked(block));
        }
        match !has_changed() && has_expired() {
            true => Unblocked::TimedOut,
            false => Unblocked::Woken,
        }
    }

    fn yielded(&self) {
        if let Part::Pool(Some(task)) = PART.get() {
            self.pause_closure(task, Pause::Yielded);
        }
    }

    fn woke_a_thread(&self) {
        self.woke_a_thread.store(true, Relaxed);
    }

    fn starting_thread(&self) -> Option<Arc<AtomicU32>> {
        if self.starting_pool_thread.swap(false, Relaxed) {
            return None;
        }
        self.with_world(|world| world.caveat(CaveatKind::Thread, world.current));
        self.threads_alive.fetch_add(1, Relaxed);
        Some(self.threads_alive.clone())
    }

    fn opening_socket(&self) {
        self.with_world(|world| world.caveat(CaveatKind::Socket, world.current));
    }

    fn aborting(&self) {
        let mut panics = std::mem::take(&mut *lock(&self.panics));
        // The last is std's own, about the panic that cannot unwind.
        panics.truncate(panics.len().saturating_sub(1).max(1));
        self.abandon("a double panic took its thread", |world| {
            world.record.faults.clear();
            world.record.tasks[world.current].panicked = false;
            let mut panics = panics.into_iter();
            let first = panics.next();
            let (site, message) = first.map_or((None, String::new()), |p| (p.site, p.message));
            world.task_panicked(world.current, site, message);
            for fault in &mut world.record.faults {
                fault.headline += " while panicking, which aborts a real process";
                fault.facts.extend(panics.by_ref().map(|panic| {
                    let site = panic.site.map(|site| site.to_string()).unwrap_or_default();
                    ("then", format!("{site}: {}", panic.message))
                }));
            }
        });
        loop {
            std::thread::park();
        }
    }
}
