//! L17: the failures of a child that finishes while its parent is open.

use lastorders_lifetime::{Lifetime, Outcome, Report, Scope, Work};
use tokio::time::sleep;

use crate::support::*;

/// A child that a vital runner has closed with this error.
async fn failed_child(parent: &Scope, error: &'static str) -> Lifetime {
    let child = parent.child().unwrap();
    let runner = child.supervise().vital();
    runner
        .spawn(|_| async move { Err::<(), _>(error) })
        .unwrap();
    child.ended().await;
    assert!(child.is_disposed() && !parent.is_closed());
    child
}

fn errors(report: &Report) -> Vec<&str> {
    report.errors().map(|(_, error)| error).collect()
}

#[tokio::test(start_paused = true)]
async fn a_vital_error_reaches_the_parent_whether_or_not_the_child_is_kept() {
    let server = lifetime();
    let _kept = failed_child(&server, "lost write").await;
    drop(failed_child(&server, "lost write").await);
    let report = dispose(&server).await;
    assert_eq!(counts(&report), [(Outcome::Failed, Work::Background, 2)]);
    assert_eq!(errors(&report), ["lost write"]);
}

#[tokio::test(start_paused = true)]
async fn a_report_that_was_taken_leaves_neither_its_count_nor_its_text() {
    let server = lifetime();
    let taken = failed_child(&server, "handled").await;
    let _unread = failed_child(&server, "unheard").await;
    for _ in 0..2 {
        assert_eq!(errors(&dispose(&taken).await), ["handled"]);
    }
    drop(taken);
    let report = dispose(&server).await;
    assert_eq!(report.count(Outcome::Failed), 1);
    assert_eq!(errors(&report), ["unheard"]);
}

#[tokio::test(start_paused = true)]
async fn a_report_taken_after_the_parent_has_closed_changes_nothing() {
    let server = lifetime();
    let child = failed_child(&server, "lost write").await;
    let report = dispose(&server).await;
    assert_eq!(dispose(&child).await, report);
    drop(child);
    assert_eq!(dispose(&server).await, report);
}

#[tokio::test(start_paused = true)]
async fn a_failure_climbs_until_somebody_is_given_it() {
    for (is_taken, expected) in [(false, 1), (true, 0)] {
        let server = lifetime();
        let session = server.child().unwrap();
        let _request = failed_child(&session, "lost write").await;
        session.close("deleted");
        if is_taken {
            assert_eq!(errors(&dispose(&session).await), ["lost write"]);
        }
        assert_eq!(dispose(&server).await.count(Outcome::Failed), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_failure_climbs_and_no_other_outcome_does() {
    let server = lifetime();
    let [quit, closed, dropped] = [(); 3].map(|()| server.child().unwrap());
    let runner = quit.supervise().vital();
    runner.spawn(|_| async { Ok::<_, &str>(()) }).unwrap();
    closed.on_dispose(async { fail() }).unwrap();
    closed.spawn(|_| std::future::pending::<()>()).unwrap();
    closed.close("done");
    dropped.on_dispose(async {}).unwrap();
    let runner = dropped.supervise();
    runner
        .spawn(|stop| async { Err::<(), _>(stop.await) })
        .unwrap();
    drop(dropped);
    sleep(GRACE + SECOND).await;

    assert_eq!(server.children(), 0);
    let expected = [
        (Outcome::Panicked, Work::Hook, 1),
        (Outcome::Failed, Work::Background, 1),
        (Outcome::Quit, Work::Background, 1),
    ];
    assert_eq!(counts(&dispose(&server).await), expected);
}

/// L6
#[tokio::test(start_paused = true)]
async fn ended_does_not_wait_for_its_caller() {
    let server = lifetime();
    let scope = server.scope();
    server
        .spawn(|_| async move { scope.ended().await })
        .unwrap();
    let report = dispose(&server).await;
    assert_eq!(counts(&report), [(Outcome::Cancelled, Work::Background, 1)]);
}
