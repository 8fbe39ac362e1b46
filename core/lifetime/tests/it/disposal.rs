use std::future::pending;
use std::time::Duration;

use lastorders_lifetime::Outcome::{Abandoned, Aborted, Cancelled, Finished, Panicked, Skipped};
use lastorders_lifetime::{Cause, Disposal, Lifetime, Work};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// L2, L3, L10
#[tokio::test(start_paused = true)]
async fn the_steps_come_in_order_and_on_time() {
    let (life, log, began) = (lifetime(), Log::default(), Instant::now());
    let when = |signal| async move {
        signal.await;
        began.elapsed()
    };
    let background = life.spawn(when).unwrap();
    let in_flight = life.spawn_in_flight(when).unwrap();
    life.spawn_in_flight(|_| sleep(DRAIN - SECOND)).unwrap();
    let deaf = life.spawn_in_flight(|_| log.stuck("dropped")).unwrap();

    let report = dispose(&life).await;
    assert_eq!(
        (began.elapsed(), log.lines()),
        (DRAIN + GRACE, vec!["dropped"])
    );
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!(background.await.unwrap(), Duration::ZERO);
    assert_eq!(in_flight.await.unwrap(), DRAIN);
    assert!(deaf.await.unwrap_err().is_cancelled());
    let expected = [
        (Finished, Work::InFlight, 1),
        (Cancelled, Work::Background, 1),
        (Cancelled, Work::InFlight, 1),
        (Aborted, Work::InFlight, 1),
    ];
    assert_eq!(counts(&report), expected);
    assert_eq!((report.count(Cancelled), report.is_clean()), (2, false));
}

/// L4
#[tokio::test(start_paused = true)]
async fn unlimited_periods_end_when_the_work_does() {
    let life = Lifetime::with_periods(PERIODS.drain(Duration::MAX).grace(Duration::MAX));
    let (began, cancelled) = (Instant::now(), life.cancelled());
    life.spawn_in_flight(|_| sleep(SECOND)).unwrap();
    life.spawn(|_| async {
        cancelled.await;
        sleep(SECOND).await;
    })
    .unwrap();
    assert!(dispose(&life).await.is_clean());
    assert_eq!(began.elapsed(), SECOND * 2);
}

/// L3: the future's `Drop` still finds its own place taken.
#[tokio::test(start_paused = true)]
async fn a_runner_counts_until_its_future_is_gone() {
    let (life, log) = (lifetime(), Log::default());
    let (scope, seen) = (life.scope(), log.clone());
    let witness = OnDrop(move || {
        seen.push(if scope.runners() == 1 {
            "counted"
        } else {
            "not"
        })
    });
    life.spawn(|_| async move {
        let _witness = witness;
        pending::<()>().await;
    })
    .unwrap();
    dispose(&life).await;
    assert_eq!((log.lines(), life.runners()), (vec!["counted"], 0));
}

/// L5, L9
#[tokio::test(start_paused = true)]
async fn many_and_repeated_and_dropped_disposals_are_one() {
    let (life, log, began) = (lifetime(), Log::default(), Instant::now());
    life.spawn_in_flight(|cancelled| cancelled).unwrap();
    life.on_dispose(log.later("hook")).unwrap();
    assert!(timeout(SECOND, life.dispose()).await.is_err());
    let others =
        [life.scope(), life.scope()].map(|it| tokio::spawn(async move { dispose(&it).await }));

    let report = dispose(&life).await;
    assert_eq!(
        counts(&report),
        [(Finished, Work::Hook, 1), (Cancelled, Work::InFlight, 1)]
    );
    for other in others {
        assert_eq!(other.await.unwrap(), report);
    }
    assert_eq!(dispose(&life).await, report);
    assert_eq!((began.elapsed(), log.lines()), (DRAIN, vec!["hook"]));
}

/// L5, L6: nobody outside waits, and the hook still runs.
#[tokio::test(start_paused = true)]
async fn disposal_from_a_runner_starts_it_and_says_so() {
    let (life, log) = (lifetime(), Log::default());
    life.on_dispose(log.later("hook")).unwrap();
    let (child, scope) = (life.child().unwrap(), life.scope());
    let inner = child.spawn(|_| async move { (scope.dispose().await, scope.disposed().await) });
    assert_eq!(
        inner.unwrap().await.unwrap(),
        (Disposal::Started, Disposal::Started)
    );
    sleep(SECOND).await;
    assert_eq!((life.is_disposed(), log.lines()), (true, vec!["hook"]));
}

/// L6 does not apply: the child's disposal does not wait for the parent's runner.
#[tokio::test(start_paused = true)]
async fn a_parents_runner_waits_for_a_child() {
    let life = lifetime();
    let child = life.child().unwrap();
    child.spawn_in_flight(|_| sleep(SECOND)).unwrap();
    let report = life
        .spawn(|_| async move { dispose(&child).await })
        .unwrap()
        .await
        .unwrap();
    assert_eq!(counts(&report), [(Finished, Work::InFlight, 1)]);
}

/// L7
#[tokio::test(start_paused = true)]
async fn dropping_the_owner_cancels_everything_and_runs_no_hook() {
    let (life, log, began) = (lifetime(), Log::default(), Instant::now());
    let (scope, child) = (life.scope(), life.child().unwrap());
    life.on_dispose(log.later("hook")).unwrap();
    child.on_dispose(log.later("child's hook")).unwrap();
    let heeds = child.spawn_in_flight(|cancelled| cancelled).unwrap();
    life.spawn(|_| log.stuck("dropped")).unwrap();

    drop(life);
    assert_eq!(
        (heeds.await.unwrap().cause(), began.elapsed()),
        (Cause::Dropped, Duration::ZERO)
    );
    sleep(GRACE + SECOND).await;
    assert_eq!(log.lines(), ["dropped"]);
    assert_eq!(dispose(&scope).await.count(Skipped), 2);
}

/// L5, L7
#[tokio::test(start_paused = true)]
async fn dropping_the_owner_leaves_a_disposal_under_way_alone() {
    let life = lifetime();
    life.on_dispose(async {}).unwrap();
    life.spawn_in_flight(|_| sleep(SECOND)).unwrap();
    life.close("first");
    let scope = life.scope();
    drop(life);
    assert_eq!(
        counts(&dispose(&scope).await),
        [(Finished, Work::InFlight, 1), (Finished, Work::Hook, 1)]
    );
}

/// L10
#[tokio::test(start_paused = true)]
async fn guards_are_awaited_and_then_abandoned() {
    let (life, began) = (lifetime(), Instant::now());
    let [prompt, heeding, held] = [(); 3].map(|()| life.guard().unwrap());
    tokio::spawn(async move {
        sleep(SECOND).await;
        drop(prompt);
        heeding.signal().await;
    });
    let report = dispose(&life).await;
    assert_eq!(
        counts(&report),
        [Finished, Cancelled, Abandoned].map(|end| (end, Work::Guard, 1))
    );
    assert_eq!(began.elapsed(), DRAIN + GRACE);
    drop(held);
    assert_eq!(dispose(&life).await, report);
}

/// L10
#[tokio::test(start_paused = true)]
async fn of_what_ended_earlier_only_panics_are_reported() {
    let life = lifetime();
    life.spawn(|_| async {}).unwrap().await.unwrap();
    assert!(
        life.spawn(|_| async { fail() })
            .unwrap()
            .await
            .unwrap_err()
            .is_panic()
    );
    assert_eq!(
        counts(&dispose(&life).await),
        [(Panicked, Work::Background, 1)]
    );
}

/// L3, L5: a waiter on another runtime is not stranded.
#[test]
fn disposal_completes_when_its_runtime_shuts_down() {
    let (life, log) = (lifetime(), Log::default());
    let (doomed, survivor) = (paused_runtime(), paused_runtime());
    life.on_dispose(log.later("hook")).unwrap();
    survivor.block_on(async { drop(life.spawn_in_flight(|_| log.stuck("dropped")).unwrap()) });
    doomed.block_on(async { timeout(SECOND, life.dispose()).await.unwrap_err() });
    drop(doomed);
    assert!(!life.is_disposed());
    let report = survivor.block_on(dispose(&life));
    assert_eq!(
        counts(&report),
        [(Aborted, Work::InFlight, 1), (Skipped, Work::Hook, 1)]
    );
    assert_eq!(log.lines(), ["dropped"]);
}

/// L7, L10
#[test]
fn the_owner_can_be_dropped_with_no_runtime_at_all() {
    let life = lifetime();
    let (scope, guard) = (life.scope(), life.guard().unwrap());
    drop(life);
    assert!(guard.signal().is_set() && scope.is_disposed());
}
