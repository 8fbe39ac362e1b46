//! Each has at most four tasks, so that a search of every schedule ends. `faulty` swaps in the mistake.

use std::time::Duration;

use lastorders::Sim;
use lastorders_lifetime::{Cause, Guard, Lifetime, Outcome, Periods, Scope, Signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

const TICK: Duration = Duration::from_millis(10);

type Done = Result<(), &'static str>;

/// L12. The twin's worker is not vital.
pub(crate) fn a_vital_runner_closes(sim: &Sim, faulty: bool) {
    let (lab, noticed) = (
        sim.clone(),
        sim.promise("the worker's end closes the lifetime"),
    );
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let worker = if faulty {
            life.supervise()
        } else {
            life.supervise().vital()
        };
        worker.spawn(|_| async { Done::Err("no lease") }).unwrap();
        stop.await;
        let had_ended = life.runners() == 0;
        life.dispose().await;
        let is_cause = matches!(life.stopping().await.cause(), Cause::Vital { .. });
        lab.reached(if is_cause {
            "it ended first"
        } else {
            "the stop came first"
        });
        if is_cause || !had_ended {
            noticed.keep();
        }
    });
}

/// L13. The twin's flush is a plain runner.
pub(crate) fn an_error_is_reported(sim: &Sim, faulty: bool) {
    let reported = sim.promise("the failed flush is in the report");
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let flush = |stop: Signal| async {
            stop.await;
            Done::Err("disk full")
        };
        if faulty {
            life.spawn(flush)
        } else {
            life.supervise().spawn(flush)
        }
        .unwrap();
        stop.await;
        if life
            .dispose()
            .await
            .report()
            .unwrap()
            .count(Outcome::Failed)
            == 1
        {
            reported.keep();
        }
    });
}

/// L14: the work takes longer than the grace period. The twin is tokio's `spawn_blocking` with a guard.
pub(crate) fn blocking_work_is_covered(sim: &Sim, faulty: bool) {
    sim.server("server", move |stop| async move {
        let life = Lifetime::with_periods(Periods::new().drain(Duration::ZERO).grace(TICK));
        let flush = |stop: Signal| {
            for _ in (0..2).take_while(|_| !stop.is_set()) {
                std::thread::sleep(5 * TICK);
            }
            Done::Ok(())
        };
        if faulty {
            let guard = life.guard().unwrap();
            tokio::task::spawn_blocking(move || flush(guard.signal()));
        } else {
            life.supervise().spawn_blocking(flush).unwrap();
        }
        stop.await;
        life.dispose().await;
    });
}

/// L15. The twin asks for admission like a stranger.
pub(crate) fn a_request_gets_its_helper(sim: &Sim, faulty: bool) {
    let (lab, helped) = (sim.clone(), sim.promise("the helper finishes"));
    sim.server("server", move |stop| async move {
        let life = Lifetime::new();
        let scope = life.scope();
        let request = |cancelled: Signal| async move {
            if scope.is_closed() {
                lab.reached("during the drain");
            }
            let helper = if faulty {
                scope.supervise().in_flight()
            } else {
                cancelled.helper()
            };
            let _ = helper.spawn(|_| async {
                sleep(TICK).await;
                helped.keep();
                Done::Ok(())
            });
        };
        life.spawn_in_flight(request).unwrap();
        stop.await;
        life.dispose().await;
    });
}

/// L15: each helper starts the next. In the twin, each link hands a guard on, in a drain with no deadline, and nothing counts them.
pub(crate) fn a_chain_of_helpers_ends(sim: &Sim, faulty: bool) {
    const LINK: Duration = Duration::from_secs(20);
    fn chain(sponsor: &Signal, lab: Sim) {
        let next = lab.clone();
        let started = sponsor.helper().spawn(|own| async move {
            sleep(LINK).await;
            chain(&own, next);
            Done::Ok(())
        });
        if started.is_err() {
            lab.reached("refused");
        }
    }
    fn endless(guard: Guard) {
        tokio::spawn(async move {
            sleep(LINK).await;
            if !guard.signal().is_set() {
                endless(guard);
            }
        });
    }
    let lab = sim.clone();
    sim.server("server", move |stop| async move {
        let drain = if faulty { Duration::MAX } else { LINK + TICK };
        let life = Lifetime::with_periods(Periods::new().drain(drain).grace(LINK));
        let request = life.guard().unwrap();
        stop.await;
        life.close("stop");
        if faulty {
            endless(request);
        } else {
            chain(&request.signal(), lab);
            drop(request);
        }
        life.dispose().await;
    });
}

/// L16: a request outlasts the drain, and sends as it is cancelled. The twin's consumer stops when the drain ends.
pub(crate) fn the_consumer_stops_last(sim: &Sim, faulty: bool) {
    let (lab, job) = (sim.clone(), sim.promise("the job is consumed"));
    sim.server("server", move |stop| async move {
        let life = Lifetime::with_periods(Periods::new().drain(TICK));
        let (jobs, queue) = mpsc::unbounded_channel();
        consume(&life, queue, faulty);
        let request = |cancelled: Signal| async move {
            cancelled.await;
            lab.reached("sent after the drain");
            let _ = jobs.send(job);
        };
        life.spawn_in_flight(request).unwrap();
        stop.await;
        life.dispose().await;
    });
}

fn consume(scope: &Scope, mut queue: mpsc::UnboundedReceiver<lastorders::Promise>, faulty: bool) {
    let consumer = |done: Signal| async move {
        done.await;
        while let Ok(job) = queue.try_recv() {
            job.keep();
        }
        Done::Ok(())
    };
    if faulty {
        scope.spawn(|_| consumer(scope.cancelled()))
    } else {
        scope.supervise().consumer().spawn(consumer)
    }
    .unwrap();
}
