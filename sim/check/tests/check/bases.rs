//! A finding cites the specification only if what was seen breaks one of its rules.

use crate::harness::{Case, http, stdio};

/// Runs each case, and expects its verdict, its basis and words of its evidence.
fn expect<const N: usize>(cases: [(Case, &str, &str, &str); N]) {
    std::thread::scope(|scope| {
        for (case, verdict, basis, words) in cases {
            scope.spawn(move || {
                for check in case.run().is(verdict, words).checks() {
                    assert_eq!(check["basis"], basis, "{check:#}");
                    let rule = check["rule"].as_str().unwrap();
                    let cites_specification = rule.contains("MUST") || rule.contains("SHOULD");
                    assert_eq!(cites_specification, basis != "advice", "{check:#}");
                }
            });
        }
    });
}

#[test]
fn only_a_session_that_has_ended_must_be_404() {
    let case = |args, flags| http(&format!("--era legacy --only {args}"), flags);
    let both = "delete,delete-race";
    expect([
        (case(both, "keeps-session"), "fail", "must", "a later"),
        (
            case(both, "unknown-session=500"),
            "fail",
            "must",
            "status 500",
        ),
        (
            case("delete-race", "race=500"),
            "warn",
            "advice",
            "a racing tools/list got status 500",
        ),
        // A warning in one race must not hide a broken MUST in a later one.
        (
            case("delete-race --call slow", "race=500 revives-session"),
            "fail",
            "must",
            "a later",
        ),
        (
            case("delete-race --exit-timeout 1", "race=hang"),
            "fail",
            "advice",
            "hung",
        ),
        (
            case(both, "keeps-session delete-status=202"),
            "warn",
            "advice",
            "status 202",
        ),
        (case("delete", "delete-status=202"), "pass", "must", "404"),
        (
            case("delete --reply-timeout 3", "hangs-on-delete"),
            "fail",
            "advice",
            "never answered",
        ),
        (case(both, "crash-on-delete"), "fail", "advice", "status 6"),
    ]);
}

#[test]
fn only_a_message_after_a_modern_cancellation_breaks_its_must() {
    let case = |era, flags| {
        let args = format!("--only cancel --call slow --reply-timeout 4 --era {era}");
        stdio(&args, flags)
    };
    expect([
        (case("modern", "ignores-cancel"), "fail", "must", "a result"),
        (
            case("legacy", "ignores-cancel"),
            "warn",
            "should",
            "a result",
        ),
        (
            case("legacy", "hangs-on-cancel"),
            "fail",
            "advice",
            "got no reply",
        ),
        (
            case("modern", "hangs-on-cancel"),
            "fail",
            "advice",
            "got no reply",
        ),
        (
            case("legacy", "crash-on-cancel"),
            "fail",
            "advice",
            "status 4",
        ),
    ]);
}

#[test]
fn only_stray_output_breaks_the_probes_must() {
    let case = |flags| stdio("--only probe", flags);
    expect([
        (case("banner no-fallback"), "fail", "must", "banner"),
        (
            case("legacy-only crash-on-discover"),
            "fail",
            "advice",
            "status 5",
        ),
    ]);
}

#[test]
fn a_should_covers_a_modern_hang_at_eof_and_a_stream_with_no_reply() {
    let eof = |args, flags| stdio(&format!("--only eof-idle --exit-timeout 1 {args}"), flags);
    let drain = |flags| http("--only post-drains --call slow --era legacy", flags);
    expect([
        (
            eof("--era modern", "ignore-eof"),
            "warn",
            "should",
            "still running",
        ),
        (eof("", "ignore-eof"), "warn", "should", "still running"),
        (
            eof("--era legacy", "ignore-eof"),
            "warn",
            "advice",
            "still running",
        ),
        (
            eof("--era modern", "status-on-eof=1"),
            "warn",
            "advice",
            "status 1",
        ),
        (drain("drops-calls"), "warn", "should", "no reply"),
        (drain("status-on-term=1"), "warn", "advice", "status 1"),
    ]);
}
