//! A hunt's closing text: a report for each cause, a line for each test that is not steady, totals.
//!
//! The short form fits a screen or two however large the hunt, and names the file of the whole one.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use lastorders_format::Millis;
use lastorders_format::text::{clipped, shell_word, time};

use super::causes::{Entry, Failure, ranked};
use super::table::nearby;
use crate::project::summary::{BaselineFacts, HuntFacts, Row, Summary, Verdict};
use crate::project::text::{counted, grouped, printable, printable_lines};

/// The first report is whole in any case, and so are those that fit in this many lines with it.
const REPORT_LINES: usize = 45;
/// This many more causes get a few lines each.
const MOST_BRIEFS: usize = 4;
const MOST_FLAKY_LINES: usize = 12;
/// Of each other kind of line.
const MOST_LINES: usize = 5;
/// In a larger hunt, steady tests are only counted.
const MOST_TESTS_LISTED: usize = 20;
const WIDEST_NAME: usize = 56;
const LONGEST_DETAIL: usize = 240;

/// Text that leaves out what is past its limits, if it has any.
struct Sheet {
    text: String,
    is_whole: bool,
    is_cut: bool,
}

/// Everything, for a file.
pub(super) fn render_whole(summary: &Summary, facts: &HuntFacts) -> String {
    Sheet::of(summary, facts, true).text + &totals(summary, facts)
}

/// `whole` is the file that has everything.
pub(super) fn render(summary: &Summary, facts: &HuntFacts, whole: &Path) -> String {
    let mut sheet = Sheet::of(summary, facts, false);
    if sheet.is_cut {
        let file = shell_word(&nearby(whole).to_string_lossy());
        sheet.line(&format!("every report in full:  cat {file}"));
    }
    sheet.text + &totals(summary, facts)
}

impl Sheet {
    fn of(summary: &Summary, facts: &HuntFacts, is_whole: bool) -> Self {
        let mut sheet = Self {
            text: String::from("\n"),
            is_whole,
            is_cut: false,
        };
        sheet.reports(&ranked(
            summary.rows.iter().filter(|row| row.is_newly_flaky()),
        ));
        let known = ranked(summary.rows.iter().filter(|row| row.is_known));
        match is_whole {
            true => sheet.reports(&known),
            false => sheet.is_cut |= !known.is_empty(),
        }
        sheet.table(summary);
        for notes in [notes(summary), facts.notices.clone()] {
            let notes = notes.iter().map(|note| format!("note: {note}"));
            sheet.lines(notes.collect(), MOST_LINES, "note:");
        }
        if let Some(baseline) = &facts.baseline {
            sheet.baseline(baseline);
        }
        for error in &summary.errors {
            sheet.line(&format!("error: {error}"));
        }
        sheet
    }

    fn line(&mut self, line: &str) {
        let _ = writeln!(self.text, "{}", printable(line));
    }

    /// At most `most` of them, the last of which may count the rest after `label`.
    fn lines(&mut self, mut lines: Vec<String>, most: usize, label: &str) {
        if !self.is_whole && lines.len() > most {
            let rest = lines.split_off(most - 1).len() as u64;
            lines.push(format!("{label} ... and {} more", grouped(rest)));
            self.is_cut = true;
        }
        lines.iter().for_each(|line| self.line(line));
    }

    fn reports(&mut self, entries: &[Entry<'_>]) {
        let (mut lines, mut briefs) = (0, 0);
        for (nth, entry) in entries.iter().enumerate() {
            lines += entry.first.finding.text.lines().count();
            if self.is_whole {
                self.report(entry.first, &entry.other_tests());
                entry
                    .others
                    .iter()
                    .for_each(|&other| self.report(other, &[]));
            } else if nth == 0 || lines <= REPORT_LINES {
                self.report(entry.first, &entry.other_tests());
                self.is_cut |= !entry.others.is_empty();
            } else if briefs < MOST_BRIEFS {
                briefs += 1;
                self.brief(entry);
            } else {
                let rest = counted((entries.len() - nth) as u64, "more cause");
                let _ = writeln!(self.text, "---- and {rest} ----\n");
                break;
            }
        }
    }

    fn report(&mut self, failure: Failure<'_>, also: &[&Row]) {
        self.line(&format!("---- {} ----", name(failure.row)));
        let _ = writeln!(self.text, "{}", printable_lines(&failure.finding.text));
        if let Some(page) = failure.page {
            self.line(&format!("  page:    {}", nearby(page).display()));
        }
        self.close(also);
    }

    fn brief(&mut self, entry: &Entry<'_>) {
        let Failure { row, finding, .. } = entry.first;
        self.is_cut = true;
        self.line(&format!("---- {} ----", name(row)));
        let heading = clipped(&finding.heading(), LONGEST_DETAIL);
        self.line(&format!("{heading}, at {}", finding.site));
        if let Some(cause) = &finding.cause {
            self.line(&format!("  because  {cause}"));
        }
        if let Some(replay) = &finding.replay {
            self.line(&format!("  replay:  {replay}"));
        }
        self.close(&entry.other_tests());
    }

    fn close(&mut self, also: &[&Row]) {
        if let Some(first) = also.first() {
            let tests = and_more(&name(first), also.len());
            self.line(&format!("  the same cause fails {tests}"));
        }
        self.text.push('\n');
    }

    /// The flaky come last, where a terminal leaves them in view.
    fn table(&mut self, summary: &Summary) {
        let is_crowded = !self.is_whole && summary.rows.len() > MOST_TESTS_LISTED;
        let steady = summary.rows_with(Verdict::Steady);
        let steady = Vec::from_iter(steady.filter(|row| !is_crowded || !row.search.complete));
        let mut flaky = Vec::from_iter(summary.rows_with(Verdict::Flaky));
        flaky.sort_by_key(|row| row.stall());
        let (known, flaky) = flaky.into_iter().partition(|row| row.is_known);
        let parts = [
            ("steady", steady, MOST_LINES),
            (
                "skipped",
                summary.rows_with(Verdict::Skipped).collect(),
                MOST_LINES,
            ),
            ("known", known, MOST_FLAKY_LINES),
            (
                "broken",
                summary.rows_with(Verdict::Broken).collect(),
                MOST_LINES,
            ),
            ("flaky", flaky, MOST_FLAKY_LINES),
        ];
        let parts = parts.map(|(label, rows, most)| match is_crowded {
            true => (label, self.folded(&rows), most),
            false => (
                label,
                rows.iter().map(|row| (name(row), detail(row))).collect(),
                usize::MAX,
            ),
        });
        let names = parts
            .iter()
            .flat_map(|(_, cells, most)| cells.iter().take(*most));
        let Some(width) = names.map(|(name, _)| name.chars().count()).max() else {
            return;
        };
        let width = width.min(WIDEST_NAME);
        for (label, cells, most) in parts {
            let label = format!("{label:<8}");
            let line = |(name, detail)| format!("{label} {name:<width$}  {detail}");
            self.lines(cells.into_iter().map(line).collect(), most, &label);
        }
        self.text.push('\n');
    }

    /// Names and details. Tests that are not flaky and have the same detail share a line.
    fn folded(&mut self, rows: &[&Row]) -> Vec<(String, String)> {
        let mut places = BTreeMap::new();
        let mut cells = Vec::<(&Row, usize)>::new();
        for row in rows {
            let place = match row.verdict {
                Verdict::Flaky => cells.len(),
                _ => *places.entry(detail(row)).or_insert(cells.len()),
            };
            match cells.get_mut(place) {
                Some((_, count)) => *count += 1,
                None => cells.push((row, 1)),
            }
        }
        self.is_cut |= cells.len() < rows.len();
        let cell = |(row, count)| (and_more(&name(row), count), detail(row));
        cells.into_iter().map(cell).collect()
    }

    fn baseline(&mut self, facts: &BaselineFacts) {
        let file = nearby(&facts.file).display();
        let steady = (facts.now_steady.iter()).map(|test| format!("note: {test} is now steady"));
        let gone =
            (facts.gone.iter()).map(|test| format!("note: {test} is no longer in the build"));
        let stale = Vec::from_iter(steady.chain(gone));
        let count = stale.len() as u64;
        self.lines(stale, MOST_LINES, "note:");
        match facts.added {
            Some(added) => self.line(&format!(
                "{file} is up to date: {} accepted, {count} removed",
                counted(added, "test")
            )),
            None if count > 0 => self.line(&format!(
                "note: --update-baseline would take {} out of {file}",
                counted(count, "test")
            )),
            None => {}
        }
    }
}

fn and_more(first: &str, count: usize) -> String {
    match count {
        ..=1 => first.into(),
        _ => format!("{first} and {} more", grouped(count as u64 - 1)),
    }
}

fn name(row: &Row) -> String {
    printable(&format!("{} {}", row.search.suite(), row.search.title))
}

fn detail(row: &Row) -> String {
    let search = &row.search;
    let runs = counted(search.runs, "run");
    match (row.verdict, row.reason()) {
        (Verdict::Flaky, _) => {
            let mut text = format!("fails {} of {runs}", grouped(search.failing_runs));
            if let Some(first) = row.with.first() {
                text += &format!(" with {}", and_more(first, row.with.len()));
            }
            text += &format!("; needs {}", stall(row.stall()));
            if let Some(known) = row.baseline.filter(|_| !row.is_known) {
                text += &format!(", and the baseline has {}", time(known));
            }
            text
        }
        (Verdict::Steady, Some(why)) => format!("{runs}; {why}"),
        (_, why) => why.unwrap_or(runs),
    }
}

/// A failure that needs a slow machine is another matter than a race.
fn stall(least: Millis) -> String {
    match least {
        0 => "no stall".into(),
        _ => format!("a stall of {}", time(least)),
    }
}

/// Each once, with the tests that it is about.
fn notes(summary: &Summary) -> Vec<String> {
    let mut tests = BTreeMap::<_, Vec<_>>::new();
    for row in summary
        .rows
        .iter()
        .filter(|row| row.verdict != Verdict::Skipped)
    {
        for note in &row.search.notes {
            tests.entry(note).or_default().push(&*row.search.title);
        }
    }
    let line = |(note, tests): (_, Vec<_>)| format!("{}: {note}", and_more(tests[0], tests.len()));
    tests.into_iter().map(line).collect()
}

fn totals(summary: &Summary, facts: &HuntFacts) -> String {
    let known = summary.rows.iter().filter(|row| row.is_known).count();
    let flaky = summary.rows_with(Verdict::Flaky).count() - known;
    let others = [Verdict::Broken, Verdict::Skipped, Verdict::Steady];
    let others = others.map(|verdict| (summary.rows_with(verdict).count(), verdict.name()));
    let others = [(known, "known")]
        .into_iter()
        .chain(others)
        .filter(|(count, _)| *count > 0);
    let counts = [(flaky, "flaky")].into_iter().chain(others);
    let counts = counts.map(|(count, label)| format!("{} {label}", grouped(count as u64)));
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
    parts.extend(
        facts
            .max_stall
            .map(|most| format!("stalls up to {}", time(most))),
    );
    parts.extend(summary.shard.as_ref().map(|shard| format!("shard {shard}")));
    let lead = match summary.is_interrupted {
        true => "interrupted. ",
        false => "",
    };
    format!("lastorders hunt: {lead}{}\n", parts.join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::project::reports::Search;

    /// Each test is flaky, with this cause and stall.
    fn hunt(tests: impl Iterator<Item = (usize, Millis)>) -> Summary {
        let mut summary = Summary::empty("hunt");
        for (nth, (cause, stall)) in tests.enumerate() {
            let text = format!("report of t{nth}\u{1b}{}", "\n  step".repeat(29));
            let finding = json!({"text": text, "cause": format!("c{cause}\u{1b}"),
                "stall_ms": (stall > 0).then_some(stall), "replay": "lastorders replay"});
            let search = json!({"version": 1, "state": "done", "binary": "b",
                "title": format!("t{nth}"), "findings": [finding], "notes": [format!("n{nth}")]});
            let search = Search::parse(search.to_string().as_bytes()).unwrap();
            summary.rows.push(Row::new(search, Verdict::Flaky));
        }
        summary
    }

    fn short(summary: &Summary) -> String {
        render(summary, &HuntFacts::default(), "all of it".as_ref())
    }

    #[test]
    fn tests_with_one_cause_are_one_entry_under_the_one_that_takes_least() {
        let text = short(&hunt([(1, 9), (2, 5), (1, 2), (3, 0), (1, 7)].into_iter()));
        let entries = Vec::from_iter(text.lines().filter(|line| line.starts_with("----")));
        assert_eq!(
            entries,
            ["---- b t3 ----", "---- b t2 ----", "---- b t1 ----"]
        );
        assert!(text.contains("the same cause fails b t4 and 1 more"));
        assert!(!text.contains('\u{1b}'));
        assert!(!short(&hunt([(1, 0)].into_iter())).contains("in full"));
    }

    #[test]
    fn a_large_hunt_fits_two_screens_and_its_file_has_everything() {
        let mut summary = hunt((0..600).map(|nth| (nth, nth as Millis)));
        for (nth, row) in summary.rows.iter_mut().enumerate().skip(100) {
            row.is_known = nth < 200;
            if !row.is_known {
                row.verdict = [Verdict::Steady, Verdict::Skipped, Verdict::Broken][nth % 3];
                row.explanation = Some(format!("reason {}", nth % 50));
            }
        }
        let text = short(&summary);
        assert!(text.lines().count() <= 110, "{text}");
        assert!(text.contains("and 95 more causes") && text.contains("cat 'all of it'"));
        let whole = render_whole(&summary, &HuntFacts::default());
        assert_eq!(whole.matches("report of").count(), 200);
        assert!((0..600).all(|nth| whole.contains(&format!(" b t{nth} "))));
    }
}
