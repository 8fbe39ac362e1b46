//! What a handler is given of its request.

use lastorders_mcp::wire::{Message, code};
use lastorders_mcp::{Era, Server, Tool, ToolResult};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kit::*;

#[derive(Debug, Deserialize)]
struct Sum {
    a: i64,
    #[serde(default)]
    more: Vec<u8>,
}

fn typed(log: &Log) -> Server {
    let log = log.clone();
    Server::new("s", "1").typed_tool(Tool::new("add", ""), move |_, sum: Sum| {
        log.note("called");
        let total = sum.more.into_iter().map(i64::from).sum::<i64>() + sum.a;
        async move { Ok(ToolResult::text(total.to_string())) }
    })
}

#[tokio::test(start_paused = true)]
async fn arguments_that_do_not_fit_are_named_and_never_reach_the_handler() {
    for era in ERAS {
        let log = Log::default();
        let (_running, mut peer) = Lines::open(typed(&log), era).await;
        let cases = [
            (
                json!({ "a": "x" }),
                r#"a: invalid type: string "x", expected i64"#,
            ),
            (
                json!({ "a": 1, "more": [1, 300] }),
                "more[1]: invalid value: integer `300`, expected u8",
            ),
            (Value::Null, "missing field `a`"),
        ];
        for (arguments, cause) in cases {
            let refusal = result(peer.ask(me().call_tool(era, 1, "add", arguments)).await);
            assert_eq!(refusal["isError"], true);
            assert_eq!(text(&refusal), format!("invalid arguments: {cause}"));
        }
        let fitting = me().call_tool(era, 1, "add", json!({ "a": 1, "more": [2, 3] }));
        assert_eq!(text(&result(peer.ask(fitting).await)), "6");
        assert_eq!(log.take(), ["called"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_oldest_revision_gets_a_protocol_error_for_them() {
    let (_running, mut peer) = Lines::open(typed(&Log::default()), Era::Modern).await;
    let oldest = json!({ "protocolVersion": "2025-06-18", "capabilities": {} });
    result(peer.ask(Message::request(0, "initialize", oldest)).await);
    let wrong = me().call_tool(Era::Legacy, 1, "add", json!({ "a": "x" }));
    assert_eq!(error_code(peer.ask(wrong).await), code::INVALID_PARAMS);
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_the_parts_that_the_core_does_not_read() {
    let settings = json!({ "deep": [{ "er": "é" }] });
    let client = me().capability("experimental", settings.clone());
    for era in ERAS {
        let server = Server::new("s", "1").fallback(|context| async move {
            Ok(json!({ "params": context.params(), "capabilities": context.client_capabilities() }))
        });
        let (_running, mut peer) = Lines::open(server, Era::Modern).await;
        result(peer.ask(client.initialize(0)).await);
        let request = client.request(era, 1, "any", json!({ "other": settings, "name": [1] }));
        let seen = result(peer.ask(request.clone()).await);
        assert_eq!(&seen["params"], request.params());
        assert_eq!(seen["capabilities"]["experimental"], settings);
    }
}
