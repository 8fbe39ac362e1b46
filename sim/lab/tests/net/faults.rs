//! Crashes, partitions and peer faults, on sockets that the scenario never touches.

use std::io;

use lastorders::{Kind, Node, Outcome, PeerFault, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, repeat, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::support::*;

const ADDRESS: &str = "127.0.0.1:80";
/// More than the two buffers hold.
const REPLY_BYTES: u64 = 200_000;

/// Stands for a library that keeps its socket to itself.
async fn download() -> io::Result<()> {
    let mut stream = TcpStream::connect(ADDRESS).await?;
    stream.write_u8(1).await?;
    copy(&mut stream, &mut sink()).await.map(drop)
}

/// The server finishes a download that it has begun, with or without a deadline.
fn serve(
    has_deadline: bool,
    harm: impl Fn(&Node, &Node) + Copy + Send + Sync + 'static,
) -> Outcome {
    lab().explore(move |sim: Sim| async move {
        let (listener, own) = (std::net::TcpListener::bind(ADDRESS)?, sim.clone());
        listener.set_nonblocking(true)?;
        let server = sim.server("server", |stop| async move {
            let listener = TcpListener::from_std(listener)?;
            let mut stream = tokio::select! {
                accepted = listener.accept() => accepted?.0,
                () = stop => return io::Result::Ok(()),
            };
            let reply = async {
                stream.read_u8().await?;
                copy(&mut repeat(0).take(REPLY_BYTES), &mut stream).await
            };
            let limit = if has_deadline { secs(10) } else { secs(1_000) };
            own.reached(match timeout(limit, reply).await {
                Ok(Ok(_)) => "sent",
                Ok(Err(_)) => "failed",
                Err(_) => "timed out",
            });
            Ok(())
        });
        harm(&server, &sim.client("client", download()));
        io::Result::Ok(())
    })
}

#[track_caller]
fn assert_sometimes(outcome: &Outcome, label: &str) {
    assert_clean(outcome);
    assert!(outcome.reached(label) > 0, "never {label}: {outcome}");
}

#[test]
fn a_client_that_stops_reading() {
    let harm = |_: &Node, client: &Node| client.misbehave_sometime(PeerFault::StopReading);
    let report = assert_only(&serve(false, harm), Kind::Hang);
    assert_says(&report, "writing to a full socket");
    assert_says(&report, "\"client\" has not read");
    assert_sometimes(&serve(true, harm), "timed out");
    assert_sometimes(&serve(false, |_, _| {}), "sent");
}

#[test]
fn a_client_that_vanishes() {
    let harm = |_: &Node, client: &Node| client.misbehave_sometime(PeerFault::Vanish);
    assert_says(assert_only(&serve(false, harm), Kind::Hang), "vanishes");
    assert_sometimes(&serve(true, harm), "timed out");
}

#[test]
fn a_client_that_half_closes_or_crashes() {
    let half_closes = serve(false, |_, client| {
        client.misbehave_sometime(PeerFault::HalfClose)
    });
    assert_sometimes(&half_closes, "failed");
    assert_sometimes(&serve(false, |_, client| client.crash_sometime()), "failed");
}

#[test]
fn a_partition_holds_bytes_until_it_heals() {
    let outcome = lab().explore(|sim: Sim| async move {
        let ((tell, told), own) = (tokio::sync::oneshot::channel(), sim.clone());
        let ((go, may_go), (ready, is_ready)) = (
            tokio::sync::oneshot::channel(),
            tokio::sync::oneshot::channel(),
        );
        let server = sim.server("server", |_| async move {
            let listener = TcpListener::bind(ANY_PORT).await?;
            tell.send(listener.local_addr()?).unwrap();
            let mut stream = listener.accept().await?.0;
            ready.send(()).unwrap();
            assert_eq!(stream.read_u8().await?, 7);
            assert!(own.elapsed() >= secs(20));
            own.reached("heard");
            io::Result::Ok(())
        });
        let client = sim.client("client", async move {
            let mut stream = TcpStream::connect(told.await.unwrap()).await?;
            may_go.await.unwrap();
            stream.write_u8(7).await
        });
        is_ready.await.unwrap();
        server.partition(&client);
        go.send(()).unwrap();
        sleep(secs(20)).await;
        server.heal(&client);
    });
    assert_always(&outcome, "heard");
}

#[test]
fn a_crash_closes_a_threads_sockets_and_frees_the_port() {
    let outcome = lab().explore(|sim: Sim| async move {
        let (tell, told) = tokio::sync::oneshot::channel();
        let server = sim.client("database", async move {
            std::thread::spawn(move || {
                let listener = std::net::TcpListener::bind(ADDRESS)?;
                tell.send(()).unwrap();
                let mut stream = listener.accept()?.0;
                io::Write::write_all(&mut stream, b"x")?;
                io::copy(&mut stream, &mut io::sink())
            });
            std::future::pending::<()>().await
        });
        told.await.unwrap();
        let mut stream = TcpStream::connect(ADDRESS).await?;
        stream.read_u8().await?;
        server.crash();
        assert_eq!(stream.read(&mut [0]).await?, 0);
        TcpListener::bind(ADDRESS)
            .await
            .map(|_| sim.reached("bound again"))
    });
    assert_always(&outcome, "bound again");
}

#[test]
fn a_close_with_bytes_unread_cuts_a_long_reply() {
    let search = |reads_first: bool| {
        explore_server(lab().runs(20), move |_| async move {
            let listener = tokio::net::TcpListener::bind(ANY_PORT).await?;
            let client = tokio::net::TcpSocket::new_v4()?;
            client.set_recv_buffer_size(8_192)?;
            let mut client = client.connect(listener.local_addr()?).await?;
            let mut server = listener.accept().await?.0;
            client.write_u8(1).await?;
            server.peek(&mut [0]).await?;
            if reads_first {
                server.read_u8().await?;
            }
            server.write_all(&[1; 60_000]).await?;
            drop(server);
            client.read_exact(&mut [0; 60_000]).await.map(drop)
        })
    };
    assert_says(
        assert_only(&search(false), lastorders::Kind::Panic),
        "reset",
    );
    assert_clean(&search(true));
}

#[test]
fn either_of_two_listeners_on_one_port_may_accept() {
    let Finished(outcome) = always_finishes(lab(), |sim| async move {
        let listen = || {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.set_reuseport(true)?;
            socket.bind(([127, 0, 0, 1], 4_000).into())?;
            socket.listen(1)
        };
        let (older, newer) = (listen()?, listen()?);
        let _client = tokio::net::TcpStream::connect("127.0.0.1:4000").await?;
        sim.reached(
            tokio::select! { _ = older.accept() => "older", _ = newer.accept() => "newer" },
        );
        Ok(())
    });
    assert!(outcome.reached("older") > 0 && outcome.reached("newer") > 0);
}
