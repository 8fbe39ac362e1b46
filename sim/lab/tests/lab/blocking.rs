//! `spawn_blocking` closures run on real threads, but take turns and keep virtual time.

use std::sync::mpsc;
use std::time::Instant;

use lastorders::{Kind, Lab, Profile};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::support::{Seen, assert_clean, assert_only, assert_says, ms, secs, server};

fn lab() -> Lab {
    crate::support::lab().runs(40)
}

#[test]
fn an_awaited_closure_is_clean_and_a_detached_one_outlives() {
    let scenario = |joins: bool| {
        server(move |_, stop| async move {
            stop.await;
            let flush = spawn_blocking(|| std::thread::sleep(secs(30)));
            if joins {
                flush.await.unwrap();
            }
        })
    };
    assert_clean(&lab().explore(scenario(true)));
    let report = assert_only(&lab().explore(scenario(false)), Kind::Outlived);
    assert_says(&report, "by 30 s");
    assert_says(&report, "with spawn_blocking");
}

#[test]
fn files_can_be_used() {
    let outcome = lab().explore(server(|_, _| async {
        let manifest = tokio::fs::read_to_string("Cargo.toml").await?;
        assert!(manifest.contains("lastorders"));
        std::io::Result::Ok(())
    }));
    assert_clean(&outcome);
    assert_eq!(outcome.notes(), [""; 0]);
}

#[test]
fn a_closure_can_wait_for_a_task() {
    assert_clean(&lab().explore(server(|_, _| async {
        let (send, receive) = mpsc::channel();
        let (async_send, async_receive) = tokio::sync::oneshot::channel();
        let closure = spawn_blocking(move || {
            let nested = Handle::current().block_on(spawn_blocking(|| 4)).unwrap();
            receive.recv().unwrap() + async_receive.blocking_recv().unwrap() + nested
        });
        sleep(secs(1)).await;
        send.send(1).unwrap();
        sleep(secs(1)).await;
        async_send.send(2).unwrap();
        assert_eq!(closure.await.unwrap(), 7);
    })));
}

#[test]
fn a_closures_timeout_is_in_virtual_time() {
    assert_clean(&lab().profile(Profile::Calm).explore(server(|_, _| async {
        let (_send, receive) = mpsc::channel::<()>();
        let began = Instant::now();
        let closure = spawn_blocking(move || receive.recv_timeout(secs(50)));
        assert!(closure.await.unwrap().is_err());
        assert_eq!(began.elapsed(), secs(50));
    })));
}

#[test]
fn a_closure_that_cannot_be_cancelled_hangs_or_leaks() {
    let scenario = |joins: bool| {
        server(move |sim, stop| async move {
            let (send, receive) = mpsc::channel::<()>();
            sim.client("silent", async move {
                let _send = send;
                std::future::pending::<()>().await;
            });
            let closure = spawn_blocking(move || receive.recv());
            sleep(ms(1)).await;
            stop.await;
            closure.abort();
            if joins {
                let _ = closure.await;
            }
        })
    };
    let hang = lab().explore(scenario(true));
    assert_says(assert_only(&hang, Kind::Hang), "blocking.rs");
    assert!(hang.is_complete());
    assert_only(&lab().explore(scenario(false)), Kind::Leak);
}

#[test]
fn a_closure_that_never_returns_cuts_short_only_a_search_in_one_process() {
    let scenario = server(|_, _| async {
        spawn_blocking(|| {
            loop {
                std::thread::park();
            }
        });
    });
    assert!(lab().runs(200).explore(scenario.clone()).is_complete());
    let outcome = lab().runs(200).isolate(false).explore(scenario);
    assert_only(&outcome, Kind::Leak);
    assert_says(&outcome, "too many blocking closures");
}

#[test]
fn a_closures_panic_and_its_spawns_count() {
    let panics = lab().explore(server(|_, _| async {
        let _ = spawn_blocking(|| panic!("on a thread")).await;
    }));
    assert_says(assert_only(&panics, Kind::Panic), "on a thread");
    let leaks = lab().explore(server(|_, _| async {
        let _ = spawn_blocking(|| drop(tokio::spawn(std::future::pending::<()>()))).await;
    }));
    assert_only(&leaks, Kind::Leak);
}

#[test]
fn closures_are_reordered_and_follow_the_seed() {
    let orders = |jobs| {
        let (seen, own) = Seen::pair();
        assert_clean(&lab().jobs(jobs).explore(server(move |_, _| {
            let seen = own.clone();
            async move {
                let (send, receive) = mpsc::channel();
                let [a, b] = ["a", "b"].map(|name| {
                    let send = send.clone();
                    spawn_blocking(move || send.send((name, uuid::Uuid::new_v4())))
                });
                let _ = tokio::join!(a, b);
                seen.push(receive.try_recv().unwrap());
            }
        })));
        seen.sorted()
    };
    let first = orders(1);
    assert_eq!((first[0].0, first[39].0), ("a", "b"));
    assert_eq!(first, orders(3));
}
