use std::io;
use std::time::Duration;

use lastorders_sim_mcp::ledger::{Entry, Fate};
use lastorders_sim_mcp::peer::{Peer, Uri};
use lastorders_sim_mcp::rules::{self, Verdict};
use lastorders_sim_mcp::wire::Era;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

const REPLY: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-06-18"}}"#;
const STREAM: &str = "200 OK\r\ncontent-type: text/event-stream\r\n\r\n";

struct Script(UnboundedReceiver<DuplexStream>);

impl Script {
    /// Gives the request, and the connection still open.
    async fn respond(&mut self, response: &str) -> (String, DuplexStream) {
        let mut connection = self.0.recv().await.unwrap();
        let mut request = Vec::with_capacity(4096);
        connection.read_buf(&mut request).await.unwrap();
        connection
            .write_all(format!("HTTP/1.1 {response}").as_bytes())
            .await
            .unwrap();
        (String::from_utf8(request).unwrap(), connection)
    }
}

fn pair(era: Era) -> (Peer, Script) {
    let (accept, accepted) = unbounded_channel();
    let connect = move || {
        let (near, far) = duplex(4096);
        std::future::ready(
            accept
                .send(far)
                .map(|()| near)
                .map_err(|_| io::ErrorKind::ConnectionRefused.into()),
        )
    };
    (
        Peer::http(connect, Uri::from_static("http://localhost:1/mcp"), era),
        Script(accepted),
    )
}

async fn call_answered_by(response: &str) -> (Entry, Peer) {
    let (peer, mut server) = pair(Era::Legacy);
    let call = peer.send(peer.call_tool("t", json!({})));
    server.respond(response).await;
    (call.ended().await, peer)
}

#[tokio::test(start_paused = true)]
async fn a_call_is_judged_by_its_reply_and_not_its_status() {
    for (response, expected) in [
        (format!("200 OK\r\n\r\n{REPLY}"), Verdict::Pass),
        (
            format!("{STREAM}id: 1\ndata:\n\n: ping\n\ndata: {REPLY}\n\nretry: 5"),
            Verdict::Pass,
        ),
        (
            format!(
                "503 No\r\n\r\n{}",
                r#"{"jsonrpc":"2.0","id":1,"error":{"code":1}}"#
            ),
            Verdict::Pass,
        ),
        (STREAM.to_owned(), Verdict::Warn),
        ("503 No\r\n\r\nbusy".to_owned(), Verdict::Warn),
        ("nonsense\r\n\r\n".to_owned(), Verdict::Warn),
        (format!("{STREAM}data: {}", &REPLY[..20]), Verdict::Fail),
        (
            format!("200 OK\r\ncontent-length: 99\r\n\r\n{}", &REPLY[..20]),
            Verdict::Fail,
        ),
        (
            format!("{STREAM}data: {REPLY}\n\ndata: {REPLY}\n\n"),
            Verdict::Fail,
        ),
    ] {
        let (call, peer) = call_answered_by(&response).await;
        assert_eq!(
            rules::reply(&call)
                .and(rules::whole_replies(&peer.ledger()))
                .verdict,
            expected,
            "{response}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_session_rules_tell_each_status_apart() {
    use Verdict::*;
    for (response, deletion, racing, after) in [
        (format!("200 OK\r\n\r\n{REPLY}"), Pass, Pass, Fail),
        (STREAM.to_owned(), Pass, Warn, Fail),
        ("404 No\r\n\r\n".to_owned(), Warn, Pass, Pass),
        ("405 No\r\n\r\n".to_owned(), Skip, Fail, Fail),
        ("500 No\r\n\r\n".to_owned(), Warn, Fail, Fail),
        ("429 No\r\n\r\n".to_owned(), Skip, Skip, Skip),
        ("503 No\r\n\r\n".to_owned(), Skip, Skip, Skip),
    ] {
        let (entry, _) = call_answered_by(&response).await;
        let verdicts = [
            rules::deletion,
            rules::racing_deletion,
            rules::after_deletion,
        ]
        .map(|rule| rule(&entry).verdict);
        assert_eq!(verdicts, [deletion, racing, after], "{response}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_session_and_the_agreed_version_follow_the_handshake() {
    let (peer, mut server) = pair(Era::Legacy);
    assert!(peer.delete().is_none());
    let (opened, ()) = tokio::join!(peer.open(), async {
        server
            .respond(&format!("200 OK\r\nMcp-Session-Id: abc\r\n\r\n{REPLY}"))
            .await;
        server.respond("202 Accepted\r\n\r\n").await;
    });
    opened.unwrap();
    let stream = peer.open_stream().unwrap();
    let (get, _) = server.respond(&format!("{STREAM}retry: 1000\n\n")).await;
    assert_eq!(stream.ended().await.retry, Some(Duration::from_secs(1)));
    peer.delete().unwrap();
    let (delete, _) = server.respond("200 OK\r\n\r\n").await;
    for (request, start) in [(get, "GET /mcp "), (delete, "DELETE /mcp ")] {
        assert!(request.starts_with(start), "{request}");
        assert!(
            request.contains("mcp-session-id: abc")
                && request.contains("mcp-protocol-version: 2025-06-18"),
            "{request}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_modern_cancellation_closes_the_connection() {
    let (peer, mut server) = pair(Era::Modern);
    let call = peer.send(peer.call_tool("t", json!({})));
    let (request, mut connection) = server.respond(STREAM).await;
    assert!(request.contains("mcp-name: t"), "{request}");
    assert_eq!(call.begun().await.status, Some(200));
    peer.cancel(&call);
    assert_eq!(connection.read(&mut [0]).await.unwrap(), 0);
    assert_eq!(call.entry().fate(), Fate::Withdrawn);
    drop(server);
    assert_eq!(peer.open().await.unwrap_err().fate(), Fate::Undelivered);
}
