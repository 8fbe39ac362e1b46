//! A snapshot of every kind of report. Line numbers in them are this file's.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use insta::assert_snapshot;
use lastorders::{Lab, Outcome, Profile, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{interval, sleep};

use crate::support::{ms, secs};

/// As few runs as will do, so that tuning the search seldom moves a snapshot.
fn lab() -> Lab {
    Lab::new().seed(1).runs(1).profile(Profile::Calm)
}

fn leak() -> Outcome {
    lab().runs(30).explore(|sim: Sim| async move {
        let (mut near, mut far) = sim.pipe(64);
        sim.server("server", |stop| async move {
            let cancel = Arc::new(Notify::new());
            let own = cancel.clone();
            let handler = tokio::spawn(async move {
                near.read_exact(&mut [0; 6]).await.unwrap();
                sleep(ms(500)).await;
                tokio::spawn(async move { own.notified().await });
            });
            stop.await;
            cancel.notify_waiters();
            sleep(ms(1)).await;
            handler.await
        });
        sim.client("client", async move {
            sleep(ms(100)).await;
            far.write_all(b"watch\n").await
        });
    })
}

#[test]
fn leak_report() {
    assert_snapshot!(leak());
}

#[test]
fn json_report() {
    let json: serde_json::Value = serde_json::from_str(&leak().to_json()).unwrap();
    assert_snapshot!(format!("{json:#}"));
}

#[test]
fn outlived_report() {
    assert_snapshot!(lab().explore(|sim: Sim| async move {
        sim.server("server", |stop| async move {
            stop.await;
            let flush = tokio::spawn(async { sleep(secs(6)).await });
            let _ = tokio::time::timeout(secs(2), flush).await;
        });
    }));
}

#[test]
fn hang_report() {
    assert_snapshot!(lab().explore(|sim: Sim| async move {
        let (mut near, mut far) = sim.pipe(64);
        sim.server("server", |stop| async move {
            let stream = tokio::spawn(async move {
                let (mut beat, closed) = (interval(secs(50)), near.read_u8());
                let mut closed = std::pin::pin!(closed);
                loop {
                    tokio::select! {
                        biased;
                        _ = &mut closed => break,
                        _ = beat.tick() => {}
                    }
                }
            });
            stop.await;
            stream.await
        });
        sim.client("client", async move { far.read_u8().await.map(drop) });
    }));
}

#[test]
fn broken_promise_report() {
    assert_snapshot!(lab().explore(|sim: Sim| async move {
        let reply = sim.promise("a reply to \u{1b}[2J");
        sim.server("server", |stop| async move {
            stop.await;
            drop(reply);
        });
    }));
}

#[test]
fn panic_report() {
    assert_snapshot!(lab().explore(|sim: Sim| async move {
        sim.server("server", |stop| async move {
            let _ = tokio::spawn(async { assert_eq!("open", "closed") }).await;
            stop.await;
        });
    }));
}

#[test]
fn unreached_report() {
    let lab = lab().must_reach("draining");
    assert_snapshot!(lab.explore(|sim: Sim| async move { sim.reached("accepted") }));
}

#[test]
fn uncontrolled_report() {
    assert_snapshot!(lab().explore(|sim: Sim| async move {
        sim.server("server", |_| async {
            socket2::Socket::new(libc::AF_NETLINK.into(), socket2::Type::DGRAM, None).map(drop)
        });
    }));
}

#[test]
fn nondeterministic_report() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    let lab = lab().isolate(false);
    assert_snapshot!(lab.explore(|sim: Sim| async move {
        sim.server("server", |_| async {
            if !STARTED.swap(true, Ordering::SeqCst) {
                tokio::spawn(pending::<()>());
            }
        });
    }));
}

#[test]
fn a_print_loses_its_colours() {
    let outcome = lab().explore(|sim: Sim| async move {
        let _reply = sim.promise("a reply");
        std::io::Write::write_all(&mut std::io::stderr(), b"\x1b[35mTRACE\x1b[0m sent\n").unwrap();
    });
    assert!(outcome.to_string().contains(" TRACE sent"), "{outcome}");
}
