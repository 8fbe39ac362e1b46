//! `cancel`: what the server sends for a request after its cancellation.

use std::time::Duration;

use lastorders_sim_mcp::ledger::Entry;
use lastorders_sim_mcp::rules::{self, Ruling, Verdict};
use lastorders_sim_mcp::wire::Era;
use serde_json::Value;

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
) -> Result<Ruling, Error> {
    confirmed(context, async |attempt| {
        let server = profile.ready(attempt).await?;
        let Some(call) = tool.start(&server).await? else {
            return Ok(Observation::doubting(Doubt::Missed, Verdict::Skip.because("the call finished before it could be cancelled: name a slower tool")));
        };
        server.peer.cancel(&call);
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
        if next.reply.is_none() && (tool.finishes || next.ended.is_some()) {
            return Ok(Observation::doubting(Doubt::Hang, Verdict::Fail.because(format!("after a cancellation, {} got {next}", next.method))));
        }
        if by_leaving {
            return Ok(Verdict::Pass.because("it went on serving after the call's stream was closed, which is how this era cancels").into());
        }
        let ruling = rules::cancellation(&call, profile.era, if is_provoked(&call, tool) { Duration::ZERO } else { CROSSING });
        Ok(match ruling.verdict {
            Verdict::Pass => ruling.into(),
            Verdict::Skip => Observation::doubting(Doubt::Missed, ruling.and(Verdict::Skip.because("name a slower tool"))),
            Verdict::Warn | Verdict::Fail => Observation::doubting(Doubt::Crossing, ruling),
        })
    })
    .await
}

/// Whether the reply answers the cancellation, being unlike the tool's own in kind or in time.
fn is_provoked(call: &Entry, tool: &Tool) -> bool {
    call.reply.as_ref().is_some_and(|(outcome, at)| {
        let is_error = outcome
            .as_ref()
            .map_or(true, |result| result["isError"] == true);
        (is_error && tool.gives_result)
            || (tool.takes > CROSSING * 2 && *at - call.sent < tool.takes / 2)
    })
}
