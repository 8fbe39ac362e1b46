//! rmcp 1.3.0, axum 0.8.4, hyper 1.5.0, axum-server 0.7.0 and tokio-modbus 0.17.0.

#[path = "../pairs/idle_keepalive.rs"]
mod idle_keepalive;
#[path = "../pairs/modbus_clients.rs"]
mod modbus_clients;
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

#[test]
fn modbus_clients_tokio_modbus_0_17_0() {
    clean(lenient_lab().runs(10_000), modbus_clients::scenario);
}

#[test]
fn idle_keepalive_axum_server_0_7_0() {
    clean(lenient_lab().runs(10_000), idle_keepalive::scenario);
}
