use lastorders_mcp::wire::{Message, code, header};
use lastorders_mcp::{Era, Limits, List, Tool, ToolResult};
use serde_json::Value;
use tokio::time::sleep;

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn delete_ends_one_session_and_its_work_before_it_is_answered() {
    let log = Log::default();
    let (_running, port) = Port::open(server(&log));
    let (session, other) = (port.session().await, port.session().await);
    result(
        port.post(Some(&session), call(Era::Legacy, 1, "runner", 0))
            .await
            .reply()
            .await,
    );
    let stream = port.on_session("GET", &session).await;
    let cut = port
        .post(Some(&session), call(Era::Legacy, 2, "wait", 5000))
        .await;
    let kept = port
        .post(Some(&other), call(Era::Legacy, 2, "wait", 5000))
        .await;
    sleep(ms(1)).await;

    let delete = port.on_session("DELETE", &session).await;
    sleep(ms(1)).await;
    assert_eq!(
        ping(&port, &session).await,
        404,
        "even while its handlers clean up"
    );
    assert_eq!(delete.status().await, 200);
    assert_eq!(log.take(), ["runner stopped", "SessionEnd"]);
    assert_eq!(error_code(cut.reply().await), code::CUT_OFF);
    assert_eq!(stream.status().await, 200);
    for method in ["GET", "DELETE"] {
        assert_eq!(port.on_session(method, &session).await.status().await, 404);
    }
    assert_eq!(
        port.post(Some(&session), Message::initialized())
            .await
            .status()
            .await,
        404
    );
    assert_eq!(text(&result(kept.reply().await)), "done");
}

#[tokio::test(start_paused = true)]
async fn only_abandoned_sessions_are_reclaimed() {
    let idle = Limits::default().session_idle;
    let (_running, port) = Port::open(server(&Log::default()));
    let (abandoned, streaming, calling) = (
        port.session().await,
        port.session().await,
        port.session().await,
    );
    let stream = port.on_session("GET", &streaming).await;
    let left = port
        .post(
            Some(&calling),
            call(Era::Legacy, 1, "wait", 3 * idle.as_millis() as u64),
        )
        .await;
    sleep(ms(1)).await;
    drop(left);

    sleep(2 * idle).await;
    assert_eq!(
        [
            ping(&port, &abandoned).await,
            ping(&port, &streaming).await,
            ping(&port, &calling).await
        ],
        [404, 200, 200]
    );
    drop(stream);
    sleep(2 * idle + ms(1)).await;
    assert_eq!(
        [ping(&port, &streaming).await, ping(&port, &calling).await],
        [404, 404]
    );
    assert_eq!(alive_tasks(), 1, "only the server itself");
}

#[tokio::test(start_paused = true)]
async fn rejected_openings_take_no_place_and_the_limit_holds() {
    let mut limits = Limits::default();
    limits.sessions = 1;
    let (_running, port) = Port::open(server(&Log::default()).limits(limits));
    assert_eq!(
        port.post(None, call(Era::Legacy, 1, "wait", 0))
            .await
            .status()
            .await,
        400
    );
    let rejected = port
        .post(None, Message::request(1, "initialize", Value::Null))
        .await
        .whole()
        .await;
    assert!(!rejected.head.contains(header::SESSION_ID));

    let session = port.session().await;
    let _stream = port.on_session("GET", &session).await;
    sleep(ms(1)).await;
    assert_eq!(
        port.post(None, me().initialize(1)).await.status().await,
        503
    );
    assert_eq!(
        error_code(
            port.post(Some(&session), me().initialize(1))
                .await
                .reply()
                .await
        ),
        code::INVALID_REQUEST
    );
    let headers = header::for_post(&Message::initialized(), Some("1999-01-01"), Some(&session));
    assert_eq!(
        port.send("POST /mcp", headers, &Message::initialized().to_string())
            .await
            .status()
            .await,
        400
    );
    port.on_session("DELETE", &session).await.status().await;
    assert_ne!(port.session().await, session);
}

#[tokio::test(start_paused = true)]
async fn a_change_travels_on_exactly_one_stream() {
    let server = server(&Log::default());
    let notifier = server.notifier();
    let (running, port) = Port::open(server);
    let session = port.session().await;
    let streams = [
        port.on_session("GET", &session).await,
        port.on_session("GET", &session).await,
    ];
    sleep(ms(1)).await;
    notifier.list_changed(List::Tools);
    sleep(ms(1)).await;
    running.stop().await;
    let mut told = 0;
    for stream in streams {
        told += stream.whole().await.messages().len();
    }
    assert_eq!(told, 1);
}

#[tokio::test(start_paused = true)]
async fn a_delete_with_a_bad_version_is_refused_and_ends_nothing() {
    use lastorders_mcp::wire::header::{PROTOCOL_VERSION, SESSION_ID};
    let (_running, port) = Port::open(server(&Log::default()));
    let session = port.session().await;
    for (version, status) in [
        ("1999-01-01", 400),
        ("2025-11-25", 200),
        ("2025-11-25", 404),
    ] {
        let headers = vec![
            (SESSION_ID, session.clone()),
            (PROTOCOL_VERSION, version.to_owned()),
        ];
        assert_eq!(
            port.send("DELETE /mcp", headers, "").await.status().await,
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_a_session_that_has_ended_is_in_the_servers_report() {
    let server = server(&Log::default()).tool(Tool::new("write", ""), |context| async move {
        let runner = context.scope().supervise();
        runner.spawn(|_| async { Err::<(), _>("lost write") })?;
        Ok(ToolResult::text("started"))
    });
    let (running, port) = Port::open(server);
    let [deleted, abandoned] = [port.session().await, port.session().await];
    for session in [&deleted, &abandoned] {
        let write = port.post(Some(session), call(Era::Legacy, 1, "write", 0));
        result(write.await.reply().await);
    }
    assert_eq!(
        port.on_session("DELETE", &deleted).await.status().await,
        200
    );
    sleep(2 * Limits::default().session_idle).await;
    let report = running.stop().await.report.to_string();
    assert!(
        report.starts_with("2 failed") && report.ends_with("lost write"),
        "{report}"
    );
}
