//! The client's duties to a session, against a scripted HTTP server.

use lastorders_mcp::probe::Undetermined;
use lastorders_mcp::wire::Message;
use lastorders_mcp::{Client, ClientError, Era};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};

use crate::kit::*;

struct Received {
    stream: DuplexStream,
    head: String,
    message: Option<Message>,
}

async fn receive(backlog: &mut Backlog, expected: &str) -> Received {
    let mut stream = backlog.recv().await.unwrap();
    let mut bytes = Vec::new();
    stream.read_buf(&mut bytes).await.unwrap();
    while tokio::time::timeout(ms(0), stream.read_buf(&mut bytes))
        .await
        .is_ok_and(|read| read.unwrap() > 0)
    {}
    let all = String::from_utf8(bytes).unwrap();
    assert!(all.contains(expected), "expected {expected} in {all}");
    let (head, body) = all.split_once("\r\n\r\n").unwrap();
    Received {
        stream,
        head: head.to_owned(),
        message: Message::parse(body.as_bytes()).ok(),
    }
}

impl Received {
    async fn status(mut self, status: u16) {
        self.stream
            .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes())
            .await
            .unwrap();
    }

    async fn result(mut self, session: Option<&str>, result: Value) {
        let reply = Message::reply(self.message.unwrap().id().unwrap().clone(), Ok(result));
        let session = session
            .map(|id| format!("mcp-session-id: {id}\r\n"))
            .unwrap_or_default();
        self.stream
            .write_all(format!("HTTP/1.1 200 OK\r\n{session}\r\n{reply}").as_bytes())
            .await
            .unwrap();
    }
}

async fn handshake(backlog: &mut Backlog, session: Option<&str>) {
    let initialize = receive(backlog, "\"initialize\"").await;
    assert!(!initialize.head.contains("mcp-session-id"));
    initialize
        .result(session, json!({ "protocolVersion": "2025-11-25" }))
        .await;
    receive(backlog, "mcp-protocol-version: 2025-11-25")
        .await
        .status(202)
        .await;
}

async fn connected(session: Option<&str>) -> (Client, Backlog) {
    let (port, mut backlog) = Port::new();
    let (client, ()) = tokio::join!(
        port.client(builder().era(Era::Legacy)),
        handshake(&mut backlog, session)
    );
    (client.unwrap(), backlog)
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_its_delete_and_tolerates_a_refusal() {
    for (status, closes) in [(200, true), (404, true), (405, true), (500, false)] {
        let (client, mut backlog) = connected(Some("s1")).await;
        let server = async {
            let delete = receive(&mut backlog, "DELETE /mcp").await;
            assert!(delete.head.contains("mcp-session-id: s1"));
            delete.status(status).await;
        };
        assert_eq!(tokio::join!(client.close(), server).0.is_ok(), closes);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_delete_is_given_up_at_the_deadline() {
    let (client, _backlog) = connected(Some("s1")).await;
    let began = Instant::now();
    assert!(matches!(
        client.close().await,
        Err(ClientError::TimedOut { .. })
    ));
    assert_eq!((began.elapsed(), alive_tasks()), (ms(5000), 0));
}

#[tokio::test(start_paused = true)]
async fn no_delete_is_sent_without_a_session() {
    let (client, mut backlog) = connected(None).await;
    client.close().await.unwrap();
    assert!(backlog.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_client_and_a_failed_connect_still_delete() {
    let (client, mut backlog) = connected(Some("s1")).await;
    drop(client);
    receive(&mut backlog, "DELETE").await;

    let (port, mut backlog) = Port::new();
    let server = async {
        receive(&mut backlog, "initialize")
            .await
            .result(Some("s2"), json!({ "protocolVersion": "1999-01-01" }))
            .await;
        receive(&mut backlog, "DELETE").await.status(200).await;
    };
    assert!(matches!(
        tokio::join!(port.client(builder().era(Era::Legacy)), server).0,
        Err(ClientError::NoSharedVersion(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_404_fails_the_waiting_calls_and_the_next_starts_afresh() {
    let (client, mut backlog) = connected(Some("s1")).await;
    let waiting = client.start("first", Value::Null).await.unwrap();
    let _held = receive(&mut backlog, "first").await;
    let refused = client.start("second", Value::Null).await.unwrap();
    receive(&mut backlog, "second").await.status(404).await;
    assert_eq!(refused.result().await, Err(ClientError::SessionLost));
    assert_eq!(waiting.result().await, Err(ClientError::SessionLost));

    let server = async {
        handshake(&mut backlog, Some("s2")).await;
        for _ in 0..2 {
            receive(&mut backlog, "mcp-session-id: s2")
                .await
                .result(None, json!({}))
                .await;
        }
    };
    let (third, fourth, ()) = tokio::join!(
        client.request("third", Value::Null),
        client.request("fourth", Value::Null),
        server
    );
    assert_eq!((third, fourth), (Ok(json!({})), Ok(json!({}))));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_that_may_have_overtaken_its_request_is_repeated() {
    let (client, mut backlog) = connected(Some("s1")).await;
    let call = client.start("delayed", Value::Null).await.unwrap();
    let mut delayed = receive(&mut backlog, "delayed").await;
    drop(call);
    receive(&mut backlog, "notifications/cancelled")
        .await
        .status(202)
        .await;
    sleep(ms(10_000)).await;
    delayed
        .stream
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        .await
        .unwrap();
    receive(&mut backlog, "notifications/cancelled").await;
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_not_taken_for_legacy() {
    let (port, mut backlog) = Port::new();
    let server = async {
        receive(&mut backlog, "server/discover")
            .await
            .status(503)
            .await
    };
    assert_eq!(
        tokio::join!(port.client(builder()), server).0.unwrap_err(),
        Undetermined::Status(503).into()
    );
}

#[tokio::test(start_paused = true)]
async fn an_unusable_url_is_named_before_any_connection() {
    for url in [
        "localhost:8000",
        "ftp://localhost/",
        "http://me@localhost/",
        "https://localhost/mcp",
    ] {
        assert!(
            builder()
                .connect_url(url)
                .await
                .unwrap_err()
                .to_string()
                .contains(url)
        );
    }
}
