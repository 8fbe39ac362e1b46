//! An axum service as its documentation writes it, and the whole of its test.

use std::time::Duration;

use axum::{Router, routing::get};
use tokio::{net::TcpListener, signal::ctrl_c, time::sleep};

pub async fn run(address: &str) -> std::io::Result<()> {
    let app = Router::new().route("/slow", get(slow));
    axum::serve(TcpListener::bind(address).await?, app)
        .with_graceful_shutdown(async { ctrl_c().await.unwrap() })
        .await
}

async fn slow() -> &'static str {
    sleep(Duration::from_secs(2)).await;
    "done"
}

#[lastorders::test]
async fn stops_cleanly(sim: lastorders::Sim) {
    sim.server("app", |_| run("127.0.0.1:8080"));
    sim.client("user", async {
        reqwest::get("http://127.0.0.1:8080/slow").await.map(drop)
    });
}
