//! Seeded damage to valid traffic. `PROPTEST_CASES` makes the search longer, and `PROPTEST_RNG_SEED` moves it.

use std::cell::Cell;
use std::sync::Once;

use lastorders_mcp::wire::{LineDecoder, Message};
use lastorders_mcp::{Era, Limits, Server};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::kit::*;

const MESSAGE_BYTES: usize = 2000;
const SPLINTERS: &[&[u8]] = &[
    b"\n",
    b"\r\n",
    b"\r\n\r\n",
    b" ",
    b"\"",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\\ud800",
    b"\\u0069",
    b"1e999",
    b"-",
    b"null",
    b"99999999999999999999",
    b"\"id\":2,",
    b"\"result\":1,",
    b"\"params\":[],",
    b"transfer-encoding: chunked\r\n",
    b"content-length: 1\r\n",
    b"expect: 100-continue\r\n",
    b"mcp-session-id: x\r\n",
];

thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });

/// Runs a case on this thread. tokio catches a task's panic, so the hook counts them.
fn without_a_panic(case: impl Future<Output = ()>) {
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            print(panic);
        }));
    });
    PANICS.set(0);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        tokio::time::timeout(ms(600_000), case)
            .await
            .expect("a hang")
    });
    assert_eq!((PANICS.get(), runtime.metrics().num_alive_tasks()), (0, 0));
}

fn subject() -> Server {
    let mut limits = Limits::default();
    limits.message_bytes = MESSAGE_BYTES;
    server(&Log::default()).limits(limits)
}

/// A valid message, perhaps with one parameter of the wrong type.
fn message() -> impl Strategy<Value = Message> {
    let modern = |method, params| me().request(Era::Modern, 1, method, params);
    let valid = vec![
        me().initialize(1),
        me().discover("d"),
        me().listen(2),
        call(Era::Modern, 3, "count", 0),
        call(Era::Modern, 4, "ask", 0),
        call(Era::Legacy, 5, "wait", 5),
        call(Era::Modern, 6, "task", 5),
        modern(
            "tasks/update",
            json!({ "taskId": "t", "inputResponses": {} }),
        ),
        modern("tools/call", json!({ "name": "ask", "requestState": "s" })),
        Message::initialized(),
        Message::reply(1, Ok(json!({}))),
    ];
    let keys = vec![
        "_meta",
        "arguments",
        "capabilities",
        "inputResponses",
        "name",
        "notifications",
        "requestState",
    ];
    let odd = vec![
        json!(null),
        json!(-1.5),
        json!("é"),
        json!([[]]),
        json!({ "progressToken": {} }),
        json!("x".repeat(MESSAGE_BYTES)),
    ];
    (select(valid), prop::option::of((select(keys), select(odd)))).prop_map(
        |(mut message, swap)| {
            if let (Message::Request { params, .. }, Some((key, value))) = (&mut message, swap) {
                params[key] = value;
            }
            message
        },
    )
}

/// Each edit replaces a few bytes with a splinter.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), 0..4usize, select(SPLINTERS)), 0..3);
    (valid, edits).prop_map(|(mut bytes, edits)| {
        for (at, length, splinter) in edits {
            let start = at.index(bytes.len());
            bytes.splice(
                start..bytes.len().min(start + length),
                splinter.iter().copied(),
            );
        }
        bytes
    })
}

fn config() -> Config {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

proptest! {
    #![proptest_config(config())]

    /// The server reads only an outline of each line, and must judge it as the whole parse does.
    #[test]
    fn each_line_on_stdio_gets_the_reply_that_it_is_due(
        lines in vec(damaged(message().prop_map(|it| it.to_line())), 1..8),
        cut in 1..500usize,
    ) {
        let input = [lines.concat(), b"\n".to_vec()].concat();
        let mut oracle = LineDecoder::new(MESSAGE_BYTES);
        oracle.push(&input);
        without_a_panic(async {
            let (running, stream) = serve(subject());
            let mut peer = Lines::new(stream);
            for chunk in input.chunks(cut) {
                peer.stream.write_all(chunk).await.unwrap();
            }
            let mut replies = peer.finish().await;
            replies.retain(|message| message.method().is_none());
            let lines: Vec<_> = std::iter::from_fn(|| oracle.next_message()).collect();
            for invalid in lines.iter().filter_map(|line| line.clone().err()) {
                let due = invalid.into_reply();
                let found = replies.iter().position(|reply| *reply == due);
                replies.remove(found.unwrap_or_else(|| panic!("{due} is not among {replies:?}")));
            }
            let requests = lines.iter().flatten().filter(|it| matches!(it, Message::Request { .. }));
            let mut ids = [Vec::from_iter(requests.map(Message::id)), replies.iter().map(Message::id).collect()];
            ids.iter_mut().for_each(|ids| ids.sort());
            assert_eq!(ids[0], ids[1]);
            assert!(running.stop().await.report.is_clean());
        });
    }

    #[test]
    fn no_http_request_harms_the_endpoint(
        requests in vec(damaged(message().prop_map(|it| keep_alive_post(&it))), 1..4),
        method in select(vec!["POST", "POST", "POST", "GET", "DELETE"]),
        in_session: bool,
    ) {
        without_a_panic(async {
            let (running, port) = Port::open(subject());
            let session = if in_session { format!("mcp-session-id: {}\r\n", port.session().await) } else { String::new() };
            for request in requests {
                let request = match request.strip_prefix(b"POST /mcp HTTP/1.1\r\n") {
                    Some(rest) => [format!("{method} /mcp HTTP/1.1\r\n{session}").as_bytes(), rest].concat(),
                    None => request,
                };
                let (mut stream, mut response) = (port.connect().unwrap(), Vec::new());
                // A bad head is refused before the rest has been written.
                let _ = stream.write_all(&request).await;
                tokio::time::sleep(ms(10)).await;
                stream.shutdown().await.unwrap();
                stream.read_to_end(&mut response).await.unwrap();
                let response = String::from_utf8_lossy(&response);
                let head_is_whole = request.windows(4).any(|bytes| bytes == b"\r\n\r\n");
                let is_answered = matches!(response.get(..10), Some("HTTP/1.1 1" | "HTTP/1.1 2" | "HTTP/1.1 4"));
                assert!(is_answered || (response.is_empty() && !head_is_whole), "{response:?} for {}", request.escape_ascii());
            }
            let client = port.client(builder()).await.unwrap();
            assert_eq!(text(&client.call_tool("wait", Value::Null).await.unwrap()), "done");
            client.close().await.unwrap();
            assert!(running.stop().await.report.is_clean());
        });
    }
}
