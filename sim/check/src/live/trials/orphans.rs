//! `orphans`: the descendants that survive the server.

use std::time::Duration;

use futures_util::future::try_join_all;
use lastorders_sim_mcp::rules::{Ruling, Verdict};

use crate::error::Error;
use crate::live::attempt::{Attempt, Observation, confirmed};
use crate::live::context::Context;
use crate::live::exit::{self, Stop};
use crate::live::survey::EraProfile;
use crate::text::seconds;

/// Time for a child that has been told to stop, or that sees its pipe close, to follow its parent.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn run(context: &Context<'_>, profile: &EraProfile) -> Result<Ruling, Error> {
    let stops: &[Stop] = if context.options.url.is_some() {
        &[Stop::Sigterm]
    } else {
        &[Stop::Eof, Stop::Sigterm]
    };
    let mut cases: Vec<_> = stops.iter().map(|&stop| (stop, false)).collect();
    // A tool may have a child only while it runs.
    cases.extend(
        profile
            .tool
            .as_ref()
            .filter(|tool| !tool.is_quick())
            .map(|_| (stops[0], true)),
    );
    let case = async |(stop, in_flight)| {
        confirmed(context, async |attempt| {
            survivors(attempt, profile, stop, in_flight).await
        })
        .await
        .map(|judgement| judgement.ruling)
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
    let untried = (profile.tool.is_none() && worst == Verdict::Pass)
        .then(|| Verdict::Pass.because("no tool was called, so none could start a child"));
    Ok(ruling.and(untried))
}

async fn survivors(
    attempt: &Attempt<'_>,
    profile: &EraProfile,
    stop: Stop,
    in_flight: bool,
) -> Result<Observation, Error> {
    // Hangs and crashes are for the other checks to report.
    attempt.ignore_hangs();
    let server = profile.ready(attempt).await?;
    let mut work_left = Duration::ZERO;
    match &profile.tool {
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
    let mut stopwatch = server.tree.stopwatch();
    let emptied = stopwatch
        .until(
            GRACE.min(server.context.options.exit_timeout),
            server.tree.emptied(),
        )
        .await
        .is_some();
    let left = server.tree.processes();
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
