use lastorders_mcp::lifetime::Outcome;
use lastorders_mcp::wire::{Id, Message, code, meta};
use lastorders_mcp::{Era, Limits, List, RpcError, Server, StopCause, Timing};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn eof_answers_what_fits_the_drain_and_cuts_off_the_rest() {
    for era in ERAS {
        let log = Log::default();
        let hook = log.clone();
        let (running, mut peer) = Lines::open(
            server(&log).on_shutdown(async move { hook.note("hook") }),
            era,
        )
        .await;
        for (id, tool, millis) in [(1, "wait", 900), (2, "wait", 5000), (3, "deaf", 0)] {
            peer.send(call(era, id, tool, millis)).await;
        }
        let began = Instant::now();
        let mut replies = peer.finish().await.into_iter();
        assert_eq!(text(&result(replies.next().unwrap())), "done");
        assert_eq!(
            replies.map(error_code).collect::<Vec<_>>(),
            [code::CUT_OFF; 2]
        );

        let stopped = running.task.await.unwrap();
        assert_eq!(began.elapsed(), Timing::STDIO.drain + Timing::STDIO.grace);
        assert_eq!(
            (stopped.cause, stopped.report.count(Outcome::Aborted)),
            (StopCause::InputClosed, 1)
        );
        assert_eq!(log.take(), ["Shutdown", "hook"]);
        assert_eq!(alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_worst_stop_fits_two_seconds() {
    let stuck = server(&Log::default())
        .on_shutdown(std::future::pending())
        .on_shutdown(std::future::pending());
    let (running, mut peer) = Lines::open(stuck, Era::Modern).await;
    peer.send(call(Era::Modern, 1, "large", 0)).await;
    peer.send(call(Era::Modern, 2, "deaf", 0)).await;
    sleep(ms(1)).await;
    let began = Instant::now();
    assert_eq!(running.stop().await.cause, StopCause::Requested);
    assert_eq!(began.elapsed(), Timing::STDIO.total());
    assert!(began.elapsed() < ms(2000));
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_admitted_or_registered_once_the_stop_has_begun() {
    let log = Log::default();
    let (running, mut peer) = Lines::open(server(&log), Era::Modern).await;
    peer.send(call(Era::Modern, 1, "runner", 500)).await;
    peer.send(call(Era::Modern, 2, "late task", 600)).await;
    sleep(ms(1)).await;
    running.stop.cancel();
    assert_eq!(error_code(peer.ask(me().discover(3)).await), code::STOPPING);
    assert_eq!(
        error_code(peer.ask(call(Era::Modern, 4, "wait", 0)).await),
        code::STOPPING
    );
    assert_eq!(
        peer.finish()
            .await
            .into_iter()
            .map(error_code)
            .collect::<Vec<_>>(),
        [code::CUT_OFF; 2]
    );
    assert!(running.stop().await.report.is_clean());
    assert_eq!((log.take().len(), alive_tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_client_is_never_timed_out() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Legacy).await;
    sleep(ms(30 * 86_400_000)).await;
    assert_eq!(
        result(peer.ask(Message::request(1, "ping", Value::Null)).await),
        json!({})
    );
}

#[tokio::test(start_paused = true)]
async fn a_closed_output_cancels_calls_with_no_drain() {
    let log = Log::default();
    let (mut requests, input) = tokio::io::duplex(PIPE_BYTES);
    let (output, _) = tokio::io::duplex(1);
    requests
        .write_all(&call(Era::Modern, 1, "wait", 5000).to_line())
        .await
        .unwrap();
    let later = async {
        sleep(ms(10)).await;
        requests
            .write_all(&me().discover(2).to_line())
            .await
            .unwrap();
    };
    let began = Instant::now();
    let (stopped, ()) = tokio::join!(
        server(&log).serve_split(input, output, std::future::pending()),
        later
    );
    assert_eq!(
        (stopped.cause, began.elapsed()),
        (StopCause::OutputClosed, ms(110))
    );
    assert_eq!(log.take(), ["Disconnect"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_silent_cleans_up_and_frees_its_place() {
    for era in ERAS {
        let (log, mut limits) = (Log::default(), Limits::default());
        limits.calls = 2;
        let (_running, mut peer) = Lines::open(server(&log).limits(limits), era).await;
        peer.send(call(era, 1, "wait", 5000)).await;
        peer.send(call(era, 2, "deaf", 0)).await;
        assert_eq!(
            error_code(peer.ask(call(era, 3, "wait", 0)).await),
            code::BUSY
        );
        for id in [1, 2, 99] {
            peer.send(Message::cancelled(id)).await;
        }
        sleep(Timing::STDIO.grace + ms(1)).await;
        assert_eq!(log.take(), ["Client"]);
        peer.send(call(era, 4, "wait", 10)).await;
        peer.send(call(era, 5, "wait", 20)).await;
        let rest = peer.finish().await;
        assert_eq!(
            rest.iter().map(Message::id).collect::<Vec<_>>(),
            [Some(&4.into()), Some(&5.into())]
        );
        rest.into_iter().for_each(|reply| drop(result(reply)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_withdraws_a_reply_that_is_still_queued() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Modern).await;
    for message in [
        call(Era::Modern, 1, "large", 0),
        call(Era::Modern, 2, "count", 0),
        Message::cancelled(2),
    ] {
        peer.send(message).await;
        sleep(ms(1)).await;
    }
    assert_eq!(
        peer.finish()
            .await
            .iter()
            .map(Message::id)
            .collect::<Vec<_>>(),
        [Some(&Id::from(1))]
    );
}

#[tokio::test(start_paused = true)]
async fn bad_input_gets_an_error_and_other_work_goes_on() {
    let mut limits = Limits::default();
    limits.message_bytes = 1000;
    let (_running, mut peer) =
        Lines::open(server(&Log::default()).limits(limits), Era::Modern).await;
    peer.send(call(Era::Modern, 1, "wait", 500)).await;
    let request = |method, params| me().request(Era::Modern, 2, method, params).to_line();
    let future_version =
        json!({ "_meta": { meta::VERSION: "2099-01-01", meta::CLIENT_CAPABILITIES: {} } });
    let cases = [
        (b"{\"torn\n".to_vec(), code::PARSE_ERROR),
        (b"\xff\xfe\n".to_vec(), code::PARSE_ERROR),
        (b"\r\n\n[]\r\n".to_vec(), code::INVALID_REQUEST),
        (
            [vec![b'x'; 3000], vec![b'\n']].concat(),
            code::INVALID_REQUEST,
        ),
        (
            call(Era::Modern, 1, "wait", 0).to_line(),
            code::INVALID_REQUEST,
        ),
        (me().discover(1).to_line(), code::INVALID_REQUEST),
        (
            call(Era::Legacy, 2, "wait", 0).to_line(),
            code::INVALID_PARAMS,
        ),
        (
            call(Era::Modern, 2, "absent", 0).to_line(),
            code::INVALID_PARAMS,
        ),
        (
            call(Era::Modern, 2, "panic", 0).to_line(),
            code::INTERNAL_ERROR,
        ),
        (
            request("tools/call", json!({ "name": "wait", "arguments": 4 })),
            code::INVALID_PARAMS,
        ),
        (request("ping", Value::Null), code::METHOD_NOT_FOUND),
        (
            Message::request(2, "initialize", Value::Null).to_line(),
            code::INVALID_PARAMS,
        ),
        (
            Message::request(2, "tools/list", json!({ "_meta": 4 })).to_line(),
            code::INVALID_PARAMS,
        ),
        (
            Message::request(2, "tools/list", future_version).to_line(),
            code::UNSUPPORTED_VERSION,
        ),
    ];
    for (bytes, code) in cases {
        peer.stream.write_all(&bytes).await.unwrap();
        assert_eq!(
            error_code(peer.next().await.unwrap()),
            code,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    peer.stream.write_all(b"{\"torn at the end").await.unwrap();
    let mut rest = peer.finish().await;
    assert_eq!(text(&result(rest.pop().unwrap())), "done");
    assert_eq!(
        rest.into_iter().map(error_code).collect::<Vec<_>>(),
        [code::PARSE_ERROR]
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_that_floods_without_reading_is_held_back_and_loses_nothing() {
    const FLOOD: usize = 20_000;
    let mut limits = Limits::default();
    limits.message_bytes = 1000;
    let (_running, stream) = serve(server(&Log::default()).limits(limits));
    let (mut replies, mut requests) = tokio::io::split(stream);
    let flood = tokio::spawn(async move {
        requests.write_all(&b"x\n".repeat(FLOOD)).await.unwrap();
        requests.shutdown().await.unwrap();
    });
    sleep(ms(60_000)).await;
    assert!(!flood.is_finished());
    let mut all = String::new();
    tokio::io::AsyncReadExt::read_to_string(&mut replies, &mut all)
        .await
        .unwrap();
    assert_eq!(all.lines().count(), FLOOD);
}

#[tokio::test(start_paused = true)]
async fn eof_is_seen_behind_a_flood_whose_replies_are_never_read() {
    let (running, mut stream) = serve(server(&Log::default()));
    let leave = async {
        stream.write_all(&b"x\n".repeat(20_000)).await.unwrap();
        stream.shutdown().await.unwrap();
        running.task.await.unwrap()
    };
    let stopped = tokio::time::timeout(ms(2000), leave).await.unwrap();
    assert_eq!(stopped.cause, StopCause::InputClosed);
}

#[tokio::test(start_paused = true)]
async fn progress_only_rises_and_only_if_asked_for() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Legacy).await;
    result(
        peer.ask(Message::request(
            1,
            "tools/call",
            json!({ "name": "count" }),
        ))
        .await,
    );
    peer.send(call(Era::Legacy, 2, "count", 0)).await;
    let steps: Vec<_> = peer
        .finish()
        .await
        .iter()
        .map(|message| message.params()["progress"].as_f64())
        .collect();
    assert_eq!(steps, [Some(1.0), Some(2.0), None]);
}

#[tokio::test(start_paused = true)]
async fn changes_reach_both_eras_and_a_subscription_ends_with_its_result() {
    let server = server(&Log::default());
    let notifier = server.notifier();
    let (running, mut peer) = Lines::open(server, Era::Legacy).await;
    assert_eq!(
        peer.ask(me().listen(7)).await.params()["notifications"],
        json!({ "toolsListChanged": true })
    );
    notifier.list_changed(List::Prompts);
    notifier.list_changed(List::Tools);
    let mut tags = Vec::new();
    for _ in 0..2 {
        let change = peer.next().await.unwrap();
        assert_eq!(change.method(), Some("notifications/tools/list_changed"));
        tags.push(change.params()["_meta"][meta::SUBSCRIPTION_ID].as_i64());
    }
    assert!(tags.contains(&None) && tags.contains(&Some(7)));
    let began = Instant::now();
    running.stop().await;
    assert_eq!(began.elapsed(), ms(0));
    assert_eq!(
        result(peer.next().await.unwrap())["_meta"][meta::SUBSCRIPTION_ID],
        7
    );
    let teardown = peer.next().await.unwrap();
    assert_eq!(teardown.method(), Some("notifications/cancelled"));
    assert_eq!(teardown.params()["requestId"], 7);
    assert_eq!(peer.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_its_client_cancels_ends_in_silence() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Modern).await;
    peer.ask(me().listen(7)).await;
    peer.send(Message::cancelled(7)).await;
    assert_eq!(peer.finish().await, []);
}

#[tokio::test(start_paused = true)]
async fn the_fallback_serves_other_methods_but_not_removed_ones() {
    let server = Server::new("s", "1").fallback(|context| async move {
        match context.method() {
            "scalar" => Ok(json!(4)),
            "unknown" => Err(RpcError::method_not_found("unknown")),
            method => Ok(json!({ "served": method })),
        }
    });
    let (_running, mut peer) = Lines::open(server, Era::Modern).await;
    let request = |method| me().request(Era::Modern, 1, method, Value::Null);
    let listed = result(peer.ask(request("tools/list")).await);
    assert_eq!(
        (&listed["served"], &listed["ttlMs"], &listed["resultType"]),
        (&json!("tools/list"), &json!(0), &json!("complete"))
    );
    assert_eq!(
        error_code(peer.ask(request("scalar")).await),
        code::INTERNAL_ERROR
    );
    for method in ["unknown", "logging/setLevel"] {
        assert_eq!(
            error_code(peer.ask(request(method)).await),
            code::METHOD_NOT_FOUND
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_server_cancels_its_work() {
    let log = Log::default();
    let (running, mut peer) = Lines::open(server(&log), Era::Modern).await;
    peer.send(call(Era::Modern, 1, "deaf", 0)).await;
    result(peer.ask(call(Era::Modern, 2, "runner", 0)).await);
    running.task.abort();
    sleep(Timing::STDIO.total()).await;
    assert_eq!(log.take(), ["runner stopped"]);
    assert_eq!(alive_tasks(), 0);
}
