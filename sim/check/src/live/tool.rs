//! The tool named by `--call`, which is the only one that is ever called.

use std::collections::HashSet;
use std::time::Duration;

use lastorders_format::hash::hash;
use lastorders_sim_mcp::ledger::Fate;
use lastorders_sim_mcp::peer::Exchange;
use lastorders_sim_mcp::wire::{Message, code};
use serde_json::{Value, json};

use super::server::Server;
use crate::error::Error;
use crate::options::Call;
use crate::text::{excerpt, seconds};

const MOST_TOOL_PAGES: usize = 1000;
/// A call that ends sooner cannot be caught in flight.
const QUICK: Duration = Duration::from_millis(50);

/// The named tool, as it behaved when left alone.
pub(super) struct Tool {
    call: Call,
    /// In the server's own time. For a tool that never finished, it is how long it was given.
    pub(super) takes: Duration,
    pub(super) finishes: bool,
    pub(super) gives_result: bool,
}

impl Tool {
    pub(super) fn message(&self, server: &Server) -> Message {
        server
            .peer
            .call_tool(&self.call.name, self.call.arguments.clone())
    }

    pub(super) fn is_quick(&self) -> bool {
        self.takes < QUICK
    }

    /// Calls it, and returns early in the call. `None` means that it has been answered all the same.
    pub(super) async fn start(&self, server: &Server<'_>) -> Result<Option<Exchange>, Error> {
        let call = server.peer.send(self.message(server));
        server
            .pause((self.takes / 4).min(Duration::from_millis(250)))
            .await?;
        match call.entry().fate() {
            Fate::Pending if !server.has_exited() => Ok(Some(call)),
            _ => server.answer(&call).await.map(|_| None),
        }
    }

    /// Calls it to the end.
    pub(super) async fn finish(&self, server: &Server<'_>) -> Result<(), Error> {
        server
            .answer(&server.peer.send(self.message(server)))
            .await?;
        server.settle().await
    }
}

/// A server that will not list its tools is left to refuse the call.
pub(super) async fn ensure_listed(server: &Server<'_>, name: &str) -> Result<(), Error> {
    const SHOWN: usize = 30;
    let (mut names, mut params) = (Vec::new(), Value::Null);
    let mut pages = HashSet::new();
    for _ in 0..MOST_TOOL_PAGES {
        let entry = server
            .answer(&server.peer.send(server.peer.request("tools/list", params)))
            .await?;
        let Some(Ok(page)) = entry.outcome() else {
            return Ok(());
        };
        let Some(tools) = page["tools"].as_array() else {
            return Ok(());
        };
        if tools.iter().any(|tool| tool["name"] == name) {
            return Ok(());
        }
        // Some servers mean an empty cursor as the end, and start again when they get it back.
        if !pages.insert(hash(page.to_string().as_bytes())) {
            break;
        }
        names.extend(
            tools
                .iter()
                .filter_map(|tool| tool["name"].as_str())
                .map(excerpt),
        );
        match page["nextCursor"].as_str() {
            Some(cursor) => params = json!({ "cursor": cursor }),
            None => break,
        }
    }
    let known = match names.len() {
        0 => "the server lists no tools".to_owned(),
        1..=SHOWN => format!("the server lists {}", names.join(", ")),
        count => format!(
            "the server lists {} and {} more",
            names[..SHOWN].join(", "),
            count - SHOWN
        ),
    };
    Err(Error::UnknownTool {
        name: name.to_owned(),
        known,
    })
}

pub(super) async fn try_tool(server: &Server<'_>, call: &Call) -> Result<Tool, Error> {
    let mut tool = Tool {
        call: call.clone(),
        takes: Duration::ZERO,
        finishes: true,
        gives_result: true,
    };
    let exchange = server.peer.send(tool.message(server));
    let mut stopwatch = server.tree.stopwatch();
    stopwatch
        .until(Duration::MAX, server.wait(exchange.settled()))
        .await
        .transpose()?;
    tool.takes = stopwatch.own();

    let (entry, name) = (exchange.entry(), call.name.clone());
    let failure = match entry.outcome() {
        Some(Err(error))
            if matches!(error.code, code::INVALID_PARAMS | code::METHOD_NOT_FOUND)
                || error.is_modern() =>
        {
            return Err(Error::BadCall {
                name,
                cause: format!(
                    "it got {entry}; check its name, and give its arguments as --call 'TOOL={{...}}'"
                ),
            });
        }
        Some(Err(_)) => entry.to_string(),
        Some(Ok(result)) if result["isError"] == true => format!(
            "the error {:?}",
            excerpt(result["content"][0]["text"].as_str().unwrap_or_default())
        ),
        Some(Ok(_)) => return Ok(tool),
        None if entry.fate() == Fate::Pending && !server.has_exited() => {
            server.context.note(
                "tool",
                format!(
                    "the tool {name:?} had not finished after {}",
                    seconds(tool.takes)
                ),
            );
            return Ok(Tool {
                finishes: false,
                ..tool
            });
        }
        None => {
            return Err(Error::BadCall {
                name,
                cause: server.unanswered(&entry).await.to_string(),
            });
        }
    };
    server.context.note(
        "tool",
        format!("the tool {name:?} gave {failure}, so the checks may not reach its real work"),
    );
    Ok(Tool {
        gives_result: false,
        ..tool
    })
}
