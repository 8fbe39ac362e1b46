//! The harness has to fail when a check means nothing.

use loom_tests::{Model, reached};

#[test]
#[should_panic = "no interleaving reached \"never\""]
fn an_unreached_label_fails() {
    Model::exhaustive()
        .must_reach(&["always", "never"])
        .check(|| reached("always"));
}

#[test]
#[should_panic = "the twin was not caught"]
fn a_twin_that_passes_fails() {
    Model::exhaustive().catches("anything", || {});
}

#[test]
#[should_panic = "the twin failed without \"deadlock\""]
fn a_twin_that_fails_for_another_reason_fails() {
    Model::exhaustive().catches("deadlock", || panic!("a typo"));
}
