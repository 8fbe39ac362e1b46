//! What every test binary of the lab says about an outcome.

use std::time::Duration;

use lastorders::__private::always_forking;
use lastorders::{Kind, Lab, Outcome};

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

/// Makes one search in workers that rewind, and again with real threads in new processes.
#[track_caller]
pub(crate) fn assert_same_both_ways(lab: Lab, search: impl Fn(Lab) -> Outcome) {
    let lab = lab.isolate(true);
    let (rewound, forked) = (search(lab.clone()), search(always_forking(lab)));
    assert_eq!(
        rewound.summary().digest,
        forked.summary().digest,
        "{rewound}\n{forked}"
    );
    assert_eq!(rewound.to_json(), forked.to_json());
    assert_eq!(forked.summary().rewound_runs, 0);
    let can_rewind = cfg!(target_arch = "x86_64");
    assert!(
        !can_rewind || rewound.summary().rewound_runs > 0,
        "no run was rewound"
    );
}
