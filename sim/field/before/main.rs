//! rmcp 1.2.0 and axum 0.8.3.

#[path = "../pairs/replies_lost_at_eof.rs"]
mod replies_lost_at_eof;
#[path = "../pairs/serve_leaks_a_task.rs"]
mod serve_leaks_a_task;

use field_kit::{caught, lab, lenient_lab};
use lastorders::Kind;

#[test]
fn replies_lost_at_eof_rmcp_1_2_0() {
    let lost = (Kind::BrokenPromise, "the reply to a call sent before EOF");
    caught(lenient_lab(), &[lost], replies_lost_at_eof::scenario);
}

#[test]
fn serve_leaks_a_task_axum_0_8_3() {
    let leak = (Kind::Leak, "axum-0.8.3/src/serve/mod.rs");
    caught(lab(), &[leak], serve_leaks_a_task::scenario);
}
