//! Proves, once a process, that the engine has control. A search without it would pass anything.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use lastorders_engine::{Census, Sight, Thread, census, lock, overriding_rustflags};
use lastorders_format::plan::{Choice, Decision, Key, Plan, Point};
use lastorders_os::TokioContext;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

use super::{Subject, Tokio};

const ADD_THE_FLAG: &str = r#"tokio was built without `--cfg tokio_unstable`, and the lab needs it.
Add these two lines to .cargo/config.toml at the root of your workspace:

    [build]
    rustflags = ["--cfg", "tokio_unstable"]

A RUSTFLAGS variable overrides them, even an empty one, and so does a `[target.*]` table that has
rustflags. If you use either, add `--cfg tokio_unstable` there too."#;

const UNSUPPORTED: &str = "this platform is unsupported. The lab replaces parts of libc, which it \
    can do on Linux with dynamically linked glibc, on x86-64 and AArch64. Elsewhere, run lab \
    tests in a container, or start their file with #![cfg(target_os = \"linux\")].";

const FILTERED: &str = "the self-test failed: tokio's task spans are compiled out, so the lab \
    cannot steer tasks. Something enables a `max_level_*` or `release_max_level_*` feature of \
    `tracing`; `cargo tree -e features -i tracing` shows what. Turn it off for lab tests.";

static CONTEXT: OnceLock<Option<TokioContext>> = OnceLock::new();

pub(super) fn context() -> Option<TokioContext> {
    CONTEXT.get().copied().flatten()
}

/// Returns what this build lets the engine see.
pub(crate) fn ensure_control() -> Result<Sight, String> {
    static RESULT: OnceLock<Result<Sight, String>> = OnceLock::new();
    if !cfg!(target_os = "linux") || cfg!(tokio_unstable) && !lastorders_os::SUPPORTED {
        return Err(UNSUPPORTED.into());
    }
    if !cfg!(tokio_unstable) {
        let hint = overriding_rustflags().map(|name| format!(" {name} is set now."));
        return Err(format!("{ADD_THE_FLAG}{}", hint.unwrap_or_default()));
    }
    if STATIC_MAX_LEVEL < LevelFilter::TRACE {
        return Err(FILTERED.into());
    }
    RESULT.get_or_init(self_test).clone()
}

fn self_test() -> Result<Sight, String> {
    // The first use of each reads the environment, or opens tokio's signal pipe. No run should.
    drop(proptest::test_runner::Config::default());
    CONTEXT.get_or_init(TokioContext::find);
    let seen = observe_all()?;
    let atomics = seen[0].census.atomics > 0;
    let extrema = seen[0].census.atomics > 0 && seen[0].sees_extrema;
    lost_power(seen).map_or(Ok(Sight { atomics, extrema }), |power| {
        Err(format!(
            "the self-test failed: the lab cannot {power}. A new release of tokio, tracing or Rust \
             has probably changed something that it relies on, or another crate replaces the same \
             libc functions. Upgrade lastorders, or go back to the earlier release."
        ))
    })
}

#[derive(Clone, Default)]
struct Seen {
    order: String,
    slept: Duration,
    hash: u64,
    echo: u8,
    census: Census,
    has_context: bool,
    sees_extrema: bool,
    /// The branch that each of some `select!`s of two would start from.
    branches: Vec<bool>,
    has_blocked_in_place: bool,
    wants_atomics: bool,
}

fn lost_power(
    [plain, held, preempted, stalled, switched, skipped]: [Seen; 6],
) -> Option<&'static str> {
    let powers = [
        (plain.census.tasks == 5, "follow spawned tasks"),
        (plain.census.closures == 1, "follow blocking closures"),
        (plain.census.threads == 1, "follow threads"),
        (plain.census.panics == 1, "see a task's panic"),
        (plain.census.timers == 1, "see a task's timers"),
        (plain.census.wakers == 1, "see a task's wakers"),
        (
            plain.order == "aA!b" && held.order == "baA!",
            "choose the order of tasks",
        ),
        (preempted.order == "abA!", "preempt a task at an await"),
        (switched.order == "aAb!", "preempt a task before a lock"),
        (stalled.order == "baA!", "stall a task"),
        (plain.slept == 3 * NAP, "simulate the clock"),
        (plain.hash == held.hash, "seed the system's randomness"),
        (plain.echo == 7, "simulate sockets"),
        (plain.has_blocked_in_place, "let a task block in place"),
        (
            plain.branches == held.branches && plain.branches != skipped.branches,
            "steer a select!",
        ),
        (plain.has_context, "find tokio's thread-local context"),
        (
            plain.census.atomics > 0 || !plain.wants_atomics,
            "see atomic operations, though this build asks for the tsan pass",
        ),
    ];
    powers
        .into_iter()
        .find(|(has, _)| !has)
        .map(|(_, power)| power)
}

const NAP: Duration = Duration::from_secs(10);

/// The mark of a turn's first checkpoint before one of tokio's locks.
const FIRST_LOCK: u32 = 9;

fn observe_all() -> Result<[Seen; 6], String> {
    use Decision::{Hold, Preempt, Select, Stall, Switch};
    let [plain, held, preempted, stalled, switched, skipped] = [
        None,
        Some(Hold),
        Some(Preempt),
        Some(Stall),
        Some(Switch),
        Some(Select),
    ]
    .map(observe);
    Ok([plain?, held?, preempted?, stalled?, switched?, skipped?])
}

/// Makes one choice, at the first turn of the scenario's first child.
fn observe(decision: Option<Decision>) -> Result<Seen, String> {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let shared = seen.clone();
    let is_plain = decision.is_none();
    let scenario = move |_| Box::pin(probe(shared.clone(), is_plain)) as _;
    let mut plan = Plan::default();
    plan.mode.instrumented = is_plain;
    plan.mode.parallel = is_plain;
    plan.choices.extend(decision.map(|decision| Choice::Depart {
        point: Point {
            decision,
            key: Key::SCENARIO.child(0),
            nth: 0,
        },
        amount: if decision == Decision::Switch {
            FIRST_LOCK
        } else {
            1
        },
    }));
    let census = census(Tokio::new(Subject::Scenario(Arc::new(scenario)))?, &plan)?;
    let flags = [
        option_env!("CARGO_ENCODED_RUSTFLAGS"),
        option_env!("RUSTFLAGS"),
    ];
    Ok(Seen {
        census,
        has_context: context().is_some(),
        wants_atomics: cfg!(target_arch = "x86_64")
            && flags
                .iter()
                .flatten()
                .any(|flags| flags.contains("passes=") && flags.contains("tsan")),
        ..lock(&seen).clone()
    })
}

fn atomics_seen() -> u64 {
    Thread::current().map_or(0, |thread| thread.atomics_seen())
}

async fn probe(seen: Arc<Mutex<Seen>>, is_thorough: bool) -> Result<(), String> {
    let (first, second) = (seen.clone(), seen.clone());
    tokio::spawn(async move {
        lock(&first).order.push('a');
        let draws = (0..16)
            .map(|_| tokio::macros::support::thread_rng_n(2) == 0)
            .collect();
        lock(&first).branches = draws;
        tokio::task::coop::consume_budget().await;
        lock(&first).order.push('A');
        drop(tokio::sync::Mutex::new(()).lock().await);
        lock(&first).order.push('!');
    });
    tokio::spawn(async move { lock(&second).order.push('b') });
    {
        // This panics if the lab misreads how many handles are entered.
        let handle = Handle::current();
        let _entered = handle.enter();
        tokio::spawn(async {});
    }
    let began = Instant::now();
    lock(&seen).hash = RandomState::new().hash_one(0);
    tokio::time::sleep(NAP).await;
    if is_thorough {
        let waiter = tokio::spawn(poll_fn(|context| -> Poll<()> {
            // Only the wakers of a task that is at fault are counted.
            std::mem::forget(context.waker().clone());
            panic!("the self-test's own")
        }));
        let _ = waiter.await;
        let _ = tokio::task::spawn_blocking(|| std::thread::sleep(NAP)).await;
        let _ = std::thread::spawn(|| std::thread::sleep(NAP)).join();
        lock(&seen).slept = began.elapsed();
        // The yield is lost, and this never returns, unless the inner `block_on` wakes it itself.
        tokio::task::block_in_place(|| Handle::current().block_on(tokio::task::yield_now()));
        lock(&seen).has_blocked_in_place = true;
        let before = atomics_seen();
        std::hint::black_box(&AtomicU32::new(0)).fetch_max(1, Relaxed);
        let sees_extrema = atomics_seen() > before;
        lock(&seen).sees_extrema = sees_extrema;
        let echo = echo().await.unwrap_or(0);
        lock(&seen).echo = echo;
    }
    Ok(())
}

#[cfg(not(unix))]
async fn echo() -> std::io::Result<u8> {
    Ok(0)
}

#[cfg(unix)]
async fn echo() -> std::io::Result<u8> {
    use std::os::fd::AsRawFd;
    // Nothing may be bound unless the socket is a simulated one.
    if lastorders_os::Fd(tokio::net::TcpSocket::new_v4()?.as_raw_fd()).is_real() {
        return Ok(0);
    }
    let listener = TcpListener::bind(std::net::SocketAddr::from(([127, 0, 0, 1], 0))).await?;
    let mut near = TcpStream::connect(listener.local_addr()?).await?;
    near.write_u8(7).await?;
    listener.accept().await?.0.read_u8().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lost_power_is_named() {
        ensure_control().unwrap();
        let healthy = observe_all().unwrap();
        let damaged = |damage: fn(&mut [Seen; 6])| {
            let mut seen = healthy.clone();
            damage(&mut seen);
            lost_power(seen).unwrap()
        };
        assert!(damaged(|seen| seen[0].census.tasks = 1).contains("follow spawned"));
        assert!(damaged(|seen| seen[0].census.closures = 0).contains("closures"));
        assert!(damaged(|seen| seen[0].census.threads = 0).contains("threads"));
        assert!(damaged(|seen| seen[0].census.panics = 0).contains("panic"));
        assert!(damaged(|seen| seen[0].census.timers = 0).contains("timers"));
        assert!(damaged(|seen| seen[1] = seen[0].clone()).contains("order"));
        assert!(damaged(|seen| seen[2] = seen[0].clone()).contains("at an await"));
        assert!(damaged(|seen| seen[3] = seen[0].clone()).contains("stall"));
        assert!(damaged(|seen| seen[4] = seen[0].clone()).contains("before a lock"));
        assert!(damaged(|seen| seen[0].slept = Duration::ZERO).contains("clock"));
        assert!(damaged(|seen| seen[1].hash += 1).contains("randomness"));
        assert!(damaged(|seen| seen[5] = seen[0].clone()).contains("select"));
        assert!(damaged(|seen| seen[0].has_blocked_in_place = false).contains("in place"));
        assert!(damaged(|seen| seen[0].census.wakers = 0).contains("wakers"));
        assert!(damaged(|seen| seen[0].echo = 0).contains("sockets"));
        assert!(
            damaged(|seen| {
                seen[0].wants_atomics = true;
                seen[0].census.atomics = 0;
            })
            .contains("atomic")
        );
    }
}
