//! axum 0.8.9.

use axum::{Router, body::Body, routing::get, routing::post};
use field_kit::{Fallible, caught, clean, lab, ms};
use lastorders::{Kind, PeerFault, Sim};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};

const GET: &[&str] = &["GET / HTTP/1.1\r\nhost: server\r\n\r\n"];
const SPLIT_HEAD: &[&str] = &["GET / HTTP/1.1\r\n", "host: server\r\n\r\n"];
const SPLIT_BODY: &[&str] = &["POST /echo HTTP/1.1\r\ncontent-length: 2\r\n\r\n1", "2"];
const STREAM: &[&str] = &["GET /stream HTTP/1.1\r\nhost: server\r\n\r\n"];

fn app() -> Router {
    let endless = || Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
    Router::new()
        .route("/", get(|| tokio::time::sleep(ms(50))))
        .route("/echo", post(async |body: String| body))
        .route("/stream", get(async move || endless()))
}

async fn steady_peer(sim: Sim, parts: &[&str]) -> Fallible {
    let stream = sim.connect("server", 80).await?;
    sim.reached("connected");
    talk(stream, parts).await
}

async fn vanishing_peer(sim: Sim, parts: &[&str]) -> Fallible {
    let stream = sim.connect("server", 80).await?;
    sim.reached("connected");
    talk(sim.unreliable(stream, PeerFault::Vanish), parts).await
}

/// Sends each part, and reads until the server closes.
async fn talk(mut stream: impl AsyncRead + AsyncWrite + Unpin, parts: &[&str]) -> Fallible {
    for part in parts {
        stream.write_all(part.as_bytes()).await?;
        tokio::time::sleep(ms(5)).await;
    }
    copy(&mut stream, &mut sink()).await?;
    Ok(())
}

async fn graceful(sim: Sim, peer: impl Future<Output = Fallible> + Send + 'static) {
    sim.must_reach("connected");
    sim.clone().server("server", |stop| async move {
        let listener = sim.listen(80).await?;
        sim.client("peer", peer);
        axum::serve(listener, app())
            .with_graceful_shutdown(stop)
            .await
    });
}

#[test]
fn a_peer_that_sends_nothing() {
    clean(lab(), |sim| graceful(sim.clone(), steady_peer(sim, &[])));
}

#[test]
fn a_peer_that_idles_after_its_request() {
    clean(lab(), |sim| graceful(sim.clone(), steady_peer(sim, GET)));
}

#[test]
fn a_peer_that_vanishes_within_its_head() {
    let hang = (Kind::Hang, "a peer vanishes");
    caught(lab(), &[hang], |sim| {
        graceful(sim.clone(), vanishing_peer(sim, SPLIT_HEAD))
    });
}

#[test]
fn a_peer_that_vanishes_within_its_body() {
    let hang = (Kind::Hang, "a peer vanishes");
    caught(lab(), &[hang], |sim| {
        graceful(sim.clone(), vanishing_peer(sim, SPLIT_BODY))
    });
}

#[test]
fn an_endless_response() {
    let hang = (Kind::Hang, "axum-0.8.9/src/serve/mod.rs");
    caught(lab(), &[hang], |sim| {
        graceful(sim.clone(), steady_peer(sim, STREAM))
    });
}

#[test]
fn serve_is_dropped() {
    let outlived = (Kind::Outlived, "axum-0.8.9/src/serve/mod.rs");
    caught(lab(), &[outlived], async |sim: Sim| {
        sim.clone().server("server", |stop| async move {
            let listener = sim.listen(80).await?;
            sim.client("peer", steady_peer(sim.clone(), GET));
            tokio::select! {
                served = axum::serve(listener, app()) => served,
                () = stop => Ok(()),
            }
        });
    });
}
