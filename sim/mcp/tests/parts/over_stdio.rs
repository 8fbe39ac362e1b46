use std::time::Duration;

use lastorders_sim_mcp::ledger::{Fate, Fault};
use lastorders_sim_mcp::peer::Peer;
use lastorders_sim_mcp::rules::{self, Verdict};
use lastorders_sim_mcp::wire::{Era, Message, RpcError, code};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Script(BufReader<DuplexStream>);

impl Script {
    async fn hear(&mut self) -> Option<Message> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        Message::parse(line.as_bytes()).ok()
    }

    async fn say(&mut self, message: Message) {
        self.0.write_all(&message.to_line()).await.unwrap();
    }
}

fn pair(era: Era) -> (Peer, Script) {
    let (near, far) = duplex(4096);
    (Peer::over(near, era), Script(BufReader::new(far)))
}

fn result() -> Message {
    Message::reply(1, Ok(json!({})))
}

#[tokio::test(start_paused = true)]
async fn the_handshake_and_a_ping_are_completed_before_eof() {
    let (peer, mut server) = pair(Era::Legacy);
    let (opened, ()) = tokio::join!(peer.open(), async {
        assert_eq!(server.hear().await.unwrap().method(), Some("initialize"));
        server.say(Message::request("p", "ping", Value::Null)).await;
        assert_eq!(
            server.hear().await,
            Some(Message::reply("p", Ok(json!({}))))
        );
        server.say(result()).await;
    });
    opened.unwrap();
    peer.close_input();
    assert_eq!(server.hear().await, Some(Message::initialized()));
    assert_eq!(server.hear().await, None);
    assert_eq!(
        peer.send(peer.request("ping", Value::Null))
            .settled()
            .await
            .fate(),
        Fate::Undelivered
    );
}

#[tokio::test(start_paused = true)]
async fn lost_duplicate_and_torn_replies_are_told_from_whole_ones() {
    let whole = result().to_line();
    let error = Message::reply(1, Err(RpcError::internal("cut off"))).to_line();
    for (output, expected) in [
        (whole.clone(), Verdict::Pass),
        (error, Verdict::Pass),
        (
            [b"banner\xff\r\n\n", &whole[..], b"bye"].concat(),
            Verdict::Pass,
        ),
        (Vec::new(), Verdict::Warn),
        (whole.repeat(2), Verdict::Fail),
        (whole[..20].to_vec(), Verdict::Fail),
    ] {
        let (peer, mut server) = pair(Era::Modern);
        let call = peer.send(peer.call_tool("t", json!({})));
        server.hear().await;
        server.0.write_all(&output).await.unwrap();
        drop(server);
        let ruling = rules::reply(&call.ended().await).and(rules::whole_replies(&peer.ledger()));
        assert_eq!(ruling.verdict, expected, "{ruling}");
        assert_eq!(
            peer.ledger().lost().count(),
            usize::from(output.len() <= 20)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_follows_a_cancellation_counts_against_it() {
    let progress = |token| {
        Message::notification(
            "notifications/progress",
            json!({ "progressToken": token, "progress": 1 }),
        )
    };
    for (era, delay, message, expected) in [
        (Era::Modern, SECOND * 2, result(), Verdict::Fail),
        (Era::Legacy, SECOND * 2, result(), Verdict::Warn),
        (Era::Modern, SECOND * 2, progress(1), Verdict::Fail),
        (Era::Modern, SECOND * 2, progress(2), Verdict::Pass),
        (Era::Modern, SECOND / 2, progress(1), Verdict::Pass),
        (Era::Modern, SECOND / 2, result(), Verdict::Skip),
    ] {
        let (peer, mut server) = pair(era);
        let call = peer.send(peer.call_tool("t", json!({})));
        peer.cancel(&call);
        server.hear().await;
        assert_eq!(server.hear().await, Some(Message::cancelled(1)));
        sleep(delay).await;
        server.say(message).await;
        drop(server);
        assert_eq!(
            rules::cancellation(&call.ended().await, era, SECOND).verdict,
            expected
        );
        assert_eq!(peer.ledger().lost().count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_ends_the_reading() {
    let notification = Message::notification("n", Value::Null).to_line();
    for (chunk, limit) in [
        (b"y\n".to_vec(), "10000 lines"),
        (vec![b'x'; 4096], "16 MiB"),
        (notification, "100000 messages"),
    ] {
        let (peer, mut server) = pair(Era::Legacy);
        tokio::spawn(async move { while server.0.write_all(&chunk).await.is_ok() {} });
        peer.open().await.unwrap_err();
        assert!(peer.ledger().flood().unwrap().contains(limit));
        assert!(peer.ledger().faults().len() <= 16);
    }
}

#[tokio::test(start_paused = true)]
async fn reading_can_be_paused_or_closed() {
    let ((output, mut stdout), (input, _stdin)) = (duplex(4096), duplex(4096));
    let peer = Peer::stdio(output, input, Era::Legacy);
    sleep(SECOND).await;
    peer.pause_reading(true);
    stdout.write_all(&result().to_line()).await.unwrap();
    sleep(SECOND).await;
    assert_eq!(peer.ledger().faults(), []);
    peer.pause_reading(false);
    sleep(SECOND).await;
    assert_eq!(peer.ledger().faults(), [Fault::Unasked(1.into())]);
    peer.close_output().await;
    stdout.write_all(b"\n").await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_late_fallback_must_leave_the_client_a_way_on() {
    let error = |code| Some(Err(RpcError::new(code, "no")));
    for (outcome, speaks_legacy, expected) in [
        (Some(Ok(json!({}))), true, Verdict::Pass),
        (error(code::UNSUPPORTED_VERSION), true, Verdict::Pass),
        (error(code::INVALID_REQUEST), true, Verdict::Warn),
        (error(code::METHOD_NOT_FOUND), false, Verdict::Pass),
        (None, false, Verdict::Warn),
    ] {
        let (peer, mut server) = pair(Era::Legacy);
        let initialize = peer.send(peer.greeting(Era::Legacy));
        if let Some(outcome) = outcome {
            server.say(Message::reply(1, outcome)).await;
        }
        sleep(SECOND).await;
        assert_eq!(
            rules::late_fallback(&initialize.entry(), speaks_legacy).verdict,
            expected
        );
    }
}
