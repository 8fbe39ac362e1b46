use crate::harness::{expect, http};

#[test]
fn a_correct_server_passes_everything() {
    let runs = std::thread::scope(|scope| {
        let run = |era| {
            scope.spawn(move || {
                http(
                    &format!("--strict --call slow --cleanup-file cleaned --era {era}"),
                    "helper",
                )
                .run()
            })
        };
        [run("legacy"), run("modern")].map(|run| run.join().unwrap())
    });
    let shared = "sigterm sigint orphans cancel probe stream-pins-exit post-drains";
    assert_eq!(
        runs[0].ids("pass"),
        format!("{shared} delete delete-race"),
        "{:#}",
        runs[0].json
    );
    assert_eq!(runs[1].ids("pass"), shared, "{:#}", runs[1].json);
    assert_eq!(runs.map(|run| run.code), [0, 0]);
}

#[test]
fn streams_and_calls_at_sigterm() {
    let stream = |args, flags| http(&format!("--only stream-pins-exit {args}"), flags);
    expect([
        (
            stream("--era legacy --exit-timeout 1", "waits-for-streams=600"),
            "fail",
            "stream was still open",
        ),
        (
            stream("--era modern --exit-timeout 1", "waits-for-streams=600"),
            "fail",
            "stream was still open",
        ),
        (
            stream("--era modern --exit-timeout 30", "waits-for-streams=6"),
            "warn",
            "held the exit",
        ),
        (
            stream("--era legacy --exit-timeout 30", "slow-exit=5"),
            "pass",
            "stream ended",
        ),
        (stream("", "no-streams"), "skip", "405"),
        (
            http("--only post-drains --call slow", "drops-calls"),
            "warn",
            "status 200 and no reply",
        ),
        (
            http("--only cancel --call slow --era legacy", "ignores-cancel"),
            "warn",
            "a result",
        ),
        (
            http(
                "--only orphans --call spawn --era modern --exit-timeout 1",
                "orphans",
            ),
            "warn",
            "sleep 600",
        ),
    ]);
}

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
        (case("delete", "race-500"), "pass", "404"),
        (case("delete-race", "race-500"), "fail", "status 500"),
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
