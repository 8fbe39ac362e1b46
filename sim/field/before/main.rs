//! rmcp 1.2.0, axum 0.8.3, axum-server 0.6.0 and tokio-modbus 0.16.1.

#[path = "../pairs/idle_keepalive.rs"]
mod idle_keepalive;
#[path = "../pairs/modbus_clients.rs"]
mod modbus_clients;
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

#[test]
fn modbus_clients_tokio_modbus_0_16_1() {
    let leak = (Kind::Leak, "tokio-modbus-0.16.1/src/server/tcp.rs");
    caught(lenient_lab(), &[leak], modbus_clients::scenario);
}

#[test]
fn idle_keepalive_axum_server_0_6_0() {
    let hang = (Kind::Hang, "axum-server-0.6.0/src/server.rs");
    caught(lenient_lab(), &[hang], idle_keepalive::scenario);
}
