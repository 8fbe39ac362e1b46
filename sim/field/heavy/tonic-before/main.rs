//! tonic 0.14.6.

#[path = "../../pairs/drain_backlog.rs"]
mod drain_backlog;

#[test]
fn drain_backlog_tonic_0_14_6() {
    let ignored = (lastorders::Kind::BrokenPromise, "never accepted");
    field_kit::caught(drain_backlog::lab(), &[ignored], drain_backlog::scenario);
}
