//! The run itself: survey the server, put each check to it, and leave nothing behind.

mod attempt;
mod cleanup;
mod context;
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

use self::context::Context;
use super::error::Error;
use super::options::Options;
use super::report::{Finding, Report};

pub(crate) fn run_subreaper(options: &Options) -> ExitCode {
    match process::run_subreaper(&options.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => Report::new(options).finish(Err(error.into())),
    }
}

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    cleanup::CleanupFile::validate(options)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // These handlers also keep the server from inheriting an ignored signal, as it would from a background job.
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let _child = signal(SignalKind::child())?;
        nix::sys::signal::SigSet::empty().thread_set_mask().map_err(std::io::Error::from)?;

        let context = Context::new(options);
        let ended = tokio::select! {
            ended = run_checks(&context, report) => ended,
            _ = interrupt.recv() => Err(Error::Interrupted { signal: SignalKind::interrupt().as_raw_value() }),
            _ = terminate.recv() => Err(Error::Interrupted { signal: SignalKind::terminate().as_raw_value() }),
        };
        context.all_ended().await;
        context.take_notes().into_iter().for_each(|note| report.note(note));
        ended
    })
}

async fn run_checks(context: &Context<'_>, report: &mut Report<'_>) -> Result<(), Error> {
    report.begin();
    let survey = survey::take(context).await?;
    let finding = async |check| {
        let judgements = match context.options.skip_reason(check) {
            Some(skip_reason) => vec![(None, Verdict::Skip.because(skip_reason).into())],
            None => trials::run(check, context, &survey).await?,
        };
        Ok::<_, Error>(Finding { check, judgements })
    };
    let checks = context.options.checks();
    let at_once = if context.is_shared() { checks.len() } else { 1 };
    let mut findings = std::pin::pin!(stream::iter(checks).map(&finding).buffered(at_once));
    while let Some(finding) = findings.next().await {
        report.add(finding?);
    }
    Ok(())
}
