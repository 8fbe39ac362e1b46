//! The server's port.

use std::io;
use std::time::Duration;

use lastorders_sim_mcp::peer::Peer;
use lastorders_sim_mcp::wire::Era;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::process::OpenFile;
use crate::endpoint::Endpoint;
use crate::error::Error;

pub(super) fn http_peer(url: &Endpoint, era: Era) -> Peer {
    let endpoint = url.clone();
    Peer::http(move || connect(endpoint.clone()), url.uri.clone(), era)
}

pub(super) async fn connect(url: Endpoint) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::ConnectionRefused.into();
    for address in url.addresses() {
        match TcpStream::connect(address).await {
            Ok(stream) => {
                // Closing with a reset leaves no TIME_WAIT, which would keep a server without SO_REUSEADDR from starting again.
                stream.set_zero_linger()?;
                stream.set_nodelay(true)?;
                // With no listener, a socket can connect to itself.
                if stream.local_addr()? != address {
                    return Ok(stream);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Whatever listens before the command starts is a stranger, and must be sent nothing.
pub(super) async fn ensure_free(url: &Endpoint) -> Result<(), Error> {
    // A container's port is freed a little after its command has ended.
    for _ in 0..50 {
        let in_use = |address| {
            std::net::TcpListener::bind(address)
                .is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        };
        if OpenFile::listening_on(url.port).is_empty() || !url.addresses().any(in_use) {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
    Err(Error::PortInUse(url.port))
}
