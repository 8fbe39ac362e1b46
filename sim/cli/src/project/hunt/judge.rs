//! From one search of a test, and a few runs without the lab if need be, to its verdict.

use std::time::{Duration, Instant};

use lastorders_format::report::{Finding, Search};

use crate::project::error::Error;
use crate::project::summary::Verdict;

/// How many native runs must fail for `broken`, and pass for the lab's plain run to be doubted.
const NATIVE_FAILURES: u32 = 3;
const NATIVE_PASSES: u32 = 50;
/// No further native run starts after this long.
const NATIVE_TIME: Duration = Duration::from_secs(10);
const OUTSIDE_HOST: [&str; 2] = ["no such host", "no route"];
const LOCAL_SERVICE: &str = "nothing listens";

/// The finding is about the lab's limits, and not about the test.
pub(super) fn is_a_limit(finding: &Finding) -> bool {
    finding.kind == "uncontrolled" || finding.kind == "nondeterministic"
}

fn is_a_leak(finding: &Finding) -> bool {
    finding.kind == "leak" || finding.kind == "outlived"
}

fn described(finding: &Finding) -> String {
    match finding.site.as_str() {
        "" => finding.headline.clone(),
        site => format!("{}, at {site}", finding.headline),
    }
}

/// `passes_natively` makes one run without the lab, and gives None after Ctrl-C.
pub(super) fn judge(
    search: &Search,
    has_passed_before: bool,
    mut passes_natively: impl FnMut() -> Result<Option<bool>, Error>,
) -> Result<(Verdict, Option<String>), Error> {
    let skipped = |why: String| Ok((Verdict::Skipped, Some(why)));
    if let Some(limit) = search.findings.iter().find(|f| is_a_limit(f)) {
        return skipped(described(limit));
    }
    let Some(failure) = search.findings.iter().find(|f| !is_a_leak(f)) else {
        return match &search.error {
            _ if !search.findings.is_empty() => Ok((Verdict::Flaky, None)),
            Some(why) => skipped(why.clone()),
            None if search.runs == 0 && !has_passed_before => skipped("it made no run".into()),
            None => Ok((Verdict::Steady, None)),
        };
    };
    // With `--leaks`, a run that only leaks has passed as a test.
    let failures = search.findings.iter().filter(|f| !is_a_leak(f));
    let failing_runs = match search.findings.iter().any(is_a_leak) {
        true => failures.map(|finding| finding.failing_runs).sum(),
        false => search.failing_runs,
    };
    let always_fails = failing_runs >= search.runs;
    if has_passed_before || !search.plain_run_fails && !always_fails {
        return Ok((Verdict::Flaky, None));
    }

    let note = |start: &str| search.notes.iter().find(|note| note.starts_with(start));
    if let Some(address) = OUTSIDE_HOST.into_iter().find_map(note) {
        return skipped(format!("it needs a real service: {address}"));
    }
    // The lab's plain run should be the usual native one. If it fails, ask the real runtime.
    let (expected, tries) = match always_fails {
        true => (false, NATIVE_FAILURES),
        false => (true, NATIVE_PASSES),
    };
    let began = Instant::now();
    let mut passes = expected;
    for _ in (0..tries).take_while(|&nth| nth == 0 || began.elapsed() < NATIVE_TIME) {
        match passes_natively()? {
            None => return skipped("the hunt was interrupted".into()),
            Some(result) => passes = result,
        }
        if passes != expected {
            break;
        }
    }
    let failure = described(failure);
    match note(LOCAL_SERVICE) {
        Some(address) if passes => {
            skipped(format!("it needs a real service: {address}; {failure}"))
        }
        None if passes => skipped(format!(
            "it passes natively, and fails the lab's plain run: {failure}"
        )),
        _ if always_fails => Ok((Verdict::Broken, Some(failure))),
        _ => Ok((Verdict::Flaky, None)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The verdict on 20 runs. Native runs give `natively` in turn, and any more are a mistake.
    fn verdict(mut search: Value, kinds: &[&str], natively: &[bool]) -> String {
        let finding = |kind| json!({"kind": kind, "headline": "h", "site": "a.rs:1"});
        search["runs"] = 20.into();
        search["findings"] = kinds.iter().map(finding).collect();
        let mut natively = natively.iter();
        let search = serde_json::from_value(search).unwrap();
        let (verdict, why) = judge(&search, false, || Ok(Some(*natively.next().unwrap()))).unwrap();
        assert_eq!(natively.len(), 0);
        format!("{} {}", verdict.name(), why.unwrap_or_default())
    }

    fn failing(runs: u64, note: &str) -> Value {
        json!({"failing_runs": runs, "plain_run_fails": true, "notes": [note]})
    }

    #[test]
    fn the_lab_alone_decides_when_its_plain_run_passes() {
        let sometimes = || json!({"failing_runs": 3});
        assert_eq!(verdict(json!({}), &[], &[]), "steady ");
        assert_eq!(verdict(json!({"error": "e"}), &[], &[]), "skipped e");
        assert_eq!(verdict(sometimes(), &["hang"], &[]), "flaky ");
        let erratic = verdict(sometimes(), &["panic", "nondeterministic"], &[]);
        assert_eq!(erratic, "skipped h, at a.rs:1");
    }

    #[test]
    fn a_failing_plain_run_is_checked_against_the_real_runtime() {
        let of = |runs, natively: &[bool]| verdict(failing(runs, ""), &["panic"], natively);
        assert_eq!(of(20, &[false; 3]), "broken h, at a.rs:1");
        assert!(of(20, &[false, true]).starts_with("skipped it passes natively"));
        assert!(of(9, &[true; 50]).starts_with("skipped it passes natively"));
        assert_eq!(of(9, &[true, true, false]), "flaky ");
    }

    #[test]
    fn a_real_service_is_named_and_an_outside_one_is_never_called() {
        let outside = verdict(failing(20, "no such host: db"), &["panic"], &[]);
        assert_eq!(outside, "skipped it needs a real service: no such host: db");
        let local = verdict(failing(20, "nothing listens on :1"), &["panic"], &[true]);
        assert!(local.starts_with("skipped it needs a real service: nothing listens on :1"));
    }

    #[test]
    fn a_leak_in_every_run_is_reported_though_the_test_passes_natively() {
        assert_eq!(verdict(failing(20, ""), &["leak"], &[]), "flaky ");
    }
}
