//! Stopping a server that is at rest, in a call, or holding a stream.

use std::path::Path;
use std::time::Duration;

use lastorders_sim_mcp::rules::{self, Verdict};
use lastorders_sim_mcp::wire::Era;

use crate::basis::{Basis, Judgement};
use crate::error::Error;
use crate::live::attempt::{Attempt, Doubt, Observation, confirmed};
use crate::live::cleanup::CleanupFile;
use crate::live::context::Context;
use crate::live::exit::{self, Stop};
use crate::live::survey::EraProfile;
use crate::live::tool::Tool;
use crate::text::seconds;

/// A stream has held the exit if it stays open this long, and the server is this much quicker without it.
const HELD: Duration = Duration::from_secs(4);
/// Some servers send a stream's headers only with its first event.
const HEADERS: Duration = Duration::from_secs(2);

/// `eof-idle`, `eof-after-call`, `sigterm`, `sigint` and `broken-pipe`.
pub(super) async fn at_rest(
    context: &Context<'_>,
    profile: &EraProfile,
    stop: Stop,
    after: Option<&Tool>,
) -> Result<Judgement, Error> {
    let trial = async |attempt: &Attempt<'_>, cleanup_file: Option<&Path>| {
        if cleanup_file.is_some() {
            // Any other copy would write the same file.
            attempt.isolate();
        }
        let server = profile.ready(attempt).await?;
        if let Some(tool) = after {
            tool.finish(&server).await?;
        }
        let cleanup = cleanup_file.map(CleanupFile::watch);
        let exit = stop.apply(&server, attempt, Duration::ZERO).await?;
        let cleanup = cleanup
            .filter(|_| exit.status.is_some())
            .map(|file| file.judge());
        let replies = rules::whole_replies(&server.peer.ledger()).filter(|_| stop == Stop::Eof);
        let mut observed = exit.judge(&server).and(cleanup).and(replies);
        // Only the modern era gives a server a duty at EOF, and that duty is only to exit.
        if stop == Stop::Eof && profile.era == Era::Modern && exit.status.is_none() {
            observed.basis = Basis::Should;
        }
        Ok(observed)
    };
    // Trials that run alone cannot wait out their hangs together, so a hang is ruled out first.
    let cleanup_file = context.options.cleanup_file.as_deref();
    if cleanup_file.is_some() && context.is_shared() {
        let judgement = confirmed(context, async |attempt| trial(attempt, None).await).await?;
        if judgement.ruling.verdict > Verdict::Pass {
            return Ok(judgement);
        }
    }
    confirmed(context, async |attempt| trial(attempt, cleanup_file).await).await
}

/// `eof-in-flight` and `post-drains`.
pub(super) async fn in_flight(
    context: &Context<'_>,
    profile: &EraProfile,
    stop: Stop,
    tool: &Tool,
) -> Result<Judgement, Error> {
    confirmed(context, async |attempt| {
        let server = profile.ready(attempt).await?;
        let Some(call) = tool.start(&server).await? else {
            return Ok(Observation::doubting(
                Doubt::Missed,
                Verdict::Skip.because("the call finished before the stop: name a slower tool"),
            ));
        };
        let exit = stop
            .apply(&server, attempt, tool.takes)
            .await?
            .judge(&server);
        let reply = rules::reply(&call.entry());
        let is_unanswered = reply.verdict == Verdict::Warn;
        let replies = reply.and(rules::whole_replies(&server.peer.ledger()));
        let mut observed = exit::with_replies(exit, replies);
        // The SHOULD is about a request's HTTP stream, and not about the exit.
        if is_unanswered && server.peer.is_http() {
            observed.basis = Basis::Should;
        }
        Ok(observed)
    })
    .await
}

/// `stream-pins-exit`.
pub(super) async fn with_stream(
    context: &Context<'_>,
    profile: &EraProfile,
) -> Result<Judgement, Error> {
    confirmed(context, async |attempt| {
        let server = profile.ready(attempt).await?;
        let stream = server
            .peer
            .open_stream()
            .expect("both eras have a stream on HTTP");
        server.wait_at_most(HEADERS, stream.begun()).await?;
        server
            .wait_at_most(Duration::from_millis(100), stream.settled())
            .await?;
        let opened = stream.entry();
        if opened.ended.is_some() || opened.reply.is_some() {
            return Ok(Verdict::Skip
                .because(format!(
                    "it keeps no stream open: {} got {opened}",
                    opened.method
                ))
                .into());
        }

        let stopped = tokio::time::Instant::now();
        let exit = Stop::Sigterm
            .apply(&server, attempt, Duration::ZERO)
            .await?;
        let observed = exit.judge(&server);
        let Some(open_for) = stream.entry().ended.map(|(_, at)| at - stopped) else {
            return Ok(observed.and(Verdict::Pass.because("the stream was still open")));
        };
        let observed = observed
            .and(Verdict::Pass.because(format!("the stream ended after {}", seconds(open_for))));
        if observed.doubt.is_some() || open_for.min(exit.own) < HELD {
            return Ok(observed);
        }

        // Slow cleanup looks the same, so see how long it takes with no stream.
        drop(server);
        let server = profile.ready(attempt).await?;
        let control = Stop::Sigterm
            .apply(&server, attempt, Duration::ZERO)
            .await?;
        let held = format!(
            "the stream held the exit until the server gave up on it: with none, it takes {}",
            seconds(control.own)
        );
        Ok(observed.and((control.own + HELD <= exit.own).then(|| Verdict::Warn.because(held))))
    })
    .await
}
