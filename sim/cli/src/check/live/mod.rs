//! The run itself: survey the server, put each check to it, and leave nothing behind.

mod attempt;
mod bench;
mod cleanup;
mod exit;
mod process;
mod server;
mod socket;
mod survey;
mod tool;
mod trials;

use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use lastorders_sim_mcp::rules::Verdict;
use tokio::signal::unix::{SignalKind, signal};

use self::bench::Bench;
use super::error::Error;
use super::options::Options;
use super::report::{Finding, Report};

pub(super) fn be_warden(options: &Options) -> ExitCode {
    match process::be_warden(&options.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => Report::new(options).finish(Err(error.into())),
    }
}

pub(super) fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    cleanup::CleanupFile::validate(options)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // These handlers also keep the server from inheriting an ignored signal, as it would from a background job.
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let _child = signal(SignalKind::child())?;
        nix::sys::signal::SigSet::empty().thread_set_mask().map_err(std::io::Error::from)?;

        let bench = Bench::new(options);
        let ended = tokio::select! {
            ended = run_checks(&bench, report) => ended,
            _ = interrupt.recv() => Err(Error::Interrupted { signal: SignalKind::interrupt().as_raw_value() }),
            _ = terminate.recv() => Err(Error::Interrupted { signal: SignalKind::terminate().as_raw_value() }),
        };
        bench.cleared().await;
        bench.take_notes().into_iter().for_each(|note| report.note(note));
        ended
    })
}

async fn run_checks(bench: &Bench<'_>, report: &mut Report<'_>) -> Result<(), Error> {
    report.begin();
    let survey = survey::take(bench).await?;
    let finding = async |check| {
        let rulings = match bench.options.obstacle(check) {
            Some(obstacle) => vec![(None, Verdict::Skip.because(obstacle))],
            None => trials::run(check, bench, &survey).await?,
        };
        Ok::<_, Error>(Finding { check, rulings })
    };
    let checks = bench.options.checks();
    let at_once = if bench.is_shared() { checks.len() } else { 1 };
    let mut findings = std::pin::pin!(stream::iter(checks).map(&finding).buffered(at_once));
    while let Some(finding) = findings.next().await {
        report.add(finding?);
    }
    Ok(())
}
