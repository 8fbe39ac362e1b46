use crate::harness::{expect, http};

#[test]
fn a_deleted_session_must_be_404() {
    let case = |only, flags| http(&format!("--era legacy --only {only}"), flags);
    expect([
        (
            case("delete,delete-race", "keeps-session"),
            "fail",
            "got a result",
        ),
        (case("delete", "unknown-session=400"), "fail", "status 400"),
        (case("delete", "race=500"), "pass", "404"),
        (
            case("delete-race --call slow", "revives-session"),
            "fail",
            "a later",
        ),
        (
            case("delete-race --call echo", "one-session"),
            "pass",
            "5 races",
        ),
        (case("delete,delete-race", "no-delete"), "skip", "405"),
        (
            case("delete,delete-race", "stateless"),
            "skip",
            "no session id",
        ),
    ]);
}

#[test]
fn a_limit_on_the_rate_is_no_fault() {
    let case = |only, flags| http(&format!("--strict --era legacy --only {only}"), flags);
    expect([
        (
            case("cancel --call slow", "throttles-cancel"),
            "skip",
            "too busy",
        ),
        (
            case("delete-race", "race=429 one-session"),
            "pass",
            "5 races",
        ),
        (
            case("delete-race", "race=503 one-session"),
            "pass",
            "5 races",
        ),
        (
            case("delete-race", "throttles-after=4"),
            "pass",
            "in 3 races",
        ),
        (
            case("delete,delete-race", "throttles-after=0"),
            "skip",
            "429",
        ),
        (
            case("delete,delete-race", "unknown-session=429"),
            "skip",
            "429",
        ),
    ]);
}

#[test]
fn a_session_that_outlives_its_trial_is_deleted() {
    let run = http("--only probe", "").run().is("pass", "");
    assert_eq!(
        (
            run.seen.matches("opened").count(),
            run.seen.matches("deleted").count()
        ),
        (2, 2)
    );
}
