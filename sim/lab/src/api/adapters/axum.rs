use std::io;
use std::net::SocketAddr;

use crate::api::{TcpListener, TcpStream};

/// axum offers `ConnectInfo<SocketAddr>` on a foreign listener only through `.tap_io(|_| ())`.
impl axum::serve::Listener for TcpListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        match Self::accept(self).await {
            Ok(accepted) => accepted,
            // A simulated listener fails only outside its run, where no retry can succeed.
            Err(error) => panic!("cannot accept a connection: {error}"),
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Self::local_addr(self)
    }
}
