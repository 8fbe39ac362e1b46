use serde_json::json;

use crate::harness::{CHECKER, expect, stdio};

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
fn only_an_exit_that_the_stop_does_not_explain_is_a_crash() {
    let case = |only, flags| stdio(&format!("--era modern --only {only}"), flags);
    expect([
        (
            case("eof-idle,eof-burst", "crash-on-eof"),
            "warn",
            r"ValueError: \u{1b}[31mboom",
        ),
        (case("sigterm", "crash-on-term"), "warn", "status 3"),
        (case("broken-pipe", "crash-on-pipe"), "warn", "status 3"),
        (case("sigint", "status-on-int=143"), "warn", "status 143"),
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
fn a_chosen_era_is_the_only_one_spoken() {
    for (era, own, other) in [
        ("legacy", "initialize", "server/discover"),
        ("modern", "server/discover", "initialize"),
    ] {
        let args = format!("--era {era} --only probe");
        let run = stdio(&args, "").run().is("pass", "");
        assert!(
            run.seen.contains(own) && !run.seen.contains(other),
            "{}",
            run.seen
        );
        stdio(&args, "banner").run().is("fail", "banner");
    }
}

#[test]
fn a_bad_exit_that_loses_nothing_fails_only_when_strict() {
    let args = "--era legacy --only eof-idle,sigterm,sigint,broken-pipe";
    let flags = "status-on-eof=1 status-on-term=1 status-on-int=1 status-on-pipe=1";
    let run = stdio(args, flags).run().is("warn", "status 1");
    let bases = Vec::from_iter(run.checks().iter().map(|check| &check["basis"]));
    assert_eq!(bases, ["advice"; 4]);
    assert_eq!(stdio(&format!("{args} --strict"), flags).run().code, 1);
}

#[test]
fn only_a_missing_cursor_ends_the_list_of_tools() {
    let args = "--era legacy --only eof-after-call --call timer";
    stdio(args, "cursor=").run().is("pass", "");
    let circular = stdio(args, "cursor= one-page").run();
    circular.could_not_run(&["the server lists echo\n"]);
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
        "basis:  our own advice, so it fails only with --strict",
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
