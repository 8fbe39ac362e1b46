//! What a runner costs beside `TaskTracker` with a child token, and how disposal scales.
//!
//! It measures the process's CPU time, alternates the sides and takes medians, so that other load
//! on the machine matters little. It exits with failure when a target is missed.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Duration;

use lastorders_lifetime::{Lifetime, Outcome, Periods, Scope};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, JoinSet, yield_now};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const ROUNDS: usize = 101;
const BATCHES: usize = 100;
const BATCH: usize = 100;
const MAX_COST_RATIO: f64 = 1.1;
/// Quadratic disposal would make this 100. Cache misses alone take it past 1.
const MAX_GROWTH_PER_RUNNER: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
enum Runner {
    /// Looks at its signal and returns.
    Checks,
    /// Waits on its signal while its work yields once.
    Waits,
    /// The same, with the lifetime supervising its result.
    Result,
}

/// Whether the runner saw its signal.
type Stopped = Result<bool, std::fmt::Error>;

trait Side: Clone + Send + 'static {
    fn start(&self, runner: Runner) -> JoinHandle<Stopped>;
}

impl Side for Scope {
    fn start(&self, runner: Runner) -> JoinHandle<Stopped> {
        match runner {
            Runner::Checks => self.spawn(|stop| async move { Ok(black_box(stop.is_set())) }),
            Runner::Waits => self.spawn(work_until),
            Runner::Result => self.supervise().spawn(work_until),
        }
        .expect("the lifetime is open")
    }
}

impl Side for (TaskTracker, CancellationToken) {
    fn start(&self, runner: Runner) -> JoinHandle<Stopped> {
        let stop = self.1.child_token();
        match runner {
            Runner::Checks => self
                .0
                .spawn(async move { Ok(black_box(stop.is_cancelled())) }),
            Runner::Waits | Runner::Result => self
                .0
                .spawn(async move { work_until(stop.cancelled()).await }),
        }
    }
}

async fn work_until(stop: impl Future) -> Stopped {
    tokio::select! {
        biased;
        _ = stop => Ok(true),
        () = yield_now() => Ok(false),
    }
}

fn cpu_nanos() -> f64 {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    now.tv_sec as f64 * 1e9 + now.tv_nsec as f64
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn runtime(threads: usize) -> Runtime {
    let mut builder = if threads == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    builder
        .worker_threads(threads)
        .enable_time()
        .build()
        .expect("a runtime starts")
}

/// Nanoseconds per runner, with one spawning task per thread, all on the same `side`.
async fn spawn_to_finish(side: impl Side, runner: Runner, threads: usize) -> f64 {
    let began = cpu_nanos();
    let mut spawners = JoinSet::new();
    for _ in 0..threads {
        let side = side.clone();
        spawners.spawn(async move {
            for _ in 0..BATCHES {
                let batch: Vec<_> = (0..BATCH).map(|_| side.start(runner)).collect();
                for task in batch {
                    task.await
                        .expect("no runner panics")
                        .expect("no runner fails");
                }
            }
        });
    }
    spawners.join_all().await;
    (cpu_nanos() - began) / (threads * BATCHES * BATCH) as f64
}

async fn compare(runner: Runner, threads: usize) -> bool {
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let lifetime = Lifetime::new();
        let ours = spawn_to_finish(lifetime.scope(), runner, threads);
        let theirs = spawn_to_finish(
            (TaskTracker::new(), CancellationToken::new()),
            runner,
            threads,
        );
        rounds.push(if round % 2 == 0 {
            (ours.await, theirs.await)
        } else {
            let theirs = theirs.await;
            (ours.await, theirs)
        });
    }
    let ratio = median(rounds.iter().map(|(ours, theirs)| ours / theirs));
    let (ours, theirs) = (
        median(rounds.iter().map(|r| r.0)),
        median(rounds.iter().map(|r| r.1)),
    );
    println!(
        "{threads:>7}  {:<6}  {ours:>8.0}  {theirs:>11.0}  {ratio:>5.2}",
        format!("{runner:?}")
    );
    ratio <= MAX_COST_RATIO
}

#[derive(Clone, Copy, Debug)]
enum Crowd {
    Cancelled,
    Aborted,
    /// Each runner is in a child lifetime of its own.
    Nested,
}

/// Nanoseconds per runner to dispose of `runners` that are all waiting.
async fn disposal(crowd: Crowd, runners: usize) -> f64 {
    let grace = if let Crowd::Aborted = crowd {
        Duration::ZERO
    } else {
        Duration::MAX
    };
    let lifetime = Lifetime::with_periods(Periods::new().drain(Duration::MAX).grace(grace));
    let mut children = Vec::new();
    for _ in 0..runners {
        let spawned = match crowd {
            Crowd::Cancelled => lifetime.spawn(|stop| stop),
            Crowd::Aborted => lifetime.spawn(|_| std::future::pending()),
            Crowd::Nested => lifetime.child().and_then(|child| {
                children.push(child);
                children[children.len() - 1].spawn(|stop| stop)
            }),
        };
        spawned.expect("the lifetime is open");
    }
    // Tasks start in order, so this one ends after all the others have begun to wait.
    tokio::spawn(async {}).await.expect("it cannot panic");

    let began = cpu_nanos();
    let disposal = lifetime.dispose().await;
    let nanos = cpu_nanos() - began;
    let outcome = if let Crowd::Aborted = crowd {
        Outcome::Aborted
    } else {
        Outcome::Cancelled
    };
    assert_eq!(
        disposal.report().map(|report| report.count(outcome)),
        Some(runners)
    );
    nanos / runners as f64
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let mut met = true;
    println!("spawn to finish, CPU ns per runner (target: a ratio of at most {MAX_COST_RATIO})");
    println!("threads  runner  Lifetime  TaskTracker  ratio");
    for threads in [1, 2] {
        for runner in [Runner::Checks, Runner::Waits, Runner::Result] {
            met &= runtime(threads).block_on(compare(runner, threads));
        }
    }

    println!("\ndisposal, CPU ns per runner (target: growth of at most {MAX_GROWTH_PER_RUNNER})");
    println!("runners      1,000   10,000  100,000  growth");
    let runtime = runtime(1);
    for crowd in [Crowd::Cancelled, Crowd::Aborted, Crowd::Nested] {
        let [few, some, many] = [1_000, 10_000, 100_000]
            .map(|runners| median((0..7).map(|_| runtime.block_on(disposal(crowd, runners)))));
        let growth = many / few;
        println!(
            "{:<9}  {few:>7.0}  {some:>7.0}  {many:>7.0}  {growth:>6.2}",
            format!("{crowd:?}")
        );
        met &= growth <= MAX_GROWTH_PER_RUNNER;
    }
    if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
