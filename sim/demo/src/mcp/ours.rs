//! A server on `lastorders-mcp`, with a tool for each kind of work that can be in hand at a stop.

use std::time::Duration;

use lastorders::{Promise, Sim};
use lastorders_mcp::{Context, HttpOptions, Limits, RpcError, Server, Tool, ToolResult};
use lastorders_sim_mcp::Suite;
use serde_json::json;
use tokio::time::sleep;

const SESSION_IDLE: Duration = Duration::from_secs(60);
/// How long a tool works before it registers something, which is the gap that a stop must hit.
pub(super) const PREPARATION: Duration = Duration::from_millis(50);
const CLEANUP: Duration = Duration::from_millis(20);

/// The tools of [`server`], with no transport yet.
pub fn tools() -> Suite {
    let more = ["wait", "timer", "ask", "stubborn"].into_iter();
    more.fold(Suite::new("slow", json!({})), |suite, tool| {
        suite.tool(tool, json!({}))
    })
    .session_idle(SESSION_IDLE)
}

/// Our core on both transports.
pub fn suite() -> Suite {
    tools()
        .stdio(|stdio, stop, sim| async move {
            server(&sim).serve(stdio, stop).await;
        })
        .http(|listener, stop, sim| async move {
            server(&sim)
                .serve_http(listener, HttpOptions::default(), stop)
                .await;
        })
}

/// It also asserts what the wire cannot show: that cleanup runs, and that no handler is dropped without being told.
pub fn server(sim: &Sim) -> Server {
    let mut limits = Limits::default();
    limits.session_idle = SESSION_IDLE;
    let (cleanup, sim) = (sim.promise("the server's cleanup runs"), sim.clone());
    Server::new("ours", "1")
        .limits(limits)
        .tool(
            Tool::new("slow", "Reports progress, and ends by itself"),
            slow,
        )
        .tool(
            Tool::new("wait", "Runs until it is cancelled, as a task if it can"),
            move |context| {
                let sim = sim.clone();
                async move {
                    sleep(PREPARATION).await;
                    context.task_or_inline(|context| wait(sim, context)).await
                }
            },
        )
        .tool(Tool::new("timer", "Leaves a runner behind"), timer)
        .tool(Tool::new("ask", "Asks for input"), ask)
        .tool(Tool::new("stubborn", "Ignores its cancellation"), |_| {
            std::future::pending()
        })
        .on_shutdown(async { cleanup.keep() })
}

async fn slow(context: Context) -> Result<ToolResult, RpcError> {
    for step in 0..3 {
        context.progress(step.into(), Some(3.0), None);
        tokio::select! {
            () = sleep(Duration::from_millis(200)) => {}
            reason = context.cancel_requested() => return Err(reason.into()),
        }
    }
    Ok(ToolResult::text("done"))
}

async fn wait(sim: Sim, context: Context) -> Result<ToolResult, RpcError> {
    let _witness = Witness(
        Some(sim.promise("a handler is told before it is dropped")),
        context.clone(),
    );
    let reason = context.cancel_requested().await;
    sleep(CLEANUP).await;
    context.progress(1.0, None, Some("too late to be sent"));
    sim.reached(format!("a handler cleans up: {reason}"));
    Err(reason.into())
}

/// Judges at the drop, since a handler that is stalled through its grace period never gets to look.
struct Witness(Option<Promise>, Context);

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(promise) = self.0.take_if(|_| self.1.cancel_requested().is_set()) {
            promise.keep();
        }
    }
}

async fn timer(context: Context) -> Result<ToolResult, RpcError> {
    sleep(PREPARATION).await;
    context.scope().spawn(|stop| async move {
        stop.await;
        sleep(CLEANUP).await;
    })?;
    Ok(ToolResult::text("started"))
}

async fn ask(context: Context) -> Result<ToolResult, RpcError> {
    sleep(PREPARATION).await;
    if context.client_capabilities().get("elicitation").is_some() {
        context
            .elicit(
                "name",
                "Who is there?",
                json!({ "type": "object", "properties": {} }),
            )
            .await?;
        sleep(PREPARATION).await;
    }
    Ok(ToolResult::text("thanks"))
}
