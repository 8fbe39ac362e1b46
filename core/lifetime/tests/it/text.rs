//! What people read.

use std::future::pending;

use lastorders_lifetime::{Lifetime, Periods, Refused};

use crate::support::*;

/// L10
#[tokio::test(start_paused = true)]
async fn the_report_names_the_callers_lines() {
    let life = lifetime();
    let children = [(); 2].map(|()| life.child().unwrap());
    let first = line!() + 1;
    life.on_dispose(async {}).unwrap();
    for child in &children {
        child.spawn(|stop| stop).unwrap();
    }
    life.spawn_in_flight(|_| pending::<()>()).unwrap();
    let _held = life.guard().unwrap();
    let expected = [
        ("1 finished: hook", 0, 10),
        ("2 cancelled: background runner", 2, 15),
        ("1 aborted: runner in flight", 4, 10),
        ("1 abandoned: guard", 5, 22),
    ]
    .map(|(what, line, column)| format!("{what} from {}:{}:{column}", file!(), first + line));
    assert_eq!(dispose(&life).await.to_string(), expected.join("\n"));
    assert_eq!(
        dispose(&lifetime()).await.to_string(),
        "nothing was running"
    );
}

/// L1, L8
#[test]
fn a_refusal_says_why_and_where() {
    let server = lifetime();
    let session = server.child().unwrap();
    let request = session.child().unwrap();
    let scope = server.scope();
    drop(server);
    let refusals = [&scope, &*session, &*request].map(|it| it.guard().unwrap_err().to_string());
    let reasons = [
        "owner dropped",
        "owner dropped, in the parent",
        "owner dropped, 2 levels up",
    ];
    assert_eq!(
        refusals,
        reasons.map(|reason| format!("the lifetime is closed ({reason})"))
    );
    assert_eq!(
        Refused::TooDeep.to_string(),
        "lifetimes nest at most 128 deep"
    );
}

#[test]
fn debug_output_shows_the_state() {
    let life = Lifetime::new();
    let guard = life.guard().unwrap();
    assert_eq!(
        format!("{:?}", life.scope()),
        "Scope { phase: Open, runners: 1, children: 0 }"
    );
    assert_eq!(
        format!("{guard:?}"),
        "Guard { signal: Signal { reason: None } }"
    );
}

#[test]
fn the_default_periods_are_as_documented() {
    assert_eq!(
        Periods::default(),
        PERIODS
            .drain(SECOND * 30)
            .grace(SECOND * 5)
            .cleanup(SECOND * 5)
    );
}
