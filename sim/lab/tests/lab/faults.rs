//! The faults that get the same treatment as the stop.

use std::future::pending;
use std::sync::{Arc, Mutex};

use lastorders::{Kind, PeerFault, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::time::{sleep, timeout};

use crate::support::{Seen, assert_clean, assert_only, assert_says, lab, ms, secs, server};

#[test]
fn a_future_is_dropped_at_each_of_its_awaits() {
    let (seen, own) = Seen::pair();
    assert_clean(&lab().explore(move |sim: Sim| {
        let seen = own.clone();
        async move {
            let mut passed = 0;
            let steps = async {
                for _ in 0..6 {
                    tokio::task::yield_now().await;
                    passed += 1;
                }
            };
            let finished = sim.interrupt("the steps", steps).await;
            assert_eq!(finished.is_some(), passed == 6);
            seen.push(passed);
        }
    }));
    assert_eq!(seen.distinct(), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_cancel_unsafe_await_is_caught() {
    let scenario = |is_safe: bool| {
        move |sim: Sim| async move {
            let accounts = Mutex::new([1, 0]);
            let transfer = async {
                accounts.lock().unwrap()[0] -= i32::from(!is_safe);
                sleep(ms(5)).await;
                *accounts.lock().unwrap() = [0, 1];
            };
            sim.interrupt("the transfer", transfer).await;
            assert_eq!(accounts.lock().unwrap().iter().sum::<i32>(), 1);
        }
    };
    let report = assert_only(&lab().explore(scenario(false)), Kind::Panic);
    assert_says(report, "drops the transfer");
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn waiting_for_a_moment_is_never_a_hang() {
    assert_clean(&lab().explore(server(|sim, stop| async move {
        sim.client("heartbeat", async {
            loop {
                sleep(secs(15)).await;
            }
        });
        stop.await;
        sim.moment("the flush ends").await;
    })));
}

#[test]
fn each_unreliable_peer_hangs_a_server_that_trusts_it() {
    for fault in [
        PeerFault::HalfClose,
        PeerFault::StopReading,
        PeerFault::Vanish,
    ] {
        let scenario = |is_wary: bool| {
            move |sim: Sim| async move {
                let (mut near, far) = sim.pipe(4);
                let mut far = sim.unreliable(far, fault);
                sim.client("client", async move {
                    far.read_exact(&mut [0; 16]).await?;
                    let _ = far.write_u8(1).await;
                    copy(&mut far, &mut sink()).await.map(drop)
                });
                sim.server("server", |_| async move {
                    let farewell = async {
                        let _ = near.write_all(&[0; 16]).await;
                        if near.read_u8().await.is_err() {
                            pending::<()>().await;
                        }
                    };
                    let _ = timeout(secs(if is_wary { 5 } else { 500 }), farewell).await;
                });
            }
        };
        let report = assert_only(&lab().explore(scenario(false)), Kind::Hang);
        assert_says(report, "a peer ");
        assert_clean(&lab().explore(scenario(true)));
    }
}

#[lastorders::test(runs = 50)]
async fn a_peer_that_has_vanished_never_closes(sim: Sim) {
    let (mut near, far) = sim.pipe(4);
    let far = sim.unreliable(far, PeerFault::Vanish);
    sleep(ms(10)).await;
    let has_vanished = far.has_struck();
    drop(far);
    assert_eq!(
        timeout(secs(5), near.read_u8()).await.is_err(),
        has_vanished
    );
}

#[test]
fn a_crash_lands_between_any_two_steps_and_is_not_judged() {
    let scenario = |is_atomic: bool| {
        move |sim: Sim| async move {
            let disk = Arc::new(Mutex::new(Vec::new()));
            let own = disk.clone();
            let node = sim.server("server", |stop| async move {
                let worker = tokio::spawn(pending::<()>());
                own.lock().unwrap().push("header");
                if !is_atomic {
                    sleep(ms(1)).await;
                }
                own.lock().unwrap().push("body");
                stop.await;
                worker.abort();
                let _ = worker.await;
            });
            node.crash_sometime();
            sim.at_end(move || assert_ne!(disk.lock().unwrap().len(), 1));
        }
    };
    assert_says(
        assert_only(&lab().explore(scenario(false)), Kind::Panic),
        "CRASH",
    );
    assert_clean(&lab().explore(scenario(true)));
}

#[lastorders::test(runs = 100)]
async fn a_crashed_node_closes_its_sockets_and_can_restart(sim: Sim) -> std::io::Result<()> {
    let done = sim.promise("both lives are seen");
    for life in 0..2 {
        let own = sim.clone();
        let node = sim.client("peer", async move {
            let listener = own.listen(80).await?;
            let (mut stream, _) = listener.accept().await?;
            stream.write_u8(life).await?;
            pending::<std::io::Result<()>>().await
        });
        sleep(secs(2)).await;
        let mut stream = sim.connect("peer", 80).await?;
        assert_eq!(stream.read_u8().await?, life);
        node.crash();
        assert_eq!(stream.read(&mut [0]).await?, 0);
    }
    done.keep();
    Ok(())
}

#[test]
fn a_partition_comes_and_heals() {
    let scenario = |retries: bool| {
        move |sim: Sim| async move {
            let (a, b, reply) = (sim.clone(), sim.clone(), sim.promise("a connection"));
            let acceptor = sim.client("acceptor", async move {
                let _listener = a.listen(80).await;
                pending::<()>().await;
            });
            let dialer = sim.client("dialer", async move {
                sleep(secs(2)).await;
                let connect = || timeout(secs(5), b.connect("acceptor", 80));
                if connect().await.is_ok() || retries && b.connect("acceptor", 80).await.is_ok() {
                    reply.keep();
                }
            });
            acceptor.partition_sometime(&dialer);
        }
    };
    let report = assert_only(&lab().explore(scenario(false)), Kind::BrokenPromise);
    assert_says(report, "is cut off from dialer");
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn a_read_is_interrupted_in_the_middle_of_one_write() {
    let scenario = |keeps_what_it_read: bool| {
        move |sim: Sim| async move {
            let (mut near, mut far) = sim.pipe(64);
            sim.client("client", async move { far.write_all(b"a frame!").await });
            let (mut frame, mut kept) = ([0; 8], Vec::new());
            if keeps_what_it_read {
                sim.interrupt("the read", near.read_to_end(&mut kept)).await;
                near.read_to_end(&mut kept).await.unwrap();
            } else if sim
                .interrupt("the read", near.read_exact(&mut frame))
                .await
                .is_none()
            {
                near.read_exact(&mut frame).await.unwrap();
            }
            assert!(frame == *b"a frame!" || kept == b"a frame!");
        }
    };
    for seed in 0..5 {
        let outcome = lab().seed(seed).runs(1_000).explore(scenario(false));
        assert_only(&outcome, Kind::Panic);
    }
    assert_clean(&lab().explore(scenario(true)));
}
