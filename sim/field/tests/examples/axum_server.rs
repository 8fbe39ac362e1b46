//! axum with graceful shutdown: a request that reached its handler is answered.
//! It needs the lab's `axum` feature.

use std::error::Error;
use std::time::Duration;

use axum::{Router, extract::State, routing::get};
use hyper::Uri;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use lastorders::{Promise, Sim};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

async fn slow(State((sim, owed)): State<(Sim, UnboundedSender<Promise>)>) {
    sim.reached("a request is in flight");
    let _ = owed.send(sim.promise("the response"));
    tokio::time::sleep(Duration::from_millis(50)).await;
}

async fn client(sim: Sim, mut owed: UnboundedReceiver<Promise>) -> Result<(), Box<dyn Error>> {
    let client = Client::builder(TokioExecutor::new()).build::<_, String>(sim.connector());
    for _ in 0..2 {
        client.get(Uri::from_static("http://server/slow")).await?;
        owed.try_recv()?.keep();
    }
    Ok(())
}

#[lastorders::test]
async fn accepted_requests_are_answered(sim: Sim) {
    sim.must_reach("a request is in flight");
    let (promises, owed) = unbounded_channel();
    let app = Router::new().route("/slow", get(slow));
    let app = app.with_state((sim.clone(), promises));
    sim.clone().server("server", |stop| async move {
        let listener = sim.listen(80).await?;
        sim.client("client", client(sim.clone(), owed)); // only now can it connect
        axum::serve(listener, app)
            .with_graceful_shutdown(stop)
            .await
    });
}
