//! Names resolve inside the run, and nothing reaches the real network.

use std::io::ErrorKind;
use std::net::ToSocketAddrs;

use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixStream, lookup_host};

use crate::support::*;

#[test]
fn localhost_has_both_families() {
    for address in ["127.0.0.1:80", "[::1]:80"] {
        always_finishes(lab().runs(20), move |_| async move {
            let _listener = TcpListener::bind(address).await?;
            let stream = TcpStream::connect("localhost:80").await?;
            assert_eq!(stream.peer_addr()?.to_string(), address);
            Ok(())
        });
    }
}

#[test]
fn a_nodes_name_gives_its_address() {
    always_finishes(lab().runs(20), |sim| async move {
        let own = [sim.listen(80).await?.local_addr()?];
        assert!(lookup_host("server:80").await?.eq(own));
        assert!("Server.:80".to_socket_addrs()?.eq(own));
        Ok(())
    });
}

#[test]
fn any_other_name_fails_with_a_note() {
    let Finished(outcome) = always_finishes(lab().runs(20), |_| async {
        assert!(lookup_host("database.invalid:80").await.is_err());
        Ok(())
    });
    assert_says(
        outcome.notes().concat(),
        "no such host as \"database.invalid\"",
    );
}

#[test]
fn real_listeners_see_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let unix = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let tcp = std::net::TcpListener::bind(ANY_PORT).unwrap();
    let udp = std::net::UdpSocket::bind(ANY_PORT).unwrap();
    let (stream_at, datagram_at) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    let Finished(outcome) = always_finishes(lab(), move |_| {
        let path = path.clone();
        async move {
            let from_a_thread = std::thread::spawn(move || std::net::TcpStream::connect(stream_at));
            for error in [
                TcpStream::connect(stream_at).await.err(),
                from_a_thread.join().unwrap().err(),
            ] {
                assert_eq!(error.unwrap().kind(), ErrorKind::ConnectionRefused);
            }
            assert!(UnixStream::connect(path).await.is_err());
            UdpSocket::bind(ANY_PORT)
                .await?
                .send_to(b"x", datagram_at)
                .await?;
            // The real listener does not hold the simulated port either.
            TcpListener::bind(stream_at).await.map(drop)
        }
    });
    assert_says(
        outcome.notes().concat(),
        "a run cannot reach a real service",
    );
    tcp.set_nonblocking(true)
        .and(udp.set_nonblocking(true))
        .and(unix.set_nonblocking(true))
        .unwrap();
    for error in [
        tcp.accept().err(),
        udp.recv(&mut [0]).err(),
        unix.accept().err(),
    ] {
        assert_eq!(error.unwrap().kind(), ErrorKind::WouldBlock);
    }
}
