use lastorders_mcp::wire::{Identity, Message, code};
use lastorders_mcp::{Era, Limits, Server, Tool, ToolResult};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::kit::*;

fn word(word: &str) -> Value {
    json!({ "action": "accept", "content": { "word": word } })
}

fn retry(tool: &str, asked: &Value, responses: Value) -> Message {
    let params =
        json!({ "name": tool, "requestState": asked["requestState"], "inputResponses": responses });
    me().request(Era::Modern, 9, "tools/call", params)
}

fn about(task: &Value, method: &str, responses: Value) -> Message {
    me().request(
        Era::Modern,
        9,
        method,
        json!({ "taskId": task["taskId"], "inputResponses": responses }),
    )
}

#[tokio::test(start_paused = true)]
async fn a_round_is_single_use_bound_to_its_tool_and_asked_again_if_unanswered() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Modern).await;
    let first = result(peer.ask(call(Era::Modern, 1, "ask", 0)).await);
    assert_eq!(
        error_code(peer.ask(retry("wait", &first, json!({}))).await),
        code::INVALID_PARAMS
    );
    let again = result(
        peer.ask(retry("ask", &first, json!({ "other": word("x") })))
            .await,
    );
    assert_eq!(again["inputRequests"], first["inputRequests"]);
    assert_eq!(
        error_code(peer.ask(retry("ask", &first, json!({}))).await),
        code::INVALID_PARAMS
    );
    let second = result(
        peer.ask(retry("ask", &again, json!({ "word": word("a") })))
            .await,
    );
    assert_eq!(
        text(&result(
            peer.ask(retry("ask", &second, json!({ "word": word("b") })))
                .await
        )),
        r#"["a","b"]"#
    );
}

#[tokio::test(start_paused = true)]
async fn a_parked_handler_expires_and_does_not_hold_the_drain() {
    let log = Log::default();
    let (running, mut peer) = Lines::open(server(&log), Era::Modern).await;
    let asked = result(peer.ask(call(Era::Modern, 1, "ask", 0)).await);
    sleep(Limits::default().round_timeout + ms(1)).await;
    assert_eq!(
        error_code(peer.ask(retry("ask", &asked, json!({}))).await),
        code::INVALID_PARAMS
    );

    result(peer.ask(call(Era::Modern, 2, "ask", 0)).await);
    let began = Instant::now();
    assert!(running.stop().await.report.is_clean());
    assert_eq!((began.elapsed(), alive_tasks()), (ms(0), 0));
    assert_eq!(log.take(), ["Some(Expired)", "Some(Shutdown)"]);
}

#[tokio::test(start_paused = true)]
async fn undeclared_capabilities_are_not_used() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Legacy).await;
    let plain = |tool| Identity::new("plain", "1").call_tool(Era::Modern, 1, tool, json!({}));
    for tool in ["ask", "late task"] {
        assert_eq!(
            error_code(peer.ask(plain(tool)).await),
            code::MISSING_CAPABILITY
        );
        assert_eq!(
            error_code(peer.ask(call(Era::Legacy, 1, tool, 0)).await),
            code::INVALID_REQUEST
        );
    }
    assert_eq!(text(&result(peer.ask(plain("task")).await)), "done");
}

#[tokio::test(start_paused = true)]
async fn a_task_is_cancelled_by_its_client_its_age_or_the_stop() {
    let (log, mut limits) = (Log::default(), Limits::default());
    limits.tasks = 2;
    let (running, mut peer) = Lines::open(server(&log).limits(limits), Era::Modern).await;
    let start = || call(Era::Modern, 1, "task", u32::MAX.into());
    let (cancelled, aged) = (
        result(peer.ask(start()).await),
        result(peer.ask(start()).await),
    );
    assert_eq!(error_code(peer.ask(start()).await), code::BUSY);

    result(
        peer.ask(about(&cancelled, "tasks/cancel", Value::Null))
            .await,
    );
    sleep(ms(1000)).await;
    assert_eq!(
        result(peer.ask(about(&cancelled, "tasks/get", Value::Null)).await)["status"],
        "cancelled"
    );
    sleep(limits.task_ttl).await;
    assert_eq!(
        error_code(peer.ask(about(&aged, "tasks/get", Value::Null)).await),
        code::INVALID_PARAMS
    );

    assert_eq!(result(peer.ask(start()).await)["resultType"], "task");
    sleep(ms(1)).await;
    assert!(running.stop().await.report.is_clean());
    assert_eq!(log.take(), ["Client", "Expired", "Shutdown"]);
    assert_eq!(alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_task_never_reuses_a_key_and_ignores_a_stale_one() {
    let (_running, mut peer) = Lines::open(server(&Log::default()), Era::Modern).await;
    let task = result(peer.ask(call(Era::Modern, 1, "asking task", 0)).await);
    for (key, answer) in [("word", "a"), ("word", "stale"), ("word#2", "b")] {
        sleep(ms(1)).await;
        assert_eq!(
            result(peer.ask(about(&task, "tasks/get", Value::Null)).await)["status"],
            "input_required"
        );
        result(
            peer.ask(about(&task, "tasks/update", json!({ key: word(answer) })))
                .await,
        );
    }
    sleep(ms(1)).await;
    assert_eq!(
        text(&result(peer.ask(about(&task, "tasks/get", Value::Null)).await)["result"]),
        r#"["a","b"]"#
    );
}

#[tokio::test(start_paused = true)]
async fn only_declared_modes_and_features_are_asked_for() {
    let relay = Server::new("s", "1").tool(Tool::new("relay", ""), |context| async move {
        let requests = [("key".to_owned(), context.arguments().clone())];
        context.ask(requests.into_iter().collect()).await?;
        Ok(ToolResult::text("answered"))
    });
    let (_running, mut peer) = Lines::open(relay, Era::Modern).await;
    let elicitation = ("elicitation", "elicitation/create");
    let sampling = ("sampling", "sampling/createMessage");
    let only = |feature: &str| json!({ feature: {} });
    let cases = [
        (elicitation, json!({}), json!({ "mode": "form" }), None),
        (
            elicitation,
            json!({}),
            json!({ "mode": "url" }),
            Some("url"),
        ),
        (
            elicitation,
            only("form"),
            json!({ "mode": "url" }),
            Some("url"),
        ),
        (elicitation, only("url"), json!({ "mode": "url" }), None),
        (elicitation, only("url"), json!({}), Some("form")),
        (
            elicitation,
            json!({ "form": {}, "url": {} }),
            json!({}),
            None,
        ),
        (
            sampling,
            json!({}),
            json!({ "includeContext": "none" }),
            None,
        ),
        (sampling, json!({}), json!({ "tools": [] }), Some("tools")),
        (
            sampling,
            only("context"),
            json!({ "toolChoice": {} }),
            Some("tools"),
        ),
        (sampling, only("tools"), json!({ "tools": [] }), None),
        (
            sampling,
            only("tools"),
            json!({ "includeContext": "thisServer" }),
            Some("context"),
        ),
    ];
    for ((capability, method), declared, params, missing) in cases {
        let client = Identity::new("c", "1").capability(capability, declared);
        let input = json!({ "method": method, "params": params });
        let reply = peer
            .ask(client.call_tool(Era::Modern, 1, "relay", input.clone()))
            .await;
        match missing {
            None => assert_eq!(result(reply)["inputRequests"]["key"], input),
            Some(feature) => assert_eq!(
                error(reply).data.unwrap()["requiredCapabilities"],
                json!({ capability: only(feature) })
            ),
        }
    }
}
