//! `lastorders replay`, for the tokens of a hunt.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::ProgressBar;

use super::interrupts::attend;
use super::launch::{Launcher, Outcome, Request};
use super::listing::{self, Test};
use super::{binaries, company};
use crate::project::build::Build;
use crate::project::cargo::Project;
use crate::project::cargo_args::CargoArgs;
use crate::project::error::Error;
use crate::project::paste::Case;
use crate::project::summary::{Row, Summary};
use crate::project::supervise::Supervisor;
use crate::project::text::printable_lines;

/// For the search near a token from an earlier release.
const NEAR_RUNS: u64 = 1_000;

/// Adds a row to `summary` for each case whose test there is.
pub(in crate::project) fn replay(
    project: &Project,
    build: &Build,
    args: &CargoArgs,
    cases: &[Case],
    supervisor: &mut Supervisor,
    summary: &mut Summary,
) -> Result<(), Error> {
    let launcher = Launcher::new(project)?;
    let args = super::with_test_targets(args.clone());
    let mut list = |args: &CargoArgs| {
        let binaries = binaries::build(project, build, args, supervisor)?;
        Ok::<_, Error>(listing::list(binaries, &launcher, true)?.tests)
    };
    let mut tests = list(&args)?;
    let is_known = |case: &Case| tests.iter().any(|test| test.code() == case.scenario);
    if !cases.iter().all(is_known) && project.has_other_packages && !args.chooses_packages() {
        tests = list(&args.with("--workspace"))?;
    }

    let (rows, uses_stderr) = (Mutex::new(Vec::new()), supervisor.uses_stderr);
    let work = || {
        for case in cases.iter().take_while(|_| !launcher.halt.is_asked()) {
            let row = replay_one(case, &tests, &launcher, uses_stderr)?;
            rows.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend(row);
        }
        Ok(())
    };
    let interrupted = attend(
        supervisor,
        &launcher.halt,
        &ProgressBar::hidden(),
        1,
        work,
        || {},
    )?;
    summary
        .rows
        .extend(rows.into_inner().unwrap_or_else(PoisonError::into_inner));
    if let Some(status) = interrupted {
        summary.status = status;
        summary.is_interrupted = true;
    }
    Ok(())
}

fn replay_one(
    case: &Case,
    tests: &[Test],
    launcher: &Launcher<'_>,
    uses_stderr: bool,
) -> Result<Option<Row>, Error> {
    let Some(subject) = tests.iter().find(|test| test.code() == case.scenario) else {
        return Ok(None);
    };
    let is_subject = |test: &Test| std::ptr::eq(test, subject);
    let takes_part = |test: &&Test| {
        Arc::ptr_eq(&test.binary, &subject.binary)
            && (is_subject(test) || case.company.tests.contains(&test.code()))
    };
    let group = Vec::from_iter(tests.iter().filter(takes_part));
    let others = Vec::from_iter(group.iter().copied().filter(|test| !is_subject(test)));
    let cannot = |why: &str| Error::CannotRun(format!("cannot replay {}: {why}", subject.name));
    if others.len() < case.company.tests.len() {
        return Err(cannot(
            "a test that it failed beside is gone, renamed or filtered out",
        ));
    }
    let request = Request {
        subject: group.iter().position(|test| is_subject(test)),
        tests: group,
        threads: (case.company.threads as usize).clamp(1, others.len() + 1),
        runs: NEAR_RUNS,
        token: Some(&case.token),
        ..Request::alone(subject)
    };
    let mut searched = match launcher.search(&request)? {
        Outcome::Searched(searched) => searched,
        Outcome::Lost(why) => return Err(cannot(&why)),
        Outcome::OutOfTime { .. } | Outcome::Interrupted => return Ok(None),
    };
    if !searched.output.is_empty() {
        let output = printable_lines(&String::from_utf8_lossy(&searched.output));
        let _ = match uses_stderr {
            true => writeln!(io::stderr(), "{output}"),
            false => writeln!(io::stdout(), "{output}"),
        };
    }
    let search = &mut searched.search;
    search.live.search.test = Some(subject.name.clone());
    for finding in &mut search.live.search.findings {
        company::add(finding, &others, request.threads, &[]);
    }
    search.json = serde_json::json!(search.live);
    Ok(Some(Row::of_replay(searched.search)))
}
