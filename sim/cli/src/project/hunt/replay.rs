//! `lastorders replay` and `verify` for the tokens of a hunt, and any token's run under a debugger.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use indicatif::ProgressBar;

use super::interrupts::attend;
use super::launch::{Launcher, Outcome, Request};
use super::listing::{self, Test};
use super::{binaries, company, settings};
use crate::project::build::Build;
use crate::project::cargo_args::CargoArgs;
use crate::project::debugger::Debugger;
use crate::project::error::Error;
use crate::project::paste::Case;
use crate::project::replay::{Replayer, Wide};
use crate::project::reports::{ReportFolder, Search};
use crate::project::summary::{Row, Summary};
use crate::project::text::printable_lines;

/// A verification's wide search has at least this many.
const RUNS: u64 = 1_000;

fn launcher<'a>(replayer: &Replayer<'a>) -> Result<Launcher<'a>, Error> {
    let mut launcher = Launcher::new(replayer.project)?;
    launcher.variables = replayer.task.variables.clone();
    let has_a_limit = launcher
        .variables
        .iter()
        .any(|(name, _)| *name == settings::MAX_STALL);
    if replayer.task.verifies.is_some() && !has_a_limit {
        launcher.max_stall = settings::max_stall(replayer.project)?;
    }
    Ok(launcher)
}

/// The tests of the chosen packages, or else of the whole workspace if those do not `suffice`.
fn tests(
    replayer: &mut Replayer<'_>,
    build: &Build,
    launcher: &Launcher<'_>,
    suffice: impl Fn(&[Test]) -> bool,
) -> Result<Vec<Test>, Error> {
    let (project, args) = (replayer.project, replayer.args.clone());
    let mut list = |args: &CargoArgs| {
        let binaries = binaries::build(project, build, args, &mut replayer.supervisor)?;
        Ok(listing::list(binaries, launcher, true)?.tests)
    };
    match list(&args)? {
        tests if suffice(&tests) || !project.has_other_packages || args.chooses_packages() => {
            Ok(tests)
        }
        _ => list(&args.with("--workspace")),
    }
}

/// Adds a row to `summary` for each case whose test there is.
pub(in crate::project) fn replay(
    replayer: &mut Replayer<'_>,
    build: &Build,
    cases: &[Case],
    summary: &mut Summary,
) -> Result<(), Error> {
    let launcher = launcher(replayer)?;
    let tests = tests(replayer, build, &launcher, |tests| {
        let is_known = |case: &Case| tests.iter().any(|test| test.code() == case.scenario);
        cases.iter().all(is_known)
    })?;
    let (supervisor, wide) = (&mut replayer.supervisor, replayer.task.verifies);
    let (rows, uses_stderr) = (Mutex::new(Vec::new()), supervisor.uses_stderr);
    let work = || {
        for case in cases.iter().take_while(|_| !launcher.halt.is_asked()) {
            let row = replay_one(case, &tests, &launcher, wide, uses_stderr)?;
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

/// Makes the run of `case` under a debugger. `search` is that of its replay.
pub(in crate::project) fn debug(
    replayer: &mut Replayer<'_>,
    build: &Build,
    case: &Case,
    search: &Search,
    debugger: &Debugger,
) -> Result<(), Error> {
    let launcher = launcher(replayer)?;
    let is_it = |test: &Test| {
        test.binary.name() == search.binary && Some(&test.name) == search.test.as_ref()
    };
    let tests = tests(replayer, build, &launcher, |tests| tests.iter().any(is_it))?;
    let Some(test) = tests.iter().find(|test| is_it(test)) else {
        return Err(Error::CannotRun(format!(
            "cannot debug {}: no harness lists it as a test",
            search.title
        )));
    };
    let folder = ReportFolder::create(&replayer.project.own_folder)?;
    let mut command = match request(case, &tests)?.filter(|_| case.mode.hunted) {
        Some((request, _)) => launcher.hosted(&request, folder.path())?,
        None => {
            let mut command = test.binary.command();
            command.args([&test.name, "--exact", "--include-ignored", "--nocapture"]);
            command
                .env("LASTORDERS_REPLAY", &case.token)
                .envs(launcher.variables.iter().cloned());
            command
        }
    };
    // A run that has no cause stops at the first thing that it does.
    let breakpoint = search
        .findings
        .first()
        .and_then(|finding| finding.breakpoint);
    command.env("LASTORDERS_BREAK", breakpoint.unwrap_or(0).to_string());
    debugger.run(&command, &test.binary.path, &replayer.project.root)
}

/// What makes the run of `case`, if its test is among `tests`; and the tests beside it.
fn request<'a>(
    case: &'a Case,
    tests: &'a [Test],
) -> Result<Option<(Request<'a>, Vec<&'a Test>)>, Error> {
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
    if others.len() < case.company.tests.len() {
        return Err(cannot(
            subject,
            "a test that it failed beside is gone, renamed or filtered out",
        ));
    }
    let request = Request {
        subject: group.iter().position(|test| is_subject(test)),
        tests: group,
        threads: (case.company.threads as usize).clamp(1, others.len() + 1),
        runs: RUNS.max(case.odds.map_or(0, |odds| odds.telling_runs())),
        token: Some(&case.token),
        ..Request::alone(subject)
    };
    Ok(Some((request, others)))
}

fn cannot(test: &Test, why: &str) -> Error {
    Error::CannotRun(format!("cannot replay {}: {why}", test.name))
}

fn replay_one(
    case: &Case,
    tests: &[Test],
    launcher: &Launcher<'_>,
    wide: Option<Wide>,
    uses_stderr: bool,
) -> Result<Option<Row>, Error> {
    let Some((mut request, others)) = request(case, tests)? else {
        return Ok(None);
    };
    let subject = request.tests[request.subject.unwrap_or(0)];
    if let Some(Wide { runs, seed }) = wide {
        request.runs = runs.unwrap_or(request.runs);
        request.seed = seed;
    }
    let mut searched = match launcher.search(&request)? {
        Outcome::Searched(searched) => searched,
        Outcome::Lost(why) => return Err(cannot(subject, &why)),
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
