//! `lastorders hunt`: build, list, search each test in a process of its own, judge, report.

mod agenda;
mod binaries;
mod judge;
mod launch;
mod pack;

use std::hash::{BuildHasher, RandomState};

use lastorders_format::hash::fold;
use lastorders_format::report::LiveSearch;
use lastorders_format::text::shell_word;

use self::agenda::Budget;
use self::binaries::Test;
pub(super) use self::binaries::record_binary;
use self::launch::{Halt, Launcher};
use self::pack::{Pack, Standing};
use super::build::Build;
use super::cargo::Project;
use super::cargo_args::CargoArgs;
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
    let args = cargo_args(options)?;
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let build = Build::hunted(&project, &args, !options.uninstrumented)?;
    let mut supervisor = Supervisor::new(options.outputs.json)?;
    let chosen = binaries::build_and_list(&project, &build, &args, &mut supervisor)?;
    if args.has("--no-run") {
        return Ok(0);
    }

    let fresh = || u64::from(RandomState::new().hash_one(()) as u32);
    let seed = (options.search.seed.or(options.search.shard.map(|_| 0))).unwrap_or_else(fresh);
    let launcher = Launcher {
        folder: &project.own_folder,
        variables: variables(options),
        halt: &Halt::default(),
    };
    let pack = Pack::new(&chosen.tests, launcher, budget(options, &args, seed));
    let (standings, interrupted) = pack.hunt(&mut supervisor)?;

    let mut summary = Summary::empty("hunt");
    summary.shard = options.search.shard.map(|shard| shard.to_string());
    summary.hunt = Some(HuntFacts {
        seed,
        other_tests: standings.iter().filter(|s| s.is_other_test).count() as u64,
        ignored_tests: chosen.ignored,
        notices: build.notices,
    });
    let replay_options = replay_options(options, &args);
    let async_tests = (chosen.tests.iter().zip(standings)).filter(|(_, s)| !s.is_other_test);
    summary.rows = Vec::from_iter(async_tests.map(|(test, s)| row(test, s, &replay_options)));
    summary.is_interrupted = interrupted.is_some();
    summary.status = interrupted.unwrap_or_else(|| conclude(&mut summary, options.search.strict));
    publisher.publish(summary)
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
    if let Some(profile) = &options.cargo_profile {
        args = args.with_value("--profile", profile);
    }
    Ok(match args.chooses_targets() {
        true => args,
        false => args.with("--tests"),
    })
}

fn budget(options: &HuntOptions, args: &CargoArgs, seed: u64) -> Budget {
    let (part, whole) = options.search.shard.map_or((1, 1), |s| (s.part, s.whole));
    Budget {
        runs: options.search.runs.map(|runs| runs.div_ceil(whole.into())),
        time: options.search.time,
        jobs: options.search.jobs.map_or(args.test_threads(), usize::from),
        seed: match part {
            1 => seed,
            _ => fold(!seed, part.into()),
        },
    }
}

fn variables(options: &HuntOptions) -> Vec<(&'static str, String)> {
    let switches = [
        ("LASTORDERS_ANY_ORDER", options.any_order),
        ("LASTORDERS_LEAKS", options.leaks),
        ("LASTORDERS_PARALLEL", options.search.parallel),
    ];
    let on = switches.into_iter().filter(|(_, is_on)| *is_on);
    let profile = options.profile.as_deref().map(str::to_lowercase);
    let profile = profile.map(|name| ("LASTORDERS_PROFILE", name));
    on.map(|(name, _)| (name, "1".into()))
        .chain(profile)
        .collect()
}

/// What follows the token in a replay line, each word with a space before it.
fn replay_options(options: &HuntOptions, args: &CargoArgs) -> String {
    let words = args.only(BUILD_OPTIONS).map(|word| word.to_string_lossy());
    let words = words.chain(options.uninstrumented.then_some("--uninstrumented".into()));
    words
        .map(|word| format!(" {}", shell_word(&word)))
        .collect()
}

fn row(test: &Test, standing: Standing, replay_options: &str) -> Row {
    let unjudged = || (Verdict::Skipped, Some("the hunt was interrupted".into()));
    let (verdict, explanation) = standing.verdict.unwrap_or_else(unjudged);
    let mut search = standing.search;
    let live = &mut search.live;
    (live.package, live.state) = (test.binary.package(), LiveSearch::DONE.into());
    (live.search.binary, live.search.title) = (test.binary.name(), test.name.clone());
    let findings = &mut live.search.findings;
    // Any other test's findings say more about the lab than about the test.
    findings.retain(|_| verdict == Verdict::Flaky);
    // A race that needs no stall is the stronger evidence, and so is a shorter stall.
    findings.sort_by_key(|finding| finding.stall_ms);
    for finding in findings {
        if let Some(line) = &mut finding.replay {
            finding.text = (finding.text).replace(&*line, &format!("{line}{replay_options}"));
            line.push_str(replay_options);
        }
    }
    Row {
        search,
        verdict,
        explanation,
        pages: Vec::new(),
    }
}

/// Returns the exit status.
fn conclude(summary: &mut Summary, is_strict: bool) -> u8 {
    let rows = || summary.rows.iter();
    let is_clean = |row: &Row| row.verdict == Verdict::Steady && row.search.complete;
    let (status, why) = if rows().any(|row| row.verdict == Verdict::Flaky) {
        return FOUND;
    } else if summary.rows.is_empty() {
        let why = "no #[tokio::test] ran, so nothing was searched. Check the filter, the features \
            and the packages chosen";
        (COULD_NOT_RUN, why)
    } else if rows().all(|row| row.verdict == Verdict::Skipped) {
        (COULD_NOT_RUN, "the lab could judge none of the tests")
    } else if is_strict && !rows().all(is_clean) {
        (FOUND, "--strict: a test is broken, skipped or cut short")
    } else {
        return 0;
    };
    summary.errors.push(why.into());
    status
}
