use serde_json::json;

use crate::harness::{CHECKER, expect, stdio};

#[test]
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

#[test]
fn with_no_tool_named_none_is_called() {
    let run = stdio("--era modern", "").run();
    assert_eq!(
        run.ids("pass"),
        "eof-idle eof-burst sigterm sigint broken-pipe orphans probe",
        "{:#}",
        run.json
    );
    assert!(!run.seen.contains("call"));
    stdio("--only eof-after-call,eof-in-flight --only cancel", "")
        .run()
        .is("skip", "--call");
}

#[test]
fn hangs_fail_once_confirmed_and_slow_exits_pass() {
    let hang = |only, flags| {
        stdio(
            &format!("--era legacy --exit-timeout 1 --only {only}"),
            flags,
        )
    };
    expect([
        (
            hang("eof-idle,eof-burst", "ignore-eof"),
            "fail",
            "confirmed",
        ),
        (
            hang("eof-after-call --call timer", "timer-holds"),
            "fail",
            "still running",
        ),
        (
            hang("eof-idle,eof-burst --call timer", "timer-holds"),
            "pass",
            "",
        ),
        (
            hang("eof-in-flight --call slow", "ignore-eof"),
            "fail",
            "got a result",
        ),
        (hang("sigterm", "ignore-term"), "fail", "after SIGTERM"),
        (hang("sigint", "ignore-int"), "fail", "after SIGINT"),
        (hang("broken-pipe", "ignore-pipe"), "fail", "stdout closed"),
        (hang("eof-idle", "hang-once"), "warn", "unconfirmed"),
        (
            stdio("--era legacy --only eof-idle,sigterm", "slow-exit=3"),
            "pass",
            "status 0",
        ),
    ]);
}

#[test]
fn only_an_exit_that_the_stop_does_not_explain_is_a_crash() {
    let case = |only, flags| stdio(&format!("--era modern --only {only}"), flags);
    expect([
        (
            case("eof-idle,eof-burst", "crash-on-eof"),
            "fail",
            r"ValueError: \u{1b}[31mboom",
        ),
        (case("sigterm", "crash-on-term"), "fail", "status 3"),
        (case("broken-pipe", "crash-on-pipe"), "fail", "status 3"),
        (case("sigint", "status-on-int=143"), "fail", "status 143"),
        (case("sigint", "status-on-int=130"), "pass", "status 130"),
        (
            case("sigterm,sigint", "dies-on-term dies-on-int"),
            "pass",
            "signal",
        ),
        (
            case("eof-idle,sigterm --cleanup-file cleaned", "no-cleanup"),
            "warn",
            "not written",
        ),
        // The file is there from an earlier stop.
        (
            case("sigterm --cleanup-file cleaned", "dies-on-term"),
            "warn",
            "not written",
        ),
    ]);
}

#[test]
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
            case("eof-in-flight,cancel --call echo", ""),
            "skip",
            "slower",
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

#[test]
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
        (case("legacy", "crash-on-cancel"), "fail", "status 4"),
    ]);
}

#[test]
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

#[test]
fn only_the_eras_that_it_speaks_are_tried() {
    for (flags, eras) in [
        ("legacy-only", json!({ "legacy": "pass" })),
        ("legacy-only crash-on-discover", json!({ "legacy": "pass" })),
        ("modern-only", json!({ "modern": "pass" })),
    ] {
        assert_eq!(
            stdio("--only eof-idle", flags).run().checks()[0]["eras"],
            eras
        );
    }
}

#[test]
fn the_printed_command_repeats_a_finding() {
    let case = stdio(
        r#"--strict --only sigterm --call echo={"it's":1} --cleanup-file cleaned"#,
        "no-cleanup legacy-only",
    );
    let output = case.output();
    let text = String::from_utf8(output.stdout).unwrap();
    for words in [
        "do not replay",
        "warn  sigterm",
        "rule:",
        "fix:",
        "0 pass, 1 warn",
    ] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(output.status.code(), Some(1));

    let repeat = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("repeat:  lastorders"))
        .unwrap();
    let again = std::process::Command::new("sh")
        .args(["-c", &format!("\"$0\"{repeat}"), CHECKER])
        .current_dir(&case.folder)
        .output()
        .unwrap();
    assert!(
        String::from_utf8(again.stdout)
            .unwrap()
            .contains("warn  sigterm")
    );
    assert_eq!(again.status.code(), Some(1));
}
