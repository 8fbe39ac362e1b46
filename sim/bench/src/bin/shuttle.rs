//! shuttle's side of each benchmark. It has neither a network nor a clock, so it runs no echo.

extern crate shuttle_tokio as tokio;

#[path = "../work/races.rs"]
mod races;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lastorders_bench::{Hunt, Job, Scheduler, Simulator, Work};
use lastorders_bench::{answer, answer_with_peak_memory, order};
use shuttle::future::block_on;
use shuttle::scheduler::{self, PctScheduler, RandomScheduler, UrwRandomScheduler};
use shuttle::scheduler::{Schedule, Task, TaskId};
use shuttle::sync::Mutex;
use shuttle::{Config, Runner};

use crate::races::RACES;

fn main() {
    let (Simulator::Shuttle(scheduler), job) = order() else {
        panic!("the order is for another simulator");
    };
    match job {
        Job::Repeat {
            work: Work::Tiny,
            runs,
        } => {
            search(scheduler, 0, runs, || {
                block_on(races::tiny());
                false
            });
            answer_with_peak_memory();
        }
        Job::Hunt => answer(RACES.map(|race| {
            Hunt::new(race, |repaired, seed, budget| {
                search(scheduler, seed, budget, move || {
                    block_on(races::serve(race, repaired))
                })
            })
        })),
        _ => panic!("shuttle cannot do {job:?}"),
    }
}

/// Returns the number of the first run that fails.
fn search(
    scheduler: Scheduler,
    seed: u64,
    budget: u64,
    fails: impl Fn() -> bool + Send + Sync + 'static,
) -> Option<u64> {
    let budget = budget as usize;
    let inner: Box<dyn scheduler::Scheduler> = match scheduler {
        Scheduler::Random => Box::new(RandomScheduler::new_from_seed(seed, budget)),
        Scheduler::UniformWalk => Box::new(UrwRandomScheduler::new_from_seed(seed, budget)),
        Scheduler::Pct { depth } => Box::new(PctScheduler::new_from_seed(seed, depth, budget)),
    };
    let has_failed = Arc::new(AtomicBool::new(false));
    let until_failure = UntilFailure {
        inner,
        has_failed: has_failed.clone(),
    };
    let verdict = has_failed.clone();
    let runner = Runner::new(until_failure, Config::new());
    let runs = runner.run(move || verdict.store(fails(), Relaxed));
    assert!(
        has_failed.load(Relaxed) || runs == budget,
        "runs were skipped"
    );
    has_failed.load(Relaxed).then_some(runs as u64)
}

/// Ends a search without the panic and the printed schedule that shuttle would pay for.
struct UntilFailure {
    inner: Box<dyn scheduler::Scheduler>,
    has_failed: Arc<AtomicBool>,
}

impl scheduler::Scheduler for UntilFailure {
    fn new_execution(&mut self) -> Option<Schedule> {
        let goes_on = !self.has_failed.load(Relaxed);
        goes_on.then(|| self.inner.new_execution()).flatten()
    }

    fn next_task(&mut self, ready: &[&Task], last: Option<TaskId>, yields: bool) -> Option<TaskId> {
        self.inner.next_task(ready, last, yields)
    }

    fn next_u64(&mut self) -> u64 {
        self.inner.next_u64()
    }
}
