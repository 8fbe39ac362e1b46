//! Which tests a replay must run.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::build::Build;
use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::error::Error;
use super::paste::Case;
use super::reports::ReportFolder;
use super::supervise::Supervisor;

/// Narrows `args` to the tests of `cases`. If one of them cannot be told from its name, every
/// test runs, and the lab's other searches skip.
pub(super) fn narrow(
    mut args: CargoArgs,
    cases: &[Case],
    project: &Project,
    build: &Build,
    supervisor: &mut Supervisor,
) -> Result<CargoArgs, Error> {
    // Cargo's names for the binaries are needed, and would be hidden.
    args = args.without("-q --quiet");
    let own_harness = std::mem::take(&mut args.harness);
    let mut scopes = vec![args.clone()];
    if project.has_other_packages && !args.chooses_packages() {
        scopes.push(args.with("--workspace"));
    }
    let mut chosen = CargoArgs::default();
    for scope in scopes {
        // Listing doctests costs as much as a build.
        let mut binaries = match scope.chooses_targets() {
            true => scope.clone(),
            false => scope.clone().with("--tests"),
        };
        chosen = scope;
        if let Some(tests) = tests_of(cases, &list(binaries.clone(), project, build, supervisor)?) {
            binaries.harness.push("--exact".into());
            binaries.harness.extend(tests);
            chosen = binaries;
            break;
        }
    }
    let has_said = |flag: &str| own_harness.iter().any(|arg| arg == flag);
    // A test may be ignored for good reason, so only a known one is forced.
    if !chosen.harness.is_empty() && !has_said("--ignored") && !has_said("--include-ignored") {
        chosen.harness.push("--include-ignored".into());
    }
    let is_new = |arg: &OsString| arg != "--exact" || chosen.harness.is_empty();
    let own_harness = Vec::from_iter(own_harness.into_iter().filter(is_new));
    chosen.harness.extend(own_harness);
    Ok(chosen)
}

/// Builds the tests, and returns each one's binary and name.
fn list(
    mut args: CargoArgs,
    project: &Project,
    build: &Build,
    supervisor: &mut Supervisor,
) -> Result<Vec<(String, String)>, Error> {
    args.harness.push("--list".into());
    let mut cargo = build.cargo_test(&args);
    cargo.env("CARGO_TERM_QUIET", "false");
    let ended = supervisor.prepare(cargo, ReportFolder::create(&project.own_folder)?)?;
    // A binary with a harness of its own may refuse `--list`, which is no reason to give up.
    match ended.status {
        0 => Ok(ended.transcript.listed),
        _ if !ended.transcript.listed.is_empty() => Ok(ended.transcript.listed),
        status => Err(Error::Cargo { status }),
    }
}

fn tests_of(cases: &[Case], listed: &[(String, String)]) -> Option<BTreeSet<OsString>> {
    let mut tests = BTreeSet::new();
    for case in cases {
        let named = listed.iter().find(|(b, test)| case.names(b, test));
        let hinted = listed.iter().filter(|(b, test)| is_hinted(case, b, test));
        let found = named.map_or_else(|| hinted.collect(), |named| vec![named]);
        found.first()?;
        tests.extend(found.iter().map(|(_, test)| test.into()));
    }
    Some(tests)
}

/// A scenario with a name of its own hashes that in too, so its test is known only by hearsay.
fn is_hinted(case: &Case, binary: &str, test: &str) -> bool {
    let saved_as = format!("{binary}.{}-", test.replace("::", "."));
    case.test.as_deref() == Some(test)
        || (case.file.as_ref()).is_some_and(|file| file.starts_with(&saved_as))
}
