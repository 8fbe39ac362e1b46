//! rmcp 1.3.0, axum 0.8.4 and hyper 1.5.0.

#[path = "../pairs/replies_lost_at_eof.rs"]
mod replies_lost_at_eof;
#[path = "../pairs/serve_leaks_a_task.rs"]
mod serve_leaks_a_task;
#[path = "../pairs/silent_peer_pins_close.rs"]
mod silent_peer_pins_close;

use field_kit::{clean, lab, lenient_lab};

#[test]
fn replies_lost_at_eof_rmcp_1_3_0() {
    clean(lenient_lab().runs(10_000), replies_lost_at_eof::scenario);
}

#[test]
fn serve_leaks_a_task_axum_0_8_4() {
    clean(lab().runs(10_000), serve_leaks_a_task::scenario);
}

#[test]
fn silent_peer_pins_close_hyper_1_5_0() {
    clean(lab().runs(10_000), silent_peer_pins_close::scenario);
}
