//! These spend most of their time asleep, so they share two tests, and do not queue for the test runner's few threads.

use serde_json::json;

use crate::harness::{eventually, expect, http, stdio, together};

#[test]
fn correct_servers_and_replies() {
    together([
        a_correct_server_passes_everything_and_only_the_named_tool_is_called,
        a_correct_http_server_passes_everything,
        replies_must_survive_eof_whole_and_single,
        a_tool_that_returns_at_once_is_skipped,
        anything_sent_after_a_cancellation_is_caught,
    ]);
}

#[test]
fn hangs_and_slowness() {
    together([
        hangs_are_confirmed_and_slow_exits_pass,
        the_probe_sees_what_a_client_would,
        streams_and_calls_at_sigterm,
    ]);
}

fn a_correct_server_passes_everything_and_only_the_named_tool_is_called() {
    let run = stdio("--strict --call slow --cleanup-file cleaned", "helper").run();
    let all = "eof-idle eof-after-call eof-in-flight eof-burst sigterm sigint broken-pipe orphans cancel probe";
    assert_eq!(run.ids("pass"), all, "{:#}", run.json);
    assert_eq!(
        run.ids("skip"),
        "stream-pins-exit post-drains delete delete-race"
    );
    assert_eq!((run.code, &run.json["version"]), (0, &json!(1)));
    assert_eq!(
        run.checks()[0]["eras"],
        json!({ "legacy": "pass", "modern": "pass" })
    );
    assert!(
        run.seen
            .lines()
            .filter(|line| line.starts_with("call"))
            .all(|line| line == "call slow")
    );
}

fn a_correct_http_server_passes_everything() {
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

fn hangs_are_confirmed_and_slow_exits_pass() {
    let hang = |only, flags| {
        stdio(
            &format!("--era legacy --exit-timeout 1 --only {only}"),
            flags,
        )
    };
    expect([
        (
            hang("eof-idle,eof-burst", "ignore-eof"),
            "warn",
            "confirmed",
        ),
        (
            hang("eof-after-call --call timer", "timer-holds"),
            "warn",
            "still running",
        ),
        (
            hang("eof-idle,eof-burst --call timer", "timer-holds"),
            "pass",
            "",
        ),
        (
            hang("eof-in-flight --call slow", "ignore-eof"),
            "warn",
            "got a result",
        ),
        (hang("sigterm", "ignore-term"), "warn", "after SIGTERM"),
        (hang("sigint", "ignore-int"), "warn", "after SIGINT"),
        (hang("broken-pipe", "ignore-pipe"), "warn", "stdout closed"),
        (
            hang("eof-idle --jobs 1", "hangs-in-copy=2"),
            "warn",
            "unconfirmed",
        ),
        (
            stdio("--era legacy --only eof-idle,sigterm", "slow-exit=3"),
            "pass",
            "status 0",
        ),
    ]);
}

fn replies_must_survive_eof_whole_and_single() {
    let case = |args, flags| stdio(&format!("--era legacy --only {args}"), flags);
    expect([
        (
            case("eof-in-flight,eof-burst --call slow", "drops-calls"),
            "warn",
            "tools/call got no reply",
        ),
        (
            case("eof-in-flight --call slow", "drops-calls helper orphans"),
            "warn",
            "no reply",
        ),
        (
            case("eof-in-flight,eof-burst --call slow", "crash-on-eof"),
            "fail",
            "work was lost",
        ),
        (
            case(
                "eof-in-flight --call endless --reply-timeout 2 --exit-timeout 1",
                "ignore-eof",
            ),
            "fail",
            "work was lost",
        ),
        (
            case("eof-in-flight --call slow", "torn"),
            "fail",
            "middle of a message",
        ),
        (
            case("eof-in-flight --call slow", "duplicates"),
            "fail",
            "second reply",
        ),
        (
            case("eof-burst --call echo", "loses-one-in=12"),
            "warn",
            "in 1 of",
        ),
        (
            case("eof-in-flight,cancel --call endless --reply-timeout 2", ""),
            "pass",
            "",
        ),
        (
            case("eof-after-call --call endless --reply-timeout 2", ""),
            "skip",
            "not finished",
        ),
    ]);
}

/// On a busy machine even an instant call can still be in flight, and then the check rightly passes.
fn a_tool_that_returns_at_once_is_skipped() {
    for id in ["eof-in-flight", "cancel"] {
        eventually(|| {
            let run = stdio(&format!("--era legacy --only {id} --call echo"), "").run();
            let was_in_flight = run.ids("pass") == id;
            if !was_in_flight {
                run.is("skip", "slower");
            }
            !was_in_flight
        });
    }
}

fn anything_sent_after_a_cancellation_is_caught() {
    let case = |era, flags| stdio(&format!("--only cancel --call slow --era {era}"), flags);
    expect([
        (case("modern", "ignores-cancel"), "fail", "a result"),
        (case("legacy", "ignores-cancel"), "warn", "a result"),
        (
            case("modern", "answers-cancel"),
            "fail",
            "Request cancelled",
        ),
        (
            case("modern", "progress-after-cancel"),
            "fail",
            "notifications/progress",
        ),
        (case("modern", "sequential"), "warn", "may not have read"),
        (case("legacy", "sequential"), "warn", "a result"),
        (case("legacy", "crash-on-cancel"), "fail", "status 4"),
    ]);
}

fn the_probe_sees_what_a_client_would() {
    expect([
        (
            stdio("--only probe", "cold-start=7"),
            "warn",
            "past the timeout of C# 5 s, within",
        ),
        (
            stdio("--only probe", "no-fallback"),
            "warn",
            "late fallback",
        ),
        (
            stdio("--only probe", "legacy-only crash-on-discover"),
            "fail",
            "status 5",
        ),
        (
            stdio(
                "--only probe --reply-timeout 3",
                "legacy-only silent-on-unknown",
            ),
            "warn",
            "no reply",
        ),
        (stdio("--only probe", "banner"), "fail", "banner"),
        (stdio("--only probe", "legacy-only"), "pass", "works"),
        (stdio("--only probe", "modern-only"), "pass", "modern only"),
    ]);
}

fn streams_and_calls_at_sigterm() {
    let stream = |args, flags| http(&format!("--only stream-pins-exit {args}"), flags);
    expect([
        (
            stream("--era legacy --exit-timeout 1", "waits-for-streams=600"),
            "warn",
            "stream was still open",
        ),
        (
            stream("--era modern --exit-timeout 1", "waits-for-streams=600"),
            "warn",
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
        (
            http(
                "--only post-drains --call slow --era legacy",
                "crash-on-term",
            ),
            "fail",
            "work was lost",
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
