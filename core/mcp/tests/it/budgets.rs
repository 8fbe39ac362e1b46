//! The limits on the bytes that a peer can make either side hold. `.ci/trials/mcp-memory.sh` measures a real process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lastorders_mcp::wire::{Message, code};
use lastorders_mcp::{ClientError, Era, Event, Limits, Server, Tool, ToolResult};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::sleep;

use crate::kit::*;

const CONNECTION: usize = 1 << 20;
/// A request with this much padding counts twice over, so that four fit a connection and five do not.
const PADDING: usize = 100 << 10;

fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.connection_bytes = CONNECTION;
    limits.server_bytes = 2 * CONNECTION;
    limits.message_bytes = CONNECTION / 2;
    limits
}

/// The kit's server, with tools that give a text of `PADDING` bytes. It counts the runs of `give`.
fn limited() -> (Server, Arc<AtomicUsize>) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let give = || async { Ok(ToolResult::text("x".repeat(PADDING))) };
    let server = server(&Log::default())
        .limits(limits())
        .tool(Tool::new("give", ""), move |_| {
            counter.fetch_add(1, SeqCst);
            give()
        })
        .tool(Tool::new("give later", ""), move |_| async move {
            sleep(ms(10)).await;
            give().await
        })
        .tool(Tool::new("give as task", ""), move |context| {
            context.task_or_inline(move |_| give())
        });
    (server, runs)
}

fn padded(id: i64, tool: &str) -> Message {
    me().call_tool(
        Era::Modern,
        id,
        tool,
        json!({ "ms": 500, "padding": "x".repeat(PADDING) }),
    )
}

/// 21 KB of text, and over 2 MB once parsed.
fn dense() -> Value {
    json!({ "p": vec![json!({ "": 0 }); 3000] })
}

#[tokio::test(start_paused = true)]
async fn a_dense_request_is_refused_under_its_own_id() {
    let requests = [
        me().capability("experimental", dense()).initialize(4),
        me().call_tool(Era::Modern, 4, "wait", dense()),
    ];
    for request in requests {
        let (_running, mut peer) = Lines::open(limited().0, Era::Modern).await;
        let refusal = peer.ask(request.clone()).await;
        assert_eq!(refusal.id(), request.id());
        assert!(
            error(refusal.clone())
                .message
                .contains("limit of 1048576 bytes")
        );
        result(peer.ask(me().initialize(5)).await);

        let (_running, port) = Port::open(limited().0);
        let response = port.post(None, request).await.whole().await;
        assert_eq!((response.status, response.messages()), (413, vec![refusal]));
    }
}

#[tokio::test(start_paused = true)]
async fn density_cannot_hide_before_the_id_in_a_batch_or_in_a_string() {
    let (_running, mut peer) = Lines::open(limited().0, Era::Modern).await;
    let (dense, rest) = (dense(), r#""jsonrpc":"2.0","method":"ping","id":4"#);
    let hidden = json!({ "$serde_json::private::RawValue": dense.to_string() });
    let cases = [
        (
            format!(r#"{{"params":{dense},{rest}}}"#),
            Some(4.into()),
            code::INVALID_REQUEST,
        ),
        (format!("[{dense}]"), None, code::INVALID_REQUEST),
        (
            format!(r#"{{"params":{hidden},{rest}}}"#),
            None,
            code::PARSE_ERROR,
        ),
    ];
    for (line, id, code) in cases {
        peer.stream
            .write_all((line + "\n").as_bytes())
            .await
            .unwrap();
        let refusal = peer.next().await.unwrap();
        assert_eq!((refusal.id().cloned(), error_code(refusal)), (id, code));
    }
}

#[tokio::test(start_paused = true)]
async fn running_and_parked_calls_count_until_they_end() {
    for (tool, lasts) in [
        ("wait", ms(500)),
        ("ask", limits().round_timeout),
        ("task", ms(500)),
    ] {
        let (_running, mut peer) = Lines::open(limited().0, Era::Modern).await;
        for id in 1..=5 {
            peer.send(padded(id, tool)).await;
        }
        let mut reply = peer.next().await.unwrap();
        while reply.id() != Some(&5.into()) {
            reply = peer.next().await.unwrap();
        }
        assert_eq!(error_code(reply), code::BUSY, "{tool}");
        peer.send(call(Era::Modern, 6, "wait", 0)).await;
        sleep(lasts + ms(1)).await;
        peer.send(padded(7, "wait")).await;
        let rest = peer.finish().await;
        assert_eq!(rest.last().unwrap().id(), Some(&7.into()));
        rest.into_iter().for_each(|reply| drop(result(reply)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_server_refuses_large_requests_and_serves_small_ones() {
    let (running, port) = Port::open(limited().0);
    let mut statuses = Vec::new();
    for _ in 0..10 {
        statuses.push(port.post(None, padded(1, "ask")).await.status().await);
    }
    assert_eq!(statuses, [[200; 8].as_slice(), &[503; 2]].concat());
    let other = port.client(builder()).await.unwrap();
    assert_eq!(
        text(&other.call_tool("give", Value::Null).await.unwrap()).len(),
        PADDING
    );
    assert!(running.stop().await.report.is_clean());
}

#[tokio::test(start_paused = true)]
async fn unfinished_bodies_count_until_their_connections_close() {
    let (_running, port) = Port::open(limited().0);
    let request = keep_alive_post(&padded(1, "wait"));
    let mut stalled = Vec::new();
    for _ in 0..17 {
        let mut stream = port.connect().unwrap();
        stream
            .write_all(&request[..request.len() - 1])
            .await
            .unwrap();
        stalled.push(stream);
    }
    assert_eq!(port.post(None, padded(1, "wait")).await.status().await, 503);
    drop(stalled);
    sleep(ms(1)).await;
    assert_eq!(port.post(None, padded(1, "wait")).await.status().await, 200);
}

#[tokio::test(start_paused = true)]
async fn unread_replies_hold_back_input_and_handlers_and_none_is_lost() {
    const CALLS: usize = 40;
    let long_ids = (0..CALLS).map(|id| {
        Message::request(
            &*format!("{id}{}", "x".repeat(PADDING)),
            "ping",
            Value::Null,
        )
    });
    let small_calls = (0..CALLS).map(|id| call(Era::Modern, id as i64, "give", 0));
    for (requests, blocks) in [
        (Vec::from_iter(long_ids), true),
        (small_calls.collect(), false),
    ] {
        let (server, runs) = limited();
        let (_running, stream) = serve(server);
        let (replies, mut input) = tokio::io::split(stream);
        let lines: Vec<_> = requests.iter().flat_map(Message::to_line).collect();
        let flood = tokio::spawn(async move { input.write_all(&lines).await.unwrap() });
        sleep(ms(60_000)).await;
        assert_eq!(flood.is_finished(), !blocks);
        assert!(runs.load(SeqCst) <= 2);
        let mut replies = BufReader::new(replies).lines();
        for _ in 0..CALLS {
            let line = replies.next_line().await.unwrap().unwrap();
            result(Message::parse(line.as_bytes()).unwrap());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_no_room_becomes_an_error() {
    let (_running, mut peer) = Lines::open(limited().0, Era::Modern).await;
    for id in 0..20 {
        peer.send(call(Era::Modern, id, "give later", 0)).await;
    }
    sleep(ms(20)).await;
    let replies = peer.finish().await.into_iter();
    let (whole, dropped): (Vec<_>, Vec<_>) =
        replies.partition(|reply| reply.to_line().len() > PADDING);
    assert_eq!(whole.len() + dropped.len(), 20);
    assert!((8..=10).contains(&whole.len()), "{}", whole.len());
    assert!(
        dropped
            .into_iter()
            .all(|reply| error_code(reply) == code::CUT_OFF)
    );
}

#[tokio::test(start_paused = true)]
async fn an_http_peer_that_does_not_read_loses_its_share_at_the_write_timeout() {
    let (_running, port) = Port::open(limited().0);
    let mut deaf = Vec::new();
    for _ in 0..18 {
        deaf.push(port.post(None, call(Era::Modern, 1, "give", 0)).await);
    }
    sleep(limits().write_timeout - ms(1)).await;
    assert_eq!(port.post(None, padded(1, "wait")).await.status().await, 503);
    sleep(ms(2)).await;
    assert_eq!(port.post(None, padded(1, "wait")).await.status().await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_task_result_is_dropped_while_running_calls_hold_the_room() {
    let (_running, stream) = serve(limited().0);
    let client = builder().with_tasks().connect(stream).await.unwrap();
    let mut calls = Vec::new();
    for _ in 0..4 {
        let params = padded(1, "wait").params().clone();
        calls.push(client.start("tools/call", params).await.unwrap());
    }
    let dropped = client.call_tool("give as task", Value::Null).await;
    assert_eq!(dropped.unwrap_err().rpc().unwrap().code, code::CUT_OFF);
    for call in calls {
        call.result().await.unwrap();
    }
    client.call_tool("give as task", Value::Null).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_drops_what_does_not_fit_and_goes_on() {
    let generous = || {
        Server::new("s", "1").fallback(|context| async move {
            match context.method() {
                "dense" => return Ok(dense()),
                "chatty" => (0..30).for_each(|step| {
                    context.progress(step.into(), None, Some(&"x".repeat(PADDING)))
                }),
                "tools/list" => {
                    return Ok(json!({ "tools": ["x".repeat(PADDING)], "nextCursor": "" }));
                }
                _ => {}
            }
            Ok(json!({}))
        })
    };
    let small = || builder().connection_bytes(CONNECTION);
    let ((_stdio, stream), (_http, port)) = (serve(generous()), Port::open(generous()));
    for client in [small().connect(stream).await, port.client(small()).await] {
        let client = client.unwrap();
        let too_large =
            |error: ClientError| assert!(error.to_string().contains("client's limit"), "{error}");
        too_large(client.request("dense", Value::Null).await.unwrap_err());
        too_large(client.list_tools().await.unwrap_err());

        let mut unheeded = client.start("chatty", Value::Null).await.unwrap();
        sleep(ms(10)).await;
        let mut kept = 0;
        while let Event::Notification { .. } = unheeded.next().await.unwrap() {
            kept += 1;
        }
        assert!((1..=8).contains(&kept), "{kept}");
    }
}
