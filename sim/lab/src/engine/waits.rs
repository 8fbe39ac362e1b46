//! Where tasks wait: a backtrace from each time one of them hands out its waker.

use std::backtrace::Backtrace;

use super::record::{TaskId, Watch};

/// A future that is polled again keeps its old waker, so the oldest captures are kept too.
const OLDEST: usize = 4;
const NEWEST: usize = 12;
/// A long-lived task is captured for this many steps at each end of its life.
const CAPTURE_STEPS: u64 = 2_000;

pub(crate) struct Waits {
    pub(super) watched: Vec<(TaskId, Watch)>,
    until_step: u64,
}

impl Waits {
    pub(super) fn new(tasks: &[TaskId], until_step: u64) -> Self {
        let watched = tasks.iter().map(|&task| (task, Watch::default())).collect();
        Self {
            watched,
            until_step,
        }
    }

    fn watch(&mut self, task: TaskId, step: u64) -> Option<&mut Watch> {
        let (_, watch) = self.watched.iter_mut().find(|(id, _)| *id == task)?;
        (step <= self.until_step).then_some(watch)
    }

    pub(super) fn began(&mut self, task: TaskId, step: u64, on_its_own_stack: bool) {
        let near_the_end = step + CAPTURE_STEPS >= self.until_step;
        let Some(watch) = self.watch(task, step) else {
            return;
        };
        watch.live_wakers += 1;
        watch.seen += 1;
        if on_its_own_stack && (near_the_end || watch.seen <= CAPTURE_STEPS) {
            if watch.captures.len() == OLDEST + NEWEST {
                watch.captures.remove(OLDEST);
            }
            watch.captures.push_back(Backtrace::force_capture());
        }
    }

    pub(super) fn ended(&mut self, task: TaskId, step: u64) {
        if let Some(watch) = self.watch(task, step) {
            watch.live_wakers = watch.live_wakers.saturating_sub(1);
        }
    }
}
