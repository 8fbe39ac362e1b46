//! The example server of `lastorders-mcp`, over HTTP.

#[allow(dead_code, reason = "its `main` only passes on the arguments")]
#[path = "../../../../core/mcp/examples/server/main.rs"]
mod example;

use field_kit::{Fallible, lab};
use lastorders::Stop;
use serde_json::json;

async fn server(_: Stop) -> Result<(), String> {
    let arguments = ["--http", "8080"].map(String::from);
    example::run(arguments.into_iter())
        .await
        .map_err(|error| error.to_string())
}

async fn client() -> Fallible {
    let (http, mut session) = (reqwest::Client::new(), None);
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "field", "version": "1" } });
    let mut reply = String::new();
    for (id, (method, params)) in [
        ("initialize", hello),
        ("tools/call", json!({ "name": "slow" })),
    ]
    .into_iter()
    .enumerate()
    {
        let mut request = http
            .post("http://127.0.0.1:8080/mcp")
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .body(
                json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
                    .to_string(),
            );
        if let Some(session) = session.take() {
            request = request.header::<_, http::HeaderValue>("mcp-session-id", session);
        }
        let response = request.send().await?.error_for_status()?;
        session = response.headers().get("mcp-session-id").cloned();
        reply = response.text().await?;
    }
    if reply.contains("done") {
        Ok(())
    } else {
        Err(reply.into())
    }
}

#[test]
fn a_slow_call() {
    crate::repeat::clean_twice(lab(), server, client);
}
