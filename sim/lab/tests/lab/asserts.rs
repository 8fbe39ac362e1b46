//! What every test binary of the lab says about an outcome.

use std::time::Duration;

use lastorders::{Kind, Outcome};

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
pub(crate) fn assert_clean(outcome: &Outcome) {
    assert!(
        outcome.findings().is_empty() && outcome.is_complete(),
        "{outcome}"
    );
}

/// Returns the report of the one finding.
#[track_caller]
pub(crate) fn assert_only(outcome: &Outcome, kind: Kind) -> String {
    match outcome.findings() {
        [finding] if finding.kind() == kind => finding.to_string(),
        _ => panic!("expected one {kind}, but got {outcome}"),
    }
}

/// Ignores where the report wraps its lines.
#[track_caller]
pub(crate) fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains(part) || unwrapped(&text).contains(part),
        "expected {part:?} in:\n{text}"
    );
}
