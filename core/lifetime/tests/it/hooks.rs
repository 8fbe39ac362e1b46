use std::future::pending;

use lastorders_lifetime::Outcome::{Aborted, Finished, Panicked, Skipped};
use lastorders_lifetime::{Disposal, Outcome, Work};
use tokio::time::{Instant, timeout};

use crate::support::*;

/// L9
#[tokio::test(start_paused = true)]
async fn hooks_run_last_first_whatever_the_others_do() {
    let (life, log, began) = (lifetime(), Log::default(), Instant::now());
    life.on_dispose(log.later("first")).unwrap();
    life.on_dispose(async { fail() }).unwrap();
    life.on_dispose(log.stuck("overran")).unwrap();
    life.on_dispose(async {
        let _panics_when_aborted = OnDrop(fail);
        pending().await
    })
    .unwrap();
    life.on_dispose(log.later("last")).unwrap();
    life.spawn(|_| log.stuck("runner")).unwrap();

    let report = dispose(&life).await;
    assert_eq!(log.lines(), ["runner", "last", "overran", "first"]);
    assert_eq!(began.elapsed(), GRACE + CLEANUP * 2);
    assert_eq!(
        [Finished, Aborted, Panicked].map(|outcome| report.count(outcome)),
        [2, 3, 1]
    );
}

/// L6
#[tokio::test(start_paused = true)]
async fn a_hook_can_call_dispose() {
    let life = lifetime();
    let scope = life.scope();
    life.on_dispose(async move { assert_eq!(scope.dispose().await, Disposal::Started) })
        .unwrap();
    assert_eq!(counts(&dispose(&life).await), [(Finished, Work::Hook, 1)]);
}

/// L1: the refused hook is dropped outside the lock.
#[tokio::test(start_paused = true)]
async fn a_refused_hooks_drop_can_use_the_lifetime() {
    let (life, log) = (lifetime(), Log::default());
    dispose(&life).await;
    let (scope, seen) = (life.scope(), log.clone());
    let witness = OnDrop(move || {
        seen.push(if scope.is_disposed() {
            "disposed"
        } else {
            "not"
        })
    });
    assert!(life.on_dispose(async move { drop(witness) }).is_err());
    assert_eq!(log.lines(), ["disposed"]);
}

/// L10
#[test]
fn hooks_cut_off_by_the_runtime_are_reported() {
    let life = lifetime();
    life.on_dispose(async {}).unwrap();
    life.on_dispose(pending()).unwrap();
    paused_runtime().block_on(async { timeout(SECOND, life.dispose()).await.unwrap_err() });
    let report = paused_runtime().block_on(dispose(&life));
    assert_eq!(
        counts(&report),
        [Aborted, Skipped].map(|end: Outcome| (end, Work::Hook, 1))
    );
}
