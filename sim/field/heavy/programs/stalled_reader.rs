//! mini-redis 0.4.1: a handler does not look at the stop while it writes a reply, so a client that
//! does not read holds the server for ever.

use std::future::pending;

use field_kit::{Fallible, caught, clean, lenient_lab};
use lastorders::{Kind, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};

const ADDRESS: &str = "127.0.0.1:6379";
const SIZE: usize = 32 << 10;

async fn client(sim: Sim, reads: bool) -> Fallible {
    let mut stream = TcpStream::connect(ADDRESS).await?;
    let set = format!(
        "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${SIZE}\r\n{}\r\n",
        "x".repeat(SIZE)
    );
    stream.write_all(set.as_bytes()).await?;
    stream.read_exact(&mut [0; 5]).await?;
    // That is twice what the lab's buffers hold.
    stream
        .write_all(&b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n".repeat(8))
        .await?;
    sim.reached("asked");
    if reads {
        copy(&mut stream, &mut sink()).await?;
    }
    pending().await
}

async fn scenario(sim: Sim, reads: bool) {
    sim.must_reach("asked");
    sim.clone().server("server", |stop| async move {
        let listener = TcpListener::bind(ADDRESS).await?;
        sim.client("client", client(sim.clone(), reads));
        mini_redis::server::run(listener, stop).await
    });
}

#[test]
fn a_client_that_does_not_read() {
    let hang = (Kind::Hang, "writing to a full socket");
    caught(lenient_lab(), &[hang], |sim| scenario(sim, false));
}

#[test]
fn a_client_that_reads() {
    clean(lenient_lab().runs(10_000), |sim| scenario(sim, true));
}
