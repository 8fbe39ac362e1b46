use lastorders::Lab;
use lastorders_demo::mcp::{ours, rmcp_server, twins};
use lastorders_mcp::CancelReason;
use lastorders_sim_mcp::{Conclusion, Report, Scenario};

fn lab() -> Lab {
    Lab::new().seed(2)
}

fn reached(report: &Report, label: &str) -> u64 {
    report
        .outcomes()
        .iter()
        .map(|outcome| outcome.reached(label))
        .sum()
}

fn ours_keeps(scenario: Scenario, reasons: &[CancelReason]) {
    let report = ours::suite().lab(lab()).runs(400).explore(scenario);
    assert_eq!(report.conclusion(), Conclusion::Kept, "{report}");
    assert!(report.untested().is_empty(), "{report}");
    for reason in reasons {
        let label = format!("a handler cleans up: {reason}");
        assert!(reached(&report, &label) > 0, "no run reached {label:?}");
    }
}

fn twin_is_caught(scenario: Scenario) {
    let twin = twins::of(scenario);
    let report = twin.suite.lab(lab()).runs(300).explore(scenario);
    let mut findings = report.findings();
    assert!(
        findings.any(|found| found.kind() == twin.kind && found.to_string().contains(twin.says)),
        "{report}"
    );
}

fn rmcp_gets_its_verdict(scenario: Scenario) {
    let report = rmcp_server::suite(lab()).runs(200).explore(scenario);
    match rmcp_server::known_fault(scenario) {
        Some(kind) => assert!(
            report.findings().any(|found| found.kind() == kind),
            "{report}"
        ),
        None => assert_eq!(report.conclusion(), Conclusion::Kept, "{report}"),
    }
}

macro_rules! promises {
    ($($name:ident: $scenario:ident, [$($reason:ident),*];)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn ours() {
                ours_keeps(Scenario::$scenario, &[$(CancelReason::$reason),*]);
            }

            #[test]
            fn twin() {
                twin_is_caught(Scenario::$scenario);
            }

            #[test]
            #[should_panic = "saved case proptest-regressions/"]
            fn saved() {
                let twin = twins::of(Scenario::$scenario).suite;
                twin.lab(lab()).runs(300).check_only(&[Scenario::$scenario]);
            }

            #[test]
            fn rmcp() {
                rmcp_gets_its_verdict(Scenario::$scenario);
            }
        }
    )*};
}

promises! {
    register_during_dispose: RegisterDuringDispose, [Shutdown];
    slow_discovery: SlowDiscovery, [];
    streams_drain: StreamsDrain, [Shutdown];
    one_reply: OneReply, [Shutdown];
    stdio_exit: StdioExit, [Shutdown];
    sessions: Sessions, [SessionEnd];
    cancellation: Cancellation, [Client, Disconnect];
}
