//! The closing text: reports that cargo did not print, then a row for each search.

use std::fmt::Write;
use std::path::Path;

use crate::project::summary::{Row, Summary, Verdict};
use crate::project::text::{counted, grouped, printable, printable_lines};

pub(super) fn render(summary: &Summary) -> String {
    let mut text = String::from("\n");
    for row in summary.rows_with(Verdict::Fail) {
        for finding in row.search.findings.iter().filter(|f| !summary.was_shown(f)) {
            let (title, report) = (printable(&row.search.title), printable_lines(&finding.text));
            let _ = writeln!(text, "---- {title} ----\n{report}\n");
        }
    }
    let suites = summary.rows.iter().map(|row| row.search.suite());
    let width = suites.map(|suite| suite.chars().count()).max();
    let mut line = |verdict: &str, runs: &str, findings: &str, suite: &str, test: &str| {
        let width = width.unwrap_or(0).max("binary".len());
        let _ = writeln!(
            text,
            "{verdict:<10} {runs:>11} {findings:>9}  {suite:<width$}  {test}"
        );
    };
    if !summary.rows.is_empty() {
        line("result", "runs", "findings", "binary", "test");
    }
    for Row {
        search, verdict, ..
    } in &summary.rows
    {
        let (runs, findings) = (grouped(search.runs), search.findings.len());
        let (suite, title) = (printable(&search.suite()), printable(&search.title));
        line(verdict.name(), &runs, &findings.to_string(), &suite, &title);
    }
    for row in &summary.rows {
        let details = details(row);
        if !details.is_empty() {
            let title = printable(&row.search.title);
            let _ = writeln!(text, "\n{} {title}", row.verdict.name());
        }
        for detail in details {
            let _ = writeln!(text, "  {}", printable(&detail));
        }
    }
    if !summary.rows.is_empty() {
        text.push('\n');
    }
    for test in &summary.other_failures {
        let _ = writeln!(text, "failed outside the lab: {}", printable(test));
    }
    for error in &summary.errors {
        let _ = writeln!(text, "error: {}", printable(error));
    }
    text + &totals(summary)
}

fn details(row: &Row) -> Vec<String> {
    let mut lines = Vec::from_iter(row.reason());
    // A test that wants its findings has nothing more to tell.
    if row.verdict == Verdict::Expected {
        return lines;
    }
    for (finding, page) in row.search.findings.iter().zip(&row.pages) {
        lines.push(format!("{}, at {}", finding.heading(), finding.site));
        let token = finding.token.as_ref();
        lines.extend(token.map(|token| format!("  replay:  lastorders replay {token}")));
        lines.push(format!("  page:    {}", nearby(page).display()));
    }
    lines.extend(row.search.notes.iter().map(|note| format!("note: {note}")));
    lines
}

pub(super) fn nearby(path: &Path) -> &Path {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path)
}

fn totals(summary: &Summary) -> String {
    let findings = |verdict| {
        let rows = summary.rows_with(verdict);
        rows.map(|row| row.search.findings.len() as u64).sum()
    };
    let mut parts = vec![
        counted(summary.rows.len() as u64, "search"),
        counted(summary.rows.iter().map(|row| row.search.runs).sum(), "run"),
        counted(findings(Verdict::Fail), "finding"),
    ];
    let incomplete = summary.rows_with(Verdict::Incomplete).count() as u64;
    let asides = [
        (findings(Verdict::Expected), "expected finding"),
        (incomplete, "incomplete search"),
    ];
    parts.extend(asides.iter().filter(|a| a.0 > 0).map(|a| counted(a.0, a.1)));
    parts.extend(summary.shard.as_ref().map(|shard| format!("shard {shard}")));
    let result = match summary.status {
        _ if summary.is_interrupted => "interrupted",
        0 if incomplete > 0 => "ok, but incomplete",
        0 => "ok",
        _ => "FAILED",
    };
    format!(
        "lastorders {}: {result}. {}\n",
        summary.command,
        parts.join(", ")
    )
}
