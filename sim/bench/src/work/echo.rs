//! One server, two clients, three requests each. Only `listen` and `connect` differ by simulator.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

pub const CLIENTS: [&str; 2] = ["alice", "bob"];
pub const PORT: u16 = 80;
const REQUESTS: u64 = 3;
const REQUEST: [u8; 32] = [b'?'; 32];

static REPLIES: AtomicU64 = AtomicU64::new(0);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// Serves each client on a task of its own, and returns when all have hung up.
pub async fn server<S: Stream, A, F>(accept: impl Fn() -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<(S, A)>>,
{
    let mut connections = Vec::new();
    for _ in CLIENTS {
        connections.push(tokio::spawn(echo(accept().await?.0)));
    }
    for connection in connections {
        connection.await.expect("no connection panics")?;
    }
    Ok(())
}

async fn echo(mut stream: impl Stream) -> io::Result<()> {
    let mut request = REQUEST;
    while stream.read_exact(&mut request).await.is_ok() {
        stream.write_all(&request).await?;
        stream.flush().await?;
    }
    Ok(())
}

/// Spreads its requests over `millis`.
pub async fn client<S: Stream, F>(millis: u64, connect: impl Fn() -> F) -> io::Result<()>
where
    F: Future<Output = io::Result<S>>,
{
    let mut stream = loop {
        match connect().await {
            Ok(stream) => break stream,
            // The server may not be listening yet.
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    };
    for _ in 0..REQUESTS {
        sleep(Duration::from_millis(millis / REQUESTS)).await;
        stream.write_all(&REQUEST).await?;
        stream.flush().await?;
        let mut reply = [0; REQUEST.len()];
        stream.read_exact(&mut reply).await?;
        assert_eq!(reply, REQUEST);
    }
    REPLIES.fetch_add(REQUESTS, Relaxed);
    Ok(())
}

/// A simulator that cut runs short would look fast.
pub fn assert_all_answered(runs: u64) {
    let expected = runs * REQUESTS * CLIENTS.len() as u64;
    assert_eq!(REPLIES.load(Relaxed), expected, "replies");
}
