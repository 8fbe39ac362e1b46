//! The two verdicts that a trial can demand. Each prints one row of the results table.

use std::io::Write;
use std::time::Duration;

use lastorders::{Finding, Finish, Kind, Lab, Outcome, Sim};

/// A fixed seed, so that the verdicts owe nothing to luck. `LASTORDERS_SEED` overrides it.
pub fn lab() -> Lab {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or_default();
    Lab::new()
        .seed(1)
        .replay_command(format!("cargo test {test} -- --nocapture"))
}

/// For code that aborts its tasks without awaiting them, where that is not the fault in question.
pub fn lenient_lab() -> Lab {
    lab().grace(secs(1))
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// What a scenario's nodes return.
pub type Fallible = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Demands exactly these findings. Each is a kind, and a phrase of its report.
#[track_caller]
pub fn caught<F>(
    lab: Lab,
    expected: &[(Kind, &str)],
    scenario: impl Fn(Sim) -> F + Send + Sync + 'static,
) where
    F: Future<Output: Finish> + Send + 'static,
{
    let outcome = lab.explore(scenario);
    println!("{outcome}");
    if outcome.runs() == 0 && std::env::var_os("LASTORDERS_REPLAY").is_some() {
        return;
    }
    print_row(&outcome);
    assert!(outcome.is_complete(), "the search is incomplete");
    let findings = outcome.findings();
    for &(kind, phrase) in expected {
        let fits = |found: &Finding| found.kind() == kind && found.to_string().contains(phrase);
        assert!(findings.iter().any(fits), "no {kind} says {phrase:?}");
    }
    assert_eq!(findings.len(), expected.len(), "the number of findings");
}

/// Demands a complete search that finds nothing.
#[track_caller]
pub fn clean<F>(lab: Lab, scenario: impl Fn(Sim) -> F + Send + Sync + 'static)
where
    F: Future<Output: Finish> + Send + 'static,
{
    caught(lab, &[], scenario);
}

/// Writes past the test harness, which hides the output of a test that passes.
fn print_row(outcome: &Outcome) {
    let describe = |found: &Finding| {
        let (kind, count) = (found.kind(), found.failing_runs());
        let first = found.first_run().unwrap_or(1);
        format!("{kind} in {count}, first in run {first}")
    };
    let mut verdicts: Vec<_> = outcome.findings().iter().map(describe).collect();
    if verdicts.is_empty() {
        verdicts.push("clean".into());
    }
    let thread = std::thread::current();
    let (test, runs) = (thread.name().unwrap_or_default(), outcome.runs());
    let row = format!("{test:<62} {runs:>6} runs  {}\n", verdicts.join("; "));
    let _ = std::io::stderr().write_all(row.as_bytes());
}
