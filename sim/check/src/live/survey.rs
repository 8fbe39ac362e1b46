//! First contact: the eras that the server speaks, how fast it starts, and how long the named tool takes.

use std::time::{Duration, Instant};

use lastorders_mcp::probe::{self, Probe, ProbeOptions, Question};
use lastorders_sim_mcp::ledger::Entry;
use lastorders_sim_mcp::rules::Ruling;
use lastorders_sim_mcp::wire::{Era, RpcError};
use serde_json::Value;

use super::attempt::Attempt;
use super::context::Context;
use super::exit;
use super::server::Server;
use super::tool::{Tool, ensure_listed, try_tool};
use crate::catalog::Check;
use crate::error::Error;
use crate::options::EraName;

/// How much longer than the first a second copy may take to open, before it is taken to be waiting for a lock.
const SECOND_COPY: Duration = Duration::from_secs(2);

pub(super) struct Survey {
    /// Absent if nothing needed it, or only the legacy era is to be tried.
    pub(super) cold_start: Option<ColdStart>,
    pub(super) profiles: Vec<EraProfile>,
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
pub(super) struct EraProfile {
    pub(super) era: Era,
    /// A method that it answers, and that has no side effect.
    pub(super) harmless: &'static str,
    /// How long its first process took to open the connection.
    pub(super) start_up: Duration,
    pub(super) tool: Option<Tool>,
    pub(super) stray_output: Option<String>,
}

impl EraProfile {
    /// A fresh server that is open, identified and at rest.
    pub(super) async fn ready<'a>(&self, attempt: &Attempt<'a>) -> Result<Server<'a>, Error> {
        let mut server = attempt.start(self.era).await?;
        server.open().await?;
        server.identify(self.harmless).await?;
        server.settle().await?;
        match server.has_exited() {
            true => Err(server.gave_up("was told to stop".to_owned(), "").await),
            false => Ok(server),
        }
    }
}

fn is_modern(discovered: &Result<Value, RpcError>) -> bool {
    let mut probe = Probe::new(ProbeOptions::default());
    probe.handle_reply(Question::Discover, discovered);
    probe.verdict() == Some(Ok(probe::Verdict::Modern))
}

pub(super) async fn take(context: &Context<'_>) -> Result<Survey, Error> {
    let options = context.options;
    let checks: Vec<_> = options
        .checks()
        .into_iter()
        .filter(|&check| options.skip_reason(check).is_none())
        .collect();
    let asks_discovery = match options.era {
        None => true,
        Some(EraName::Modern) => checks.contains(&Check::Probe),
        Some(EraName::Legacy) => false,
    };
    let cold_start = match asks_discovery {
        true => Some(cold_start(context).await?),
        false => None,
    };
    let eras: &[Era] = match options.era {
        Some(EraName::Modern) => &[Era::Modern],
        None if cold_start
            .as_ref()
            .and_then(|cold| cold.discover.outcome())
            .is_some_and(is_modern) =>
        {
            &[Era::Legacy, Era::Modern]
        }
        Some(EraName::Legacy) | None => &[Era::Legacy],
    };

    let (mut profiles, mut refusals, mut unknown_tool) = (Vec::new(), Vec::new(), Vec::new());
    for &era in eras {
        context.all_ended().await;
        let began = Instant::now();
        let mut server = Server::start(context, era, false).await?;
        let harmless = match open(&server).await {
            Ok(harmless) => harmless,
            Err(error @ Error::Flood { .. }) => return Err(error),
            Err(error) => {
                refusals.push((era, error));
                continue;
            }
        };
        let start_up = began.elapsed();
        server.identify(harmless).await?;
        let mut profile = EraProfile {
            era,
            harmless,
            start_up,
            tool: None,
            stray_output: server.stray_output(),
        };
        if let Some(call) = &options.call {
            match ensure_listed(&server, &call.name).await {
                Ok(()) if checks.iter().any(|check| check.calls_tool()) => {
                    profile.tool = Some(try_tool(&server, call).await?)
                }
                Ok(()) => {}
                Err(error @ Error::UnknownTool { .. }) => unknown_tool.push(error),
                Err(error) => return Err(error),
            }
        }
        if profiles.is_empty() && context.is_shared() {
            try_second_copy(&server, &profile).await?;
        }
        profiles.push(profile);
    }

    if unknown_tool.len() == profiles.len()
        && let Some(error) = unknown_tool.pop()
    {
        return Err(error);
    }
    match refusals.pop() {
        Some((_, Error::Refused(refusal))) if profiles.is_empty() && options.era.is_some() => {
            return Err(Error::Refused(format!(
                "{refusal}; it may not speak the {} era, so try without --era",
                eras[0]
            )));
        }
        Some((_, error)) if profiles.is_empty() => return Err(error),
        Some((era, error)) => context.note(
            "era",
            format!("the {era} era was not tried: {}", error.summary()),
        ),
        None => {}
    }
    Ok(Survey {
        cold_start,
        profiles,
    })
}

/// Opens the connection, and gives a harmless method that the server must answer.
async fn open(server: &Server<'_>) -> Result<&'static str, Error> {
    let greeting = server.open().await?;
    match server.peer.era() {
        Era::Modern if !is_modern(&Ok(greeting.clone())) => Err(Error::Refused(
            "server/discover got a result of the legacy era".to_owned(),
        )),
        Era::Legacy if greeting["capabilities"].get("tools").is_none() => Ok("ping"),
        _ => Ok("tools/list"),
    }
}

/// A server that holds a lock or a port may refuse a second copy, keep it waiting, or be replaced by it.
async fn try_second_copy(first: &Server<'_>, profile: &EraProfile) -> Result<(), Error> {
    let second = Server::start(first.context, profile.era, false).await?;
    if !matches!(
        second
            .wait_at_most(profile.start_up + SECOND_COPY, second.peer.open())
            .await?,
        Some(Ok(_))
    ) {
        first.context.stop_sharing("a second copy did not start");
        return Ok(());
    }
    let request = first
        .peer
        .send(first.peer.request(profile.harmless, Value::Null));
    first.wait_at_most(SECOND_COPY, request.settled()).await?;
    // A tool that never finished may be what keeps it from answering.
    if request.entry().reply.is_none() && profile.tool.as_ref().is_none_or(|tool| tool.finishes) {
        first
            .context
            .stop_sharing("a second copy stopped the first");
    }
    Ok(())
}

async fn cold_start(context: &Context<'_>) -> Result<ColdStart, Error> {
    let server = Server::start(context, Era::Legacy, true).await?;
    let mut stopwatch = server.tree.stopwatch();
    let discover = server.peer.send(server.peer.greeting(Era::Modern));
    let patience = context.options.reply_timeout;
    let answered = async {
        if context.options.era == Some(EraName::Modern) {
            let is_settled = server.wait(discover.settled()).await?.is_some();
            return Ok(is_settled || server.has_exited());
        }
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
                _ = initialize.settled() => {}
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
    let exit = exit::unprompted(&server, "on being sent server/discover")
        .await?
        .map(|observed| observed.ruling);
    Ok(ColdStart {
        discover,
        wall,
        own,
        exit,
        stray_output: server.stray_output(),
    })
}
