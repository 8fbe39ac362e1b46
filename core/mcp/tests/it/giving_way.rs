//! Idle sessions and finished tasks give way before a client is refused, and nothing in use does.

use lastorders_mcp::wire::{Identity, Message, code};
use lastorders_mcp::{Era, Limits, Server, Tool, ToolResult};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kit::*;

/// Eight things of this size fit the part of `ROOM` that large things may fill.
const LARGE: usize = 100 << 10;
const ROOM: usize = 1 << 20;

fn cramped() -> Limits {
    let mut limits = Limits::default();
    limits.server_bytes = ROOM;
    limits
}

fn serving(limits: Limits) -> Server {
    let give = |_| async { Ok(ToolResult::text("x".repeat(LARGE))) };
    server(&Log::default())
        .limits(limits)
        .tool(Tool::new("give", ""), move |context| {
            context.task_or_inline(give)
        })
}

fn large_client() -> Identity {
    me().capability("experimental", json!({ "p": "x".repeat(LARGE) }))
}

/// A call that counts as twice `bytes`.
fn padded(bytes: usize) -> Message {
    me().call_tool(Era::Modern, 1, "wait", json!({ "p": "x".repeat(bytes) }))
}

/// Starts a task, lets it run for 1 ms, and gives its id.
async fn start(peer: &mut Lines, tool: &str, millis: u64) -> Value {
    let task = result(peer.ask(call(Era::Modern, 1, tool, millis)).await);
    sleep(ms(1)).await;
    task["taskId"].clone()
}

async fn about(peer: &mut Lines, method: &str, task: &Value) -> Message {
    let params = json!({ "taskId": task });
    peer.ask(me().request(Era::Modern, 2, method, params)).await
}

async fn is_known(peer: &mut Lines, task: &Value) -> bool {
    let reply = about(peer, "tasks/get", task).await;
    matches!(reply, Message::Reply { outcome: Ok(_), .. })
}

#[tokio::test(start_paused = true)]
async fn abandoned_sessions_give_up_their_bytes_largest_and_oldest_first() {
    let (running, port) = Port::open(serving(cramped()));
    let small = port.session().await;
    let streaming = port.session_of(large_client()).await;
    let _stream = port.on_session("GET", &streaming).await;
    let mut abandoned = Vec::new();
    for _ in 0..20 {
        sleep(ms(1)).await;
        abandoned.push(port.session_of(large_client()).await);
    }
    result(port.post(None, padded(2 * LARGE)).await.reply().await);

    let mut statuses = Vec::new();
    for session in &abandoned {
        statuses.push(ping(&port, session).await);
    }
    assert_eq!(statuses, [[404; 17].as_slice(), &[200; 3]].concat());
    assert_eq!(ping(&port, &small).await, 200);
    assert_eq!(ping(&port, &streaming).await, 200);
    assert!(running.stop().await.report.is_clean());
}

#[tokio::test(start_paused = true)]
async fn nothing_gives_way_to_a_request_that_would_be_refused_anyway() {
    let (_running, port) = Port::open(serving(cramped()));
    let idle = port.session_of(large_client()).await;
    let mut streams = Vec::new();
    for _ in 0..4 {
        let session = port.session_of(large_client()).await;
        streams.push(port.on_session("GET", &session).await);
    }
    assert_eq!(port.post(None, padded(3 * LARGE)).await.status().await, 503);
    assert_eq!(ping(&port, &idle).await, 200);
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_the_session_idle_longest_is_ended_with_its_runners() {
    let (log, mut limits) = (Log::default(), Limits::default());
    limits.sessions = 2;
    let (_running, port) = Port::open(server(&log).limits(limits));
    let [active, idle] = [port.session().await, port.session().await];
    let runner = port.post(Some(&idle), call(Era::Legacy, 1, "runner", 0));
    result(runner.await.reply().await);
    sleep(ms(1)).await;
    assert_eq!(ping(&port, &active).await, 200);

    let new = port.session().await;
    for (session, status) in [(idle, 404), (active, 200), (new, 200)] {
        assert_eq!(ping(&port, &session).await, status);
    }
    assert_eq!(log.take(), ["runner stopped"]);
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_of_finished_tasks_refuses_nobody() {
    let limits = Limits::default();
    let (_running, mut peer) = Lines::open(serving(limits), Era::Modern).await;
    let mut tasks = Vec::new();
    for _ in 0..=limits.tasks {
        tasks.push(start(&mut peer, "task", 0).await);
    }
    assert!(!is_known(&mut peer, &tasks[0]).await);
    assert!(is_known(&mut peer, &tasks[1]).await);
}

#[tokio::test(start_paused = true)]
async fn a_fetched_task_goes_first_and_a_handler_keeps_its_place_to_the_end() {
    let mut limits = Limits::default();
    limits.tasks = 2;
    let (_running, mut peer) = Lines::open(serving(limits), Era::Modern).await;
    let unfetched = start(&mut peer, "task", 0).await;
    let fetched = start(&mut peer, "task", 0).await;
    assert!(is_known(&mut peer, &fetched).await);
    let working = start(&mut peer, "task", 60_000).await;
    assert!(!is_known(&mut peer, &fetched).await);
    assert!(is_known(&mut peer, &unfetched).await);

    // Its handler takes 100 ms to clean up.
    let cancelled = start(&mut peer, "task", 60_000).await;
    result(about(&mut peer, "tasks/cancel", &cancelled).await);
    let refusal = peer.ask(call(Era::Modern, 1, "task", 0)).await;
    assert_eq!(error_code(refusal), code::BUSY);
    sleep(ms(101)).await;
    start(&mut peer, "task", 0).await;
    assert!(!is_known(&mut peer, &cancelled).await);
    assert!(is_known(&mut peer, &working).await);
}

#[tokio::test(start_paused = true)]
async fn results_give_up_their_bytes_to_new_results_and_to_requests() {
    let (_running, mut peer) = Lines::open(serving(cramped()), Era::Modern).await;
    let unfetched = start(&mut peer, "give", 0).await;
    let mut fetched = Vec::new();
    for _ in 0..20 {
        let task = start(&mut peer, "give", 0).await;
        let state = result(about(&mut peer, "tasks/get", &task).await);
        assert_eq!(text(&state["result"]).len(), LARGE);
        fetched.push(task);
    }
    result(peer.ask(padded(3 * LARGE)).await);
    assert!(!is_known(&mut peer, &fetched[18]).await);
    assert!(is_known(&mut peer, &fetched[19]).await);
    assert!(is_known(&mut peer, &unfetched).await);
}

#[tokio::test(start_paused = true)]
async fn small_sessions_that_fill_the_server_give_way_to_a_large_reply() {
    let (_running, port) = Port::open(serving(cramped()));
    for _ in 0..300 {
        let padding = json!({ "p": "x".repeat(4000) });
        port.session_of(me().capability("experimental", padding))
            .await;
    }
    let give = Identity::new("other", "1").call_tool(Era::Modern, 1, "give", Value::Null);
    let reply = port.post(None, give).await.reply().await;
    assert_eq!(text(&result(reply)).len(), LARGE);
}

#[tokio::test(start_paused = true)]
async fn a_session_does_not_give_way_to_its_own_request() {
    let (_running, port) = Port::open(serving(cramped()));
    let oldest = port.session_of(large_client()).await;
    sleep(ms(1)).await;
    for _ in 0..5 {
        port.session_of(large_client()).await;
    }
    let arguments = json!({ "p": "x".repeat(3 * LARGE) });
    let request = me().call_tool(Era::Legacy, 1, "wait", arguments);
    result(port.post(Some(&oldest), request).await.reply().await);
}
