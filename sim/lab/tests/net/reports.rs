//! What a report says about sockets.

use std::future::pending;
use std::io;

use lastorders::{Kind, Sim};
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
        sim.client("second", async {
            TcpStream::connect(ADDRESS).await.map(drop)
        });
        tokio::spawn(async move { stream.read_to_end(&mut Vec::new()).await })
            .await?
            .map(drop)
    });
}

#[test]
fn a_hang_names_the_silent_peer() {
    let report = assert_only(&lab().explore(silent_client), Kind::Hang);
    assert_says(
        &report,
        "reading a socket (127.0.0.1:80 to 127.0.0.1:49152): the peer, \"first\", is silent",
    );
}

#[test]
fn the_timeline_has_each_event_between_the_right_nodes() {
    let report = assert_only(&lab().runs(1).explore(silent_client), Kind::Hang);
    let mut lines = report
        .lines()
        .skip_while(|line| !line.trim().starts_with("time "));
    let heading = lines.next().unwrap();
    for (node, event) in [
        ("server", "listens on 127.0.0.1:80"),
        ("first", "connects to 127.0.0.1:80"),
        ("server", "accepts"),
        ("first", "sends hello  -->"),
        ("second", "connects to 127.0.0.1:80"),
        ("second", "closes"),
        (
            "second",
            "its connection to 127.0.0.1:80 is left in the backlog",
        ),
    ] {
        let column = lines.find_map(|line| line.find(event));
        assert_eq!(column, heading.find(node), "{node} {event}:\n{report}");
    }
}

#[test]
fn a_hang_names_a_socket_that_has_never_been_ready() {
    let accepts = explore_server(lab().runs(5), |_| async {
        TcpListener::bind(ADDRESS).await?.accept().await.map(drop)
    });
    assert_says(
        assert_only(&accepts, Kind::Hang),
        "listening on 127.0.0.1:80: no connection is waiting",
    );
    let receives = explore_server(lab().runs(5), |_| async {
        UdpSocket::bind(ADDRESS)
            .await?
            .recv(&mut [0])
            .await
            .map(drop)
    });
    assert_says(
        assert_only(&receives, Kind::Hang),
        "receiving on 127.0.0.1:80: no datagram is waiting",
    );
    let reads = explore_server(lab().runs(5), |_| async {
        let (mut near, _far) = tokio::net::UnixStream::pair()?;
        near.read_u8().await.map(drop)
    });
    assert_says(
        assert_only(&reads, Kind::Hang),
        "reading a socket: the peer, \"server\", is silent",
    );
}
