//! A hunt's closing text: each flaky test's report, a line for each test that is not steady, totals.

use std::collections::BTreeMap;
use std::fmt::Write;

use lastorders_format::text::time;

use super::table::nearby;
use crate::project::reports::Finding;
use crate::project::summary::{HuntFacts, Row, Summary, Verdict};
use crate::project::text::{counted, grouped, printable, printable_lines};

/// The flaky come last, where a terminal leaves them in view.
const ORDER: [Verdict; 4] = [
    Verdict::Steady,
    Verdict::Skipped,
    Verdict::Broken,
    Verdict::Flaky,
];
/// Past this many, steady tests are only counted.
const MOST_STEADY_LINES: usize = 20;

pub(super) fn render(summary: &Summary, facts: &HuntFacts) -> String {
    let mut text = String::from("\n");
    for row in summary.rows_with(Verdict::Flaky) {
        for (finding, page) in row.search.findings.iter().zip(&row.pages) {
            let (name, report) = (name(row), printable_lines(&finding.text));
            let page = printable(&nearby(page).to_string_lossy());
            let _ = writeln!(text, "---- {name} ----\n{report}\n  page:    {page}\n");
        }
    }
    let is_crowded = summary.rows_with(Verdict::Steady).count() > MOST_STEADY_LINES;
    let rows = ORDER.into_iter().flat_map(|v| summary.rows_with(v));
    let is_plain = |row: &Row| row.verdict == Verdict::Steady && row.search.complete;
    let rows = Vec::from_iter(rows.filter(|row| !is_crowded || !is_plain(row)));
    let width = rows.iter().map(|row| name(row).chars().count()).max();
    let width = width.unwrap_or(0).min(56);
    for row in &rows {
        let (verdict, detail) = (row.verdict.name(), printable(&detail(row)));
        let _ = writeln!(text, "{verdict:<8} {:<width$}  {detail}", name(row));
    }
    if !rows.is_empty() {
        text.push('\n');
    }
    for note in notes(summary).iter().chain(&facts.notices) {
        let _ = writeln!(text, "note: {}", printable(note));
    }
    for error in &summary.errors {
        let _ = writeln!(text, "error: {}", printable(error));
    }
    text + &totals(summary, facts)
}

fn name(row: &Row) -> String {
    printable(&format!("{} {}", row.search.suite(), row.search.title))
}

fn detail(row: &Row) -> String {
    let search = &row.search;
    let runs = counted(search.runs, "run");
    match (row.verdict, row.reason()) {
        (Verdict::Flaky, _) => {
            let rate = format!("fails {} of {runs}", grouped(search.failing_runs));
            rate + &company(row) + &search.findings.first().map_or(String::new(), needs)
        }
        (Verdict::Steady, Some(why)) => format!("{runs}; {why}"),
        (_, why) => why.unwrap_or(runs),
    }
}

fn company(row: &Row) -> String {
    match &row.with[..] {
        [] => String::new(),
        [only] => format!(" with {only}"),
        [first, others @ ..] => format!(" with {first} and {} more", others.len()),
    }
}

/// A failure that needs a slow machine or network is another matter than a race.
fn needs(finding: &Finding) -> String {
    let choices = finding.events.iter().filter(|event| event.choice);
    match (finding.stall_ms, choices.filter_map(|e| e.lasts_ms).max()) {
        (Some(stall), _) => format!("; needs a stall of {}", time(stall)),
        (None, Some(delay)) => format!("; needs a delay of {}", time(delay)),
        (None, None) => String::new(),
    }
}

/// Each once, with the tests that it is about.
fn notes(summary: &Summary) -> Vec<String> {
    let mut tests = BTreeMap::<_, Vec<_>>::new();
    for row in summary
        .rows
        .iter()
        .filter(|r| r.verdict != Verdict::Skipped)
    {
        for note in &row.search.notes {
            tests.entry(note).or_default().push(&row.search.title);
        }
    }
    let line = |(note, tests): (_, Vec<_>)| match tests.len() {
        1 => format!("{}: {note}", tests[0]),
        count => format!("{} and {} more: {note}", tests[0], count - 1),
    };
    tests.into_iter().map(line).collect()
}

fn totals(summary: &Summary, facts: &HuntFacts) -> String {
    let counts = ORDER.iter().rev().filter_map(|&verdict| {
        let count = summary.rows_with(verdict).count() as u64;
        let is_shown = count > 0 || verdict == Verdict::Flaky;
        is_shown.then(|| format!("{} {}", grouped(count), verdict.name()))
    });
    let mut parts = vec![Vec::from_iter(counts).join(", ")];
    let left_out = [
        (facts.other_tests, "lab test"),
        (facts.ignored_tests, "ignored test"),
        (facts.doctests.unwrap_or(0), "doctest"),
    ];
    let left_out = left_out.into_iter().filter(|(count, _)| *count > 0);
    let left_out = Vec::from_iter(left_out.map(|(count, kind)| counted(count, kind)));
    if !left_out.is_empty() {
        parts.push(format!("{} left out", left_out.join(", ")));
    }
    let runs = summary.rows.iter().map(|row| row.search.runs).sum();
    parts.push(format!("{}, seed {}", counted(runs, "run"), facts.seed));
    parts.extend(summary.shard.as_ref().map(|shard| format!("shard {shard}")));
    let lead = match summary.is_interrupted {
        true => "interrupted. ",
        false => "",
    };
    format!("lastorders hunt: {lead}{}\n", parts.join("; "))
}
