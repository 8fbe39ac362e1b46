//! An MCP server that stops cleanly, with tools that try to keep it from doing so.
//!
//! ```text
//! cargo run -p lastorders-mcp --features http --example server -- [--http ADDRESS] [--cleanup-file PATH]
//! ```

mod fixtures;

use std::error::Error;
use std::io::Write;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use lastorders_mcp::{Context, RpcError, Server, Stopped, Tool, ToolResult};
use serde::Deserialize;
use serde_json::json;

const USAGE: &str = "usage: server [--http PORT|IP:PORT] [--cleanup-file PATH]";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(std::env::args().skip(1)).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(error);
            ExitCode::from(2)
        }
    }
}

pub(crate) async fn run(mut arguments: impl Iterator<Item = String>) -> Result<(), Box<dyn Error>> {
    let mut server = fixtures::add_to(
        Server::new("lastorders-example", env!("CARGO_PKG_VERSION"))
            .tool(Tool::new("slow", "Takes 2 s, unless it is cancelled"), slow)
            .tool(
                Tool::new("timer", "Starts a timer that ticks until shutdown"),
                timer,
            )
            .tool(
                Tool::new("spawn", "Starts a child process that runs until shutdown"),
                spawn,
            )
            .typed_tool(
                Tool::new("add", "Adds two integers").input_schema(Sum::schema()),
                add,
            ),
    );
    let mut address = None;
    while let Some(flag) = arguments.next() {
        match (flag.as_str(), arguments.next()) {
            ("--http", Some(value)) => address = Some(value),
            ("--cleanup-file", Some(path)) => {
                server = server.on_shutdown(async move { note_cleanup(&path) })
            }
            // What `spawn` runs, so that it needs no other program.
            ("--idle", None) => std::future::pending().await,
            _ => return Err(USAGE.into()),
        }
    }
    let stopped = match address {
        Some(address) => serve_http(server, &address).await?,
        None => server.serve_stdio().await?,
    };
    if !stopped.report.is_clean() {
        log(stopped.report);
    }
    Ok(())
}

#[cfg(feature = "http")]
async fn serve_http(server: Server, address: &str) -> Result<Stopped, Box<dyn Error>> {
    let stop = lastorders_mcp::stop_signal()?;
    let listener = match address.parse() {
        Ok(port) => lastorders_mcp::bind_loopback(port).await,
        Err(_) => tokio::net::TcpListener::bind(address).await,
    };
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    log(format_args!(
        "listening on http://{}/mcp",
        listener.local_addr()?
    ));
    Ok(server
        .serve_http(listener, lastorders_mcp::HttpOptions::default(), stop)
        .await)
}

#[cfg(not(feature = "http"))]
async fn serve_http(_: Server, _: &str) -> Result<Stopped, Box<dyn Error>> {
    Err("--http needs a build with --features http".into())
}

#[derive(Deserialize)]
struct Sum {
    a: i64,
    b: i64,
}

impl Sum {
    fn schema() -> serde_json::Value {
        let integer = json!({ "type": "integer" });
        json!({ "type": "object", "properties": { "a": integer, "b": integer }, "required": ["a", "b"] })
    }
}

async fn add(_: Context, Sum { a, b }: Sum) -> Result<ToolResult, RpcError> {
    Ok(ToolResult::text(
        (i128::from(a) + i128::from(b)).to_string(),
    ))
}

async fn slow(context: Context) -> Result<ToolResult, RpcError> {
    for step in 0..10 {
        context.progress(step.into(), Some(10.0), None);
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(200)) => {}
            reason = context.cancel_requested() => return Err(reason.into()),
        }
    }
    Ok(ToolResult::text("done"))
}

async fn timer(context: Context) -> Result<ToolResult, RpcError> {
    context.server_scope().spawn(|mut stop| async move {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                _ = &mut stop => return,
            }
        }
    })?;
    Ok(ToolResult::text("started a timer"))
}

async fn spawn(context: Context) -> Result<ToolResult, RpcError> {
    let start = || {
        tokio::process::Command::new(std::env::current_exe()?)
            .arg("--idle")
            // A child that shared these would take the client's input, and hide the server's exit from it.
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            // In case the runner is refused, or aborted.
            .kill_on_drop(true)
            .spawn()
    };
    let mut child =
        start().map_err(|error| RpcError::internal(format!("cannot start a child: {error}")))?;
    let id = child.id().unwrap_or_default();
    context.server_scope().spawn(|stop| async move {
        stop.await;
        // This also waits for its exit.
        let _ = child.kill().await;
    })?;
    Ok(ToolResult::text(format!("started process {id}")))
}

fn note_cleanup(path: &str) {
    let file = std::fs::OpenOptions::new()
        .create(true)
        .append(true)
        .open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(b"cleaned up\n")) {
        log(format_args!("cannot write {path}: {error}"));
    }
}

/// `eprintln!` panics if the client has closed stderr too.
fn log(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
