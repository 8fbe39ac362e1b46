//! The trials behind each check.

mod burst;
mod cancel;
mod orphans;
mod probe;
mod sessions;
mod stopping;

use futures_util::future::try_join_all;
use lastorders_sim_mcp::rules::{Ruling, Verdict};
use lastorders_sim_mcp::wire::Era;

use super::bench::Bench;
use super::exit::Stop;
use super::survey::{Dialect, Survey};
use crate::check::catalog::Check;
use crate::check::error::Error;
use crate::check::text::seconds;

pub(super) async fn run(
    check: Check,
    bench: &Bench<'_>,
    survey: &Survey,
) -> Result<Vec<(Option<Era>, Ruling)>, Error> {
    if check == Check::Probe {
        return Ok(vec![(None, probe::run(bench, survey).await?)]);
    }
    let ruling = async |dialect: &Dialect| {
        Ok((
            Some(dialect.era),
            in_era(check, bench, dialect, survey.dialects.len()).await?,
        ))
    };
    try_join_all(
        survey
            .dialects
            .iter()
            .map(|dialect| Box::pin(ruling(dialect))),
    )
    .await
}

async fn in_era(
    check: Check,
    bench: &Bench<'_>,
    dialect: &Dialect,
    eras: usize,
) -> Result<Ruling, Error> {
    let skip = |why: String| Ok(Verdict::Skip.because(why));
    match (check, &dialect.tool) {
        (Check::EofIdle, _) => stopping::at_rest(bench, dialect, Stop::Eof, None).await,
        (Check::Sigterm, _) => stopping::at_rest(bench, dialect, Stop::Sigterm, None).await,
        (Check::Sigint, _) => stopping::at_rest(bench, dialect, Stop::Sigint, None).await,
        (Check::BrokenPipe, _) => {
            stopping::at_rest(bench, dialect, Stop::BrokenPipe(dialect.harmless), None).await
        }
        (Check::EofBurst, _) => burst::run(bench, dialect, eras).await,
        (Check::Orphans, _) => orphans::run(bench, dialect).await,
        (Check::StreamPinsExit, _) => stopping::with_stream(bench, dialect).await,
        (Check::Delete | Check::DeleteRace, _) if dialect.era == Era::Modern => {
            skip("this era has no sessions".to_owned())
        }
        (Check::Delete, _) => sessions::delete(bench, dialect).await,
        (Check::DeleteRace, _) => sessions::delete_race(bench, dialect).await,
        (Check::Probe, _) => unreachable!("the probe belongs to no one era"),
        (_, None) => skip("the tool is not listed in this era".to_owned()),
        (Check::EofAfterCall, Some(tool)) if !tool.finishes => skip(format!(
            "the tool had not finished after {}",
            seconds(tool.takes)
        )),
        (Check::EofAfterCall, Some(tool)) => {
            stopping::at_rest(bench, dialect, Stop::Eof, Some(tool)).await
        }
        (_, Some(tool)) if tool.is_quick() => skip(
            "the tool returns at once, so no call is ever in flight: name a slower one".to_owned(),
        ),
        (Check::EofInFlight, Some(tool)) => {
            stopping::in_flight(bench, dialect, Stop::Eof, tool).await
        }
        (Check::PostDrains, Some(tool)) => {
            stopping::in_flight(bench, dialect, Stop::Sigterm, tool).await
        }
        (Check::Cancel, Some(tool)) => cancel::run(bench, dialect, tool).await,
    }
}
