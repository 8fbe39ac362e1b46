//! Connections that end, wholly or by half, around a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use lastorders_mcp::wire::Message;
use lastorders_mcp::{Era, HttpOptions, Server, Timing, Tool, ToolResult, bind_loopback};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::kit::*;

async fn half_closed(mut pending: Pending) -> Pending {
    pending.0.shutdown().await.unwrap();
    pending
}

#[tokio::test(start_paused = true)]
async fn a_half_close_gives_up_only_a_modern_call_or_a_standing_stream() {
    let log = Log::default();
    let (_running, port) = Port::open(server(&log));
    let session = port.session().await;
    let legacy = port
        .post(Some(&session), call(Era::Legacy, 1, "wait", 150))
        .await;
    assert_eq!(
        text(&result(half_closed(legacy).await.reply().await)),
        "done"
    );
    result(
        half_closed(port.post(None, me().discover(1)).await)
            .await
            .reply()
            .await,
    );

    let modern = port.post(None, call(Era::Modern, 1, "wait", 150)).await;
    let standing = port.on_session("GET", &session).await;
    sleep(ms(1)).await;
    assert_eq!(half_closed(standing).await.whole().await.body, "");
    assert_eq!(half_closed(modern).await.0.read(&mut [0]).await.unwrap(), 0);
    sleep(ms(200)).await;
    assert_eq!(log.take(), ["Disconnect"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_sent_behind_a_running_call_is_read_whole() {
    let (_running, port) = Port::open(server(&Log::default()));
    let mut stream = port.connect().unwrap();
    for id in [1, 2] {
        stream
            .write_all(&keep_alive_post(&call(Era::Modern, id, "wait", 100)))
            .await
            .unwrap();
        sleep(ms(10)).await;
    }
    sleep(ms(300)).await;
    let mut all = Vec::with_capacity(PIPE_BYTES);
    stream.read_buf(&mut all).await.unwrap();
    assert_eq!(String::from_utf8(all).unwrap().matches("done").count(), 2);
}

/// No deadline of the stop's can fall within a test.
fn patient() -> Server {
    let mut timing = Timing::HTTP;
    (timing.drain, timing.flush) = (Duration::from_secs(600), Duration::from_secs(600));
    Server::new("s", "1").timing(timing)
}

/// The kernel answers a close with unread input by a reset, and discards what it has not yet sent.
#[tokio::test]
async fn unread_input_does_not_cost_an_admitted_call_its_reply() {
    const LARGE: usize = 8 << 20;
    let (began, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
    let server = patient().tool(Tool::new("large", ""), move |context| {
        began.send(context.server_scope().clone()).unwrap();
        async move {
            context.server_scope().stopping().await;
            Ok(ToolResult::text("x".repeat(LARGE)))
        }
    });
    let listener = bind_loopback(0).await.unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let serving =
        tokio::spawn(server.serve_http(listener, HttpOptions::default(), std::future::pending()));
    let request = keep_alive_post(&call(Era::Modern, 1, "large", 0));
    stream.write_all(&request).await.unwrap();
    let scope = has_begun.recv().await.unwrap();
    stream.write_all(&request.repeat(60)).await.unwrap();
    scope.close("stop");

    let mut all = String::new();
    stream.read_to_string(&mut all).await.unwrap();
    let reply = Message::parse(all.split_once("\r\n\r\n").unwrap().1.as_bytes());
    assert_eq!(text(&result(reply.unwrap())).len(), LARGE);
    drop(stream);
    serving.await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_connection_that_a_stop_resets_had_its_call_admitted() {
    for stop_at in [0, 7, 30, 60] {
        let ran = Arc::new(AtomicUsize::new(0));
        let counter = ran.clone();
        let server = patient().tool(Tool::new("t", ""), move |context| {
            if counter.fetch_add(1, SeqCst) == stop_at {
                context.server_scope().close("enough");
            }
            async { Ok(ToolResult::text("ran")) }
        });
        let listener = bind_loopback(0).await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let serving = tokio::spawn(server.serve_http(
            listener,
            HttpOptions::default(),
            std::future::pending(),
        ));
        let mut clients = Vec::new();
        for era in ERAS.repeat(8) {
            clients.push(builder().era(era).connect_url(&url).await.unwrap());
        }
        let churn = clients.into_iter().map(|client| async move {
            let mut answered = 0;
            while client.call_tool("t", Value::Null).await.is_ok() {
                answered += 1;
            }
            answered
        });
        let answered: usize = JoinSet::from_iter(churn).join_all().await.into_iter().sum();
        serving.await.unwrap();
        assert_eq!(answered, ran.load(SeqCst));
    }
}
