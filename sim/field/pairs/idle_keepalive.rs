//! axum-server: a graceful shutdown never tells the connections, so one idle client holds the
//! server for ever.

use axum::{Router, routing::get};
use axum_server::Handle;
use field_kit::Fallible;
use lastorders::Sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;

async fn browser(sim: Sim, server: Handle) -> Fallible {
    let address = server.listening().await.ok_or("the server is gone")?;
    let mut stream = TcpStream::connect(address).await?;
    stream
        .write_all(b"GET / HTTP/1.1\r\nhost: server\r\n\r\n")
        .await?;
    stream.read_u8().await?;
    sim.reached("answered");
    copy(&mut stream, &mut sink()).await?;
    Ok(())
}

pub async fn scenario(sim: Sim) {
    sim.must_reach("answered");
    let handle = Handle::new();
    sim.client("browser", browser(sim.clone(), handle.clone()));
    sim.server("server", |stop| async move {
        let app = Router::new().route("/", get(async || "hello"));
        let server = axum_server::bind(([127, 0, 0, 1], 0).into()).handle(handle.clone());
        let stopper = async {
            stop.await;
            handle.graceful_shutdown(None);
        };
        tokio::join!(server.serve(app.into_make_service()), stopper).0
    });
}
