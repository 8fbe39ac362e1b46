//! `orphans`: the descendants that survive the server.

use std::time::Duration;

use futures_util::future::try_join_all;
use lastorders_sim_mcp::rules::{Ruling, Verdict};

use crate::check::error::Error;
use crate::check::live::attempt::{Attempt, Seen, confirmed};
use crate::check::live::bench::Bench;
use crate::check::live::exit::{self, Stop};
use crate::check::live::survey::Dialect;
use crate::check::text::seconds;

/// Time for a child that has been told to stop, or that sees its pipe close, to follow its parent.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn run(bench: &Bench<'_>, dialect: &Dialect) -> Result<Ruling, Error> {
    let stops: &[Stop] = if bench.options.url.is_some() {
        &[Stop::Sigterm]
    } else {
        &[Stop::Eof, Stop::Sigterm]
    };
    let mut cases: Vec<_> = stops.iter().map(|&stop| (stop, false)).collect();
    // A tool may have a child only while it runs.
    cases.extend(
        dialect
            .tool
            .as_ref()
            .filter(|tool| !tool.is_quick())
            .map(|_| (stops[0], true)),
    );
    let case = async |(stop, in_flight)| {
        confirmed(bench, async |attempt| {
            survivors(attempt, dialect, stop, in_flight).await
        })
        .await
    };
    let rulings = try_join_all(cases.into_iter().map(|each| Box::pin(case(each)))).await?;

    let worst = rulings
        .iter()
        .map(|ruling| ruling.verdict)
        .max()
        .unwrap_or(Verdict::Skip);
    let shown = rulings
        .into_iter()
        .filter(|ruling| worst <= Verdict::Pass || ruling.verdict == worst);
    let ruling = shown.reduce(Ruling::and).expect("there is always a case");
    let untried = (dialect.tool.is_none() && worst == Verdict::Pass)
        .then(|| Verdict::Pass.because("no tool was called, so none could start a child"));
    Ok(ruling.and(untried))
}

async fn survivors(
    attempt: &Attempt<'_>,
    dialect: &Dialect,
    stop: Stop,
    in_flight: bool,
) -> Result<Seen, Error> {
    // Hangs and crashes are for the other checks to report.
    attempt.ignore_hangs();
    let server = dialect.ready(attempt).await?;
    let mut work_left = Duration::ZERO;
    match &dialect.tool {
        Some(tool) if in_flight || !tool.finishes => {
            tool.start(&server).await?;
            work_left = tool.takes;
        }
        Some(tool) => tool.finish(&server).await?,
        None => {}
    }
    let when = if in_flight {
        format!("{stop} during a call")
    } else {
        stop.to_string()
    };
    if stop
        .apply(&server, attempt, work_left)
        .await?
        .status
        .is_none()
    {
        return Ok(Verdict::Skip
            .because(format!("it did not exit on {when}"))
            .into());
    }
    let mut stopwatch = server.family.stopwatch();
    let emptied = stopwatch
        .until(
            GRACE.min(server.bench.options.exit_timeout),
            server.family.emptied(),
        )
        .await
        .is_some();
    let left = server.family.members();
    Ok(match emptied || left.is_empty() {
        true => Verdict::Pass.because(format!("none after {when}")),
        false => Verdict::Warn.because(format!(
            "{} after it exited on {when}, it was survived by {}",
            seconds(stopwatch.wall()),
            exit::list(&left)
        )),
    }
    .into())
}
