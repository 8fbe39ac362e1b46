//! Whole programs, on their own sockets and with no adapter.

mod axum_main;
#[path = "../../pairs/drain_backlog.rs"]
mod drain_backlog;
mod grpc;
mod mcp_example;
mod mcp_executable;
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

/// Dropping `serve` tells its idle connections to end, and does not wait for them.
#[test]
fn axum_main_that_drops_serve() {
    let advice = (Kind::Outlived, "set `grace = Duration::ZERO`");
    let scenario = |sim: lastorders::Sim| async move {
        sim.server("app", |_| async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
            tokio::select! {
                served = axum::serve(listener, axum::Router::new()) => served,
                signalled = tokio::signal::ctrl_c() => signalled,
            }
        });
        sim.client("user", async {
            let _idle = tokio::net::TcpStream::connect("127.0.0.1:8080").await;
            std::future::pending::<()>().await;
        });
    };
    caught(lab(), &[advice], scenario);
    clean(lab().grace(std::time::Duration::ZERO), scenario);
}

#[test]
fn axum_main_repeats() {
    let server = |_| axum_main::run("127.0.0.1:8080");
    repeat::clean_twice(lab(), server, || async {
        let reply = reqwest::get("http://localhost:8080/slow").await?;
        assert_eq!(reply.text().await?, "done");
        Ok(())
    });
}
