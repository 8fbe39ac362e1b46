//! From what a hunt has learnt to its rows and its exit status.

use std::collections::BTreeMap;

use lastorders_format::report::LiveSearch;
use lastorders_format::text::shell_word;

use super::agenda::Budget;
use super::company;
use super::listing::{Chosen, Test};
use super::pack::Shared;
use super::settings::ALLOW_SERVICE;
use super::standing::Standing;
use crate::project::cargo_args::CargoArgs;
use crate::project::error::COULD_NOT_RUN;
use crate::project::options::HuntOptions;
use crate::project::reports::stall_of;
use crate::project::summary::{Row, Summary, Verdict};

const FOUND: u8 = 1;
/// The options that decide which code a test is, and so which a replay needs too.
const BUILD_OPTIONS: &str = "-p --package --workspace --all --exclude -F --features \
    --all-features --no-default-features -r --release --profile --manifest-path --target \
    --target-dir --example --examples --bench --benches --all-targets --test";

fn why_short(is_interrupted: bool) -> &'static str {
    match is_interrupted {
        true => "the hunt was interrupted",
        false => "the time ran out",
    }
}

/// A notice for each binary that was not searched in full.
pub(super) fn gaps(
    chosen: &Chosen,
    learnt: &Shared,
    options: &HuntOptions,
    is_interrupted: bool,
) -> Vec<String> {
    let mut gaps = Vec::from_iter(chosen.unlisted.iter().map(|binary| {
        format!("{binary} has a harness of its own that lists no test, so none of it was judged")
    }));
    if !options.alone {
        gaps.extend(unsearched_company(
            &chosen.tests,
            learnt,
            why_short(is_interrupted),
        ));
    }
    gaps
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

/// What a replay line needs beside its token: words before the command, and words after it.
pub(super) struct ReplayWords {
    before: String,
    after: String,
}

impl ReplayWords {
    pub(super) fn new(options: &HuntOptions, args: &CargoArgs) -> Self {
        let words = args.only(BUILD_OPTIONS).map(|word| word.to_string_lossy());
        let words = words.chain(options.uninstrumented.then_some("--uninstrumented".into()));
        let before = match &options.allow_service[..] {
            [] => String::new(),
            services => format!("{ALLOW_SERVICE}={} ", shell_word(&services.join(","))),
        };
        let after = words
            .map(|word| format!(" {}", shell_word(&word)))
            .collect();
        Self { before, after }
    }
}

pub(super) fn add_rows(
    summary: &mut Summary,
    tests: &[Test],
    learnt: Shared,
    budget: &Budget,
    words: &ReplayWords,
) {
    for (test, mut standing) in tests.iter().zip(learnt.standings) {
        if !standing.is_other_test {
            let verdict = standing.conclude(budget, why_short(summary.is_interrupted));
            summary
                .rows
                .push(row(test, tests, standing, verdict, words));
        }
    }
}

fn row(
    test: &Test,
    all: &[Test],
    standing: Standing,
    (verdict, explanation): (Verdict, Option<String>),
    words: &ReplayWords,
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
    findings.sort_by_key(stall_of);
    for finding in findings {
        company::add(finding, &others, standing.threads, &standing.shared);
        if let Some(line) = &mut finding.replay {
            let whole = format!("{}{line}{}", words.before, words.after);
            finding.text = finding.text.replace(&*line, &whole);
            *line = whole;
        }
    }
    Row {
        explanation,
        with: others.iter().map(|other| other.name.clone()).collect(),
        shared: standing.shared,
        ..Row::new(search, verdict)
    }
}

/// Whether the hunt has run its course, and judged some test.
pub(super) fn is_telling(summary: &Summary) -> bool {
    !summary.is_interrupted
        && summary
            .rows
            .iter()
            .any(|row| row.verdict != Verdict::Skipped)
}

/// Returns the exit status.
pub(super) fn conclude(summary: &mut Summary, is_strict: bool, has_gaps: bool) -> u8 {
    let rows = || summary.rows.iter();
    let is_clean =
        |row: &Row| row.is_known || row.verdict == Verdict::Steady && row.search.complete;
    let (status, why) = if rows().any(|row| row.is_newly_flaky() || row.verdict == Verdict::Broken)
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
