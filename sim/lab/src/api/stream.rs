//! A descriptor of the simulated kernel that tasks wait on directly, with no I/O driver between.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use lastorders_os::{Address, Call, Errno, Fd, Readiness, Reply, Sink};
use tokio::io::ReadBuf;
use tokio::task::coop::poll_proceed;

use crate::kernel::Outcome;
use crate::run::Run;

pub(super) struct Descriptor {
    pub(super) run: Arc<Run>,
    /// `None` if it was opened after its run.
    pub(super) fd: Option<Fd>,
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

impl Descriptor {
    pub(super) fn call<'a>(&self, call: impl FnOnce(Fd) -> Call<'a>) -> Result<Reply, Errno> {
        let mut call = call(self.fd.ok_or(Errno::NetworkDown)?);
        let outcome = self.run.with_world(|world| {
            world.touch_kernel();
            world.in_kernel(|kernel, caller| kernel.call(caller, &mut call, &mut 0, None))
        });
        let (Outcome::Done(result) | Outcome::Blocks(_, result)) =
            outcome.ok_or(Errno::NetworkDown)?;
        result
    }

    /// One call, charged to the task's budget as on a real socket.
    pub(super) fn poll<'a>(
        &self,
        cx: &mut Context<'_>,
        interest: Readiness,
        call: impl FnOnce(Fd) -> Call<'a>,
    ) -> Poll<io::Result<Reply>> {
        let budget = ready!(poll_proceed(cx));
        let result = self.call(call);
        if let (Err(Errno::WouldBlock | Errno::AlreadyInProgress), Some(fd)) = (&result, self.fd) {
            let mut waker = Some(cx.waker().clone());
            self.run.with_world(|world| {
                waker
                    .take()
                    .map(|waker| world.in_kernel(|kernel, _| kernel.wake_when(fd, interest, waker)))
            });
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(result.map_err(io::Error::from))
    }

    pub(super) fn poll_read(
        &self,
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

    pub(super) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let send = |fd| Call::Send {
            fd,
            bytes,
            to: None,
            dont_wait: true,
        };
        self.poll(cx, Readiness::WRITE, send)
            .map_ok(|reply| reply.number() as usize)
    }

    pub(super) fn shut_down(&self) -> Poll<io::Result<()>> {
        // It fails only on a connection that is over, which is shut down already.
        let _ = self.call(|fd| Call::Shutdown(fd, Shutdown::Write));
        Poll::Ready(Ok(()))
    }

    pub(super) fn local_address(&self) -> io::Result<SocketAddr> {
        inet(self.call(Call::LocalAddress)?)
    }
}

pub(super) fn inet(reply: Reply) -> io::Result<SocketAddr> {
    match reply {
        Reply::From(_, Some(Address::Inet(address))) => Ok(address),
        _ => Err(Errno::Invalid.into()),
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = self.call(Call::Close);
    }
}

/// Implements tokio's I/O traits for a type whose field `stream` is a `Descriptor`.
macro_rules! byte_stream {
    ($type:ty) => {
        impl tokio::io::AsyncRead for $type {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut tokio::io::ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                self.stream.poll_read(cx, buf)
            }
        }

        impl tokio::io::AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.stream.poll_write(cx, buf)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.stream.shut_down()
            }
        }
    };
}

pub(super) use byte_stream;
