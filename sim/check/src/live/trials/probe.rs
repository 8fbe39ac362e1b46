//! `probe`: the start, as a client that asks `server/discover` sees it.

use std::time::Duration;

use lastorders_sim_mcp::ledger::Fate;
use lastorders_sim_mcp::rules::{self, Ruling, Verdict};
use lastorders_sim_mcp::wire::{Era, code};
use serde_json::Value;

use crate::basis::{Basis, Judgement};
use crate::error::Error;
use crate::live::attempt::{Attempt, Observation, confirmed};
use crate::live::context::Context;
use crate::live::exit;
use crate::live::survey::{ColdStart, EraProfile, Survey};
use crate::text::seconds;

/// How many seconds each official client waits for `server/discover`. Go's has no limit of its own.
const CLIENTS: [(&str, u64); 4] = [("C#", 5), ("Python", 10), ("Rust", 10), ("TypeScript", 60)];

pub(super) async fn run(context: &Context<'_>, survey: &Survey) -> Result<Judgement, Error> {
    let cold = survey.cold_start.as_ref();
    let stray = survey
        .profiles
        .iter()
        .map(|profile| &profile.stray_output)
        .chain(cold.map(|cold| &cold.stray_output))
        .flatten()
        .next();
    let banner = stray.map(|text| {
        let evidence =
            format!("it printed a banner or a log line to stdout, which is not JSON-RPC: {text:?}");
        Judgement::new(Basis::Must, Verdict::Fail.because(evidence))
    });
    let Some(cold) = cold else {
        let took = seconds(survey.profiles[0].start_up);
        let opening = Verdict::Pass.because(format!(
            "initialize took {took}, and the legacy era has no discovery to time"
        ));
        return Ok(Judgement::from(opening).and(banner));
    };
    if let Some(exit) = &cold.exit {
        return Ok(Judgement::from(exit.clone()).and(banner));
    }
    let legacy = survey
        .profiles
        .iter()
        .find(|profile| profile.era == Era::Legacy);
    // A fallback crosses from one era to the other.
    let fallback = match context.options.era {
        None => Some(
            confirmed(context, async |attempt| {
                late_fallback(attempt, legacy).await
            })
            .await?,
        ),
        Some(_) => None,
    };
    Ok(banner
        .into_iter()
        .chain([timing(cold).into()])
        .chain(fallback)
        .reduce(Judgement::and)
        .expect("there is always the timing"))
}

fn timing(cold: &ColdStart) -> Ruling {
    let name = |(client, limit): &(&str, u64)| format!("{client} {limit} s");
    if !matches!(cold.discover.fate(), Fate::Answered | Fate::Refused(_)) {
        let all = CLIENTS.each_ref().map(name).join(", ");
        return Verdict::Warn.because(format!(
            "server/discover got {} in {}, so each client waits out its timeout ({all})",
            cold.discover,
            seconds(cold.wall)
        ));
    }
    let mut took = format!("from a cold start, discovery took {}", seconds(cold.wall));
    if cold.wall > cold.own + Duration::from_millis(500) {
        took += &format!(" ({} without the wait for a core)", seconds(cold.own));
    }
    let (past, within): (Vec<_>, Vec<_>) = CLIENTS
        .iter()
        .partition(|(_, limit)| cold.own > Duration::from_secs(*limit));
    let verdict = if past.is_empty() {
        Verdict::Pass
    } else {
        Verdict::Warn
    };
    for (word, clients) in [("past", past), ("within", within)]
        .into_iter()
        .filter(|(_, clients)| !clients.is_empty())
    {
        took += &format!(
            ", {word} the timeout of {}",
            clients.into_iter().map(name).collect::<Vec<_>>().join(", ")
        );
    }
    verdict.because(took)
}

/// A slow server finds `initialize` waiting right behind `server/discover`.
async fn late_fallback(
    attempt: &Attempt<'_>,
    legacy: Option<&EraProfile>,
) -> Result<Observation, Error> {
    let server = attempt.start(Era::Legacy).await?;
    server.peer.send(server.peer.greeting(Era::Modern));
    let opened = server.wait(server.peer.open()).await?;
    let mut ruling = rules::late_fallback(&server.peer.ledger().entries()[1], legacy.is_some());
    if let (Some(Ok(_)), Some(legacy)) = (opened, legacy) {
        let next = server
            .peer
            .send(server.peer.request(legacy.harmless, Value::Null));
        server.wait(next.settled()).await?;
        let next = next.entry();
        if !next.is_throttled()
            && !next.outcome().is_some_and(|outcome| {
                outcome
                    .as_ref()
                    .err()
                    .is_none_or(|error| error.code == code::METHOD_NOT_FOUND)
            })
        {
            ruling = Verdict::Warn.because(format!(
                "a late fallback to initialize is accepted, but then {} got {next}",
                next.method
            ));
        }
    }
    Ok(
        exit::unprompted(&server, "after a late fallback to initialize")
            .await?
            .unwrap_or(ruling.into()),
    )
}
