use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use lastorders_lifetime::{Cause, MAX_DEPTH, Outcome, Reason, Refused, Scope, Work};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn parts(reason: Reason) -> (Cause, usize, bool) {
    (reason.cause(), reason.levels_up(), reason.is_inherited())
}

/// L8
#[tokio::test(start_paused = true)]
async fn a_parents_deadline_bounds_its_descendants_and_their_hooks_come_first() {
    let (server, log, began) = (lifetime(), Log::default(), Instant::now());
    let session = server.child_with(PERIODS.drain(DRAIN * 5)).unwrap();
    let request = session.child().unwrap();
    assert_eq!(request.periods(), PERIODS.drain(DRAIN * 5));
    request.on_dispose(log.later("request")).unwrap();
    session.on_dispose(log.later("session")).unwrap();
    server.on_dispose(log.later("server")).unwrap();
    let handler = request.spawn_in_flight(|cancelled| cancelled).unwrap();

    let report = dispose(&server).await;
    assert_eq!(
        (began.elapsed(), log.lines()),
        (DRAIN, vec!["request", "session", "server"])
    );
    assert_eq!(parts(handler.await.unwrap()), (Cause::Disposed, 2, true));
    assert_eq!(
        (
            report.count(Outcome::Finished),
            report.count(Outcome::Cancelled)
        ),
        (3, 1)
    );
}

/// L2, L8
#[tokio::test(start_paused = true)]
async fn cancelling_a_child_cuts_short_its_drain_alone() {
    let (server, began) = (lifetime(), Instant::now());
    let [cut, spared] = [(); 2].map(|()| server.child().unwrap());
    let handler = cut.spawn_in_flight(|cancelled| cancelled).unwrap();
    spared.spawn_in_flight(|_| sleep(SECOND * 2)).unwrap();
    server.close("shutdown");
    sleep(SECOND).await;
    cut.cancel("client");

    assert_eq!(
        parts(handler.await.unwrap()),
        (Cause::Named("client"), 0, false)
    );
    assert_eq!(
        parts(cut.stopping().await),
        (Cause::Named("shutdown"), 1, true)
    );
    let expected = [
        (Outcome::Finished, Work::InFlight, 1),
        (Outcome::Cancelled, Work::InFlight, 1),
    ];
    assert_eq!(counts(&dispose(&server).await), expected);
    assert_eq!(began.elapsed(), SECOND * 2);
}

/// L8
#[tokio::test(start_paused = true)]
async fn a_finished_child_leaves_nothing_behind() {
    let server = lifetime();
    let [disposed, dropped] = [(); 2].map(|()| server.child().unwrap());
    disposed.spawn(|stop| stop).unwrap();
    assert_eq!((server.children(), server.runners()), (2, 0));
    dispose(&disposed).await;
    drop(dropped);
    assert_eq!((server.children(), server.is_closed()), (0, false));
    assert_eq!(counts(&dispose(&server).await), []);
}

/// L1: a waker runs after the root has closed, and before the stop reaches its descendants.
#[test]
fn a_descendant_refuses_work_before_the_stop_has_reached_it() {
    struct Probe(Scope, Mutex<Option<(bool, Refused)>>);
    impl Wake for Probe {
        fn wake(self: Arc<Self>) {
            *self.1.lock().unwrap() = self.0.guard().err().map(|no| (self.0.is_closed(), no));
        }
    }
    let server = lifetime();
    let session = server.child().unwrap();
    let request = session.child().unwrap();
    let probe = Arc::new(Probe(request.scope(), Mutex::default()));
    let (waker, mut stop) = (Waker::from(probe.clone()), pin!(server.stopping()));
    assert!(
        stop.as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    server.close("shutdown");
    let reason = request.stopping().reason().unwrap();
    assert_eq!(
        *probe.1.lock().unwrap(),
        Some((true, Refused::Closed(reason)))
    );
}

/// L8, at the limit of depth.
#[tokio::test(start_paused = true)]
async fn the_deepest_lifetime_is_disposed_and_can_have_no_child() {
    let mut chain = vec![lifetime()];
    for depth in 0..MAX_DEPTH {
        chain.push(chain[depth].child().unwrap());
    }
    assert_eq!(chain[MAX_DEPTH].child().unwrap_err(), Refused::TooDeep);
    let runner = chain[MAX_DEPTH].spawn(|stop| stop).unwrap();
    assert_eq!(dispose(&chain[0]).await.count(Outcome::Cancelled), 1);
    assert_eq!(runner.await.unwrap().levels_up(), MAX_DEPTH);
}

/// L7, L9
#[tokio::test(start_paused = true)]
async fn dropping_a_parent_cancels_a_draining_child_whose_hooks_still_run() {
    let (server, log) = (lifetime(), Log::default());
    let session = server.child().unwrap();
    session.on_dispose(log.later("hook")).unwrap();
    let handler = session.spawn_in_flight(|cancelled| cancelled).unwrap();
    session.close("deleted");
    drop(server);
    assert_eq!(parts(handler.await.unwrap()), (Cause::Dropped, 1, true));
    dispose(&session).await;
    assert_eq!(log.lines(), ["hook"]);
}
