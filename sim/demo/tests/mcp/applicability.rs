//! A scenario that could not be put to a server must never pass.

use std::time::Duration;

use lastorders::{Kind, Lab};
use lastorders_demo::mcp::ours;
use lastorders_mcp::{Era, HttpOptions, Server, Timing, Tool, ToolResult};
use lastorders_sim_mcp::{Conclusion, Report, Scenario, Suite};
use serde_json::json;
use tokio::time::sleep;

fn quick(suite: Suite) -> Suite {
    suite.lab(Lab::new().seed(2)).runs(100)
}

fn one_era(era: Era) -> Suite {
    quick(Suite::new("slow", json!({})))
        .stdio(move |stdio, stop, sim| async move {
            ours::server(&sim).only(era).serve(stdio, stop).await;
        })
        .http(move |listener, stop, sim| async move {
            ours::server(&sim)
                .only(era)
                .serve_http(listener, HttpOptions::default(), stop)
                .await;
        })
}

fn instant(tool: &str) -> Suite {
    quick(Suite::new(tool, json!({}))).stdio(|stdio, stop, _| async {
        let server = Server::new("instant", "1").tool(Tool::new("echo", ""), |_| async {
            Ok(ToolResult::text(""))
        });
        server.serve(stdio, stop).await;
    })
}

#[track_caller]
fn assert_report(report: Report, conclusion: Conclusion, says: &str) {
    assert!(
        report.conclusion() == conclusion && report.to_string().contains(says),
        "{report}"
    );
}

#[test]
fn a_missing_transport_or_feature_is_named() {
    let report = instant("echo").explore(Scenario::Sessions);
    assert_report(report, Conclusion::NotApplicable, "given no http server");
    let report = one_era(Era::Modern).explore(Scenario::Sessions);
    assert_report(report, Conclusion::NotApplicable, "keeps no sessions");
    let report = one_era(Era::Legacy).explore(Scenario::StreamsDrain);
    assert_report(
        report,
        Conclusion::Kept,
        "untested: on stdio, the server opens no GET stream",
    );
    let report = one_era(Era::Legacy).explore(Scenario::Sessions);
    assert_report(report, Conclusion::Kept, "untested: the reclaiming");
}

#[test]
fn a_server_of_one_era_is_reached_in_it() {
    for era in [Era::Legacy, Era::Modern] {
        for scenario in [Scenario::SlowDiscovery, Scenario::OneReply] {
            assert_report(
                one_era(era).runs(160).explore(scenario),
                Conclusion::Kept,
                "",
            );
        }
    }
}

#[test]
fn an_instant_tool_proves_nothing_about_calls_in_flight() {
    for scenario in [
        Scenario::RegisterDuringDispose,
        Scenario::OneReply,
        Scenario::Cancellation,
    ] {
        assert_report(
            instant("echo").explore(scenario),
            Conclusion::NotApplicable,
            "no tool takes any time",
        );
    }
}

#[test]
fn a_misspelt_tool_or_path_fails() {
    let report = instant("ecko").explore(Scenario::OneReply);
    assert_report(report, Conclusion::Broken, "takes the tool's name");
    let report = one_era(Era::Legacy)
        .url("http://localhost/other")
        .explore(Scenario::Sessions);
    assert_report(report, Conclusion::Broken, "answers far enough");
}

#[test]
fn a_server_that_never_answers_fails() {
    let mute = quick(Suite::new("slow", json!({}))).stdio(|stdio, stop, _| async {
        stop.await;
        drop(stdio);
    });
    let report = mute.explore(Scenario::OneReply);
    assert!(
        report
            .findings()
            .any(|found| found.kind() == Kind::Unreached),
        "{report}"
    );
}

#[test]
#[should_panic = "no scenario applies"]
fn a_check_of_nothing_fails() {
    instant("echo").check_only(&[Scenario::Sessions]);
}

#[test]
fn the_users_own_limits_are_held_to() {
    let report = one_era(Era::Legacy)
        .session_idle(Duration::from_secs(5))
        .explore(Scenario::Sessions);
    assert_report(
        report,
        Conclusion::Broken,
        "an abandoned session is reclaimed",
    );
    let slow_to_stop = quick(ours::tools()).stdio(|stdio, stop, sim| async move {
        let mut timing = Timing::STDIO;
        timing.drain = Duration::from_secs(3);
        ours::server(&sim).timing(timing).serve(stdio, stop).await;
    });
    assert_report(
        slow_to_stop.explore(Scenario::StreamsDrain),
        Conclusion::Broken,
        "2 s after the stop",
    );
    let allowed = slow_to_stop.stdio_deadline(Duration::from_secs(4));
    assert_report(
        allowed.explore(Scenario::StreamsDrain),
        Conclusion::Kept,
        "",
    );
}

#[test]
fn a_server_that_acts_late_on_the_stop_fails() {
    let late = quick(ours::tools()).http(|listener, stop, sim| async move {
        let later = async {
            stop.await;
            sleep(Duration::from_secs(1)).await;
        };
        ours::server(&sim)
            .serve_http(listener, HttpOptions::default(), later)
            .await;
    });
    let report = late.explore(Scenario::RegisterDuringDispose);
    assert_report(report, Conclusion::Broken, "sent after the stop is refused");
    let report = late.explore(Scenario::StreamsDrain);
    assert_report(report.clone(), Conclusion::Broken, "the listener closes");
    assert_report(
        report,
        Conclusion::Broken,
        "a stream ends as the stop begins",
    );
}
