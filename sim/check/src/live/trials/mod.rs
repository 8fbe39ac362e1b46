//! The trials behind each check.

mod burst;
mod cancel;
mod deleted;
mod orphans;
mod probe;
mod sessions;
mod stopping;

use futures_util::future::try_join_all;
use lastorders_sim_mcp::rules::Verdict;
use lastorders_sim_mcp::wire::Era;

use super::context::Context;
use super::exit::Stop;
use super::survey::{EraProfile, Survey};
use crate::basis::Judgement;
use crate::catalog::Check;
use crate::error::Error;
use crate::text::seconds;

pub(super) async fn run(
    check: Check,
    context: &Context<'_>,
    survey: &Survey,
) -> Result<Vec<(Option<Era>, Judgement)>, Error> {
    if check == Check::Probe {
        return Ok(vec![(None, probe::run(context, survey).await?)]);
    }
    let judge = async |profile: &EraProfile| {
        Ok((
            Some(profile.era),
            in_era(check, context, profile, survey.profiles.len()).await?,
        ))
    };
    try_join_all(
        survey
            .profiles
            .iter()
            .map(|profile| Box::pin(judge(profile))),
    )
    .await
}

async fn in_era(
    check: Check,
    context: &Context<'_>,
    profile: &EraProfile,
    eras: usize,
) -> Result<Judgement, Error> {
    let skip = |why: String| Ok(Verdict::Skip.because(why).into());
    match (check, &profile.tool) {
        (Check::EofIdle, _) => stopping::at_rest(context, profile, Stop::Eof, None).await,
        (Check::Sigterm, _) => stopping::at_rest(context, profile, Stop::Sigterm, None).await,
        (Check::Sigint, _) => stopping::at_rest(context, profile, Stop::Sigint, None).await,
        (Check::BrokenPipe, _) => {
            stopping::at_rest(context, profile, Stop::BrokenPipe(profile.harmless), None).await
        }
        (Check::EofBurst, _) => Ok(burst::run(context, profile, eras).await?.into()),
        (Check::Orphans, _) => Ok(orphans::run(context, profile).await?.into()),
        (Check::StreamPinsExit, _) => stopping::with_stream(context, profile).await,
        (Check::Delete | Check::DeleteRace, _) if profile.era == Era::Modern => {
            skip("this era has no sessions".to_owned())
        }
        (Check::Delete, _) => sessions::delete(context, profile).await,
        (Check::DeleteRace, _) => sessions::delete_race(context, profile).await,
        (Check::Probe, _) => unreachable!("the probe belongs to no one era"),
        (_, None) => skip("the tool is not listed in this era".to_owned()),
        (Check::EofAfterCall, Some(tool)) if !tool.finishes => skip(format!(
            "the tool had not finished after {}",
            seconds(tool.takes)
        )),
        (Check::EofAfterCall, Some(tool)) => {
            stopping::at_rest(context, profile, Stop::Eof, Some(tool)).await
        }
        (_, Some(tool)) if tool.is_quick() => skip(
            "the tool returns at once, so no call is ever in flight: name a slower one".to_owned(),
        ),
        (Check::EofInFlight, Some(tool)) => {
            stopping::in_flight(context, profile, Stop::Eof, tool).await
        }
        (Check::PostDrains, Some(tool)) => {
            stopping::in_flight(context, profile, Stop::Sigterm, tool).await
        }
        (Check::Cancel, Some(tool)) => cancel::run(context, profile, tool).await,
    }
}
