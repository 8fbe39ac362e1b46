use std::future::{Ready, pending};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lastorders_lifetime::{
    Cause, Disposal, Guard, Lifetime, Outcome, Refused, Report, Scope, Signal, Supervised, Work,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::support::*;

fn never_called(_: Signal) -> Ready<()> {
    panic!("refused work was called")
}

/// L1, during the drain and after disposal.
#[tokio::test(start_paused = true)]
async fn a_closed_lifetime_refuses_everything() {
    let (life, log) = (lifetime(), Log::default());
    life.spawn_in_flight(|_| sleep(SECOND)).unwrap();
    assert!(!life.is_closed());
    life.close("last orders");
    for disposed in [false, true] {
        assert_eq!((life.is_closed(), life.is_disposed()), (true, disposed));
        let refusal = life.spawn(never_called).unwrap_err();
        assert!(
            matches!(refusal, Refused::Closed(why) if why.cause() == Cause::Named("last orders"))
        );
        assert_eq!(life.spawn_in_flight(never_called).unwrap_err(), refusal);
        assert_eq!(life.guard().unwrap_err(), refusal);
        assert_eq!(life.child().unwrap_err(), refusal);
        assert_eq!(life.on_dispose(log.later("hook")), Err(refusal));
        assert_eq!(life.follow(CancellationToken::new()), Err(refusal));
        dispose(&life).await;
    }
    assert!(log.lines().is_empty());
}

/// The hole that L1 closes, in the real tokio-util. The loom twin of that name relies on it.
#[tokio::test]
async fn a_closed_task_tracker_still_admits() {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker.wait().await;
    assert_eq!(tracker.spawn(async { "ran" }).await.unwrap(), "ran");
}

/// L1, L3
#[tokio::test(start_paused = true)]
async fn registering_from_a_runner_or_a_drop_is_awaited_before_the_stop_and_refused_after() {
    let (life, log) = (lifetime(), Log::default());
    let register_on_drop = || {
        let (scope, log) = (life.scope(), log.clone());
        OnDrop(move || match scope.spawn(|_| log.stuck("nested dropped")) {
            Ok(_) => log.push("admitted"),
            Err(_) => log.push("refused"),
        })
    };
    let (early, late) = (register_on_drop(), register_on_drop());
    life.spawn(|_| async move { drop(early) })
        .unwrap()
        .await
        .unwrap();
    life.spawn(|_| async move {
        let _dropped_by_the_abort = late;
        pending::<()>().await;
    })
    .unwrap();
    dispose(&life).await;
    let mut lines = log.lines();
    lines.sort_unstable();
    assert_eq!(lines, ["admitted", "nested dropped", "refused"]);
}

/// L1, L3
#[tokio::test(start_paused = true)]
async fn a_thread_with_no_runtime_can_spawn_and_close() {
    let (life, log) = (lifetime(), Log::default());
    life.on_dispose(log.later("hook")).unwrap();
    thread::scope(|threads| {
        threads.spawn(|| {
            life.spawn(|_| log.stuck("dropped")).unwrap();
            life.close("from a thread");
        });
    });
    dispose(&life).await;
    assert_eq!(log.lines(), ["dropped", "hook"]);
}

#[test]
fn a_task_goes_to_the_callers_runtime() {
    let (home, away) = (paused_runtime(), paused_runtime());
    let life = home.block_on(async { lifetime() });
    drop(home);
    away.block_on(async { life.spawn(|_| async {}).unwrap().await.unwrap() });
}

/// L1, L3: the whole of drain, grace and abort goes by between admission and the spawn.
#[test]
fn a_runner_admitted_just_before_the_abort_step_is_aborted() {
    paused_runtime().block_on(async {
        let life = Lifetime::with_periods(PERIODS.grace(Duration::ZERO));
        let ((admitted, is_admitted), (go, may_go)) = (mpsc::channel(), mpsc::channel());
        let scope = life.scope();
        let spawner = thread::spawn(move || {
            let slow_to_build = |_| {
                admitted.send(()).unwrap();
                may_go.recv().unwrap();
                pending::<()>()
            };
            scope.spawn(slow_to_build).unwrap();
        });
        is_admitted.recv().unwrap();
        life.close("now");
        sleep(SECOND).await;
        assert!(!life.is_disposed());
        go.send(()).unwrap();
        spawner.join().unwrap();
        assert_eq!(
            counts(&dispose(&life).await),
            [(Outcome::Aborted, Work::Background, 1)]
        );
    });
}

/// L3, L10
#[tokio::test(start_paused = true)]
async fn a_closure_that_panics_gives_up_its_place() {
    let life = lifetime();
    thread::scope(|threads| {
        let spawn = || {
            life.spawn(|stop| {
                fail();
                stop
            })
        };
        assert!(threads.spawn(spawn).join().is_err());
    });
    assert_eq!(
        counts(&dispose(&life).await),
        [(Outcome::Panicked, Work::Background, 1)]
    );
}

#[test]
fn public_types_cross_threads() {
    fn shareable<T: Send + Sync + Unpin + 'static>() {}
    fn sendable(_: impl Send) {}
    shareable::<(
        Lifetime,
        Scope,
        Signal,
        Guard,
        Report,
        Disposal,
        Refused,
        Supervised,
    )>();
    let life = Lifetime::default();
    sendable((life.dispose(), life.disposed()));
}
