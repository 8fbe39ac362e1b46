use std::time::Duration;

use lastorders_mcp::probe::{Probe, ProbeOptions, Question, Undetermined, Verdict};
use lastorders_mcp::wire::{RpcError, code};
use serde_json::json;

fn fresh() -> Probe {
    Probe::new(ProbeOptions::default())
}

fn run_out(mut probe: Probe) -> (Result<Verdict, Undetermined>, Duration) {
    loop {
        let now = probe.poll_timeout();
        probe.handle_timeout(now);
        if let Some(verdict) = probe.verdict() {
            return (verdict, now);
        }
    }
}

#[test]
fn replies_decide_as_the_rules_say() {
    use Question::{Discover, Ping};
    use Verdict::{Legacy, Modern};
    let error = |code| Err(RpcError::new(code, ""));
    let cases = [
        (
            Discover,
            Ok(json!({ "supportedVersions": [] })),
            Some(Ok(Modern)),
        ),
        (Discover, error(code::UNSUPPORTED_VERSION), Some(Ok(Modern))),
        (Discover, error(code::HEADER_MISMATCH), Some(Ok(Modern))),
        (Discover, error(code::METHOD_NOT_FOUND), Some(Ok(Legacy))),
        (Discover, error(code::INVALID_PARAMS), Some(Ok(Legacy))),
        (Discover, Ok(json!({})), Some(Ok(Legacy))),
        (Discover, error(code::INTERNAL_ERROR), Some(Err(()))),
        (Discover, error(code::BUSY), Some(Err(()))),
        (Discover, error(code::STOPPING), Some(Err(()))),
        (Ping, Ok(json!({})), Some(Ok(Legacy))),
        (Ping, Ok(json!({ "resultType": "complete" })), None),
        (Ping, error(code::METHOD_NOT_FOUND), None),
    ];
    for (question, outcome, expected) in cases {
        let mut probe = fresh();
        probe.handle_reply(question, &outcome);
        assert_eq!(
            probe.verdict().map(|verdict| verdict.map_err(drop)),
            expected,
            "{question:?} {outcome:?}"
        );
    }
}

#[test]
fn only_a_status_about_the_request_is_evidence() {
    for status in [301, 400, 401, 403, 404, 405, 408, 429, 500, 503] {
        let mut probe = fresh();
        probe.handle_refusal(Question::Ping, status, None);
        assert_eq!(probe.verdict(), None);
        probe.handle_refusal(Question::Discover, status, None);
        let expected = if matches!(status, 400 | 404 | 405) {
            Ok(Verdict::Legacy)
        } else {
            Err(Undetermined::Status(status))
        };
        assert_eq!(probe.verdict(), Some(expected));
    }
}

#[test]
fn silence_is_undetermined_after_a_minute_awake() {
    let minute = Duration::from_secs(60);
    assert_eq!(
        run_out(fresh()),
        (Err(Undetermined::TimedOut(minute)), minute)
    );

    let mut frozen = fresh();
    frozen.handle_timeout(10 * minute);
    assert_eq!(frozen.verdict(), None);
    assert_eq!(run_out(frozen).1, 11 * minute - Duration::from_secs(1));
}

#[test]
fn the_last_resort_needs_total_silence() {
    let mut options = ProbeOptions::default();
    options.assume_legacy = true;
    let mut probe = Probe::new(options);
    assert_eq!(run_out(probe.clone()).0, Ok(Verdict::AssumedLegacy));
    probe.handle_reply(Question::Ping, &Err(RpcError::method_not_found("ping")));
    assert!(run_out(probe).0.is_err());
}
