//! The tools that the official conformance suite calls by name.

use std::time::Duration;

use lastorders_mcp::{Context, List, RpcError, Server, Tool, ToolResult};
use serde_json::{Value, json};

type Outcome = Result<ToolResult, RpcError>;

pub(crate) fn add_to(server: Server) -> Server {
    let fixed = |result: ToolResult| move |_| std::future::ready(Ok(result.clone()));
    let greet = Tool::new("greet", "Greets by name").input_schema(one_field("name", "string"));
    let compute = Tool::new(
        "slow_compute",
        "Waits for some seconds, as a task if it can",
    )
    .input_schema(one_field("seconds", "number"));
    server
        .tool(
            Tool::new("test_simple_text", "Returns a line of text"),
            fixed(ToolResult::text("Some text.")),
        )
        .tool(
            Tool::new("test_logging_tool", "Returns without logging"),
            fixed(ToolResult::text("Nothing was logged.")),
        )
        .tool(
            Tool::new("test_error_handling", "Always fails"),
            fixed(ToolResult::error("It failed, as it always does.")),
        )
        .tool(
            Tool::new("test_tool_with_progress", "Reports three steps"),
            with_progress,
        )
        .tool(
            Tool::new("test_missing_capability", "Needs the client to sample"),
            sample,
        )
        .tool(
            Tool::new(
                "test_trigger_tool_change",
                "Announces a change to the tools",
            ),
            |context| async move {
                context.notifier().list_changed(List::Tools);
                Ok(ToolResult::text("Announced."))
            },
        )
        .tool(
            Tool::new("test_streaming_elicitation", "Asks two questions"),
            interview,
        )
        .tool(
            Tool::new(
                "test_input_required_result_multi_round",
                "Asks two questions",
            ),
            interview,
        )
        .tool(greet, |context| async move {
            Ok(ToolResult::text(format!(
                "Hello, {}!",
                context.arguments()["name"].as_str().unwrap_or("stranger")
            )))
        })
        .tool(compute, |context| context.task_or_inline(slow_compute))
        .tool(
            Tool::new("failing_job", "A task whose tool fails"),
            |context| async move {
                context.start_task(|_| async { Ok(ToolResult::error("The job failed.")) })
            },
        )
        .tool(
            Tool::new("protocol_error_job", "A task that ends in a protocol error"),
            |context| {
                context.task_or_inline(|_| async { Err(RpcError::internal("the job broke")) })
            },
        )
}

fn one_field(name: &str, kind: &str) -> Value {
    json!({ "type": "object", "properties": { name: { "type": kind } }, "required": [name] })
}

async fn with_progress(context: Context) -> Outcome {
    for done in [0.0, 50.0, 100.0] {
        context.progress(done, Some(100.0), None);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(ToolResult::text("Three steps were taken."))
}

async fn sample(context: Context) -> Outcome {
    let messages =
        json!([{ "role": "user", "content": { "type": "text", "text": "Say a word." } }]);
    let request = json!({ "method": "sampling/createMessage", "params": { "messages": messages, "maxTokens": 8 } });
    let answers = context
        .ask([("word".to_owned(), request)].into_iter().collect())
        .await?;
    Ok(ToolResult::text(answers["word"]["content"].to_string()))
}

async fn interview(context: Context) -> Outcome {
    let name = context
        .elicit("step1", "Who are you?", one_field("name", "string"))
        .await?;
    let color = context
        .elicit(
            "step2",
            "Which colour do you like?",
            one_field("color", "string"),
        )
        .await?;
    Ok(
        match (
            name["content"]["name"].as_str(),
            color["content"]["color"].as_str(),
        ) {
            (Some(name), Some(color)) => ToolResult::text(format!("{name} likes {color}.")),
            _ => ToolResult::error("A question went unanswered."),
        },
    )
}

async fn slow_compute(context: Context) -> Outcome {
    let seconds = context.arguments()["seconds"]
        .as_f64()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let Some(pause) = seconds else {
        return Ok(ToolResult::error("\"seconds\" must be a number, 0 or more"));
    };
    tokio::select! {
        () = tokio::time::sleep(pause) => Ok(ToolResult::text("Computed.")),
        reason = context.cancel_requested() => Err(reason.into()),
    }
}
