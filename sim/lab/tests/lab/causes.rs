//! Each finding begins with its cause. A comment marks each line that the cause must name.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lastorders::__private::explore_test;
use lastorders::{Finding, Kind, Outcome, Profile, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::support::{assert_clean, assert_only, assert_says, lab, ms, secs, server};

/// The number of the line whose comment is `mark`.
fn line(mark: &str) -> usize {
    let mut lines = include_str!("causes.rs").lines();
    lines
        .position(|line| line.ends_with(&format!("// {mark}")))
        .unwrap()
        + 1
}

fn site(mark: &str) -> String {
    format!("{}:{}", file!(), line(mark))
}

/// Returns the one finding, whose first three lines name all that its cause does.
#[track_caller]
fn assert_cause<'a>(outcome: &'a Outcome, cause: &str) -> &'a Finding {
    let [finding] = outcome.findings() else {
        panic!("expected one finding, but got {outcome}")
    };
    println!("{finding}\n");
    assert_eq!(finding.cause(), Some(cause), "{finding}");
    let report = finding.to_string();
    let opening = Vec::from_iter(report.lines().take(3)).join(" ");
    for site in cause.split(' ').filter(|word| word.contains(".rs:")) {
        assert!(opening.contains(site), "{site} is not named in:\n{report}");
    }
    finding
}

async fn worker(sim: Sim, drains: bool) {
    sim.clone().server("server", move |stop| async move {
        let (accept, mut queue) = mpsc::channel(8);
        let (close, mut closed) = oneshot::channel();
        let worker = tokio::spawn(async move {
            loop {
                tokio::select! { // the select
                    Some(order) = queue.recv() => lastorders::Promise::keep(order), // the queue
                    () = sleep(secs(1_000)) => {}
                    _ = &mut closed => break, // the close
                }
            }
            while let Some(order) = queue.try_recv().ok().filter(|_| drains) {
                order.keep();
            }
        });
        stop.await;
        for _ in 0..2 {
            accept.send(sim.promise("an order is saved")).await.unwrap();
        }
        close.send(()).unwrap();
        worker.await
    });
}

#[test]
fn a_select_is_named_with_the_branch_that_fails_and_the_one_that_passes() {
    let outcome = lab().explore(|sim| worker(sim, false));
    let finding = assert_cause(&outcome, &format!("the select! at {}", site("the select")));
    let (close, queue) = (line("the close"), line("the queue"));
    let branches =
        format!("at line {close} (&mut closed) while line {queue} (queue.recv()) is ready");
    assert_says(finding, &branches);
    assert_eq!(finding.stall(), None);
    assert_clean(&lab().explore(|sim| worker(sim, true)));
}

#[test]
fn so_is_one_that_never_waits_on_a_tests_own_runtime() {
    let outcome = explore_test(lab(), || async {
        let served = tokio::select! { // the ready select
            () = async {} => true,
            () = async {} => false, // its second branch
        };
        assert!(served);
    });
    let finding = assert_cause(
        &outcome,
        &format!("the select! at {}", site("the ready select")),
    );
    assert_says(
        finding,
        &format!("takes its branch at line {}", line("its second branch")),
    );
}

#[test]
fn a_stop_is_set_against_the_turn_that_it_must_come_before() {
    let outcome = lab().explore(server(|_, stop| async move {
        let jobs = Arc::new(Mutex::new(Vec::new()));
        let table = jobs.clone();
        let handler = tokio::spawn(async move {
            for _ in 0..5 {
                sleep(ms(10)).await;
            }
            table
                .lock()
                .await
                .push(tokio::spawn(std::future::pending::<()>())); // the late spawn
            sleep(ms(10)).await;
        });
        stop.await; // the stop
        for job in jobs.lock().await.drain(..) {
            job.abort();
            job.await.ok();
        }
        handler.await
    }));
    assert_cause(
        &outcome,
        &format!("{} before {}", site("the stop"), site("the late spawn")),
    );
}

#[test]
fn a_lost_wake_is_named_though_it_woke_nobody_and_bystanders_are_left_out() {
    let outcome = lab().profile(Profile::Calm).explore(|sim: Sim| async move {
        let (mut near, mut far) = sim.pipe(64);
        sim.client(
            "bystander",
            async move { near.write_all(b"small talk").await },
        );
        sim.client("listener", async move {
            far.read_to_end(&mut Vec::new()).await.map(drop)
        });
        sim.server("server", |_| async {
            let ready = Arc::new(Notify::new());
            let theirs = ready.clone();
            let waiter = tokio::spawn(async move {
                theirs.notified().await; // the wait
            });
            tokio::spawn(async {}).await?;
            ready.notify_waiters(); // the wake
            waiter.await
        });
    });
    let finding = assert_cause(
        &outcome,
        &format!("{} before {}", site("the wake"), site("the wait")),
    );
    assert!(!finding.to_string().contains("small talk"), "{finding}");
    assert_says(outcome.to_json(), "small talk");
}

async fn hops(limit: u64) {
    let ten = async {
        for _ in 0..10 {
            sleep(ms(1)).await;
        }
    };
    let hops = tokio::spawn(ten); // the hops
    timeout(ms(limit), hops).await.unwrap().unwrap(); // the timeout
}

#[test]
fn a_timeout_needs_the_least_pause_in_all_that_spends_its_margin() {
    for seed in 1..=3 {
        let outcome = explore_test(lab().seed(seed), || hops(150));
        let cause = format!(
            "the timer at {} before {}",
            site("the timeout"),
            site("the hops")
        );
        let stall = assert_cause(&outcome, &cause).stall().unwrap();
        assert!((ms(130)..=ms(142)).contains(&stall), "{outcome}");
    }
    assert_clean(&explore_test(lab(), || hops(1_100)));
}

#[test]
fn a_failure_that_can_do_without_a_pause_needs_none() {
    for seed in 1..=8 {
        let outcome = explore_test(lab().seed(seed).runs(30), || async {
            let flag = Arc::new(AtomicBool::new(false));
            let (began, theirs) = (Instant::now(), flag.clone());
            let setter = std::thread::spawn(move || theirs.store(true, SeqCst));
            std::thread::yield_now();
            let was_set = flag.load(SeqCst);
            sleep(ms(1)).await;
            setter.join().unwrap();
            assert!(was_set && began.elapsed() < ms(5));
        });
        assert_says(assert_only(&outcome, Kind::Panic), "It needs no pause");
        assert_eq!(outcome.findings()[0].stall(), None);
    }
}

async fn round_trips(count: u32, limit: Duration) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut near = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let (mut far, _) = listener.accept().await.unwrap();
    let all = async {
        for _ in 0..count {
            near.write_u8(1).await?;
            let byte = far.read_u8().await?;
            far.write_u8(byte).await?;
            near.read_u8().await?;
        }
        Ok::<_, std::io::Error>(())
    };
    timeout(limit, all).await.unwrap().unwrap();
}

#[test]
fn a_tests_loopback_latency_is_a_pause_and_has_their_budget() {
    assert_clean(&explore_test(lab().runs(40), || {
        round_trips(1_000, secs(5))
    }));
    let outcome = explore_test(lab(), || round_trips(1, ms(5)));
    assert_only(&outcome, Kind::Panic);
    assert!(
        (ms(4)..=ms(7)).contains(&outcome.findings()[0].stall().unwrap()),
        "{outcome}"
    );
}

#[test]
fn a_pause_can_make_a_reading_of_the_clock_late() {
    let outcome = explore_test(lab(), || async {
        let began = Instant::now();
        sleep(ms(1)).await;
        let took = began.elapsed(); // the late reading
        assert!(took < ms(20));
    });
    assert_cause(
        &outcome,
        &format!(
            "a pause before the clock is read at {}",
            site("the late reading")
        ),
    );
}

#[test]
fn hash_order_a_random_value_and_the_time_of_day_are_told_apart() {
    let hashed = explore_test(lab(), || async {
        let replicas = HashSet::<u32>::from_iter(0..4); // the set
        let _unused = Uuid::new_v4().as_bytes()[0];
        assert_ne!(replicas.into_iter().next(), Some(3));
    });
    assert_cause(&hashed, &format!("the hash order at {}", site("the set")));
    let random = explore_test(lab(), || async {
        let _unused = HashSet::<u32>::from_iter(0..4);
        let toss = Uuid::new_v4().as_bytes()[0]; // the toss
        assert!(toss > 40);
    });
    assert_cause(
        &random,
        &format!("the random value at {}", site("the toss")),
    );
    let dated = explore_test(lab(), || async {
        let now = SystemTime::now(); // the date
        assert!(now.duration_since(UNIX_EPOCH).unwrap().as_secs() % 3_600 > 600);
    });
    assert_cause(&dated, &format!("the clock at {}", site("the date")));
}

#[test]
fn a_partial_read_is_its_own_cause() {
    let outcome = lab().explore(|sim: Sim| async move {
        let (mut near, mut far) = sim.pipe(64);
        far.write_all(b"ping").await.unwrap();
        let count = near.read(&mut [0; 4]).await.unwrap(); // the read
        assert_eq!(count, 4);
    });
    assert_cause(
        &outcome,
        &format!("a partial transfer at {}", site("the read")),
    );
}

#[test]
fn a_failure_that_needs_no_choice_is_set_against_the_order_that_would_pass() {
    let outcome = explore_test(lab(), || async {
        std::thread::spawn(|| {
            let listener = std::net::TcpListener::bind("127.0.0.1:8080")?; // the bind
            listener.accept()
        });
        std::net::TcpStream::connect("127.0.0.1:8080").unwrap(); // the connect
    });
    let cause = format!("{} before {}", site("the connect"), site("the bind"));
    assert_eq!(assert_cause(&outcome, &cause).choices(), 0);
}

#[test]
fn a_failure_of_every_run_has_no_cause() {
    let outcome = lab().explore(server(|_, _| async { Err::<(), _>("always") }));
    assert!(!assert_only(&outcome, Kind::Panic).contains("because"));
    assert_eq!(outcome.findings()[0].cause(), None);
}
