//! L12 to L17. Each twin does the same job on a real lifetime, with the calls that do not supervise.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lastorders_lifetime::loom::{Lifetime, Signal, spawn};
use lastorders_lifetime::{Cause, Outcome, Periods, Report};
use loom::sync::Mutex;
use loom::thread;
use loom_tests::{Model, block_on, reached};

use super::models::{BOTH_WAYS, MarkOnDrop, Marks, OUTLIVED};

const UNREPORTED: &str = "the runner's end is not in the report";
const REFUSED: &str = "a helper was refused during the drain";
const TOO_SOON: &str = "the consumer stopped before its producer";

/// Makes a module of two tests: the model must pass, and must fail with `$symptom` when it is `faulty`.
macro_rules! with_twin {
    ($model:ident, $search:expr, $symptom:expr) => {
        mod $model {
            use super::*;

            #[test]
            fn real() {
                $search.check(|| $model(false));
            }

            #[test]
            fn twin() {
                $search.catches($symptom, || $model(true));
            }
        }
    };
}

fn dispose(life: &Lifetime) -> Report {
    block_on(life.dispose()).report().unwrap().clone()
}

/// Disposes, and checks that the attempt was refused or had ended by then.
fn dispose_against(life: &Lifetime, attempt: thread::JoinHandle<bool>, ended: &Marks) {
    dispose(life);
    let ended = ended.count();
    let admitted = attempt.join().unwrap();
    reached(if admitted { "admitted" } else { "refused" });
    assert!(!admitted || ended == 1, "{OUTLIVED}");
}

/// Every period runs out as soon as it begins.
fn in_a_hurry() -> Lifetime {
    let zero = Duration::ZERO;
    Lifetime::with_periods(Periods::new().drain(zero).grace(zero).cleanup(zero))
}

with_twin!(
    vital_exit_against_dispose,
    Model::bounded(3).must_reach(&["quit first", "disposed first"]),
    UNREPORTED
);
/// L12. The twin has a watcher that closes the lifetime once the runner has gone.
fn vital_exit_against_dispose(faulty: bool) {
    let life = Lifetime::new();
    if faulty {
        let (worker, scope) = (life.spawn(|_| async {}).unwrap(), life.scope());
        thread::spawn(move || worker.join().map(|()| scope.close("the worker quit")));
    } else {
        life.supervise()
            .vital()
            .spawn(|_| async { Ok::<_, &str>(()) })
            .unwrap();
    }
    let report = dispose(&life);
    assert_eq!(report.entries().count(), 1, "{UNREPORTED}");
    if life.stopping().reason().unwrap().cause() == Cause::Disposed {
        reached("disposed first");
    } else {
        reached("quit first");
        assert_eq!(report.count(Outcome::Quit), 1, "{UNREPORTED}");
    }
}

with_twin!(error_against_dispose, Model::bounded(3), UNREPORTED);
/// L13. The twin is a plain runner.
fn error_against_dispose(faulty: bool) {
    let life = Lifetime::new();
    let flush = |_| async { Err::<(), _>("disk full") };
    if faulty {
        life.spawn(flush)
    } else {
        life.supervise().spawn(flush)
    }
    .unwrap();
    let report = dispose(&life);
    let errors: Vec<_> = report.errors().map(|(_, error)| error).collect();
    assert_eq!(
        (report.count(Outcome::Failed), errors),
        (1, vec!["disk full"]),
        "{UNREPORTED}"
    );
}

with_twin!(
    blocking_work_against_abort,
    Model::bounded(3).must_reach(&["ran", "never began"]),
    OUTLIVED
);
/// L14. The twin is a thread that holds a guard.
fn blocking_work_against_abort(faulty: bool) {
    let (life, ended) = (in_a_hurry(), Marks::default());
    let witness = MarkOnDrop(ended.clone());
    if faulty {
        let guard = life.guard().unwrap();
        thread::spawn(move || drop((witness, guard)));
    } else {
        let work = move |stop: Signal| {
            let _witness = witness;
            Ok::<_, &str>(stop.is_set())
        };
        life.supervise().spawn_blocking(work).unwrap();
    }
    let aborted = dispose(&life).count(Outcome::Aborted);
    assert_eq!(ended.count(), 1, "{OUTLIVED}");
    reached(if aborted == 0 { "ran" } else { "never began" });
}

/// Starts work that ends when the drain does, and says whether it was admitted.
fn start_helper(sponsor: &Signal, ended: Marks, faulty: bool) -> bool {
    let witness = MarkOnDrop(ended);
    let work = |cancelled: Signal| async move {
        let _witness = witness;
        Ok::<_, &str>(cancelled.await)
    };
    if faulty {
        return (!sponsor.is_set())
            .then(|| spawn(work(sponsor.clone())))
            .is_some();
    }
    sponsor.helper().spawn(work).is_ok()
}

with_twin!(helper_during_the_drain, Model::bounded(3), REFUSED);
/// L15. The twin asks for admission like a stranger.
fn helper_during_the_drain(faulty: bool) {
    let (life, ended) = (Lifetime::new(), Marks::default());
    let (request, scope, marks) = (life.guard().unwrap(), life.scope(), ended.clone());
    thread::spawn(move || {
        let helper = if faulty {
            scope.supervise().in_flight()
        } else {
            request.signal().helper()
        };
        let started = helper.spawn(|_| async move {
            marks.mark();
            Ok::<_, &str>(())
        });
        assert!(started.is_ok(), "{REFUSED}");
        drop(request);
    });
    dispose(&life);
    assert_eq!(ended.count(), 1, "{OUTLIVED}");
}

with_twin!(
    helper_against_the_drains_end,
    Model::bounded(3).must_reach(BOTH_WAYS),
    OUTLIVED
);
/// L15: the sponsor leaves as its signal is used. The twin tests the signal, and then spawns.
fn helper_against_the_drains_end(faulty: bool) {
    let (life, ended) = (Lifetime::new(), Marks::default());
    let request = life.guard().unwrap();
    let (sponsor, marks) = (request.signal(), ended.clone());
    life.close("stop");
    let attempt = thread::spawn(move || start_helper(&sponsor, marks, faulty));
    drop(request);
    life.cancel("time is up");
    dispose_against(&life, attempt, &ended);
}

with_twin!(consumer_against_its_producer, Model::bounded(3), TOO_SOON);
/// L16. The twin is a background runner that waits for the drain to end.
fn consumer_against_its_producer(faulty: bool) {
    let (life, sent) = (Lifetime::new(), Marks::default());
    let (producer, seen) = (life.guard().unwrap(), sent.clone());
    let consume = |done: Signal| async move {
        done.await;
        assert_eq!(seen.count(), 1, "{TOO_SOON}");
        Ok::<_, &str>(())
    };
    if faulty {
        life.spawn(|_| consume(life.cancelled()))
    } else {
        life.supervise().consumer().spawn(consume)
    }
    .unwrap();
    life.cancel("time is up");
    sent.mark();
    drop(producer);
    assert!(dispose(&life).is_clean());
}

with_twin!(
    consumer_against_abort,
    Model::bounded(3).must_reach(BOTH_WAYS),
    OUTLIVED
);
/// L3, L16: the consumer ends only if it is aborted. The twin is a task that a hook aborts.
fn consumer_against_abort(faulty: bool) {
    let (life, ended) = (in_a_hurry(), Marks::default());
    let (scope, witness) = (life.scope(), MarkOnDrop(ended.clone()));
    let deaf = async move {
        let _witness = witness;
        pending::<Result<(), &str>>().await
    };
    let attempt = thread::spawn(move || {
        if !faulty {
            return scope.supervise().consumer().spawn(|_| deaf).is_ok();
        }
        let task = spawn(deaf);
        let abort = task.abort_handle();
        let hooked = scope.on_dispose(async move { abort.abort() });
        hooked.inspect_err(|_| task.abort()).is_ok()
    });
    dispose_against(&life, attempt, &ended);
}

with_twin!(
    childs_error_against_the_parents_stop,
    Model::bounded(3).must_reach(&["child first", "parent first"]),
    UNREPORTED
);
/// L17. The twin has a watcher that takes the child's report, and hands its errors to the parent's owner.
fn childs_error_against_the_parents_stop(faulty: bool) {
    let parent = Lifetime::new();
    let child = parent.child().unwrap();
    let write = |_| async { Err::<(), _>("lost write") };
    child.supervise().vital().spawn(write).unwrap();
    let has_finished = child.is_disposed();
    let forwarded = Arc::new(Mutex::new(0));
    let received = forwarded.clone();
    let disposer = thread::spawn(move || {
        let reported = dispose(&parent).count(Outcome::Failed);
        reported + *received.lock().unwrap()
    });
    if faulty && has_finished {
        let errors = dispose(&child).count(Outcome::Failed);
        *forwarded.lock().unwrap() += errors;
    }
    let failed = disposer.join().unwrap();
    assert_ne!(failed, 0, "{UNREPORTED}");
    assert!(faulty || failed == 1, "the error was counted twice");
    reached(if has_finished {
        "child first"
    } else {
        "parent first"
    });
}

with_twin!(
    childs_last_handle_against_the_parents_stop,
    Model::exhaustive(),
    UNREPORTED
);
/// L17: a finished child is dropped as its parent closes. The twin takes the report, and drops that too.
fn childs_last_handle_against_the_parents_stop(faulty: bool) {
    let parent = Lifetime::new();
    let child = parent.child().unwrap();
    let write = child
        .supervise()
        .spawn(|_| async { Err::<(), _>("lost write") });
    write.unwrap().join().unwrap().unwrap_err();
    child.close("done");
    let owner = thread::spawn(move || {
        if faulty {
            dispose(&child);
        }
        drop(child);
    });
    assert_eq!(dispose(&parent).count(Outcome::Failed), 1, "{UNREPORTED}");
    owner.join().unwrap();
}
