//! State that outlives a run, and runs that end their process.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{OnceLock, mpsc};

use lastorders::{Kind, Lab, Sim};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_stream::{StreamExt, StreamMap};

use crate::support::{assert_clean, assert_only, assert_says, ms, server};

fn lab() -> Lab {
    crate::support::lab().runs(30)
}

#[lastorders::test(runs = 20)]
async fn statics_start_fresh(_: Sim) {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    assert_eq!(RUNS.fetch_add(1, SeqCst), 0);
}

#[lastorders::test(runs = 20)]
async fn a_main_can_set_the_global_subscriber(_: Sim) {
    tracing_subscriber::fmt().init();
    tokio::spawn(async { tracing::info!("started") })
        .await
        .unwrap();
}

#[test]
fn a_task_in_a_once_lock() {
    type Worker = tokio::sync::mpsc::UnboundedSender<oneshot::Sender<()>>;
    static WORKER: OnceLock<Worker> = OnceLock::new();
    let outcome = lab().explore(|_| async {
        let worker = WORKER.get_or_init(|| {
            let (send, mut receive) = tokio::sync::mpsc::unbounded_channel::<oneshot::Sender<()>>();
            tokio::spawn(async move {
                while let Some(reply) = receive.recv().await {
                    let _ = reply.send(());
                }
            });
            send
        });
        let (reply, replied) = oneshot::channel();
        worker.send(reply).unwrap();
        replied.await
    });
    assert_clean(&outcome);
}

#[test]
fn a_static_mutex_that_serialises_tests() {
    static SERIAL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let scenario = |leaks: bool| {
        server(move |_, stop| async move {
            let _alone = SERIAL.lock().await;
            stop.await;
            leaks.then(|| tokio::spawn(pending::<()>()));
        })
    };
    assert_clean(&lab().runs(300).jobs(3).explore(scenario(false)));
    assert_only(&lab().runs(300).jobs(3).explore(scenario(true)), Kind::Leak);
}

#[test]
fn a_pool_that_lives_as_long_as_the_process() {
    let scenario = server(|_, _| async {
        let (send, receive) = mpsc::channel();
        rayon_core::spawn(move || send.send(()).unwrap());
        receive.recv()
    });
    let outcome = lab().explore(scenario.clone());
    assert_says(assert_only(&outcome, Kind::Leak), "rayon-core");
    assert_clean(&lab().allow_at(Kind::Leak, "rayon-core").explore(scenario));
}

#[test]
fn seeds_from_process_wide_counters_do_not_hide_a_leak() {
    let by_fastrand = server(|_, _| async {
        drop((fastrand::u8(..3) == 0).then(|| tokio::spawn(pending::<()>())))
    });
    let by_stream_map = server(|_, _| async {
        let mut streams = StreamMap::from_iter([0, 1, 2].map(|key| (key, tokio_stream::once(()))));
        (streams.next().await == Some((0, ()))).then(|| tokio::spawn(pending::<()>()));
    });
    assert_only(&lab().explore(by_stream_map), Kind::Leak);
    // fastrand mixes in the time, which differs from run to run.
    assert_only(&lab().runs(100).explore(by_fastrand), Kind::Leak);
}

fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX {
        0
    } else {
        std::hint::black_box(recurse(depth + 1)) + 1
    }
}

#[test]
fn a_run_that_ends_its_process_is_a_finding_and_the_search_goes_on() {
    let ends: [(fn(), &str); 3] = [
        (|| std::process::abort(), "aborts the process"),
        (|| std::process::exit(0), "exit(0)"),
        (|| assert!(recurse(0) > 0), "overflows its stack"),
    ];
    for (end, words) in ends {
        let outcome = lab()
            .isolate(true)
            .explore(server(move |_, stop| async move {
                sleep(ms(10)).await;
                stop.is_set().then(end);
            }));
        assert_says(assert_only(&outcome, Kind::Panic), words);
        let finding = &outcome.findings()[0];
        assert!(
            outcome.is_complete() && finding.token().is_some() && finding.choices() == 1,
            "{outcome}"
        );
        assert!(finding.failing_runs() < 30 && outcome.runs() == 30);
    }
}

#[test]
fn no_child_outlives_a_search() {
    assert_clean(&lab().isolate(true).jobs(3).explore(|_| async {}));
    assert_eq!(
        std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default(),
        ""
    );
}

#[test]
fn a_test_that_cannot_be_started_again_says_so() {
    let search = || {
        lastorders::__private::scenario_lab()
            .runs(2)
            .explore(|_| async {})
    };
    let misnamed = std::thread::Builder::new().name("no_such_test".into());
    let outcome = misnamed.spawn(search).unwrap().join().unwrap();
    assert_says(&outcome, "could not be started again");
    assert_clean(&outcome);
}
