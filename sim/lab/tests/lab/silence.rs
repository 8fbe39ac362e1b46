//! Nothing passes in silence: what a run leaves undone is a finding or a note.

use std::future::pending;

use lastorders::{Kind, Lab, Sim};
use tokio::time::sleep;

use crate::support::{assert_clean, assert_only, assert_says, ms, secs, server};

fn lab() -> Lab {
    crate::support::lab().runs(20)
}

#[test]
fn the_scenarios_own_timers_run_to_their_end() {
    let scenario = |answer: u32| {
        move |_| async move {
            for _ in 0..30 {
                sleep(secs(100)).await;
            }
            assert_eq!(answer, 42);
        }
    };
    assert_only(&lab().explore(scenario(41)), Kind::Panic);
    assert_eq!(lab().explore(scenario(42)).notes(), [""; 0]);
}

#[test]
fn a_client_that_never_succeeds_gets_a_note() {
    let scenario = |host: &'static str| {
        move |sim: Sim| async move {
            let _listener = sim.listen(80).await.unwrap();
            let own = sim.clone();
            sim.client("user", async move { own.connect(host, 80).await.map(drop) });
            sleep(secs(5)).await;
        }
    };
    let mistyped = lab().explore(scenario("senario"));
    assert_clean(&mistyped);
    assert_says(&mistyped.notes()[0], "\"user\" returns Err(");
    assert_says(&mistyped.notes()[0], "senario");
    assert_eq!(lab().explore(scenario("scenario")).notes(), [""; 0]);
}

#[test]
fn a_client_that_never_finishes_is_a_note_or_if_it_must_a_hang() {
    let scenario = |must_finish: bool, nap| {
        move |sim: Sim| async move {
            let client = sim.client("user", async move {
                match nap {
                    Some(nap) => sleep(nap).await,
                    None => tokio::sync::Notify::new().notified().await,
                }
            });
            must_finish.then(|| client.must_finish());
        }
    };
    assert_says(&lab().explore(scenario(false, None)).notes()[0], "\"user\"");
    assert_says(
        assert_only(&lab().explore(scenario(true, None)), Kind::Hang),
        "on a Notify",
    );
    assert_clean(&lab().explore(scenario(true, Some(secs(1_000)))));
}

#[test]
fn a_timer_beyond_the_horizon_gets_a_note() {
    let scenario = |nap| {
        server(move |_, stop| async move {
            tokio::select! {
                () = sleep(nap) => drop(tokio::spawn(pending::<()>())),
                () = stop => {}
            }
        })
    };
    let outcome = lab().explore(scenario(secs(200)));
    assert_clean(&outcome);
    assert_says(&outcome.notes()[0], "beyond the horizon");
    assert_only(
        &lab().horizon(secs(300)).explore(scenario(secs(200))),
        Kind::Leak,
    );
}

#[test]
fn a_report_has_its_own_runs_output_and_fits_its_columns() {
    let outcome = lab().explore(server(|_, stop| async move {
        let worker = tokio::spawn(async move {
            tracing::info_span!("job", id = 7)
                .in_scope(|| tracing::info!("{}", "taken ".repeat(30)));
            (0..3).for_each(|_| println!("working"));
            loop {
                sleep(ms(10_000)).await;
            }
        });
        stop.await;
        drop(worker);
    }));
    let report = assert_only(&outcome, Kind::Leak);
    for part in [
        "task 2: INFO job{id=7}: taken",
        "task 2: working (3 times)",
        "times since the stop",
    ] {
        assert_says(&report, part);
    }
    assert!(
        report
            .lines()
            .all(|line| line.chars().count() <= 100 || line.contains("replay:")),
        "{report}"
    );
}

#[test]
fn siblings_with_one_cause_are_one_finding() {
    let outcome = lab().explore(server(|_, _| async {
        let connection = tokio::spawn(async {
            tokio::spawn(pending::<()>());
            tokio::spawn(pending::<()>());
        });
        connection.await
    }));
    let report = assert_only(&outcome, Kind::Leak);
    assert!(
        report.contains("task 3   spawned") && report.contains("task 4   spawned"),
        "{report}"
    );
}

#[test]
fn a_wait_that_an_inner_function_has_left_is_not_listed() {
    async fn handle(mut jobs: tokio::sync::mpsc::Receiver<()>) {
        tokio::select! {
            biased;
            _ = jobs.recv() => {}
            () = sleep(ms(1)) => {}
        }
        tokio::sync::Notify::new().notified().await;
    }
    let outcome = lab().runs(1).explore(server(|_, _| async {
        let (_send, jobs) = tokio::sync::mpsc::channel(1);
        handle(jobs).await;
    }));
    let report = assert_only(&outcome, Kind::Hang);
    assert!(
        report.contains("on a Notify") && !report.contains("on a channel"),
        "{report}"
    );
}
