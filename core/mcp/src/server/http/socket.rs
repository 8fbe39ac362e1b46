//! A connection's stream, shared within one task by hyper and by the watch for its peer's hang-up.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use crate::state::sync::{Mutex, lock};

pub(super) struct Socket<S> {
    inner: Mutex<Inner<S>>,
    write_timeout: Duration,
}

struct Inner<S> {
    stream: S,
    /// A byte that was read in looking for the end, and that hyper has yet to get.
    ahead: Option<u8>,
    /// Runs while a write makes no progress.
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> Socket<S> {
    pub(super) fn new(stream: S, write_timeout: Duration) -> Self {
        let inner = Mutex::new(Inner {
            stream,
            ahead: None,
            stalled: None,
        });
        Self {
            inner,
            write_timeout,
        }
    }

    /// Whether there is more input, rather than its end or an error.
    pub(super) fn poll_peek(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut inner = lock(&self.inner);
        if inner.ahead.is_none() {
            let mut byte = [0];
            let mut buffer = ReadBuf::new(&mut byte);
            let _ = ready!(Pin::new(&mut inner.stream).poll_read(cx, &mut buffer));
            inner.ahead = buffer.filled().first().copied();
            // hyper may be waiting for this very byte.
            cx.waker().wake_by_ref();
        }
        Poll::Ready(inner.ahead.is_some())
    }

    /// Whether input is waiting now.
    pub(super) async fn has_input(&self) -> bool {
        let peek = poll_fn(|cx| Poll::Ready(self.poll_peek(cx) == Poll::Ready(true)));
        tokio::task::coop::unconstrained(peek).await
    }
}

impl<S: Unpin> Socket<S> {
    /// A peer that stops reading would otherwise hold its reply's share of the server's budget for ever.
    fn write<T>(
        &self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut inner = lock(&self.inner);
        if let Poll::Ready(written) = write(Pin::new(&mut inner.stream), cx) {
            inner.stalled = None;
            return Poll::Ready(written);
        }
        let start = || Box::pin(tokio::time::sleep(self.write_timeout));
        ready!(inner.stalled.get_or_insert_with(start).poll_unpin(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for &Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut inner = lock(&self.inner);
        match inner.ahead.take_if(|_| buffer.remaining() > 0) {
            Some(byte) => buffer.put_slice(&[byte]),
            None => return Pin::new(&mut inner.stream).poll_read(cx, buffer),
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for &Socket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    /// So that hyper queues a reply as it is, and makes no copy that the budget would miss.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, S::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, S::poll_shutdown)
    }
}
