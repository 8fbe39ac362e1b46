//! Real executables as servers.

use std::io;

use lastorders::{Kind, Lab, Outcome, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::*;

fn script(text: &'static str) -> Outcome {
    lab()
        .runs(40)
        .explore(move |sim: Sim| async move { drop(sim.program("app", sh(text))) })
}

#[test]
fn a_program_may_die_of_its_stop_or_exit_cleanly() {
    assert_clean(&script("exec sleep 1000"));
    assert_clean(&script("trap 'exit 0' TERM INT; echo working"));
}

#[test]
fn one_that_fails_ignores_a_signal_or_leaves_a_child_is_caught() {
    assert_says(
        assert_only(&script("exit 3"), Kind::Panic),
        "exit status: 3",
    );
    assert_says(
        assert_only(&script("trap '' INT; exec sleep 1000"), Kind::Hang),
        "SIGINT",
    );
    assert_says(
        assert_only(&script("sleep 1000 & exec sleep 2000"), Kind::Leak),
        "sleep 1000",
    );
    let missing = lab().runs(1).explore(|sim: Sim| async move {
        drop(sim.program("app", std::process::Command::new("no-such-program")))
    });
    assert_says(
        assert_only(&missing, Kind::Panic),
        "cannot run no-such-program",
    );
}

#[test]
fn a_crash_kills_a_programs_children_too() {
    assert_clean(&lab().runs(40).explore(|sim: Sim| async move {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = sh("trap '' TERM INT; sleep 1000; true");
        command.stdout(writer);
        let node = sim.program("app", command);
        sim.moment("the crash").await;
        node.crash();
        let to_the_end = move || io::Read::read_to_end(&mut reader, &mut Vec::new()).map(drop);
        sim.client("reader", async {
            tokio::task::spawn_blocking(to_the_end).await?
        })
        .must_finish();
    }));
}

/// It takes an order, says so, and then saves it. Unless it drains, a signal can come in between.
#[test]
#[ignore = "a program that other tests start"]
fn orders() {
    let Ok(journal) = std::env::var("JOURNAL") else {
        return;
    };
    let serve = async {
        let (mut term, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let (listener, mut handlers) = (
            TcpListener::bind("127.0.0.1:4000").await?,
            tokio::task::JoinSet::new(),
        );
        loop {
            let (mut stream, journal) = tokio::select! {
                accepted = listener.accept() => (accepted?.0, journal.clone()),
                _ = term.recv() => break,
                _ = interrupt.recv() => break,
            };
            handlers.spawn(async move {
                stream.write_all(b"accepted").await?;
                tokio::time::sleep(ms(10)).await;
                tokio::fs::write(journal, "saved").await
            });
        }
        if std::env::var_os("DRAINS").is_some() {
            handlers.join_all().await;
        }
        io::Result::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    runtime.unwrap().block_on(serve).unwrap();
}

fn one_order(lab: Lab, drains: bool) -> Outcome {
    lab.must_reach("accepted")
        .explore(move |sim: Sim| async move {
            let (journal, mut program) =
                (folder().join("journal"), own_program("programs::orders"));
            program
                .env("JOURNAL", &journal)
                .envs(drains.then_some(("DRAINS", "1")));
            sim.program("app", program);
            sim.clone().client("customer", async move {
                tokio::time::sleep(ms(5)).await;
                TcpStream::connect("127.0.0.1:4000")
                    .await?
                    .read_exact(&mut [0; b"accepted".len()])
                    .await?;
                sim.reached("accepted");
                sim.at_end(move || assert!(journal.exists(), "the order was accepted and lost"));
                io::Result::Ok(())
            });
        })
}

#[test]
fn a_tokio_server_that_does_not_drain_loses_an_order() {
    assert_says(
        assert_only(&one_order(lab(), false), Kind::Panic),
        "accepted and lost",
    );
    assert_clean(&one_order(lab(), true));
}
