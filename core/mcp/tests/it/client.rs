use lastorders_mcp::probe::{Undetermined, Verdict};
use lastorders_mcp::wire::{MODERN_VERSION, Message, code};
use lastorders_mcp::{Client, ClientBuilder, ClientError, Era, Event, RpcError};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::kit::*;

/// Our client and our server, in each era and over each transport.
async fn each_pairing(builder: fn() -> ClientBuilder, test: impl AsyncFn(&Client, &Log, bool)) {
    for (era, over_http) in ERAS.into_iter().flat_map(|era| [(era, false), (era, true)]) {
        let log = Log::default();
        let (running, client) = if over_http {
            let (running, port) = Port::open(server(&log).only(era));
            (running, port.client(builder()).await.unwrap())
        } else {
            let (running, stream) = serve(server(&log).only(era));
            (running, builder().connect(stream).await.unwrap())
        };
        assert_eq!(client.era(), era);
        test(&client, &log, over_http).await;
        client.close().await.unwrap();
        assert_eq!(client.list_tools().await, Err(ClientError::Closed));
        running.stop().await;
        assert_eq!(alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_bring_progress_results_and_errors() {
    each_pairing(builder, async |client, _, _| {
        assert_eq!(client.list_tools().await.unwrap()[0]["name"], "wait");
        assert_eq!(text(&client.call_tool("large", Value::Null).await.unwrap()).len(), 100 * PIPE_BYTES);
        assert_eq!(client.call_tool("ünknown\r\n", Value::Null).await.unwrap_err().rpc().unwrap().code, code::INVALID_PARAMS);
        let mut call = client.start("tools/call", json!({ "name": "count" })).await.unwrap();
        assert!(matches!(call.next().await, Ok(Event::Notification { params, .. }) if params["progress"] == 1.0));
        assert_eq!(text(&call.result().await.unwrap()), "counted");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_or_timed_out_call_tells_the_server() {
    each_pairing(builder, async |client, log, over_http| {
        let reason = if over_http && client.era() == Era::Modern {
            "Disconnect"
        } else {
            "Client"
        };
        let start = || {
            client.start(
                "tools/call",
                json!({ "name": "wait", "arguments": { "ms": 900_000 } }),
            )
        };
        let dropped = start().await.unwrap();
        sleep(ms(1)).await;
        drop(dropped);
        let began = Instant::now();
        assert!(matches!(
            start().await.unwrap().result().await,
            Err(ClientError::TimedOut { .. })
        ));
        assert_eq!(began.elapsed(), ms(60_000));
        sleep(ms(1000)).await;
        assert_eq!(log.take(), [reason; 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn closing_fails_and_cancels_waiting_calls() {
    each_pairing(builder, async |client, log, _| {
        let call = client
            .start(
                "tools/call",
                json!({ "name": "wait", "arguments": { "ms": 900_000 } }),
            )
            .await
            .unwrap();
        sleep(ms(1)).await;
        client.close().await.unwrap();
        assert_eq!(call.result().await, Err(ClientError::Closed));
        sleep(ms(200)).await;
        assert_eq!(log.take().len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn rounds_and_tasks_are_followed_and_a_dropped_task_is_cancelled() {
    let able = || {
        let answer = |_| async { Ok(json!({ "action": "accept", "content": { "word": "w" } })) };
        builder()
            .with_tasks()
            .capability("elicitation", json!({}))
            .on_input(answer)
    };
    each_pairing(able, async |client, log, _| {
        assert_eq!(
            text(
                &client
                    .call_tool("task", json!({ "ms": 3000 }))
                    .await
                    .unwrap()
            ),
            "done"
        );
        if client.era() == Era::Modern {
            for tool in ["ask", "asking task"] {
                assert_eq!(
                    text(&client.call_tool(tool, Value::Null).await.unwrap()),
                    r#"["w","w"]"#
                );
            }
            tokio::time::timeout(ms(1200), client.call_tool("task", json!({ "ms": 900_000 })))
                .await
                .unwrap_err();
            sleep(ms(200)).await;
            assert_eq!(log.take(), ["Client"]);
        }
    })
    .await;
}

fn scripted() -> (JoinHandle<Result<Client, ClientError>>, Lines) {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    (tokio::spawn(builder().connect(near)), Lines::new(far))
}

async fn expect(
    server: &mut Lines,
    method: &str,
) -> impl FnOnce(Result<Value, RpcError>) -> Message + use<> {
    let request = server.next().await.unwrap();
    assert_eq!(request.method(), Some(method));
    move |outcome| Message::reply(request.id().unwrap().clone(), outcome)
}

async fn scripted_modern() -> (Client, Lines) {
    let (connecting, mut server) = scripted();
    let discover = expect(&mut server, "server/discover").await;
    server
        .send(discover(Ok(
            json!({ "supportedVersions": [MODERN_VERSION] }),
        )))
        .await;
    (connecting.await.unwrap().unwrap(), server)
}

#[tokio::test(start_paused = true)]
async fn a_slow_modern_server_is_modern_and_a_slower_one_is_undetermined() {
    for delay in [59_000, 61_000] {
        let (connecting, mut server) = scripted();
        let discover = expect(&mut server, "server/discover").await;
        let ping = expect(&mut server, "ping").await;
        server
            .send(ping(Err(RpcError::method_not_found("ping"))))
            .await;
        sleep(ms(delay - 1000)).await;
        server
            .send(discover(Ok(
                json!({ "supportedVersions": [MODERN_VERSION] }),
            )))
            .await;
        let expected = if delay < 60_000 {
            Ok(Verdict::Modern)
        } else {
            Err(Undetermined::TimedOut(ms(60_000)).into())
        };
        assert_eq!(
            connecting.await.unwrap().map(|client| client.verdict()),
            expected
        );
        assert_eq!(server.finish().await, [], "no initialize was sent");
    }
}

#[tokio::test(start_paused = true)]
async fn a_legacy_server_that_ignores_discovery_is_reached_at_the_soft_deadline() {
    let began = Instant::now();
    let (connecting, mut server) = scripted();
    drop(expect(&mut server, "server/discover").await);
    let ping = expect(&mut server, "ping").await;
    server.send(ping(Ok(json!({})))).await;
    let initialize = expect(&mut server, "initialize").await;
    server
        .send(initialize(Ok(json!({ "protocolVersion": "2025-06-18" }))))
        .await;
    let client = connecting.await.unwrap().unwrap();
    assert_eq!(
        (client.verdict(), client.version().as_str(), began.elapsed()),
        (Verdict::Legacy, "2025-06-18", ms(1000))
    );
    assert_eq!(server.next().await, Some(Message::initialized()));
    assert_eq!(
        result(server.ask(Message::request("s", "ping", Value::Null)).await),
        json!({})
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_connect_names_its_cause_and_leaves_no_task() {
    let (connecting, server) = scripted();
    drop(server);
    assert!(matches!(
        connecting.await.unwrap(),
        Err(ClientError::Undetermined(Undetermined::Closed(_)))
    ));

    let (connecting, mut server) = scripted();
    let discover = expect(&mut server, "server/discover").await;
    let newer = RpcError::new(code::UNSUPPORTED_VERSION, "")
        .with_data(json!({ "supported": ["2099-01-01"] }));
    server.send(discover(Err(newer))).await;
    assert_eq!(
        connecting.await.unwrap().unwrap_err(),
        ClientError::NoSharedVersion(vec!["2099-01-01".into()])
    );
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn garbage_is_passed_over_and_named_in_a_timeout_and_eof_fails_waiters() {
    let (client, mut server) = scripted_modern().await;
    server.stream.write_all(b"Starting up...\n").await.unwrap();
    assert!(
        client
            .list_tools()
            .await
            .unwrap_err()
            .to_string()
            .contains("not JSON")
    );
    let waiting = client.listen(json!({})).await.unwrap();
    drop(server);
    assert!(matches!(
        waiting.result().await,
        Err(ClientError::Transport(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_notification_ends_only_a_subscription() {
    let (client, mut server) = scripted_modern().await;
    let (call, subscription) = (
        client.start("m", Value::Null).await.unwrap(),
        client.listen(json!({})).await.unwrap(),
    );
    server.send(Message::cancelled(call.id().clone())).await;
    server
        .send(Message::cancelled(subscription.id().clone()))
        .await;
    server
        .send(Message::reply(
            call.id().clone(),
            Ok(json!({ "own": true })),
        ))
        .await;
    assert_eq!(subscription.result().await, Ok(json!({})));
    assert_eq!(call.result().await, Ok(json!({ "own": true })));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_stops_reading_cannot_hold_the_close() {
    let (client, _server) = scripted_modern().await;
    let _stuck = client
        .start("m", json!({ "padding": "x".repeat(3 * PIPE_BYTES) }))
        .await
        .unwrap();
    let began = Instant::now();
    client.close().await.unwrap();
    assert_eq!((began.elapsed(), alive_tasks()), (ms(5000), 0));
}
