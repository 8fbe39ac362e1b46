//! shuttle's side of each benchmark. It has neither a network nor a clock, so it runs no echo.

extern crate shuttle_tokio as tokio;

#[path = "../../../lab/tests/lab/races/harder/mod.rs"]
mod harder;
#[path = "../work/no_await.rs"]
mod no_await;
#[path = "../work/races.rs"]
mod races;
mod sync {
    pub use shuttle::sync::Mutex;
    pub use shuttle::sync::atomic::{AtomicBool, AtomicUsize};
}

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use lastorders_bench::{Attempt, Hunt, Job, Races, Scheduler, Simulator, Work};
use lastorders_bench::{answer, answer_with_peak_memory, order};
use shuttle::future::block_on;
use shuttle::scheduler::{self, PctScheduler, RandomScheduler, UrwRandomScheduler};
use shuttle::scheduler::{Schedule, Task, TaskId};
use shuttle::sync::Mutex;
use shuttle::{Config, FailurePersistence, Runner};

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
        Job::Hunt(Races::Planted) => answer(RACES.map(|race| {
            hunt(
                scheduler,
                Races::Planted,
                format!("{race:?}"),
                move |repaired| block_on(races::serve(race, repaired)),
            )
        })),
        Job::Hunt(Races::NoAwait) => answer(no_await::RACES.map(|(race, side)| {
            hunt(scheduler, Races::NoAwait, race, move |repaired| {
                let threads = no_await::sides(side, repaired).map(shuttle::thread::spawn);
                threads.into_iter().any(|thread| thread.join().is_err())
            })
        })),
        Job::Hunt(races) => {
            let is_held_out = matches!(races, Races::HeldOut);
            let listed: &[_] = if is_held_out {
                &harder::HELD_OUT
            } else {
                &harder::TUNING
            };
            answer(Vec::from_iter(listed.iter().map(|&(race, serve)| {
                // The stop is a task of its own, so that the scheduler chooses its moment.
                let stop =
                    || Box::pin(async { tokio::spawn(async {}).await.expect("it cannot panic") });
                hunt(scheduler, races, race, move |repaired| {
                    block_on(serve(stop(), repaired))
                })
            })));
        }
        _ => panic!("shuttle cannot do {job:?}"),
    }
}

fn hunt(
    scheduler: Scheduler,
    races: Races,
    race: impl ToString,
    fails: impl Fn(bool) -> bool + Copy + Send + Sync + 'static,
) -> Hunt {
    Hunt::new(races, race, |repaired, seed, budget| {
        Attempt::timed(|| search(scheduler, seed, budget, move || fails(repaired)))
    })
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
    let (verdict, begun) = (has_failed.clone(), Arc::new(AtomicU64::new(0)));
    let (mut config, runs) = (Config::new(), begun.clone());
    (config.failure_persistence, config.silence_warnings) = (FailurePersistence::None, true);
    let runner = Runner::new(until_failure, config);
    let run = move || {
        begun.fetch_add(1, Relaxed);
        verdict.store(fails(), Relaxed);
    };
    let has_failed =
        catch_unwind(AssertUnwindSafe(|| runner.run(run))).is_err() || has_failed.load(Relaxed);
    let runs = runs.load(Relaxed);
    assert!(has_failed || runs == budget as u64, "runs were skipped");
    has_failed.then_some(runs)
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
