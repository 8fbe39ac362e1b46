//! What the lab cannot control is named, and is a finding where the verdict depends on it.

use std::future::pending;
use std::sync::{Arc, Mutex, mpsc};

use lastorders::{Kind, Lab};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::support::{assert_clean, assert_only, assert_says, ms, server};

fn lab() -> Lab {
    crate::support::lab().runs(10)
}

#[test]
fn a_real_socket() {
    let waited_on = lab().explore(server(|_, _| async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        listener.accept().await.map(drop)
    }));
    assert_says(assert_only(&waited_on, Kind::Uncontrolled), "real socket");

    let only_opened = lab().explore(server(|_, _| async {
        std::net::TcpListener::bind("127.0.0.1:0").map(drop)
    }));
    assert_clean(&only_opened);
    assert_says(&only_opened, "real socket");
}

#[test]
fn waiting_on_a_thread_is_never_called_a_hang() {
    let outcome = lab().explore(server(|_, _| async {
        let (send, receive) = oneshot::channel();
        let (go, wait) = mpsc::channel();
        std::thread::spawn(move || wait.recv().map(|()| send.send(())));
        let mut receive = std::pin::pin!(receive);
        // Only after the first poll may the thread answer, so that it always has to wake the task.
        std::future::poll_fn(|cx| {
            let poll = receive.as_mut().poll(cx);
            let _ = go.send(());
            poll
        })
        .await
    }));
    assert_says(assert_only(&outcome, Kind::Uncontrolled), "real thread");
}

#[test]
fn a_thread_that_does_not_matter_is_only_named() {
    let scenario = |leaks: bool| {
        server(move |_, _| async move {
            std::thread::spawn(|| {}).join().unwrap();
            leaks.then(|| tokio::spawn(pending::<()>()));
        })
    };
    let outcome = lab().explore(scenario(false));
    assert_clean(&outcome);
    assert_says(&outcome, "real thread");
    assert_only(&lab().explore(scenario(true)), Kind::Leak);
}

#[test]
fn a_local_set() {
    let scenario = |outlives: bool| {
        server(move |_, _| async move {
            let local = LocalSet::new();
            local.spawn_local(pending::<()>());
            if outlives {
                std::mem::forget(local);
            }
        })
    };
    let outcome = lab().explore(scenario(false));
    assert_clean(&outcome);
    assert_says(&outcome, "LocalSet");
    assert_only(&lab().explore(scenario(true)), Kind::Uncontrolled);
}

#[test]
fn the_watchdog_names_a_task_that_blocks_its_thread() {
    let (release, blocked) = mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let outcome = lab().watchdog(ms(2_000)).explore(server(move |_, _| {
        let blocked = blocked.clone();
        async move {
            let _ = tokio::spawn(async move { blocked.lock().unwrap().recv() }).await;
        }
    }));
    drop(release);
    let report = assert_only(&outcome, Kind::Uncontrolled);
    assert_says(&report, "task 2 blocks its thread");
    assert_says(&report, "escapes.rs");
    assert!(!outcome.is_complete());
}

#[test]
fn a_short_blocking_wait_returns() {
    assert_clean(&lab().explore(server(|_, _| async {
        let (_send, receive) = mpsc::channel::<()>();
        let began = std::time::Instant::now();
        assert!(receive.recv_timeout(ms(3)).is_err());
        std::thread::sleep(ms(2));
        assert_eq!(began.elapsed(), ms(5));
    })));
}

#[test]
fn a_subscriber_that_hides_spawns() {
    let outcome = lab().explore(server(|_, _| async {
        let hidden = tracing::subscriber::NoSubscriber::new();
        tracing::subscriber::with_default(hidden, || tokio::spawn(async {})).await
    }));
    assert_says(
        assert_only(&outcome, Kind::Uncontrolled),
        "tracing subscriber",
    );
}

#[test]
fn block_in_place_is_not_called_a_panic() {
    let outcome = lab().explore(server(|_, _| async { tokio::task::block_in_place(|| {}) }));
    assert_says(assert_only(&outcome, Kind::Uncontrolled), "block_in_place");
}

#[test]
fn a_paused_clock() {
    let outcome = lab().explore(|_| async {
        tokio::time::pause();
        tokio::time::sleep(ms(50)).await;
    });
    assert_says(assert_only(&outcome, Kind::Uncontrolled), "time::pause");
}
