//! Connects to any MCP server, lists its tools, calls some of them and closes.
//!
//! ```text
//! cargo run -p lastorders-mcp --features http --example client -- --call 'greet={"name":"Ada"}' --url http://127.0.0.1:8000/mcp
//! ```

use std::error::Error;
use std::process::{Command, ExitCode};

use lastorders_mcp::{Client, ClientBuilder, Era, Event};
use serde_json::{Value, json};

const USAGE: &str = "usage: client [--era legacy|modern] [--call TOOL[=JSON] | --drop TOOL[=JSON]]... (--url URL | -- COMMAND...)
  --drop abandons the call at its first progress, which cancels it";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut builder =
        ClientBuilder::new("lastorders-example", env!("CARGO_PKG_VERSION")).with_tasks();
    let mut steps = Vec::new();
    let mut arguments = std::env::args().skip(1);
    let client = loop {
        let (flag, value) = arguments.next().zip(arguments.next()).ok_or(USAGE)?;
        match (flag.as_str(), value.as_str()) {
            ("--era", "legacy") => builder = builder.era(Era::Legacy),
            ("--era", "modern") => builder = builder.era(Era::Modern),
            ("--call" | "--drop", call) => {
                let (tool, text) = call.split_once('=').unwrap_or((call, "{}"));
                let parsed = serde_json::from_str(text)
                    .map_err(|error| format!("the arguments of {tool} are not JSON: {error}"))?;
                steps.push((flag == "--drop", tool.to_owned(), parsed));
            }
            ("--url", url) => break builder.connect_url(url).await?,
            ("--", program) => {
                let mut command = Command::new(program);
                command.args(arguments);
                break builder.connect_command(command).await?;
            }
            _ => return Err(USAGE.into()),
        }
    };
    let outcome = talk(&client, steps).await;
    client.close().await?;
    outcome
}

async fn talk(client: &Client, steps: Vec<(bool, String, Value)>) -> Result<(), Box<dyn Error>> {
    println!("era: {} ({})", client.era(), client.version());
    let names: Value = client
        .list_tools()
        .await?
        .iter()
        .map(|tool| tool["name"].clone())
        .collect();
    println!("tools: {names}");
    for (abandon, tool, arguments) in steps {
        if abandon {
            let mut call = client
                .start(
                    "tools/call",
                    json!({ "name": tool, "arguments": arguments }),
                )
                .await?;
            if let Event::Result(_) = call.next().await? {
                return Err(format!("{tool} finished without reporting progress").into());
            }
            println!("{tool}: dropped");
        } else {
            println!(
                "{tool}: {}",
                client.call_tool(&tool, arguments).await?["content"]
            );
        }
    }
    Ok(())
}
