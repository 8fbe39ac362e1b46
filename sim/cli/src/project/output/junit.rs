//! JUnit XML: a suite for each test binary, and a case for each search.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, Report, SerializeError, TestCase, TestCaseStatus, TestSuite};

use crate::project::summary::{Row, Summary, Verdict};
use crate::project::text::{printable, printable_lines};

/// The suite of whatever failed outside a search, so that the file never looks better than the run.
const OUTSIDE: &str = "cargo test";

pub(super) fn render(summary: &Summary) -> Result<String, SerializeError> {
    let mut suites = BTreeMap::<String, Vec<TestCase>>::new();
    let mut seen = BTreeMap::<_, u32>::new();
    for row in &summary.rows {
        let (suite, title) = (printable(&row.search.suite()), &row.search.title);
        // Viewers merge cases of one name, and a test may make several searches.
        let count = seen.entry((suite.clone(), title)).or_default();
        *count += 1;
        let name = match count {
            1 => printable(title),
            _ => format!("{} #{count}", printable(title)),
        };
        let mut case = search_case(row, name);
        case.set_classname(&suite);
        suites.entry(suite).or_default().push(case);
    }
    let failures = summary.other_failures.iter();
    let failures = failures.map(|test| (test.as_str(), NonSuccessKind::Failure, "the test failed"));
    let errors = summary.errors.iter().map(String::as_str);
    let errors = errors.chain(summary.is_interrupted.then_some("it was interrupted"));
    let errors = errors.map(|why| (summary.command, NonSuccessKind::Error, why));
    for (name, kind, message) in failures.chain(errors) {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(printable(message));
        let case = TestCase::new(printable(name), status);
        suites.entry(OUTSIDE.into()).or_default().push(case);
    }
    let mut report = Report::new("lastorders");
    for (name, cases) in suites {
        let mut suite = TestSuite::new(name);
        suite.add_test_cases(cases);
        report.add_test_suite(suite);
    }
    report.to_string()
}

fn search_case(row: &Row, name: String) -> TestCase {
    let search = &row.search;
    let reports = Vec::from_iter(search.findings.iter().map(|f| printable_lines(&f.text)));
    let mut output = Vec::from_iter(search.notes.iter().map(|note| printable(note)));
    let mut status = match row.verdict {
        _ if row.is_known => TestCaseStatus::success(),
        Verdict::Pass | Verdict::Expected | Verdict::Steady => TestCaseStatus::success(),
        Verdict::Incomplete | Verdict::Skipped => TestCaseStatus::skipped(),
        Verdict::Fail | Verdict::Flaky => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Broken => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    if let Some(finding) = search.findings.first() {
        status.set_type(printable(&finding.kind));
        status.set_message(printable(&finding.heading()));
        status.set_description(reports.join("\n\n"));
    } else if let Some(reason) = row.reason() {
        status.set_message(printable(&reason));
    }
    if row.verdict == Verdict::Expected || row.is_known {
        output.extend(reports);
    }
    let mut case = TestCase::new(name, status);
    case.add_property(("verdict", row.verdict.name()));
    case.add_properties(row.is_known.then_some(("known", "true")));
    case.add_property(("runs", search.runs.to_string().as_str()));
    case.add_properties(search.seed.as_deref().map(|seed| ("seed", seed)));
    if !output.is_empty() {
        case.set_system_out(output.join("\n\n"));
    }
    case
}
