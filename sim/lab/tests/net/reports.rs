//! What a report says about sockets.

use std::future::pending;
use std::io;

use lastorders::{Kind, Sim};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use crate::support::*;

const ADDRESS: &str = "127.0.0.1:80";

/// The server waits for more from a client that says nothing more, and never accepts a second.
async fn silent_client(sim: Sim) {
    sim.clone().server("server", |_| async move {
        let listener = TcpListener::bind(ADDRESS).await?;
        sim.client("first", async {
            let mut stream = TcpStream::connect(ADDRESS).await?;
            stream.write_all(b"hello").await?;
            pending::<io::Result<()>>().await
        });
        let mut stream = listener.accept().await?.0;
        sim.client("second", async { TcpStream::connect(ADDRESS).await.map(drop) });
        tokio::spawn(async move { stream.read_to_end(&mut Vec::new()).await }).await?.map(drop)
    });
}

#[test]
fn a_hang_names_the_silent_peer() {
    let report = assert_only(&lab().explore(silent_client), Kind::Hang);
    assert_says(&report, "reading a socket (127.0.0.1:80 to 127.0.0.1:49152): the peer, \"first\", is silent");
}

#[test]
fn the_timeline_has_each_event_between_the_right_nodes() {
    let outcome = lab().explore(silent_client);
    let json: Value = serde_json::from_str(&outcome.to_json()).unwrap();
    panic!("{outcome}\n{}", json["findings"][0]["timeline"]);
}

#[test]
fn a_hang_names_a_socket_that_has_never_been_ready() {
    let accepts = explore_server(lab().runs(5), |_| async {
        TcpListener::bind(ADDRESS).await?.accept().await.map(drop)
    });
    assert_says(assert_only(&accepts, Kind::Hang), "listening on 127.0.0.1:80: nobody connects");
    let receives = explore_server(lab().runs(5), |_| async {
        UdpSocket::bind(ADDRESS).await?.recv(&mut [0]).await.map(drop)
    });
    assert_says(assert_only(&receives, Kind::Hang), "receiving on 127.0.0.1:80: no datagram comes");
    let reads = explore_server(lab().runs(5), |_| async {
        let (mut near, _far) = tokio::net::UnixStream::pair()?;
        near.read_u8().await.map(drop)
    });
    assert_says(assert_only(&reads, Kind::Hang), "reading a socket: the peer, \"server\", is silent");
}
