//! tonic: while the server drains it no longer accepts, yet its port stays open. A newcomer
//! completes the handshake of TCP, and then hears nothing.

use std::convert::Infallible;

use field_kit::{Fallible, lenient_lab, secs};
use http::{Request, Response};
use lastorders::{Lab, Sim};
use tokio::time::{sleep, timeout};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::{body::Body, transport::Server};

const ADDRESS: &str = "127.0.0.1:50051";

pub fn lab() -> Lab {
    lenient_lab()
        .stop_after("a call is running")
        .must_reach("dialled during the drain")
}

async fn caller() -> Fallible {
    sleep(secs(2)).await; // longer than the lab may stall the server's bind
    let (mut calls, connection) = h2::client::handshake(TcpStream::connect(ADDRESS).await?).await?;
    let (reply, _) =
        calls.send_request(Request::post("http://server/slow.Work/Run").body(())?, true)?;
    tokio::join!(reply, connection).0?;
    Ok(())
}

async fn newcomer(sim: Sim) {
    sim.stop().await;
    sleep(secs(2)).await;
    sim.reached("dialled during the drain");
    let answer = sim.promise("a newcomer is refused or greeted within 5 s");
    let visit = async { TcpStream::connect(ADDRESS).await?.read_u8().await };
    if timeout(secs(5), visit).await.is_ok() {
        answer.keep();
    }
}

pub async fn scenario(sim: Sim) {
    let own = sim.clone();
    let slow = tower::service_fn(move |_: Request<Body>| {
        own.reached("a call is running");
        async {
            sleep(secs(30)).await;
            Ok::<_, Infallible>(Response::new(Body::empty()))
        }
    });
    sim.server("server", |stop| async move {
        Server::builder()
            .serve_with_shutdown(ADDRESS.parse().unwrap(), slow, stop)
            .await
    });
    sim.client("caller", caller());
    sim.client("newcomer", newcomer(sim.clone()));
}
