use lastorders_mcp::wire::{Message, code, header};
use lastorders_mcp::{Era, HttpOptions, Limits, Timing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn the_listener_and_streams_end_at_once_and_calls_drain() {
    for era in ERAS {
        let log = Log::default();
        let (running, port) = Port::open(server(&log));
        let session = port.session_for(era).await;
        let stream = match &session {
            Some(session) => port.on_session("GET", session).await,
            None => port.post(None, me().listen(1)).await,
        };
        let quick = port
            .post(session.as_deref(), call(era, 2, "wait", 20_000))
            .await;
        let endless = port
            .post(session.as_deref(), call(era, 3, "wait", 900_000))
            .await;
        sleep(ms(1)).await;

        let began = Instant::now();
        running.stop.cancel();
        let stream = stream.whole().await;
        assert_eq!(began.elapsed(), ms(0));
        assert!(port.connect().is_err());
        match era {
            Era::Legacy => assert!(stream.body.ends_with("retry: 1000\n\n")),
            Era::Modern => assert_eq!(
                result(stream.messages().pop().unwrap())["resultType"],
                "complete"
            ),
        }
        assert_eq!(text(&result(quick.reply().await)), "done");
        assert_eq!(error_code(endless.reply().await), code::CUT_OFF);
        assert!(running.stop().await.report.is_clean());
        assert_eq!(
            (began.elapsed(), alive_tasks()),
            (Timing::HTTP.drain + ms(100), 0)
        );
        assert_eq!(log.take(), ["Shutdown"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_peer_holds_the_stop_past_its_deadline() {
    let whole = keep_alive_post(&call(Era::Modern, 1, "large", 0));
    let cases = [
        (0, ms(0)),
        (10, Timing::HTTP.flush),
        (whole.len() - 1, Timing::HTTP.flush),
        (whole.len(), Timing::HTTP.total()),
    ];
    for (sent, expected) in cases {
        let (running, port) = Port::open(server(&Log::default()));
        let mut silent = port.connect().unwrap();
        silent.write_all(&whole[..sent]).await.unwrap();
        sleep(ms(1)).await;
        let began = Instant::now();
        running.stop().await;
        assert_eq!(
            (began.elapsed(), alive_tasks()),
            (expected, 0),
            "after {sent} bytes"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_its_whole_reply_across_the_stop() {
    let (running, port) = Port::open(server(&Log::default()));
    let mut slow = port.connect().unwrap();
    slow.write_all(&keep_alive_post(&call(Era::Modern, 1, "large", 0)))
        .await
        .unwrap();
    sleep(ms(1)).await;
    running.stop.cancel();
    sleep(Timing::HTTP.drain).await;
    let mut all = String::new();
    slow.read_to_string(&mut all).await.unwrap();
    let reply = Message::parse(all.split_once("\r\n\r\n").unwrap().1.as_bytes()).unwrap();
    assert_eq!(text(&result(reply)).len(), 100 * PIPE_BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_request_completed_after_the_stop_is_refused() {
    let (running, port) = Port::open(server(&Log::default()));
    let whole = keep_alive_post(&call(Era::Modern, 1, "wait", 0));
    let mut late = port.connect().unwrap();
    late.write_all(&whole[..10]).await.unwrap();
    sleep(ms(1)).await;
    running.stop.cancel();
    sleep(ms(1)).await;
    late.write_all(&whole[10..]).await.unwrap();
    let mut all = String::new();
    late.read_to_string(&mut all).await.unwrap();
    assert!(
        all.starts_with("HTTP/1.1 503") && all.contains("stopping"),
        "{all}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_cancels_only_a_modern_call() {
    for (era, expected) in [(Era::Modern, &["Disconnect"][..]), (Era::Legacy, &[])] {
        let log = Log::default();
        let (_running, port) = Port::open(server(&log));
        let session = port.session_for(era).await;
        let pending = port
            .post(session.as_deref(), call(era, 1, "wait", 5000))
            .await;
        sleep(ms(1)).await;
        drop(pending);
        sleep(ms(1000)).await;
        assert_eq!(log.take(), expected);
        if let Some(session) = session {
            assert_eq!(
                port.post(Some(&session), Message::cancelled(1))
                    .await
                    .status()
                    .await,
                202
            );
            sleep(ms(1000)).await;
            assert_eq!(log.take(), ["Client"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_wrong_header_gets_its_status() {
    let options = HttpOptions::default()
        .allow_host("tools.test")
        .allow_origin("https://app.test");
    let (_running, port) = Port::serve(server(&Log::default()), options);
    let request = call(Era::Modern, 1, "wait", 0);
    let padding = "x".repeat(33 << 10);
    let cases = [
        ("cookie", &padding[..30 << 10], 200),
        ("cookie", &padding, 431),
        ("host", "[::1]:9", 200),
        ("host", "TOOLS.test:8", 200),
        ("host", "other.test", 403),
        ("host", "localhost.other.test", 403),
        ("host", "other.test@localhost", 403),
        ("origin", "http://127.0.0.1:3000", 200),
        ("origin", "https://app.test", 200),
        ("origin", "http://app.test", 403),
        ("origin", "http://localhost.other.test", 403),
        ("origin", "null", 403),
        ("origin", "http://löcalhost", 403),
        ("accept", "*/*", 200),
        ("accept", "application/json", 406),
        ("content-type", "Application/JSON; charset=utf-8", 200),
        ("content-type", "text/plain", 415),
        ("content-length", "999999999", 413),
        (header::NAME, "=?base64?d2FpdA==?=", 200),
        (header::NAME, "other", 400),
        (header::METHOD, "tools/list", 400),
        (header::PROTOCOL_VERSION, "2025-11-25", 400),
    ];
    for (name, value, status) in cases {
        let mut headers = header::for_post(&request, None, None);
        headers.retain(|(other, _)| *other != name);
        headers.push((name, value.to_owned()));
        let response = port
            .send("POST /mcp", headers, &request.to_string())
            .await
            .whole()
            .await;
        assert_eq!(
            response.status, status,
            "{name}: {value}: {}",
            response.body
        );
    }
    let json = || header::for_post(&request, None, None);
    assert_eq!(
        port.send("POST /other", json(), "{}").await.status().await,
        404
    );
    assert_eq!(
        port.send("PUT /mcp", json(), "{}").await.status().await,
        405
    );
    for (body, code) in [("{", code::PARSE_ERROR), ("[]", code::INVALID_REQUEST)] {
        let response = port.send("POST /mcp", json(), body).await.whole().await;
        assert_eq!(
            (response.status, error_code(response.messages().remove(0))),
            (400, code)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_body_can_be_sent_whole_and_its_refusal_read() {
    let mut limits = Limits::default();
    limits.message_bytes = 100;
    let (_running, port) = Port::open(server(&Log::default()).limits(limits));
    let headers = header::for_post(&me().discover(1), None, None);
    assert_eq!(
        port.send("POST /mcp", headers, &" ".repeat(300 * PIPE_BYTES))
            .await
            .status()
            .await,
        413
    );
}

#[tokio::test(start_paused = true)]
async fn connections_are_limited_and_silent_ones_give_way() {
    let mut limits = Limits::default();
    limits.connections = 1;
    let (_running, port) = Port::open(server(&Log::default()).limits(limits));
    let began = Instant::now();
    let (mut silent, mut extra) = (port.connect().unwrap(), port.connect().unwrap());
    assert_eq!(
        (extra.read(&mut [0]).await.unwrap(), began.elapsed()),
        (0, ms(0))
    );
    assert_eq!(
        (silent.read(&mut [0]).await.unwrap(), began.elapsed()),
        (0, limits.read_timeout)
    );
    assert_eq!(port.post(None, me().discover(1)).await.status().await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_modern_only_server_has_no_sessions() {
    let (_running, port) = Port::open(server(&Log::default()).only(Era::Modern));
    assert_eq!(
        error_code(port.post(None, me().initialize(1)).await.reply().await),
        code::UNSUPPORTED_VERSION
    );
    for method in ["GET", "DELETE"] {
        assert_eq!(port.on_session(method, "any").await.status().await, 405);
    }
}
