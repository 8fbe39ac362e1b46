//! The published `Lifetime`, on real tokio, over every schedule.

use std::sync::{Arc, Mutex};

use lastorders::{Kind, Lab, Stop};
use lastorders_lifetime::Lifetime;
use tokio::spawn;

use crate::support::{assert_clean, assert_only, server};

fn lab(preemptions: u32) -> Lab {
    // Each server starts its own disposal, so the stop would only multiply the schedules.
    Lab::new()
        .seed(1)
        .stop_after("never")
        .parallel(true)
        .exhaustive(preemptions)
}

fn prove<F: Future<Output = ()> + Send + 'static>(preemptions: u32, body: fn(Stop) -> F) {
    let outcome = lab(preemptions).explore(server(move |_, stop| body(stop)));
    assert_clean(&outcome);
    assert!(outcome.is_exhaustive());
    println!("{outcome}");
}

#[test]
#[ignore = "needs the instrumented build"]
fn spawn_against_dispose() {
    prove(2, |_| async {
        let life = Lifetime::new();
        let scope = life.scope();
        let spawner = spawn(async move { drop(scope.spawn(|signal| signal)) });
        life.dispose().await;
        spawner.await.unwrap();
    });
}

#[test]
#[ignore = "needs the instrumented build"]
fn child_against_parent() {
    prove(2, |_| async {
        let life = Lifetime::new();
        let scope = life.scope();
        let spawner = spawn(async move {
            let child = scope.child().ok()?;
            drop(child.scope().spawn(|signal| signal));
            Some(child)
        });
        life.dispose().await;
        spawner.await.unwrap();
    });
}

#[test]
#[ignore = "needs the instrumented build"]
fn two_disposers() {
    prove(2, |_| async {
        let (life, held) = (Arc::new(Lifetime::new()), Arc::new(()));
        let (runner, other) = (held.clone(), (life.clone(), Arc::downgrade(&held)));
        drop(
            life.scope()
                .spawn(|signal| async move { (signal.await, drop(runner)).0 }),
        );
        let watched = other.1.clone();
        drop(held);
        let rival = spawn(async move {
            (
                other.0.dispose().await,
                assert_eq!(other.1.strong_count(), 0),
            )
                .1
        });
        life.dispose().await;
        assert_eq!(watched.strong_count(), 0);
        rival.await.unwrap();
    });
}

#[test]
#[ignore = "needs the instrumented build"]
fn only_a_sweep_after_disposal_leaves_nothing() {
    let scenario = |sweeps_first: bool| {
        server(move |_, _| async move {
            let (life, table) = (Lifetime::new(), Arc::new(Mutex::new(Vec::new())));
            let (scope, own) = (life.scope(), table.clone());
            let handler = spawn(async move {
                scope
                    .guard()
                    .map(|_guard| own.lock().unwrap().push(7))
                    .is_ok()
            });
            sweeps_first.then(|| table.lock().unwrap().clear());
            life.dispose().await;
            (!sweeps_first).then(|| table.lock().unwrap().clear());
            handler.await.unwrap();
            assert!(table.lock().unwrap().is_empty());
        })
    };
    assert_only(&lab(2).explore(scenario(true)), Kind::Panic);
    assert_clean(&lab(2).explore(scenario(false)));
}

#[allow(dead_code)]
#[path = "../../../demo/tests/supervision/scenarios.rs"]
mod supervision;

#[test]
#[ignore = "needs the instrumented build"]
fn supervision_keeps_its_invariants() {
    let scenarios = [
        supervision::a_vital_runner_closes,
        supervision::an_error_is_reported,
        supervision::blocking_work_is_covered,
        supervision::a_request_gets_its_helper,
        supervision::the_consumer_stops_last,
    ];
    for scenario in scenarios {
        let search = |is_faulty| {
            Lab::new()
                .seed(1)
                .parallel(true)
                .exhaustive(1)
                .explore(move |sim| async move { scenario(&sim, is_faulty) })
        };
        let outcome = search(false);
        println!("{outcome}");
        assert_clean(&outcome);
        assert!(outcome.is_exhaustive() && !search(true).findings().is_empty());
    }
}
