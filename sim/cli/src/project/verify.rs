//! `lastorders verify`: is the fault that a token was made for still there?

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use clap::Args;
use lastorders_format::{Millis, saved};

use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::error::{COULD_NOT_RUN, Error};
use super::options::Outputs;
use super::output::Publisher;
use super::paste::{self, Case};
use super::replay::{Replayer, STILL_FAILS, Task, Wide, is_faithful, save};
use super::reports::Search;
use super::summary::Summary;
use super::supervise::Supervisor;
use super::values::{runs, seed, stall, time};

#[derive(Args, Debug)]
#[command(
    override_usage = "lastorders verify [OPTIONS] [SOURCE]... [CARGO TEST OPTIONS]...",
    after_help = "Exit status: 0 if the fault is gone, 1 if it is still there, 2 if that could not be told."
)]
pub(crate) struct VerifyOptions {
    /// A token, a file of saved cases, a CI log, or text pasted from one [default: standard input]
    #[arg(value_name = "SOURCE")]
    sources: Vec<OsString>,

    /// Save the case under proptest-regressions/, so that `cargo test` or `hunt` tries it first
    #[arg(long)]
    keep: bool,

    /// Runs for the wide search [default: enough to have met the fault ten times, and at least the
    /// test's own]
    #[arg(long, value_name = "N", value_parser = runs, allow_negative_numbers = true)]
    runs: Option<u64>,

    /// Real time for each wide search, such as 30s or 10m
    #[arg(long, value_parser = time)]
    time: Option<Duration>,

    /// The seed of the wide search [default: a fresh one]
    #[arg(long, value_name = "N", value_parser = seed, allow_negative_numbers = true)]
    seed: Option<u64>,

    /// The most that a run is delayed in all, such as 10ms. A fault that needs more counts as fixed
    #[arg(long, value_name = "TIME", value_parser = stall, allow_hyphen_values = true)]
    max_stall: Option<Millis>,

    /// For a token from `hunt --uninstrumented`
    #[arg(long)]
    uninstrumented: bool,

    #[command(flatten)]
    outputs: Outputs,

    #[arg(last = true, hide = true)]
    cargo: Vec<OsString>,
}

impl VerifyOptions {
    fn task(&self) -> Task {
        let variables = [
            ("LASTORDERS_VERIFY", Some("1".into())),
            (
                "LASTORDERS_MAX_STALL",
                self.max_stall.map(|most| format!("{most}ms")),
            ),
            (
                "LASTORDERS_TIME",
                self.time
                    .map(|time| format!("{}ms", time.as_millis().max(1))),
            ),
        ];
        let variables = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?.into())));
        Task {
            is_uninstrumented: self.uninstrumented,
            variables: variables.collect(),
            verifies: Some(Wide {
                // To the lab, the highest number means as many as there is time for.
                runs: self.runs.or(self.time.map(|_| u64::MAX)),
                seed: self
                    .seed
                    .unwrap_or_else(|| RandomState::new().hash_one(()) >> 32),
            }),
        }
    }
}

pub(super) fn run(options: &VerifyOptions) -> Result<u8, Error> {
    let found = paste::read(&options.sources)?;
    let args = CargoArgs::new(&options.cargo);
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let mut replayer = Replayer {
        project: &project,
        args,
        task: options.task(),
        supervisor: Supervisor::new(options.outputs.json)?,
    };
    let mut summary = replayer.run("verify", &found, |case, search| {
        check(case, search)?;
        let comment = match search.findings.first() {
            Some(finding) => finding.heading(),
            None => format!("{}, and kept to stay so", saved::FIXED),
        };
        match options.keep {
            true => save(&case.token, &comment, search, &project),
            false => Ok(()),
        }
    })?;
    for row in summary
        .rows
        .iter_mut()
        .filter(|row| !row.search.verified.is_empty())
    {
        row.explanation = Some(row.search.verified.join("; "));
    }
    if !summary.is_interrupted {
        summary.status = status(&summary);
    }
    publisher.publish(summary)
}

/// A search that gives no verdict must not pass for one that has found nothing.
fn check(case: &Case, search: &Search) -> Result<(), Error> {
    let why = if !search.is_done() {
        "its test ended before it could report"
    } else if search.verified.is_empty() {
        "its test only replayed it; upgrade the project's lastorders"
    } else if !is_faithful(search) && !still_fails(search) {
        "its search was cut short, or the lab cannot control its test"
    } else {
        return Ok(());
    };
    Err(Error::CannotRun(format!(
        "cannot verify {}: {why}",
        case.token
    )))
}

fn still_fails(search: &Search) -> bool {
    let mut kinds = search.findings.iter().map(|finding| &*finding.kind);
    kinds.any(|kind| kind != "uncontrolled" && kind != "nondeterministic")
}

fn status(summary: &Summary) -> u8 {
    if summary.rows.iter().any(|row| still_fails(&row.search)) {
        STILL_FAILS
    } else if summary.errors.is_empty() {
        0
    } else {
        COULD_NOT_RUN
    }
}
