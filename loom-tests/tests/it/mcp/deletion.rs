//! The end of a session, against a new request. The steps are those of the HTTP server, on its table and on a `Lifetime`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lastorders_lifetime::loom::{Guard, Lifetime};
use loom_tests::{Model, block_on, reached};

use super::beside;
use super::sessions::Sessions;
use super::sync::{Mutex, lock};

const ID: &str = "session";

fn table_of<S: Clone>(session: S) -> Sessions<S> {
    let table = Sessions::new();
    assert!(table.insert(ID, &session, 1, Instant::now()));
    table
}

/// Whether a request may go ahead, and with what hold on its session.
type Admit = fn(&Lifetime) -> Result<Option<Guard>, ()>;

/// T1, with L1 and L3: a request gets 404, or its work is over before the DELETE is answered.
fn delete_against_request(admit: Admit) {
    let shared = Arc::new((table_of(Arc::new(Lifetime::new())), Mutex::new(false)));
    let request = beside(&shared, move |(table, answered)| {
        let Some(session) = table.enter(ID) else {
            return reached("404 from the table");
        };
        match admit(&session) {
            Ok(_work) => {
                assert!(!*lock(answered), "work ran after the DELETE was answered");
                reached("admitted");
            }
            Err(()) => reached("404 from the lifetime"),
        }
        table.leave(ID, Instant::now());
    });
    let (table, answered) = &*shared;
    let session = table.remove(ID).expect("nothing else removes it");
    session.cancel("deleted");
    block_on(session.dispose());
    *lock(answered) = true;
    request.join().unwrap();
    assert!(table.enter(ID).is_none());
}

#[test]
fn a_request_is_refused_or_ended_by_the_delete() {
    Model::exhaustive()
        .must_reach(&["admitted", "404 from the table", "404 from the lifetime"])
        .check(|| delete_against_request(|session| session.guard().map(Some).map_err(drop)));
}

#[test]
fn twin_that_checks_the_session_and_then_works_outlives_the_delete() {
    Model::exhaustive().catches("work ran after the DELETE was answered", || {
        delete_against_request(|session| {
            if session.is_closed() {
                Err(())
            } else {
                Ok(None)
            }
        });
    });
}

/// T2: a session is entered or reclaimed, never both.
fn reclaim_against_request(reclaim: fn(&Sessions<()>) -> bool) {
    let table = Arc::new(table_of(()));
    let request = beside(&table, |table| table.enter(ID).is_some());
    let reclaimed = reclaim(&table);
    assert_ne!(request.join().unwrap(), reclaimed, "reclaimed while in use");
    reached(if reclaimed { "reclaimed" } else { "entered" });
}

#[test]
fn a_session_in_use_is_not_reclaimed() {
    Model::exhaustive()
        .must_reach(&["entered", "reclaimed"])
        .check(|| {
            reclaim_against_request(|table| {
                table.reclaim(ID, Duration::ZERO, Instant::now()) == Ok(Some(()))
            })
        });
}

#[test]
fn twin_that_looks_and_then_removes_reclaims_a_session_in_use() {
    Model::exhaustive().catches("reclaimed while in use", || {
        reclaim_against_request(|table| {
            // Only a session that nobody is in has any of its patience used up.
            let patience = Duration::from_secs(2);
            let unused =
                table.reclaim(ID, patience, Instant::now() + patience / 2) != Err(patience);
            unused && table.remove(ID).is_some()
        });
    });
}
