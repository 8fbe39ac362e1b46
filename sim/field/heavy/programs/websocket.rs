//! WebSockets, from tokio-tungstenite and from axum 0.8.9.

use axum::extract::ws::WebSocketUpgrade;
use axum::{Router, routing::get};
use field_kit::{Fallible, caught, lab, lenient_lab, secs};
use futures_util::{SinkExt, StreamExt, TryStreamExt, future::ready};
use lastorders::{Kind, Sim, Stop};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_tungstenite::{accept_async, connect_async};

const ADDRESS: &str = "127.0.0.1:9001";

async fn echo_server(mut stop: Stop) -> Fallible {
    let (listener, mut sessions) = (TcpListener::bind(ADDRESS).await?, JoinSet::new());
    loop {
        let stream = tokio::select! {
            accepted = listener.accept() => accepted?.0,
            () = &mut stop => break,
        };
        sessions.spawn(async {
            let (write, read) = accept_async(stream).await?.split();
            read.try_filter(|message| ready(message.is_text()))
                .forward(write)
                .await
        });
    }
    sessions.shutdown().await;
    Ok(())
}

async fn echo_client() -> Fallible {
    let (mut socket, _) = connect_async(format!("ws://{ADDRESS}")).await?;
    socket.send("hello".into()).await?;
    assert_eq!(socket.next().await.ok_or("no echo")??.to_text()?, "hello");
    Ok(socket.close(None).await?)
}

#[test]
fn an_echo() {
    crate::repeat::clean_twice(lab(), echo_server, echo_client);
}

/// An upgraded handler runs in a task that graceful shutdown does not know of.
async fn upgrade(sim: Sim) {
    sim.clone().server("server", |stop| async move {
        let listener = TcpListener::bind(ADDRESS).await?;
        sim.client("browser", async {
            let (socket, _) = connect_async(format!("ws://{ADDRESS}/live")).await?;
            socket.try_for_each(|_| ready(Ok(()))).await
        });
        let live = |upgrade: WebSocketUpgrade| {
            ready(upgrade.on_upgrade(|socket| async move {
                sim.stop().await;
                tokio::time::sleep(secs(5)).await; // it saves its session
                drop(socket);
            }))
        };
        let app = Router::new().route("/live", get(live));
        axum::serve(listener, app)
            .with_graceful_shutdown(stop)
            .await
    });
}

#[test]
fn an_upgraded_handler_outlives_serve() {
    let outlived = (Kind::Outlived, "axum-0.8.9/src/extract/ws.rs");
    caught(lenient_lab(), &[outlived], upgrade);
}
