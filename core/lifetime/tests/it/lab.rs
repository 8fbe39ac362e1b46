//! The lab searches the same promises with real tasks and timers, knowing nothing of `Lifetime`.
//!
//! Each scenario takes `faulty`, which swaps in the mistake that `Lifetime` is there to prevent.

use std::future::pending;
use std::time::Duration;

use lastorders::{Kind, Lab, Profile, Sim};
use lastorders_lifetime::{Disposal, Lifetime, Outcome};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::support::{Log, dispose, fail};

/// Makes a module of two tests: the scenario must pass, and its twin must be caught as `$kind`.
macro_rules! search {
    ($scenario:ident, $kind:ident $(, $label:literal)*) => {
        mod $scenario {
            use super::*;

            #[test]
            fn real() {
                for profile in [Profile::Calm, Profile::Jitter] {
                    let lab = Lab::new().seed(1).runs(150).profile(profile)$(.must_reach($label))*;
                    lab.check(|sim| async move { $scenario(&sim, false) });
                }
            }

            #[test]
            fn twin() {
                let outcome = Lab::new().seed(1).runs(100).explore(|sim| async move { $scenario(&sim, true) });
                assert!(outcome.findings().iter().any(|it| it.kind() == Kind::$kind), "{outcome}");
            }
        }
    };
}

async fn pause(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

async fn tidy_up_after(stop: impl Future) {
    stop.await;
    pause(10).await;
}

search!(register_during_disposal, Outlived, "admitted", "refused");
/// L1. The twin is a token with a tracker.
fn register_during_disposal(sim: &Sim, faulty: bool) {
    let lab = sim.clone();
    sim.server("server", move |stop| async move {
        let (life, token, tracker) = (
            Lifetime::new(),
            CancellationToken::new(),
            TaskTracker::new(),
        );
        let handles = (life.scope(), token.clone(), tracker.clone());
        let acceptor = tokio::spawn(async move {
            let (scope, token, tracker) = handles;
            pause(50).await;
            if faulty {
                tracker.spawn(tidy_up_after(token.cancelled_owned()));
            } else {
                lab.reached(if scope.spawn(tidy_up_after).is_ok() {
                    "admitted"
                } else {
                    "refused"
                });
            }
        });
        stop.await;
        token.cancel();
        tracker.close();
        tracker.wait().await;
        life.dispose().await;
        acceptor.await
    });
}

search!(work_in_flight_finishes, BrokenPromise, "draining");
/// L2. The twin cancels its calls at the stop.
fn work_in_flight_finishes(sim: &Sim, faulty: bool) {
    let (lab, reply) = (sim.clone(), sim.promise("the call is answered"));
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let call = |cancelled| async move {
            tokio::select! {
                () = pause(2_000) => reply.keep(),
                _ = cancelled => {}
            }
        };
        if faulty {
            life.spawn(call)
        } else {
            life.spawn_in_flight(call)
        }
        .unwrap();
        stop.await;
        if life.runners() > 0 {
            lab.reached("draining");
        }
        life.dispose().await;
    });
}

search!(deaf_runners_are_gone, Outlived);
/// L3. The twin aborts, and does not wait for the abort.
fn deaf_runners_are_gone(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let background = life.spawn(|_| pending::<()>()).unwrap();
        let in_flight = life.spawn_in_flight(|_| pending::<()>()).unwrap();
        stop.await;
        if faulty {
            background.abort();
            in_flight.abort();
        } else {
            assert_eq!(dispose(&life).await.count(Outcome::Aborted), 2);
        }
    });
}

search!(every_disposer_waits, Panic);
/// L4, L5. The twin returns if someone else has begun.
fn every_disposer_waits(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        life.spawn(tidy_up_after).unwrap();
        let [first, second, impatient] = [60_000, 60_000, 5].map(|patience| {
            let (scope, stop) = (life.scope(), stop.clone());
            tokio::spawn(async move {
                stop.await;
                if !(faulty && scope.is_closed()) {
                    timeout(Duration::from_millis(patience), scope.dispose())
                        .await
                        .ok()?;
                }
                Some(scope.runners())
            })
        });
        let (first, second, _) = tokio::try_join!(first, second, impatient).unwrap();
        assert_eq!((first, second), (Some(0), Some(0)));
    });
}

search!(a_runner_can_dispose, Hang);
/// L6. The twin waits for its own tracker.
fn a_runner_can_dispose(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let (life, tracker) = (Lifetime::new(), TaskTracker::new());
        let (scope, own) = (life.scope(), tracker.clone());
        let quitter = if faulty {
            tracker.spawn(async move {
                stop.await;
                own.close();
                own.wait().await;
            })
        } else {
            let quit = |_| async move {
                stop.await;
                assert_eq!(scope.dispose().await, Disposal::Started);
            };
            life.spawn(quit).unwrap()
        };
        quitter.await.unwrap();
        assert!(life.disposed().await.report().unwrap().is_clean());
    });
}

search!(a_dropped_owner_cancels, Hang);
/// L7. The twin's runner waits on a token, which does nothing when dropped.
fn a_dropped_owner_cancels(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let (life, token) = (Lifetime::new(), CancellationToken::new());
        let scope = life.scope();
        life.on_dispose(async {}).unwrap();
        let runner = if faulty {
            tokio::spawn(tidy_up_after(token.child_token().cancelled_owned()))
        } else {
            life.spawn_in_flight(tidy_up_after).unwrap()
        };
        stop.await;
        drop((life, token));
        runner.await.unwrap();
        assert_eq!(
            scope
                .disposed()
                .await
                .report()
                .unwrap()
                .count(Outcome::Skipped),
            1
        );
    });
}

search!(
    sessions_end_with_the_server,
    Outlived,
    "session opened",
    "session refused"
);
/// L8. The twin's sessions hear the server's token, but the server does not wait for them.
fn sessions_end_with_the_server(sim: &Sim, faulty: bool) {
    let lab = sim.clone();
    sim.server("server", move |stop| async move {
        let server = Lifetime::new();
        for opens_at in [0, 20] {
            let (scope, lab) = (server.scope(), lab.clone());
            let connection = |_| async move {
                pause(opens_at).await;
                let session = if faulty {
                    Ok(Lifetime::new())
                } else {
                    scope.child()
                };
                let Ok(session) = session else {
                    return lab.reached("session refused");
                };
                lab.reached("session opened");
                let _ = session.follow(scope.token());
                let _ = session.on_dispose(pause(5));
                let Ok(request) = session.child() else { return };
                let _ = request.spawn_in_flight(tidy_up_after);
                pause(30).await;
                request.cancel("client");
            };
            server.spawn(connection).unwrap();
        }
        stop.await;
        server.dispose().await;
        assert_eq!(server.children(), 0);
    });
}

search!(hooks_run_once_and_last, Panic);
/// L9. The twin cleans up in a runner that waits for the stop.
fn hooks_run_once_and_last(sim: &Sim, faulty: bool) {
    let log = Log::default();
    let seen = log.clone();
    sim.at_end(move || assert_eq!(seen.lines(), ["runner", "second", "overran", "first"]));
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let (runner, second) = (log.later("runner"), log.later("second"));
        life.spawn(|stop| async { (tidy_up_after(stop).await, runner.await) })
            .unwrap();
        life.on_dispose(log.later("first")).unwrap();
        life.on_dispose(log.stuck("overran")).unwrap();
        life.on_dispose(async { fail() }).unwrap();
        if faulty {
            life.spawn(|stop| async { (stop.await, second.await) })
                .unwrap();
        } else {
            life.on_dispose(second).unwrap();
        }
        stop.await;
        tokio::join!(life.dispose(), life.dispose());
    });
}

search!(a_guard_covers_other_work, Outlived);
/// L10. The twin lets go of its guard too soon.
fn a_guard_covers_other_work(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let guard = life.guard().unwrap();
        tokio::spawn(async move {
            let signal = guard.signal();
            let _held = (!faulty).then_some(guard);
            tidy_up_after(signal).await;
        });
        stop.await;
        assert!(dispose(&life).await.is_clean());
    });
}

search!(tokens_work_both_ways, Hang);
/// L11. The twin follows a token that is not linked to the one that is cancelled.
fn tokens_work_both_ways(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let (life, outer) = (Lifetime::new(), CancellationToken::new());
        let inner = life.token();
        life.spawn(|_| tidy_up_after(inner.cancelled_owned()))
            .unwrap();
        life.follow(if faulty {
            CancellationToken::new()
        } else {
            outer.clone()
        })
        .unwrap();
        stop.await;
        outer.cancel();
        assert!(life.disposed().await.report().unwrap().is_clean());
    });
}
