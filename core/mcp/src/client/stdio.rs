//! The client's stdio transport, over any byte streams.

use std::io;
use std::pin::pin;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::builder::ClientBuilder;
use super::error::ClientError;
use super::handle::Client;
use super::link::{Command, Link, Outbox};
use crate::awake::sleep_awake;
use crate::wire::{LineDecoder, Message};

const READ_BYTES: usize = 16 << 10;

impl ClientBuilder {
    /// Connects over a two-way byte stream, framed as stdio. Closing half-closes it, and waits for the server's end of it.
    pub async fn connect(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> Result<Client, ClientError> {
        let (input, output) = tokio::io::split(stream);
        self.connect_split(input, output).await
    }

    /// Like [`connect`](Self::connect), with a stream for each direction.
    pub async fn connect_split(
        self,
        from_server: impl AsyncRead + Send + 'static,
        to_server: impl AsyncWrite + Send + 'static,
    ) -> Result<Client, ClientError> {
        self.open(|link, outbox| {
            async move { drive(&link, outbox, from_server, to_server).map(Ok).await }.boxed()
        })
        .await
    }
}

/// Runs until the server's output ends, or the close timeout has passed since either side began to close.
pub(super) async fn drive(
    link: &Link,
    outbox: Outbox,
    input: impl AsyncRead,
    output: impl AsyncWrite,
) {
    let broken = tokio_util::sync::CancellationToken::new();
    let deadline = async {
        broken.run_until_cancelled(link.closing.cancelled()).await;
        sleep_awake(link.close_timeout).await;
    };
    // After a failed write, replies that are already on their way are still read.
    let writing = async {
        if write(outbox, output).await.is_err() {
            broken.cancel();
        }
        std::future::pending::<()>().await;
    };
    let cause = tokio::select! {
        biased;
        () = deadline => "the server stopped taking input".to_owned(),
        () = writing => unreachable!("the writer waits for ever once it is done"),
        read = read(link, input) => match read {
            Ok(()) => "the server closed the connection".to_owned(),
            Err(error) => format!("reading from the server failed: {error}"),
        },
    };
    link.end(ClientError::Transport(cause));
}

async fn read(link: &Link, input: impl AsyncRead) -> io::Result<()> {
    let mut input = pin!(input);
    let mut lines = LineDecoder::new(link.message_bytes);
    let mut chunk = vec![0; READ_BYTES];
    loop {
        let count = input.read(&mut chunk).await?;
        lines.push(&chunk[..count]);
        if count == 0 {
            lines.finish();
        }
        while let Some(line) = lines.next_line() {
            link.receive(line.and_then(|line| link.read(line)));
        }
        if count == 0 {
            return Ok(());
        }
        // A stream that is always ready must not hide the deadline.
        tokio::task::coop::consume_budget().await;
    }
}

async fn write(mut outbox: Outbox, output: impl AsyncWrite) -> io::Result<()> {
    let mut output = pin!(output);
    while let Some(command) = outbox.next().await {
        let message = match command {
            Command::Send { message, sent } => {
                sent.map(|sent| sent.send(Ok(())));
                message
            }
            Command::Abandon {
                id,
                tell_server: true,
            } => Message::cancelled(id),
            Command::Abandon { .. } => continue,
        };
        output.write_all(&message.to_line()).await?;
        output.flush().await?;
    }
    output.shutdown().await
}
