//! A pipe of the simulated kernel. Tasks wait on it directly, since it belongs to no runtime.

use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use lastorders_engine::Run;
use lastorders_os::{Call, Errno, Fd, Readiness, Reply, Sink};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

/// One end of a two-way byte stream, from [`Sim::pipe`](crate::Sim::pipe).
///
/// `shutdown` half-closes it. After it is dropped, the other end reads what was written and then
/// EOF, and its writes fail.
pub struct Pipe {
    run: Arc<Run>,
    /// `None` if it was opened after its run.
    fd: Option<Fd>,
}

struct Unfilled<'a, 'b>(&'a mut ReadBuf<'b>);

impl Sink for Unfilled<'_, '_> {
    fn room(&self) -> usize {
        self.0.remaining()
    }

    fn put(&mut self, bytes: &[u8]) {
        self.0.put_slice(bytes);
    }
}

impl Pipe {
    pub(super) fn pair(run: &Arc<Run>, capacity: usize) -> (Self, Self) {
        let ends = run.pipe(capacity);
        let end = |side: usize| Self {
            run: run.clone(),
            fd: ends.map(|ends| ends[side]),
        };
        (end(0), end(1))
    }

    fn call<'a>(&self, call: impl FnOnce(Fd) -> Call<'a>) -> Result<Reply, Errno> {
        self.run.try_call(call(self.fd.ok_or(Errno::NetworkDown)?))
    }

    /// One call, charged to the task's budget as on a real socket.
    fn poll<'a>(
        &self,
        cx: &mut Context<'_>,
        interest: Readiness,
        call: impl FnOnce(Fd) -> Call<'a>,
    ) -> Poll<io::Result<Reply>> {
        let budget = ready!(poll_proceed(cx));
        let result = self.call(call);
        if let (Err(Errno::WouldBlock), Some(fd)) = (&result, self.fd) {
            self.run.wake_when(fd, interest, cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(result.map_err(io::Error::from))
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let sink = &mut Unfilled(buf);
        self.poll(cx, Readiness::READ, |fd| Call::Receive {
            fd,
            sink,
            peek: false,
            dont_wait: true,
            wait_for_all: false,
        })
        .map_ok(drop)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let send = |fd| Call::Send {
            fd,
            bytes,
            to: None,
            control: Default::default(),
            dont_wait: true,
        };
        self.poll(cx, Readiness::WRITE, send)
            .map_ok(|reply| reply.number() as usize)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        // It fails only on a pipe that is shut down already.
        let _ = self.call(|fd| Call::Shutdown(fd, Shutdown::Write));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = self.call(Call::Close);
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").finish_non_exhaustive()
    }
}
