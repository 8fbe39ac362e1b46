//! Proves, once a process, that the engine has control. A search without it would pass anything.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

use crate::engine::choices::{Chooser, Trigger};
use crate::engine::subscriber;
use crate::engine::supervisor::{Bench, Care};
use crate::plan::{Decision, Key, Plan, Point};
use crate::rules::Millis;
use crate::site::Site;
use crate::sync::lock;
use crate::{env, os};

const ADD_THE_FLAG: &str = r#"tokio was built without `--cfg tokio_unstable`, and the lab needs it.
Add these two lines to .cargo/config.toml at the root of your workspace:

    [build]
    rustflags = ["--cfg", "tokio_unstable"]

A RUSTFLAGS variable overrides them, even an empty one, and so does a `[target.*]` table that has
rustflags. If you use either, add `--cfg tokio_unstable` there too."#;

const UNSUPPORTED: &str = "this platform is unsupported. The lab replaces libc's clock and \
    randomness, which it can do on Linux with dynamically linked glibc, on x86-64 and AArch64. \
    Elsewhere, run lab tests in a container, or mark them #[cfg(target_os = \"linux\")].";

const FILTERED: &str = "the self-test failed: tokio's task spans are compiled out, so the lab \
    cannot steer tasks. Something enables a `max_level_*` or `release_max_level_*` feature of \
    `tracing`; `cargo tree -e features -i tracing` shows what. Turn it off for lab tests.";

pub(crate) fn ensure_control() -> Result<(), String> {
    static RESULT: OnceLock<Result<(), String>> = OnceLock::new();
    RESULT.get_or_init(self_test).clone()
}

fn self_test() -> Result<(), String> {
    if !cfg!(target_os = "linux") || cfg!(tokio_unstable) && !os::SUPPORTED {
        return Err(UNSUPPORTED.into());
    }
    if !cfg!(tokio_unstable) {
        let hint = env::overriding_rustflags().map(|name| format!(" {name} is set now."));
        return Err(format!("{ADD_THE_FLAG}{}", hint.unwrap_or_default()));
    }
    if STATIC_MAX_LEVEL < LevelFilter::TRACE {
        return Err(FILTERED.into());
    }
    // Its first use reads the environment, which a run should not be the one to do.
    drop(proptest::test_runner::Config::default());
    match lost_power([
        observe(None)?,
        observe(Some(Decision::Hold))?,
        observe(Some(Decision::Preempt))?,
    ]) {
        None => Ok(()),
        Some(power) => Err(format!(
            "the self-test failed: the lab cannot {power}. A new release of tokio, tracing or Rust \
             has probably changed something that it relies on, or another crate replaces the same \
             libc functions. Upgrade lastorders, or go back to the earlier release."
        )),
    }
}

#[derive(Clone, Default)]
struct Seen {
    order: String,
    slept: Duration,
    hash: u64,
    tasks: usize,
    is_faultless: bool,
}

fn lost_power([plain, held, preempted]: [Seen; 3]) -> Option<&'static str> {
    let powers = [
        (
            plain.is_faultless && plain.tasks == 4,
            "follow spawned tasks",
        ),
        (
            plain.order == "aAb" && held.order == "baA",
            "choose the order of tasks",
        ),
        (preempted.order == "abA", "preempt a task at an await"),
        (plain.slept == NAP, "simulate the clock"),
        (plain.hash == held.hash, "seed the system's randomness"),
    ];
    powers
        .into_iter()
        .find(|(has, _)| !has)
        .map(|(_, power)| power)
}

const NAP: Duration = Duration::from_secs(100);

/// Pulls one lever, at the first poll of the scenario's first child.
struct FirstChild(Option<Decision>);

impl Chooser for FirstChild {
    fn amount(&mut self, Point { decision, key, nth }: Point, _: u32) -> u32 {
        (Some(decision) == self.0 && key == Key::SCENARIO.child(0) && nth == 0).into()
    }

    fn trigger(&mut self, _: Key, _: u64, _: Millis) -> Option<Trigger> {
        None
    }
}

fn observe(decision: Option<Decision>) -> Result<Seen, String> {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let shared = seen.clone();
    let bench = Bench {
        rules: Arc::default(),
        scenario: Arc::new(move |_| Box::pin(probe(shared.clone()))),
        site: Site::caller(),
        dispatch: subscriber::for_search(false),
    };
    let record = bench.run(Plan::default(), Box::new(FirstChild(decision)), Care::Fast)?;
    let mut seen = lock(&seen).clone();
    (seen.tasks, seen.is_faultless) = (record.tasks.len(), record.faults.is_empty());
    Ok(seen)
}

async fn probe(seen: Arc<Mutex<Seen>>) -> Result<(), String> {
    let (first, second) = (seen.clone(), seen.clone());
    tokio::spawn(async move {
        lock(&first).order.push('a');
        tokio::task::coop::consume_budget().await;
        lock(&first).order.push('A');
    });
    tokio::spawn(async move { lock(&second).order.push('b') });
    {
        // This panics if the lab misreads how many handles are entered.
        let handle = Handle::current();
        let _entered = handle.enter();
        tokio::spawn(async {});
    }
    let began = Instant::now();
    tokio::time::sleep(NAP).await;
    let mut seen = lock(&seen);
    (seen.slept, seen.hash) = (began.elapsed(), RandomState::new().hash_one(0));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lost_power_is_named() {
        let decisions = [None, Some(Decision::Hold), Some(Decision::Preempt)];
        let healthy = decisions.map(|decision| observe(decision).unwrap());
        assert_eq!(lost_power(healthy.clone()), None);
        let damaged = |damage: fn(&mut [Seen; 3])| {
            let mut seen = healthy.clone();
            damage(&mut seen);
            lost_power(seen).unwrap()
        };
        assert!(damaged(|seen| seen[0].tasks = 1).contains("follow"));
        assert!(damaged(|seen| seen[1] = seen[0].clone()).contains("order"));
        assert!(damaged(|seen| seen[2] = seen[0].clone()).contains("preempt"));
        assert!(damaged(|seen| seen[0].slept = Duration::ZERO).contains("clock"));
        assert!(damaged(|seen| seen[1].hash += 1).contains("randomness"));
    }
}
