//! Vital, failing, blocking, helping and consuming runners.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use lastorders_lifetime::{
    Cause, Disposal, Lifetime, MAX_HELPERS, Outcome, Periods, Refused, Signal, Work,
};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::support::*;

type Done = Result<(), &'static str>;

async fn heed(signal: Signal) -> Done {
    signal.await;
    Ok(())
}

/// L12
#[tokio::test(start_paused = true)]
async fn any_early_end_of_a_vital_runner_is_the_cause() {
    for ending in [
        Outcome::Quit,
        Outcome::Failed,
        Outcome::Panicked,
        Outcome::Aborted,
    ] {
        let parent = lifetime();
        let life = parent.child().unwrap();
        let runner = move |_| async move {
            match ending {
                Outcome::Failed => return Err("no lease"),
                Outcome::Panicked => fail(),
                Outcome::Aborted => pending().await,
                _ => {}
            }
            Ok(())
        };
        let task = life.supervise().vital().spawn(runner).unwrap();
        sleep(SECOND).await;
        task.abort();
        let cause = life.stopping().await.cause();
        let report = dispose(&life).await;
        assert_eq!(counts(&report), [(ending, Work::Background, 1)]);
        let site = report.entries().next().unwrap().site;
        assert_eq!(site.file(), file!());
        assert_eq!(
            cause.to_string(),
            format!("vital runner from {site} {ending}")
        );
        assert!(!report.is_clean() && !parent.is_closed());
    }
}

/// L12
#[tokio::test(start_paused = true)]
async fn a_vital_runner_that_heeds_the_stop_is_no_cause() {
    let life = lifetime();
    life.supervise().vital().spawn(heed).unwrap();
    assert!(dispose(&life).await.is_clean());
    assert_eq!(life.stopping().await.cause(), Cause::Disposed);
}

/// L13
#[tokio::test(start_paused = true)]
async fn errors_are_counted_and_the_first_from_each_site_is_quoted() {
    let life = lifetime();
    let child = life.child().unwrap();
    for error in ["first", "second"] {
        let task = life.supervise().spawn(|_| async move { Done::Err(error) });
        assert_eq!(task.unwrap().await.unwrap(), Err(error));
    }
    assert!(!life.is_closed());
    let flush = |stop| async {
        heed(stop).await?;
        Err::<(), String>("é".repeat(5000))
    };
    child.supervise().spawn(flush).unwrap();
    life.spawn(|_| async { Done::Err("not supervised") })
        .unwrap();

    let report = dispose(&life).await;
    assert_eq!(report.count(Outcome::Failed), 3);
    let errors: Vec<_> = report.errors().collect();
    assert_eq!(
        Vec::from_iter(errors.iter().map(|it| it.1)),
        ["first", &"é".repeat(1024)]
    );
    let line = format!("2 failed: background runner from {}: first\n", errors[0].0);
    assert!(report.to_string().contains(&line), "{report}");
}

/// L6, L14
#[tokio::test]
async fn blocking_work_is_awaited_past_the_abort() {
    let life = Lifetime::with_periods(Periods::new().grace(Duration::ZERO));
    let (scope, (began, has_begun)) = (life.scope(), mpsc::channel());
    let (release, released) = mpsc::channel();
    let work = move |stop: Signal| {
        assert!(!stop.is_set());
        began.send(()).unwrap();
        released.recv().unwrap();
        assert!(stop.is_set());
        assert_eq!(
            Handle::current().block_on(scope.dispose()),
            Disposal::Started
        );
        Done::Err("disk full")
    };
    life.supervise().spawn_blocking(work).unwrap();
    has_begun.recv().unwrap();

    let deaf = life.spawn(|_| pending::<()>()).unwrap();
    life.close("stop");
    assert!(deaf.await.unwrap_err().is_cancelled());
    assert_eq!((life.runners(), life.is_disposed()), (1, false));
    release.send(()).unwrap();
    assert_eq!(dispose(&life).await.count(Outcome::Failed), 1);
}

/// L15
#[tokio::test(start_paused = true)]
async fn only_work_in_flight_starts_helpers_and_only_until_the_drain_ends() {
    let life = lifetime();
    let (request, gone) = (life.guard().unwrap(), life.guard().unwrap().signal());
    let mut background = None;
    life.spawn(|stop| heed(background.insert(stop).clone()))
        .unwrap();
    life.close("stop");
    for stranger in [gone, background.unwrap(), life.cancelled()] {
        assert!(matches!(
            stranger.helper().spawn(heed),
            Err(Refused::Closed(_))
        ));
    }
    assert!(request.signal().helper().consumer().spawn(heed).is_err());

    let began = Instant::now();
    let helper = request.signal().helper().spawn(|cancelled| async move {
        cancelled.clone().await;
        cancelled.helper().spawn(heed).map(drop)
    });
    drop(request);
    assert!(matches!(
        helper.unwrap().await.unwrap(),
        Err(Refused::Closed(_))
    ));
    assert_eq!(began.elapsed(), DRAIN);
}

/// L15
#[tokio::test(start_paused = true)]
async fn helpers_that_multiply_cannot_keep_an_unlimited_drain_going() {
    fn multiply(sponsor: &Signal) -> Result<(), Refused> {
        for _ in 0..2 {
            sponsor
                .helper()
                .spawn(|own| async move { multiply(&own) })?;
        }
        Ok(())
    }
    let life = Lifetime::with_periods(Periods::new().drain(Duration::MAX));
    let [runaway, modest] = [(); 2].map(|()| life.guard().unwrap());
    life.close("stop");
    multiply(&runaway.signal()).unwrap();
    sleep(SECOND).await;
    assert_eq!(multiply(&runaway.signal()), Err(Refused::TooManyHelpers));
    modest
        .signal()
        .helper()
        .spawn(|_| async { Done::Ok(()) })
        .unwrap();
    drop((runaway, modest));
    let report = dispose(&life).await;
    let helpers = report.entries().filter(|it| it.work == Work::InFlight);
    assert_eq!(helpers.map(|it| it.count).sum::<usize>(), MAX_HELPERS + 1);
}

/// L16
#[tokio::test(start_paused = true)]
async fn consumers_stop_after_everything_else_and_before_the_hooks() {
    let (life, log) = (lifetime(), Log::default());
    let child = life.child().unwrap();
    life.on_dispose(log.later("hook")).unwrap();
    for (scope, told, gone) in [
        (&life, "outer told", "outer gone"),
        (&child, "inner told", "inner gone"),
    ] {
        let (told, stuck) = (log.later(told), log.stuck(gone));
        let consumer = |done| async {
            heed(done).await?;
            told.await;
            stuck.await;
            Done::Ok(())
        };
        scope.supervise().consumer().spawn(consumer).unwrap();
    }
    child
        .spawn_in_flight(|_| log.stuck("request gone"))
        .unwrap();

    let began = Instant::now();
    assert_eq!(dispose(&life).await.count(Outcome::Aborted), 3);
    assert_eq!(began.elapsed(), DRAIN + GRACE + 2 * CLEANUP);
    assert_eq!(
        log.lines(),
        [
            "request gone",
            "inner told",
            "inner gone",
            "outer told",
            "outer gone",
            "hook"
        ]
    );
}

/// L3, L16
#[test]
fn a_consumer_is_aborted_when_disposal_loses_its_runtime() {
    let (home, other, life) = (paused_runtime(), paused_runtime(), lifetime());
    let deaf = home.block_on(async { life.supervise().consumer().spawn(|_| pending::<Done>()) });
    other.block_on(async { life.close("stop") });
    drop(other);
    assert_eq!(
        counts(&home.block_on(dispose(&life))),
        [(Outcome::Aborted, Work::Consumer, 1)]
    );
    assert!(deaf.unwrap().is_finished());
}
