//! First contact: the eras that the server speaks, how fast it starts, and how long the named tool takes.

use std::time::Duration;

use lastorders_mcp::probe::{self, Probe, ProbeOptions, Question};
use lastorders_sim_mcp::ledger::{Entry, Fate};
use lastorders_sim_mcp::peer::Exchange;
use lastorders_sim_mcp::rules::Ruling;
use lastorders_sim_mcp::wire::{Era, code};
use serde_json::{Value, json};

use super::attempt::Attempt;
use super::bench::Bench;
use super::exit;
use super::server::Server;
use crate::check::catalog::Check;
use crate::check::error::Error;
use crate::check::options::{Call, EraName};
use crate::check::text::{excerpt, seconds};

const MOST_TOOL_PAGES: usize = 1000;
/// A call that ends sooner cannot be caught in flight.
const QUICK: Duration = Duration::from_millis(50);
/// Time for a server that has just answered to finish installing its signal handlers.
const SETTLE: Duration = Duration::from_millis(100);

pub(super) struct Survey {
    /// Absent if nothing needed it.
    pub(super) cold_start: Option<ColdStart>,
    pub(super) dialects: Vec<Dialect>,
}

/// What the very first process did with `server/discover`.
pub(super) struct ColdStart {
    pub(super) discover: Entry,
    pub(super) wall: Duration,
    pub(super) own: Duration,
    /// The ruling on its exit, if the request made it exit.
    pub(super) exit: Option<Ruling>,
    pub(super) stray_output: Option<String>,
}

/// How to talk to the server in one era.
pub(super) struct Dialect {
    pub(super) era: Era,
    /// A method that it answers, and that has no side effect.
    pub(super) harmless: &'static str,
    pub(super) tool: Option<Tool>,
    pub(super) stray_output: Option<String>,
}

/// The named tool, as it behaved when left alone.
pub(super) struct Tool {
    call: Call,
    /// In the server's own time. For a tool that never finished, it is how long it was given.
    pub(super) takes: Duration,
    pub(super) finishes: bool,
    pub(super) gives_result: bool,
}

impl Tool {
    pub(super) fn message(&self, server: &Server) -> lastorders_sim_mcp::wire::Message {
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
        server.pause(SETTLE).await
    }
}

impl Dialect {
    /// A fresh server that is open, identified and at rest.
    pub(super) async fn ready<'a>(&self, attempt: &Attempt<'a>) -> Result<Server<'a>, Error> {
        let mut server = attempt.start(self.era).await?;
        server.open().await?;
        server.identify(self.harmless).await?;
        server.pause(SETTLE).await?;
        match server.has_exited() {
            true => Err(server.gave_up("was told to stop".to_owned(), "").await),
            false => Ok(server),
        }
    }
}

impl ColdStart {
    fn says_modern(&self) -> bool {
        let mut probe = Probe::new(ProbeOptions::default());
        if let Some(outcome) = self.discover.outcome() {
            probe.handle_reply(Question::Discover, outcome);
        }
        probe.verdict() == Some(Ok(probe::Verdict::Modern))
    }
}

pub(super) async fn take(bench: &Bench<'_>) -> Result<Survey, Error> {
    let options = bench.options;
    let checks: Vec<_> = options
        .checks()
        .into_iter()
        .filter(|&check| options.obstacle(check).is_none())
        .collect();
    let cold_start = match options.era.is_none() || checks.contains(&Check::Probe) {
        true => Some(cold_start(bench).await?),
        false => None,
    };
    let eras: &[Era] = match options.era {
        Some(EraName::Modern) => &[Era::Modern],
        None if cold_start.as_ref().is_some_and(ColdStart::says_modern) => {
            &[Era::Legacy, Era::Modern]
        }
        Some(EraName::Legacy) | None => &[Era::Legacy],
    };

    let (mut dialects, mut refusals, mut unknown_tool) = (Vec::new(), Vec::new(), None);
    for &era in eras {
        let mut server = Server::start(bench, era, true).await?;
        let greeting = match server.open().await {
            Ok(greeting)
                if era == Era::Modern
                    && greeting
                        .get("supportedVersions")
                        .or(greeting.get("resultType"))
                        .is_none() =>
            {
                Err(Error::Refused(
                    "server/discover got a result of the legacy era".to_owned(),
                ))
            }
            other => other,
        };
        let greeting = match greeting {
            Ok(greeting) => greeting,
            Err(error @ Error::Flood { .. }) => return Err(error),
            Err(error) => {
                refusals.push((era, error));
                continue;
            }
        };
        let harmless = match era {
            _ if greeting["capabilities"].get("tools").is_some() => "tools/list",
            Era::Legacy => "ping",
            Era::Modern => "server/discover",
        };
        server.identify(harmless).await?;
        let mut tool = None;
        if let Some(call) = &options.call {
            match ensure_listed(&server, &call.name).await {
                Ok(()) if checks.iter().any(|check| check.calls_tool()) => {
                    tool = Some(try_tool(&server, call).await?)
                }
                Ok(()) => {}
                Err(error @ Error::UnknownTool { .. }) => {
                    unknown_tool = Some((error, unknown_tool.is_some()))
                }
                Err(error) => return Err(error),
            }
        }
        dialects.push(Dialect {
            era,
            harmless,
            tool,
            stray_output: server.stray_output(),
        });
    }

    if let Some((error, _)) = unknown_tool.filter(|(_, twice)| *twice || dialects.len() == 1) {
        return Err(error);
    }
    match refusals.pop() {
        Some((_, Error::Refused(refusal))) if dialects.is_empty() && options.era.is_some() => {
            return Err(Error::Refused(format!(
                "{refusal}; it may not speak the {} era, so try without --era",
                eras[0]
            )));
        }
        Some((_, error)) if dialects.is_empty() => return Err(error),
        Some((era, error)) => bench.note(
            "era",
            format!(
                "the {era} era was not tried: {}",
                error.to_string().lines().next().unwrap_or_default()
            ),
        ),
        None => {}
    }
    Ok(Survey {
        cold_start,
        dialects,
    })
}

async fn cold_start(bench: &Bench<'_>) -> Result<ColdStart, Error> {
    let server = Server::start(bench, Era::Legacy, true).await?;
    let mut stopwatch = server.family.stopwatch();
    let discover = server.peer.send(server.peer.greeting(Era::Modern));
    let patience = bench.options.reply_timeout;
    let answered = async {
        // By default this is 12 s, when every client that ever falls back has done so, bar one.
        let fall_back = patience * 2 / 5;
        if server
            .wait_at_most(fall_back, discover.settled())
            .await?
            .is_some()
            || server.has_exited()
        {
            return Ok(true);
        }
        // Silence alone cannot tell a dead server from a legacy one that ignores what it does not know.
        let initialize = server.peer.send(server.peer.greeting(Era::Legacy));
        let either = async {
            tokio::select! {
                _ = discover.settled() => {}
                _ = initialize.settled(), if bench.options.era != Some(EraName::Modern) => {}
            }
        };
        let alive = server
            .wait_at_most(patience - fall_back, either)
            .await?
            .is_some();
        server
            .wait_at_most(Duration::from_secs(u64::from(alive)), discover.settled())
            .await?;
        Ok::<_, Error>(alive || server.has_exited())
    };
    if stopwatch.until(Duration::MAX, answered).await.transpose()? != Some(true) {
        return Err(server.unanswered(&discover.entry()).await);
    }
    let (wall, own, discover) = (stopwatch.wall(), stopwatch.own(), discover.entry());
    let exit = exit::unbidden(&server, "on being sent server/discover")
        .await?
        .map(|seen| seen.ruling);
    Ok(ColdStart {
        discover,
        wall,
        own,
        exit,
        stray_output: server.stray_output(),
    })
}

/// A server that will not list its tools is left to refuse the call.
async fn ensure_listed(server: &Server<'_>, name: &str) -> Result<(), Error> {
    const SHOWN: usize = 30;
    let (mut names, mut params) = (Vec::new(), Value::Null);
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
        names.extend(
            tools
                .iter()
                .filter_map(|tool| tool["name"].as_str())
                .map(excerpt),
        );
        match page["nextCursor"].as_str() {
            Some(cursor) if !cursor.is_empty() => params = json!({ "cursor": cursor }),
            _ => break,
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

async fn try_tool(server: &Server<'_>, call: &Call) -> Result<Tool, Error> {
    let mut tool = Tool {
        call: call.clone(),
        takes: Duration::ZERO,
        finishes: true,
        gives_result: true,
    };
    let exchange = server.peer.send(tool.message(server));
    let mut stopwatch = server.family.stopwatch();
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
            server.bench.note(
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
    server.bench.note(
        "tool",
        format!("the tool {name:?} gave {failure}, so the checks may not reach its real work"),
    );
    Ok(Tool {
        gives_result: false,
        ..tool
    })
}
