//! Tokens that earlier releases wrote still lead to their findings, mostly by the very same run.
//!
//! Each scenario fails in every run, so the files in `released/` can hold unshrunk runs, with
//! every kind of choice in them.

use std::future::pending;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, mpsc};

use lastorders::{Lab, PeerFault, Profile, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::{JoinSet, spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};

use crate::support::ms;

fn explore<F>(profile: Profile, scenario: fn(Sim) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let lab = Lab::new().seed(1).runs(120).profile(profile);
    let outcome = lab.explore(move |sim: Sim| {
        drop(sim.promise("the end"));
        scenario(sim)
    });
    println!("{outcome}");
}

#[test]
#[ignore = "run by `lead_to_their_findings`"]
fn tasks() {
    explore(Profile::Ci, |sim| async move {
        let workers = sim.draw(1..4_u64);
        sim.clone().server("server", |stop| async move {
            let (send, mut receive) = tokio::sync::mpsc::channel(2);
            let mut tasks = JoinSet::new();
            for worker in 0..workers {
                let (send, sim) = (send.clone(), sim.clone());
                tasks.spawn(async move {
                    sleep(ms(worker * 5)).await;
                    sim.interrupt("a nap", sleep(ms(5))).await;
                    yield_now().await;
                    let _ = send.send(worker).await;
                });
                sleep(ms(5)).await;
            }
            loop {
                tokio::select! {
                    Some(_) = receive.recv() => {}
                    Some(_) = tasks.join_next() => {}
                    () = stop.clone() => break tasks.shutdown().await,
                }
            }
        });
    });
}

#[test]
#[ignore = "run by `lead_to_their_findings`"]
fn pipes() {
    explore(Profile::Jitter, |sim| async move {
        let (mut near, far) = sim.pipe(8);
        let mut far = sim.unreliable(far, PeerFault::HalfClose);
        sim.server("server", |stop| async move {
            let mut bytes = [0; 5];
            tokio::select! {
                () = stop => {}
                () = async {
                    while let Ok(size @ 1..) = near.read(&mut bytes).await {
                        let _ = near.write_all(&bytes[..size]).await;
                    }
                } => {}
            }
        });
        sim.client("client", async move {
            for _ in 0..3 {
                far.write_all(b"seven b").await?;
                far.read_exact(&mut [0; 7]).await?;
            }
            std::io::Result::Ok(())
        });
    });
}

#[test]
#[ignore = "run by `lead_to_their_findings`"]
fn tcp() {
    explore(Profile::Jitter, |sim| async move {
        let own = sim.clone();
        let server = sim.server("server", |stop| async move {
            let (listener, mut tasks) = (own.listen(80).await.unwrap(), JoinSet::new());
            loop {
                let mut stream = tokio::select! {
                    accepted = listener.accept() => accepted.unwrap().0,
                    () = stop.clone() => break tasks.shutdown().await,
                };
                tasks.spawn(async move {
                    let mut bytes = [0; 64];
                    while let Ok(size @ 1..) = stream.read(&mut bytes).await {
                        let _ = stream.write_all(&bytes[..size]).await;
                    }
                });
            }
        });
        let clients = [true, false].map(|is_polite| {
            let own = sim.clone();
            sim.client(format!("client {is_polite}"), async move {
                let mut stream = own.connect("server", 80).await?;
                stream.write_all(b"hello").await?;
                timeout(ms(200), stream.read_exact(&mut [0; 5])).await??;
                stream.write_all(b"again").await?;
                if is_polite {
                    stream.shutdown().await?;
                    stream.read_to_end(&mut Vec::new()).await?;
                }
                std::io::Result::Ok(())
            })
        });
        clients[0].partition_sometime(&server);
        clients[1].crash_sometime();
    });
}

#[test]
#[ignore = "run by `lead_to_their_findings`"]
fn closures() {
    explore(Profile::Jitter, |sim| async move {
        sim.server("server", |stop| async move {
            let gate = Arc::new((Mutex::new(false), Condvar::new()));
            let (send, receive) = mpsc::channel();
            let waiters = [0, 1].map(|nap| {
                let (gate, send) = (gate.clone(), send.clone());
                spawn_blocking(move || {
                    std::thread::sleep(ms(nap));
                    drop(gate.1.wait_while(gate.0.lock().unwrap(), |open| !*open));
                    send.send(()).unwrap();
                })
            });
            let counter = spawn_blocking(move || receive.iter().take(2).count());
            tokio::spawn(async { std::thread::sleep(ms(2)) });
            stop.await;
            *gate.0.lock().unwrap() = true;
            gate.1.notify_one();
            for waiter in waiters {
                waiter.await.unwrap();
            }
            counter.await.unwrap();
            spawn_blocking(|| drop(tokio::spawn(pending::<()>())));
        });
    });
}

/// How many of the scenario's tokens of that version take another course. Each must still fail.
fn changed(version: &str, scenario: &str) -> usize {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/released");
    let file = format!("{folder}/{version}/{scenario}.txt");
    let output = Command::new(std::env::current_exe().unwrap())
        .args([&format!("released::{scenario}"), "--ignored", "--nocapture"])
        .env("LASTORDERS_REPLAY", &file)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let tokens = std::fs::read_to_string(file).unwrap().lines().count();
    // The first release woke every waiter of a condition variable, which hid a hang in `closures`.
    let count = |kind| text.matches(&format!("\n{kind}: ")).count();
    assert_eq!(count("broken-promise") + count("hang"), tokens, "{text}");
    text.matches("no longer fits").count() + text.matches("has a fresh token").count()
}

#[test]
fn lead_to_their_findings() {
    let scenarios = ["tasks", "pipes", "tcp", "closures"];
    let counts = ["v1", "v2"].map(|version| scenarios.map(|scenario| changed(version, scenario)));
    // Where no thread or socket takes part, the last release's runs repeat step for step.
    assert_eq!(counts[1][..2], [0, 0], "{counts:?}");
}
