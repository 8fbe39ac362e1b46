//! tonic 0.14.11.

use field_kit::{Fallible, caught, clean, lab, lenient_lab, secs};
use lastorders::{Kind, Sim};
use tokio::io::{AsyncWriteExt, copy, sink};
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

/// The client preface of HTTP/2, and an empty SETTINGS frame.
const HANDSHAKE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

async fn host<F>(sim: Sim, mut server: Server, peer: impl FnOnce(Sim) -> F + Send + 'static)
where
    F: Future<Output = Fallible> + Send + 'static,
{
    sim.must_reach("connected");
    sim.clone().server("server", |stop| async move {
        let listener = sim.listen(80).await?;
        sim.client("peer", peer(sim.clone()));
        let (_reporter, health) = tonic_health::server::health_reporter();
        let server = server.add_service(health);
        server.serve_with_incoming_shutdown(listener, stop).await?;
        Fallible::Ok(())
    });
}

fn with_keepalive() -> Server {
    Server::builder().http2_keepalive_interval(Some(secs(10)))
}

async fn say_only(sim: Sim, bytes: &[u8]) -> Fallible {
    let mut stream = sim.connect("server", 80).await?;
    stream.write_all(bytes).await?;
    sim.reached("connected");
    copy(&mut stream, &mut sink()).await?;
    Ok(())
}

#[test]
fn a_peer_that_sends_nothing_despite_keepalive() {
    let hang = (Kind::Hang, "tonic-0.14.11/src/transport/server/mod.rs");
    caught(lab(), &[hang], |sim| {
        host(sim, with_keepalive(), |sim| say_only(sim, b""))
    });
}

#[test]
fn a_peer_that_sends_nothing_with_a_connection_age() {
    clean(lab(), |sim| {
        let server = Server::builder().max_connection_age(secs(20));
        let server = server.max_connection_age_grace(secs(10));
        host(sim, server, |sim| say_only(sim, b""))
    });
}

#[test]
fn a_peer_that_falls_silent() {
    let hang = (Kind::Hang, "tonic-0.14.11/src/transport/server/mod.rs");
    caught(lab(), &[hang], |sim| {
        host(sim, Server::builder(), |sim| say_only(sim, HANDSHAKE))
    });
}

#[test]
fn a_peer_that_falls_silent_with_keepalive() {
    clean(lab(), |sim| {
        host(sim, with_keepalive(), |sim| say_only(sim, HANDSHAKE))
    });
}

async fn watch_health(sim: Sim) -> Fallible {
    let endpoint = Endpoint::from_static("http://server");
    let mut health = HealthClient::new(endpoint.connect_with_connector(sim.connector()).await?);
    let mut updates = health.watch(HealthCheckRequest::default()).await?;
    sim.reached("connected");
    while updates.get_mut().message().await?.is_some() {}
    Ok(())
}

#[test]
fn an_open_health_watch() {
    let hang = (Kind::Hang, "tonic-health-0.14.11/src/server.rs");
    caught(lab(), &[hang], |sim| {
        host(sim, Server::builder(), watch_health)
    });
}

async fn watch_and_leave(sim: Sim) -> Fallible {
    let node = sim.client("watcher", watch_health(sim.clone()));
    node.crash_sometime();
    Ok(())
}

#[test]
fn a_caller_that_crashes() {
    let outlived = (Kind::Outlived, "hyper-util");
    caught(lab(), &[outlived], |sim| {
        host(sim, Server::builder(), watch_and_leave)
    });
}

#[test]
fn a_caller_that_crashes_with_grace() {
    clean(lenient_lab(), |sim| {
        host(sim, Server::builder(), watch_and_leave)
    });
}
