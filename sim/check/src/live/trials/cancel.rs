//! `cancel`: what the server sends for a request after its cancellation.

use std::time::Duration;

use lastorders_sim_mcp::ledger::Entry;
use lastorders_sim_mcp::rules::{self, Ruling, Verdict};
use lastorders_sim_mcp::wire::Era;
use serde_json::Value;
use tokio::time::Instant;

use crate::basis::{Basis, Judgement};
use crate::error::Error;
use crate::live::attempt::{Doubt, Observation, confirmed};
use crate::live::context::Context;
use crate::live::exit;
use crate::live::survey::EraProfile;
use crate::live::tool::Tool;

/// A message that arrives this soon after the cancellation may have been sent before it was read.
const CROSSING: Duration = Duration::from_millis(100);
/// How long to listen past the time at which the call would have ended.
const MARGIN: Duration = Duration::from_millis(500);
/// How long to listen when the call would never have ended.
const ENDLESS: Duration = Duration::from_secs(3);

pub(super) async fn run(
    context: &Context<'_>,
    profile: &EraProfile,
    tool: &Tool,
) -> Result<Judgement, Error> {
    confirmed(context, async |attempt| {
        let server = profile.ready(attempt).await?;
        let Some(call) = tool.start(&server).await? else {
            return Ok(Observation::doubting(Doubt::Missed, Verdict::Skip.because("the call finished before it could be cancelled: name a slower tool")));
        };
        server.peer.cancel(&call);
        // Stdin is read in order, so a reply to this proves that the cancellation has been read.
        let marker = (!server.peer.is_http()).then(|| server.peer.send(server.peer.request(profile.harmless, Value::Null)));
        let listen = MARGIN + if tool.finishes { tool.takes * 5 / 4 } else { ENDLESS };
        let by_leaving = server.peer.is_http() && profile.era == Era::Modern;
        match by_leaving {
            true => server.pause(listen).await?,
            false => drop(server.wait_at_most(listen, call.settled()).await?),
        }

        // Silence is no virtue in a server that has died.
        let next = server.peer.send(server.peer.request(profile.harmless, Value::Null));
        server.wait(next.settled()).await?;
        if let Some(exit) = exit::unprompted(&server, "after a cancellation").await? {
            return Ok(exit);
        }
        let (call, next) = (call.entry(), next.entry());
        if next.reply.is_none() && !next.is_throttled() && (tool.finishes || next.ended.is_some()) {
            return Ok(Observation::doubting(Doubt::Hang, Verdict::Fail.because(format!("after a cancellation, {} got {next}", next.method))));
        }
        if by_leaving {
            return Ok(Verdict::Pass.because("it went on serving after the call's stream was closed, which is how this era cancels").into());
        }
        let is_refused = server.peer.ledger().entries().iter().any(|entry| entry.method == "notifications/cancelled" && entry.is_throttled());
        if is_refused {
            return Ok(Verdict::Skip.because("the server was too busy to take the cancellation").into());
        }
        let read_by = marker.and_then(|marker| marker.entry().reply).map(|(_, at)| at);
        let ruling = judge(&call, profile.era, tool, read_by);
        Ok(match ruling.verdict {
            Verdict::Pass => ruling.into(),
            Verdict::Skip => Observation::doubting(Doubt::Missed, ruling.and(Verdict::Skip.because("name a slower tool"))),
            Verdict::Warn => Observation::doubting(Doubt::Crossing, Judgement::new(Basis::Should, ruling)),
            Verdict::Fail => Observation::doubting(Doubt::Crossing, Judgement::new(Basis::Must, ruling)),
        })
    })
    .await
}

/// Only what the server sent after it had read the cancellation can break the MUST. It had certainly done so at `read_by`.
fn judge(call: &Entry, era: Era, tool: &Tool, read_by: Option<Instant>) -> Ruling {
    if is_cut_off(call, tool) {
        return rules::cancellation(call, era, Duration::ZERO);
    }
    let crossing = if is_early(call, tool) {
        Duration::ZERO
    } else {
        CROSSING
    };
    let ruling = rules::cancellation(call, era, crossing);
    let unread_for = read_by.zip(call.withdrawn).map(|(read, sent)| read - sent);
    let is_proven = unread_for.is_some_and(|time| {
        rules::cancellation(call, era, time + CROSSING).verdict == Verdict::Fail
    });
    match ruling.verdict {
        Verdict::Fail if !is_proven => Verdict::Warn.because(format!(
            "{}, which it may not have read until then",
            ruling.evidence
        )),
        _ => ruling,
    }
}

/// An error, from a tool that otherwise gives a result, answers the cancellation itself.
fn is_cut_off(call: &Entry, tool: &Tool) -> bool {
    let is_error = |outcome: &Result<Value, _>| {
        outcome
            .as_ref()
            .map_or(true, |result| result["isError"] == true)
    };
    tool.gives_result && call.outcome().is_some_and(is_error)
}

/// A reply that comes long before the tool would have ended is no mere crossing.
fn is_early(call: &Entry, tool: &Tool) -> bool {
    let took = call.reply.as_ref().map(|(_, at)| *at - call.sent);
    tool.takes > CROSSING * 2 && took.is_some_and(|took| took < tool.takes / 2)
}
