//! Stopping a server that is at rest, in a call, or holding a stream.

use std::path::Path;
use std::time::Duration;

use lastorders_sim_mcp::rules::{self, Ruling, Verdict};

use crate::check::error::Error;
use crate::check::live::attempt::{Attempt, Doubt, Seen, confirmed};
use crate::check::live::bench::Bench;
use crate::check::live::cleanup::CleanupFile;
use crate::check::live::exit::Stop;
use crate::check::live::survey::Dialect;
use crate::check::live::tool::Tool;
use crate::check::text::seconds;

/// A stream has held the exit if it stays open this long, and the server is this much quicker without it.
const HELD: Duration = Duration::from_secs(4);
/// Some servers send a stream's headers only with its first event.
const HEADERS: Duration = Duration::from_secs(2);

/// `eof-idle`, `eof-after-call`, `sigterm`, `sigint` and `broken-pipe`.
pub(super) async fn at_rest(
    bench: &Bench<'_>,
    dialect: &Dialect,
    stop: Stop,
    after: Option<&Tool>,
) -> Result<Ruling, Error> {
    let trial = async |attempt: &Attempt<'_>, cleanup_file: Option<&Path>| {
        if cleanup_file.is_some() {
            // Any other copy would write the same file.
            attempt.isolate();
        }
        let server = dialect.ready(attempt).await?;
        if let Some(tool) = after {
            tool.finish(&server).await?;
        }
        let cleanup = cleanup_file.map(CleanupFile::watch);
        let exit = stop.apply(&server, attempt, Duration::ZERO).await?;
        let cleanup = cleanup
            .filter(|_| exit.status.is_some())
            .map(|file| file.judge());
        let replies = rules::whole_replies(&server.peer.ledger()).filter(|_| stop == Stop::Eof);
        Ok(exit.judge(&server).and(cleanup).and(replies))
    };
    // Trials that run alone cannot wait out their hangs together, so a hang is ruled out first.
    let cleanup_file = bench.options.cleanup_file.as_deref();
    if cleanup_file.is_some() && bench.is_shared() {
        let ruling = confirmed(bench, async |attempt| trial(attempt, None).await).await?;
        if ruling.verdict > Verdict::Pass {
            return Ok(ruling);
        }
    }
    confirmed(bench, async |attempt| trial(attempt, cleanup_file).await).await
}

/// `eof-in-flight` and `post-drains`.
pub(super) async fn in_flight(
    bench: &Bench<'_>,
    dialect: &Dialect,
    stop: Stop,
    tool: &Tool,
) -> Result<Ruling, Error> {
    confirmed(bench, async |attempt| {
        let server = dialect.ready(attempt).await?;
        let Some(call) = tool.start(&server).await? else {
            return Ok(Seen::doubting(
                Doubt::Missed,
                Verdict::Skip.because("the call finished before the stop: name a slower tool"),
            ));
        };
        let exit = stop
            .apply(&server, attempt, tool.takes)
            .await?
            .judge(&server);
        let ruling = rules::reply(&call.entry())
            .and(rules::whole_replies(&server.peer.ledger()))
            .and(exit.ruling);
        Ok(Seen {
            ruling,
            doubt: exit.doubt,
        })
    })
    .await
}

/// `stream-pins-exit`.
pub(super) async fn with_stream(bench: &Bench<'_>, dialect: &Dialect) -> Result<Ruling, Error> {
    confirmed(bench, async |attempt| {
        let server = dialect.ready(attempt).await?;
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
        let seen = exit.judge(&server);
        let Some(open_for) = stream.entry().ended.map(|(_, at)| at - stopped) else {
            return Ok(seen.and(Verdict::Pass.because("the stream was still open")));
        };
        let seen = seen
            .and(Verdict::Pass.because(format!("the stream ended after {}", seconds(open_for))));
        if seen.doubt.is_some() || open_for.min(exit.own) < HELD {
            return Ok(seen);
        }

        // Slow cleanup looks the same, so see how long it takes with no stream.
        drop(server);
        let server = dialect.ready(attempt).await?;
        let control = Stop::Sigterm
            .apply(&server, attempt, Duration::ZERO)
            .await?;
        let held = format!(
            "the stream held the exit until the server gave up on it: with none, it takes {}",
            seconds(control.own)
        );
        Ok(seen.and((control.own + HELD <= exit.own).then(|| Verdict::Warn.because(held))))
    })
    .await
}
