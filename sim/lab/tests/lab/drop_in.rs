//! `#[lastorders::test]` with no parameter passes and fails as `#[tokio::test]` could.

use std::future::pending;
use std::process::Command;
use std::rc::Rc;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, sleep};

use crate::support::{assert_says, ms, secs};

#[lastorders::test(runs = 30)]
async fn current_thread_keeps_its_order_and_takes_a_body_that_is_not_send() -> std::io::Result<()> {
    let (held, (send, receive)) = (Rc::new(()), std::sync::mpsc::channel());
    for number in 0..3 {
        let send = send.clone();
        tokio::spawn(async move { send.send(number) });
    }
    tokio::task::yield_now().await;
    assert_eq!(Vec::from_iter(receive.try_iter()), [0, 1, 2]);
    drop(held);
    Ok(())
}

#[lastorders::test(runs = 30, start_paused = true)]
async fn a_paused_clock_is_exact() {
    let began = Instant::now();
    tokio::time::advance(secs(3)).await;
    sleep(ms(7)).await;
    assert_eq!(began.elapsed(), ms(3_007));
}

#[lastorders::test(runs = 30, flavor = "multi_thread", worker_threads = 2)]
async fn multi_thread_is_the_real_thing() {
    assert_eq!(
        Handle::current().runtime_flavor(),
        RuntimeFlavor::MultiThread
    );
    let child = tokio::spawn(async { tokio::task::block_in_place(|| std::thread::sleep(secs(1))) });
    child.await.unwrap();
}

#[lastorders::test(runs = 30)]
async fn a_long_backoff_and_a_helper_that_panics_or_stays_are_no_faults() {
    tokio::spawn(pending::<()>());
    tokio::spawn(async { panic!("nobody asks") });
    sleep(secs(3_000)).await;
}

#[lastorders::test(runs = 30, leaks = true, flavor = "multi_thread")]
async fn an_aborted_task_is_no_leak() {
    tokio::spawn(pending::<()>()).abort();
    tokio::task::spawn_blocking(|| {}).await.unwrap();
}

#[lastorders::test(runs = 10)]
#[should_panic(expected = "on purpose")]
async fn every_run_can_be_expected_to_panic() {
    panic!("on purpose");
}

mod failing {
    use super::*;

    #[lastorders::test(runs = 50, seed = 1)]
    #[ignore = "run by `failures_are_explained`"]
    async fn hangs() {
        tokio::sync::Notify::new().notified().await;
    }

    #[lastorders::test(runs = 50, seed = 1)]
    #[ignore = "run by `failures_are_explained`"]
    async fn errs() -> Result<(), &'static str> {
        Err("no config")
    }

    #[lastorders::test(runs = 50, seed = 1, leaks = true)]
    #[ignore = "run by `failures_are_explained`"]
    async fn leaks() {
        tokio::spawn(sleep(secs(1)));
    }

    #[lastorders::test(runs = 50, seed = 1)]
    #[ignore = "run by `failures_are_explained`"]
    #[should_panic]
    async fn does_not_panic() {}

    #[lastorders::test(runs = 100, seed = 1, flavor = "multi_thread")]
    #[ignore = "run by `failures_are_explained`"]
    async fn sleeps_in_place_of_a_wait() {
        let child = tokio::spawn(async {});
        sleep(ms(20)).await;
        assert!(child.is_finished());
    }

    /// One `select!` in four hangs. Another waits out a backoff, which must not be taken for that.
    #[lastorders::test(runs = 40, seed = 1)]
    #[ignore = "run by `a_hang_beside_a_ticker_is_proven_only_once`"]
    async fn hangs_beside_a_ticker() {
        tokio::spawn(async {
            for tick in 0.. {
                sleep(secs(10)).await;
                if tick == 5_000 {
                    record("at full length");
                }
            }
        });
        tokio::select! {
            () = async {} => {
                record("hangs");
                pending().await
            }
            () = async {} => {
                record("backs off");
                sleep(secs(9_000)).await;
                record("has backed off");
            }
            () = async {} => {}
            () = async {} => {}
        }
    }

    fn record(line: &str) {
        let path = std::env::var("RECORD").unwrap();
        // A run's own files are gone when it ends.
        lastorders_os::unhosted(|| {
            let file = std::fs::File::options()
                .create(true)
                .append(true)
                .open(path);
            std::io::Write::write_all(&mut file.unwrap(), format!("{line}\n").as_bytes()).unwrap();
        });
    }
}

#[test]
fn a_hang_beside_a_ticker_is_proven_only_once() {
    let workspace = tempfile::tempdir().unwrap();
    let path = workspace.path().join("record");
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["drop_in::failing::hangs_beside_a_ticker", "--ignored"])
        .env("CARGO_MANIFEST_DIR", workspace.path())
        .env("LASTORDERS_RUNS", "200")
        .env("RECORD", &path)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_says(&report, "hang: the test has not returned after");
    let record = std::fs::read_to_string(path).unwrap();
    let count = |line| record.lines().filter(|other| *other == line).count();
    assert!(count("hangs") > 2 * count("at full length"), "{report}");
    assert!(count("backs off") > 0);
    assert_eq!(count("backs off"), count("has backed off"));
}

#[test]
fn failures_are_explained() {
    for (test, parts) in [
        ("hangs", ["hang: the test never returns", "on a Notify"]),
        ("errs", ["the test returns an error", "no config"]),
        ("leaks", ["leak: a task outlives the test", "on a timer"]),
        ("does_not_panic", ["panic: ", "should have panicked"]),
        (
            "sleeps_in_place_of_a_wait",
            ["is_finished", "if the machine pauses for 2"],
        ),
    ] {
        let workspace = tempfile::tempdir().unwrap();
        let run = || {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([&format!("drop_in::failing::{test}"), "--ignored"]);
            let output = command
                .env("CARGO_MANIFEST_DIR", workspace.path())
                .output()
                .unwrap();
            assert!(!output.status.success());
            String::from_utf8(output.stdout).unwrap()
        };
        let report = run();
        parts
            .into_iter()
            .for_each(|part| assert_says(&report, part));
        assert_says(run(), "saved case");
    }
}

#[lastorders::test(runs = 5, flavor = "multi_thread", name = "rt")]
async fn its_function_and_runtime_are_as_tokio_makes_them() {
    #![allow(unused_variables)]
    fn inner() {}
    let unused = ();
    // Snapshot tools find their test's name in this way.
    let path = std::any::type_name_of_val(&inner);
    assert!(path.ends_with("as_tokio_makes_them::{{closure}}::inner"));
    let runtime = tokio::runtime::Handle::current();
    assert_eq!(runtime.name(), Some("rt"));
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(runtime.metrics().num_workers(), cores);
}
