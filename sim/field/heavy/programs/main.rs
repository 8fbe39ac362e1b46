//! Whole programs, on their own sockets and with no adapter.

mod axum_main;
#[path = "../../pairs/drain_backlog.rs"]
mod drain_backlog;
mod grpc;
mod mcp_example;
mod repeat;
mod stalled_reader;
mod tls;
mod websocket;

use field_kit::{caught, clean, lab};
use lastorders::Kind;

#[test]
fn drain_backlog_tonic_0_14_7() {
    clean(drain_backlog::lab().runs(10_000), drain_backlog::scenario);
}

#[test]
fn axum_main_with_no_grace() {
    let advice = (Kind::Outlived, "grace = ");
    caught(lab(), &[advice], |sim| async move {
        sim.server("app", |_| axum_main::run("127.0.0.1:8080"));
        sim.client("user", async {
            reqwest::get("http://127.0.0.1:8080/slow").await.map(drop)
        });
    });
}

#[test]
fn axum_main_repeats() {
    let server = |_| axum_main::run("127.0.0.1:8080");
    repeat::clean_twice(field_kit::lenient_lab(), server, || async {
        let reply = reqwest::get("http://localhost:8080/slow").await?;
        assert_eq!(reply.text().await?, "done");
        Ok(())
    });
}
