//! A client makes one slow request, and keeps its connection open.

use std::sync::Arc;

use field_kit::{Fallible, caught, clean, lab, secs};
use lastorders::{Kind, Lab, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use warp::Filter;

use crate::parts::DELAY;

const ADDRESS: &str = "127.0.0.1:8080";
const ANSWERED: &str = "the request was answered";

fn add_client(sim: &Sim) {
    let own = sim.clone();
    sim.client("client", async move {
        sleep(DELAY).await;
        let mut stream = TcpStream::connect(ADDRESS).await?;
        stream
            .write_all(b"GET / HTTP/1.1\r\nhost: app\r\n\r\n")
            .await?;
        let mut reply = Vec::new();
        while !reply.ends_with(b"done") {
            reply.push(stream.read_u8().await?);
        }
        own.reached(ANSWERED);
        stream.read_to_end(&mut reply).await?;
        Fallible::Ok(())
    });
}

async fn handle(sim: Sim) -> &'static str {
    let handled = sim.promise("a handler that has begun ends");
    sleep(DELAY).await;
    handled.keep();
    "done"
}

fn answering(lab: Lab) -> Lab {
    lab.must_reach(ANSWERED)
}

#[test]
fn warp_is_graceful() {
    clean(answering(lab()), |sim: Sim| async move {
        add_client(&sim);
        sim.clone().server("app", |stop| async move {
            let server = warp::serve(warp::any().then(move || handle(sim.clone())));
            let server = server.bind(([127, 0, 0, 1], 8080)).await;
            server.graceful(stop).run().await;
        });
    });
}

async fn actix_web(sim: Sim, takes_signals: bool) {
    add_client(&sim);
    sim.clone().server("app", move |stop| {
        let app = move || {
            let sim = sim.clone();
            actix_web::App::new().default_service(actix_web::web::to(move || handle(sim.clone())))
        };
        let server = actix_web::HttpServer::new(app).workers(2);
        let server = if takes_signals {
            server
        } else {
            server.shutdown_signal(stop)
        };
        server.bind(ADDRESS).unwrap().run()
    });
}

#[test]
fn actix_web_is_graceful_but_for_sigint() {
    let forced = (Kind::BrokenPromise, "SIGINT");
    caught(answering(lab()), &[forced], |sim| actix_web(sim, true));
    clean(answering(lab()), |sim| actix_web(sim, false));
}

async fn tiny_http(sim: Sim) {
    add_client(&sim);
    sim.server("app", |stop| async move {
        let server = Arc::new(tiny_http::Server::http(ADDRESS)?);
        let own = server.clone();
        let worker = tokio::task::spawn_blocking(move || {
            for request in own.incoming_requests() {
                let _ = request.respond(tiny_http::Response::from_string("done"));
            }
        });
        stop.await;
        server.unblock();
        Fallible::Ok(worker.await?)
    });
}

/// Its idle threads end within 5 s.
#[test]
fn tiny_http_is_unblocked_and_dropped() {
    let reading = (Kind::Leak, "tiny_http-0.12.2/src/connection.rs");
    caught(answering(lab().grace(secs(10))), &[reading], tiny_http);
}
