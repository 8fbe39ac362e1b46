//! `axum::serve` is started and then dropped, with no connection open.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use lastorders::{Sim, TcpListener, TcpStream};

/// The lab's `axum` feature would do, but the lab would then be built once for each axum release.
struct Listener(TcpListener);

impl axum::serve::Listener for Listener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        self.0.accept().await.expect("the run is under way")
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

pub async fn scenario(sim: Sim) {
    sim.clone().server("server", |stop| async move {
        let listener = Listener(sim.listen(80).await?);
        tokio::select! {
            biased;
            served = axum::serve(listener, Router::new()) => served,
            () = stop => Ok(()),
        }
    });
}
