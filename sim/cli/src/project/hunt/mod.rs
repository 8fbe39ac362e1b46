//! `lastorders hunt`: build, list, search each test alone and then in company, judge, report.

mod agenda;
mod binaries;
mod changed;
mod company;
mod gate;
mod groups;
mod interrupts;
mod judge;
mod kept;
mod launch;
mod library;
mod listing;
mod pack;
mod process;
mod replay;
mod results;
mod settings;
mod standing;
mod statics;
mod together;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use lastorders_format::hash::fold;

use self::agenda::Budget;
use self::binaries::Binary;
pub(super) use self::binaries::record_binary;
use self::changed::Affected;
use self::gate::Gate;
use self::launch::Launcher;
use self::listing::{Chosen, Test};
use self::pack::Pack;
pub(super) use self::process::reap;
pub(super) use self::replay::{debug, replay};
use super::build::{Build, unhooked_tokios};
use super::cargo::Project;
use super::cargo_args::{CargoArgs, cores};
use super::error::{COULD_NOT_RUN, Error};
use super::options::HuntOptions;
use super::output::Publisher;
use super::summary::{HuntFacts, Summary};
use super::supervise::Supervisor;
use super::values::Shard;

pub(super) fn run(options: &HuntOptions) -> Result<u8, Error> {
    let asked = cargo_args(options)?;
    let args = with_test_targets(asked.clone());
    let project = Project::find(&args)?;
    let options = &settings::resolve(options, &project)?;
    let gate = Gate::open(options)?;
    let affected = affected(options, &project, gate.as_ref())?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let fresh = || u64::from(RandomState::new().hash_one(()) as u32);
    let mut facts = HuntFacts {
        seed: (options.search.seed.or(options.search.shard.map(|_| 0))).unwrap_or_else(fresh),
        max_stall: options.max_stall,
        notices: Vec::from_iter(affected.as_ref().map(|affected| affected.notice.clone())),
        ..HuntFacts::default()
    };
    let mut summary = Summary::empty("hunt");
    summary.shard = options.search.shard.map(|shard| shard.to_string());
    let publish = |mut summary: Summary, facts| {
        summary.hunt = Some(facts);
        publisher.publish(summary)
    };
    if affected
        .as_ref()
        .is_some_and(|affected| affected.packages.is_empty())
    {
        return publish(summary, facts);
    }

    let mut build = Build::hunted(&project, &args, !options.uninstrumented)?;
    let mut supervisor = Supervisor::new(options.outputs.json)?;
    let mut launcher = launcher(options, &project)?;
    // To build fewer packages would change the features of their dependencies.
    let binaries = binaries::build(&project, &build, &asked, &mut supervisor)?;
    check_tokio(&project, options, &mut build)?;
    if args.has("--no-run") {
        return Ok(0);
    }
    facts.notices.append(&mut build.notices);
    let Some(chosen) = choose(binaries, affected.as_ref(), &launcher)? else {
        facts
            .notices
            .push("none of the chosen tests is in such a package".into());
        return publish(summary, facts);
    };
    facts.ignored_tests = chosen.ignored;
    if affected.is_none() {
        facts.doctests = listing::count_doctests(&build, &asked);
        if facts.doctests.is_none() {
            facts
                .notices
                .push("doctests are left out, and rustdoc could not count them".into());
        }
    }

    let (tests, budget) = (&chosen.tests, budget(options, &chosen.tests, facts.seed));
    let kept = tests.iter().map(|test| kept::read(&project, test));
    let kept = kept.collect::<Result<_, _>>()?;
    let is_known = |&test: &usize| gate.as_ref().is_some_and(|gate| gate.expects(&tests[test]));
    let known = (0..tests.len()).filter(is_known).collect();
    launcher.deadline = (budget.limit()).map(|limit| Instant::now() + limit + Budget::grace(limit));
    let mut pack = Pack::new(tests, &launcher, budget, !options.alone);
    pack.prepare(kept, known, first_test(options, tests.len()));
    let (learnt, interrupted) = pack.hunt(&mut supervisor)?;

    summary.is_interrupted = interrupted.is_some();
    let gaps = results::gaps(&chosen, &learnt, options, summary.is_interrupted);
    facts.other_tests = learnt.standings.iter().filter(|s| s.is_other_test).count() as u64;
    results::add_rows(
        &mut summary,
        tests,
        learnt,
        &budget,
        &results::ReplayWords::new(options, &args),
    );
    if let Some(gate) = &gate {
        let mut baseline = gate.compare(&mut summary.rows, &chosen.inventory, &project);
        if options.update_baseline && results::is_telling(&summary) {
            match gate.update(&mut summary.rows, &chosen.inventory, &project) {
                Ok(added) => baseline.added = Some(added),
                Err(why) => summary.errors.push(why.to_string()),
            }
        } else if options.update_baseline {
            facts.notices.push("the baseline is left as it was".into());
        }
        facts.baseline = Some(baseline);
    }
    summary.status = match interrupted {
        Some(status) => status,
        None if !summary.errors.is_empty() => COULD_NOT_RUN,
        None => results::conclude(&mut summary, options.search.strict, !gaps.is_empty()),
    };
    facts.notices.extend(gaps);
    publish(summary, facts)
}

fn cargo_args(options: &HuntOptions) -> Result<CargoArgs, Error> {
    let mut args = CargoArgs::new(&options.cargo);
    if args.has("--doc") {
        return Err(Error::CannotRun("hunt does not search doctests".into()));
    }
    if args.harness.iter().any(|arg| arg == "--list") {
        let why = "hunt cannot list tests without running them; use `cargo test -- --list`";
        return Err(Error::CannotRun(why.into()));
    }
    if options.changed.is_some() && !args.chooses_packages() {
        args = args.with("--workspace");
    }
    Ok(match &options.cargo_profile {
        Some(profile) => args.with_value("--profile", profile),
        None => args,
    })
}

/// Cargo would run the doctests too.
fn with_test_targets(args: CargoArgs) -> CargoArgs {
    match args.chooses_targets() {
        true => args,
        false => args.with("--tests"),
    }
}

/// `None` without `--changed`.
fn affected(
    options: &HuntOptions,
    project: &Project,
    gate: Option<&Gate>,
) -> Result<Option<Affected>, Error> {
    let outputs = &options.outputs;
    let ours = [
        gate.map(Gate::file),
        outputs.junit.as_deref(),
        outputs.html.as_deref(),
    ];
    let ours: Vec<&Path> = ours.into_iter().flatten().collect();
    let since = |revision: &String| changed::since(revision, project, &ours);
    options.changed.as_ref().map(since).transpose()
}

fn launcher<'a>(options: &HuntOptions, project: &'a Project) -> Result<Launcher<'a>, Error> {
    let mut launcher = Launcher::new(project)?;
    let profile = options.profile.as_deref().map(str::to_lowercase);
    (launcher.variables).extend(profile.map(|name| ("LASTORDERS_PROFILE", name.into())));
    launcher.any_order = options.any_order;
    launcher.leaks = options.leaks;
    launcher.max_stall = options.max_stall;
    launcher.services = options.allow_service.clone();
    Ok(launcher)
}

/// `None` if the arguments choose some tests, and the changes spare them all.
fn choose(
    binaries: Vec<Binary>,
    affected: Option<&Affected>,
    launcher: &Launcher<'_>,
) -> Result<Option<Chosen>, Error> {
    let is_affected = |binary: &Binary| {
        let both = affected.zip(binary.package());
        both.is_none_or(|(affected, package)| affected.packages.contains(&package))
    };
    let (hunted, spared) = binaries.into_iter().partition(is_affected);
    let chosen = listing::list(hunted, launcher, false)?;
    let is_spared = chosen.tests.is_empty()
        && chosen.unlisted.is_empty()
        && !listing::list(spared, launcher, false)?.tests.is_empty();
    Ok((!is_spared).then_some(chosen))
}

/// An option must not pass for done with a tokio that cannot serve it.
fn check_tokio(project: &Project, options: &HuntOptions, build: &mut Build) -> Result<(), Error> {
    for version in unhooked_tokios(project) {
        let why = format!("hunt cannot see the tasks of tokio {version}");
        if options.leaks || options.any_order {
            return Err(Error::CannotRun(format!(
                "{why}, which --leaks and --any-order need; it knows 1.18 and later"
            )));
        }
        build.notify(format!(
            "{why}, so its tests are judged by their threads, and reports name no task"
        ));
    }
    Ok(())
}

fn budget(options: &HuntOptions, tests: &[Test], seed: u64) -> Budget {
    let (part, whole) = options.search.shard.map_or((1, 1), |s| (s.part, s.whole));
    let binaries = tests.chunk_by(|a, b| Arc::ptr_eq(&a.binary, &b.binary));
    let threads = binaries.filter_map(|own| own[0].binary.threads()).min();
    let jobs = match options.search.jobs {
        // Searches would meet in the service.
        _ if !options.allow_service.is_empty() => 1,
        Some(jobs) => jobs.into(),
        None => threads.unwrap_or(usize::MAX).min(cores()),
    };
    Budget {
        runs: options.search.runs.map(|runs| runs.div_ceil(whole.into())),
        time: options.search.time,
        jobs,
        seed: match part {
            1 => seed,
            _ => fold(!seed, part.into()),
        },
    }
}

/// Each shard starts at another, so that if time is short, they do not all miss the same tests.
fn first_test(options: &HuntOptions, tests: usize) -> usize {
    let start = |shard: Shard| tests * (shard.part as usize - 1) / shard.whole as usize;
    options.search.shard.map_or(0, start)
}
