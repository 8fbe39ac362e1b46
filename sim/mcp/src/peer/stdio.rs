//! One message to a line, over a pair of byte streams.

use std::sync::Arc;

use lastorders_mcp::wire::LineDecoder;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::state::Shared;

/// A job for the writer.
#[derive(Debug)]
pub(super) enum Output {
    /// Bytes for one write, and the ledger entries that they carry.
    Bytes(Vec<u8>, Vec<usize>),
    Close,
}

pub(super) async fn write(
    writer: impl AsyncWrite,
    mut jobs: UnboundedReceiver<Output>,
    shared: Arc<Shared>,
) {
    let mut writer = Box::pin(writer);
    let cause = loop {
        let Some(Output::Bytes(bytes, entries)) = jobs.recv().await else {
            let _ = writer.shutdown().await;
            break "the client had closed the server's input".to_owned();
        };
        if let Err(error) = writer.write_all(&bytes).await.and(writer.flush().await) {
            let cause = format!("cannot write to the server: {error}");
            undelivered(&shared, &entries, &cause);
            break cause;
        }
    };
    // A real pipe closes only when it is dropped.
    drop(writer);
    while let Some(job) = jobs.recv().await {
        if let Output::Bytes(_, entries) = job {
            undelivered(&shared, &entries, &cause);
        }
    }
}

fn undelivered(shared: &Shared, entries: &[usize], cause: &str) {
    shared.update(|state| {
        for &index in entries {
            state.ledger.entry(index).delivered = false;
            state.ledger.entry(index).end(cause);
        }
    });
}

pub(super) async fn read(
    reader: impl AsyncRead,
    answers: UnboundedSender<Output>,
    shared: Arc<Shared>,
) {
    let cause = tokio::select! {
        biased;
        () = shared.until(|state| state.ledger.flood().is_some()) => "the server flooded its output".to_owned(),
        cause = read_lines(reader, &answers, &shared) => cause,
    };
    shared.update(|state| {
        state.ledger.closed(&cause);
        state.output_ended = Some(cause);
    });
}

async fn read_lines(
    reader: impl AsyncRead,
    answers: &UnboundedSender<Output>,
    shared: &Shared,
) -> String {
    let mut reader = std::pin::pin!(reader);
    let mut lines = LineDecoder::default();
    let mut buffer = vec![0; 16 << 10];
    let cause = loop {
        shared.until(|state| !state.paused).await;
        let read = tokio::select! {
            biased;
            () = shared.until(|state| state.paused) => continue,
            read = reader.read(&mut buffer) => read,
        };
        let count = match read {
            Ok(0) => break "the server's output closed".to_owned(),
            Ok(count) => count,
            Err(error) => break format!("cannot read from the server: {error}"),
        };
        lines.push(&buffer[..count]);
        shared.update(|state| {
            state.count(count);
            while let Some(line) = lines.next_line() {
                match line.map(|line| state.receive(&line)) {
                    Ok(Some(answer)) => {
                        drop(answers.send(Output::Bytes(answer.to_line(), Vec::new())))
                    }
                    Ok(None) => {}
                    Err(_) => state.too_large(),
                }
            }
        });
        if count == buffer.len() {
            // A stream that is always ready must not starve the timers, or outrun the flood limit.
            tokio::task::yield_now().await;
        }
    };
    // Clients deliver a line only at its newline, so even a whole message is torn without one.
    lines.finish();
    if let Some(Ok(rest)) = lines.next_line() {
        shared.update(|state| state.ledger.torn(&rest));
    }
    cause
}
