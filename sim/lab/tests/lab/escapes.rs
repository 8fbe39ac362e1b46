//! What the lab cannot control is named, and is a finding where the verdict depends on it.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};

use lastorders::{Kind, Lab};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::support::{assert_clean, assert_only, assert_says, ms, server};

fn lab() -> Lab {
    crate::support::lab().runs(10)
}

#[test]
fn waiting_on_a_thread_from_outside_is_never_called_a_hang() {
    let (ask, asked) = mpsc::channel::<Waker>();
    let answered = Arc::new(AtomicBool::new(false));
    let own = answered.clone();
    std::thread::spawn(move || {
        asked
            .iter()
            .for_each(|waker| (waker.wake(), own.store(true, SeqCst)).0)
    });
    let outcome = lab().isolate(false).runs(1).explore(server(move |_, _| {
        let (ask, answered) = (ask.clone(), answered.clone());
        async move {
            let (send, receive) = oneshot::channel::<()>();
            let waiter = tokio::spawn(async move {
                let waker =
                    std::future::poll_fn(|cx| std::task::Poll::Ready(cx.waker().clone())).await;
                tokio::spawn(async move {
                    answered.store(false, SeqCst);
                    ask.send(waker).unwrap();
                    while !answered.load(SeqCst) {}
                    pending::<()>().await;
                    drop(send);
                });
                receive.await
            });
            waiter.await.map(drop)
        }
    }));
    assert_says(assert_only(&outcome, Kind::Uncontrolled), "real thread");
}

#[test]
fn a_local_sets_tasks_are_judged() {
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
    assert_only(&lab().explore(scenario(true)), Kind::Leak);
}

#[test]
fn the_watchdog_names_a_task_that_never_gives_way() {
    let outcome = lab()
        .isolate(true)
        .watchdog(ms(1_000))
        .explore(server(|_, _| async {
            let _ = tokio::spawn(async {
                for count in 0..u64::MAX {
                    std::hint::black_box(count);
                }
            })
            .await;
        }));
    let report = assert_only(&outcome, Kind::Uncontrolled);
    assert_says(&report, "task 2 blocks its thread");
    assert_says(&report, "escapes.rs");
    assert!(!outcome.is_complete());
}

#[test]
fn the_watchdog_ends_a_waker_that_never_returns() {
    struct Endless;
    impl Wake for Endless {
        fn wake(self: Arc<Self>) {
            loop {
                std::hint::spin_loop();
            }
        }
    }
    let outcome = lab().isolate(true).watchdog(ms(1_000)).explore(|_| async {
        let mut timer = Box::pin(tokio::time::sleep(ms(5)));
        let _ = timer.as_mut().poll(&mut std::task::Context::from_waker(
            &Arc::new(Endless).into(),
        ));
        pending::<()>().await;
    });
    assert_only(&outcome, Kind::Uncontrolled);
}

#[test]
fn a_short_blocking_wait_returns() {
    assert_clean(
        &lab()
            .profile(lastorders::Profile::Calm)
            .explore(server(|_, _| async {
                let (_send, receive) = mpsc::channel::<()>();
                let began = std::time::Instant::now();
                assert!(receive.recv_timeout(ms(3)).is_err());
                std::thread::sleep(ms(2));
                assert_eq!(began.elapsed(), ms(5));
            })),
    );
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
fn a_paused_clock() {
    let outcome = lab().explore(|_| async {
        tokio::time::pause();
        tokio::time::sleep(ms(50)).await;
    });
    assert_says(assert_only(&outcome, Kind::Uncontrolled), "time::pause");
}
