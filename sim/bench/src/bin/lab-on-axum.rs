//! The lab on an axum server and a reqwest client.

use std::time::Duration;

use axum::{Router, routing::get};
use lastorders::Lab;
use lastorders_bench::{Job, answer_with_peak_memory, order};
use tokio::{net::TcpListener, signal::ctrl_c, time::sleep};

fn main() {
    let (_, Job::Repeat { runs, .. }) = order() else {
        panic!("this program only repeats its work");
    };
    let lab = Lab::new().jobs(1).seed(1).runs(runs).grace(Duration::ZERO);
    let outcome = lab.explore(|sim| async move {
        sim.server("app", |_| async {
            let app = Router::new().route("/slow", get(|| sleep(Duration::from_secs(2))));
            axum::serve(TcpListener::bind("127.0.0.1:8080").await?, app)
                .with_graceful_shutdown(async { ctrl_c().await.expect("signals work") })
                .await
        });
        sim.client("user", async {
            reqwest::get("http://127.0.0.1:8080/slow").await.map(drop)
        });
    });
    assert!(
        outcome.findings().is_empty() && outcome.runs() == runs,
        "{outcome}"
    );
    answer_with_peak_memory();
}
