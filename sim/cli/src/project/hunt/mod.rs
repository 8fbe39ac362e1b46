//! `lastorders hunt`: build, list, search each test alone and then in company, judge, report.

mod agenda;
mod binaries;
mod company;
mod groups;
mod interrupts;
mod judge;
mod launch;
mod library;
mod listing;
mod pack;
mod process;
mod replay;
mod standing;
mod statics;
mod together;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use lastorders_format::hash::fold;
use lastorders_format::report::LiveSearch;
use lastorders_format::text::shell_word;

use self::agenda::Budget;
pub(super) use self::binaries::record_binary;
use self::launch::Launcher;
use self::listing::Test;
use self::pack::{Pack, Shared};
pub(super) use self::process::reap;
pub(super) use self::replay::replay;
use self::standing::Standing;
use super::build::{Build, unhooked_tokios};
use super::cargo::Project;
use super::cargo_args::{CargoArgs, cores};
use super::error::{COULD_NOT_RUN, Error};
use super::options::HuntOptions;
use super::output::Publisher;
use super::summary::{HuntFacts, Row, Summary, Verdict};
use super::supervise::Supervisor;

const FOUND: u8 = 1;
/// The options that decide which code a test is, and so which a replay needs too.
const BUILD_OPTIONS: &str = "-p --package --workspace --all --exclude -F --features \
    --all-features --no-default-features -r --release --profile --manifest-path --target \
    --target-dir --example --examples --bench --benches --all-targets --test";

pub(super) fn run(options: &HuntOptions) -> Result<u8, Error> {
    let asked = cargo_args(options)?;
    let args = with_test_targets(asked.clone());
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let mut build = Build::hunted(&project, &args, !options.uninstrumented)?;
    let mut supervisor = Supervisor::new(options.outputs.json)?;
    let mut launcher = Launcher::new(&project)?;
    let binaries = binaries::build(&project, &build, &args, &mut supervisor)?;
    check_tokio(&project, options, &mut build)?;
    if args.has("--no-run") {
        return Ok(0);
    }
    let threads = binaries.iter().filter_map(|binary| binary.threads()).min();
    let chosen = listing::list(binaries, &launcher, false)?;
    let doctests = listing::count_doctests(&build, &asked);

    let fresh = || u64::from(RandomState::new().hash_one(()) as u32);
    let seed = (options.search.seed.or(options.search.shard.map(|_| 0))).unwrap_or_else(fresh);
    let budget = budget(options, threads, seed);
    let profile = options.profile.as_deref().map(str::to_lowercase);
    launcher
        .variables
        .extend(profile.map(|name| ("LASTORDERS_PROFILE", name)));
    launcher.any_order = options.any_order;
    launcher.leaks = options.leaks;
    launcher.deadline = budget
        .limit()
        .map(|limit| Instant::now() + limit + Budget::grace(limit));
    let pack = Pack::new(&chosen.tests, &launcher, budget, !options.alone);
    let (learnt, interrupted) = pack.hunt(&mut supervisor)?;

    let why_short = match interrupted {
        Some(_) => "the hunt was interrupted",
        None => "the time ran out",
    };
    let mut gaps = Vec::from_iter(chosen.unlisted.iter().map(|binary| {
        format!("{binary} has a harness of its own that lists no test, so none of it was judged")
    }));
    if !options.alone {
        gaps.extend(unsearched_company(&chosen.tests, &learnt, why_short));
    }
    let has_gaps = !gaps.is_empty();
    let mut notices = [build.notices, gaps].concat();
    if doctests.is_none() {
        notices.push("doctests are left out, and rustdoc could not count them".into());
    }
    let mut summary = Summary::empty("hunt");
    summary.shard = options.search.shard.map(|shard| shard.to_string());
    summary.hunt = Some(HuntFacts {
        seed,
        other_tests: learnt.standings.iter().filter(|s| s.is_other_test).count() as u64,
        doctests,
        ignored_tests: chosen.ignored,
        notices,
    });
    let replay_options = replay_options(options, &args);
    for (test, mut standing) in chosen.tests.iter().zip(learnt.standings) {
        if !standing.is_other_test {
            let verdict = standing.conclude(&budget, why_short);
            summary
                .rows
                .push(row(test, &chosen.tests, standing, verdict, &replay_options));
        }
    }
    summary.is_interrupted = interrupted.is_some();
    summary.status =
        interrupted.unwrap_or_else(|| conclude(&mut summary, options.search.strict, has_gaps));
    publisher.publish(summary)
}

fn cargo_args(options: &HuntOptions) -> Result<CargoArgs, Error> {
    let args = CargoArgs::new(&options.cargo);
    if args.has("--doc") {
        return Err(Error::CannotRun("hunt does not search doctests".into()));
    }
    if args.harness.iter().any(|arg| arg == "--list") {
        let why = "hunt cannot list tests without running them; use `cargo test -- --list`";
        return Err(Error::CannotRun(why.into()));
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

/// `threads` is how many tests the user lets run at once, if they have said.
fn budget(options: &HuntOptions, threads: Option<usize>, seed: u64) -> Budget {
    let (part, whole) = options.search.shard.map_or((1, 1), |s| (s.part, s.whole));
    let jobs = options.search.jobs.map(usize::from);
    Budget {
        runs: options.search.runs.map(|runs| runs.div_ceil(whole.into())),
        time: options.search.time,
        jobs: jobs.unwrap_or(threads.unwrap_or(usize::MAX).min(cores())),
        seed: match part {
            1 => seed,
            _ => fold(!seed, part.into()),
        },
    }
}

/// A notice for each binary some of whose tests should have been searched together, and were not.
fn unsearched_company(tests: &[Test], learnt: &Shared, why_short: &str) -> Vec<String> {
    let mut reasons = BTreeMap::new();
    for (&first, _) in learnt.waiting.iter().filter(|(_, waiting)| **waiting > 0) {
        reasons.insert(tests[first].binary.name(), why_short);
    }
    for group in learnt.groups.iter().filter(|group| group.tests.len() > 1) {
        if let Some(why) = group
            .obstacle
            .as_deref()
            .or((group.runs == 0).then_some(why_short))
        {
            reasons.insert(tests[group.tests[0]].binary.name(), why);
        }
    }
    let notice =
        |(binary, why)| format!("some tests of {binary} were not searched together: {why}");
    reasons.into_iter().map(notice).collect()
}

/// What follows the token in a replay line, each word with a space before it.
fn replay_options(options: &HuntOptions, args: &CargoArgs) -> String {
    let words = args.only(BUILD_OPTIONS).map(|word| word.to_string_lossy());
    let words = words.chain(options.uninstrumented.then_some("--uninstrumented".into()));
    words
        .map(|word| format!(" {}", shell_word(&word)))
        .collect()
}

fn row(
    test: &Test,
    all: &[Test],
    standing: Standing,
    (verdict, explanation): (Verdict, Option<String>),
    replay_options: &str,
) -> Row {
    let others = Vec::from_iter(standing.with.iter().map(|&other| &all[other]));
    let mut search = standing.search;
    let live = &mut search.live;
    live.package = test.binary.package();
    live.state = LiveSearch::DONE.into();
    live.search.binary = test.binary.name();
    live.search.title = test.name.clone();
    live.search.test = Some(test.name.clone());
    let findings = &mut live.search.findings;
    // Any other test's findings say more about the lab than about the test.
    findings.retain(|_| verdict == Verdict::Flaky);
    // A race that needs no stall is the stronger evidence, and so is a shorter stall.
    findings.sort_by_key(|finding| finding.stall_ms);
    for finding in findings {
        company::add(finding, &others, standing.threads, &standing.shared);
        if let Some(line) = &mut finding.replay {
            finding.text = (finding.text).replace(&*line, &format!("{line}{replay_options}"));
            line.push_str(replay_options);
        }
    }
    Row {
        explanation,
        with: others.iter().map(|other| other.name.clone()).collect(),
        shared: standing.shared,
        ..Row::new(search, verdict)
    }
}

/// Returns the exit status.
fn conclude(summary: &mut Summary, is_strict: bool, has_gaps: bool) -> u8 {
    let rows = || summary.rows.iter();
    let is_clean = |row: &Row| row.verdict == Verdict::Steady && row.search.complete;
    let (status, why) = if rows().any(|row| matches!(row.verdict, Verdict::Flaky | Verdict::Broken))
    {
        return FOUND;
    } else if summary.rows.is_empty() {
        let why = "no test ran, so nothing was searched. Check the filter, the features and the \
            packages chosen";
        (COULD_NOT_RUN, why)
    } else if rows().all(|row| row.verdict == Verdict::Skipped) {
        (COULD_NOT_RUN, "the lab could judge none of the tests")
    } else if is_strict && (has_gaps || !rows().all(is_clean)) {
        (
            FOUND,
            "--strict: a test is skipped, cut short or not searched",
        )
    } else {
        return 0;
    };
    summary.errors.push(why.into());
    status
}
