use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use lastorders_engine::{Misconduct, Run, lock};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::moment::Moment;

/// How a peer misbehaves. See [`Sim::unreliable`](crate::Sim::unreliable) for one stream, and
/// [`Node::misbehave`](crate::Node::misbehave) for all of a node's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerFault {
    /// It shuts down its sending side, and goes on reading. Its own writes then fail.
    HalfClose,
    /// It never reads again, so the other side's writes back up. It can still write and close.
    StopReading,
    /// It never reads, writes or closes again, even when dropped, like a pulled cable.
    Vanish,
}

impl PeerFault {
    pub(super) fn misconduct(self) -> Misconduct {
        match self {
            Self::HalfClose => Misconduct::HalfClose,
            Self::StopReading => Misconduct::StopReading,
            Self::Vanish => Misconduct::Vanish,
        }
    }
}

/// A stream that commits a [`PeerFault`] at a moment that the lab chooses.
pub struct Unreliable<S: Send + 'static> {
    run: Arc<Run>,
    stream: Arc<Mutex<S>>,
    fault: PeerFault,
    moment: Moment,
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Unreliable<S> {
    pub(super) fn new(run: &Arc<Run>, stream: S, fault: PeerFault) -> Self {
        let stream = Arc::new(Mutex::new(stream));
        let moment = Moment::new(run, &format!("a peer {}", fault.misconduct().verb()));
        if fault == PeerFault::HalfClose {
            let stream = Arc::downgrade(&stream);
            moment.on_fire(move || {
                if let Some(stream) = stream.upgrade() {
                    // The lab's own streams shut down at once.
                    let cx = &mut Context::from_waker(Waker::noop());
                    let _ = Pin::new(&mut *lock(&stream)).poll_shutdown(cx);
                }
            });
        }
        let run = run.clone();
        Self {
            run,
            stream,
            fault,
            moment,
        }
    }

    fn write<T>(&self, write: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        if self.has_struck() && self.fault == PeerFault::Vanish {
            return Poll::Pending;
        }
        write(Pin::new(&mut *lock(&self.stream)))
    }
}

impl<S: Send + 'static> Unreliable<S> {
    /// Whether the fault has happened yet.
    pub fn has_struck(&self) -> bool {
        self.moment.is_set()
    }
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> AsyncRead for Unreliable<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_struck() && self.fault != PeerFault::HalfClose {
            return Poll::Pending;
        }
        Pin::new(&mut *lock(&self.stream)).poll_read(cx, buf)
    }
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> AsyncWrite for Unreliable<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, buf))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_shutdown(cx))
    }
}

impl<S: Send + 'static> Drop for Unreliable<S> {
    fn drop(&mut self) {
        if self.has_struck() && self.fault == PeerFault::Vanish {
            self.run.keep(Box::new(self.stream.clone()));
        }
    }
}

impl<S: Send + 'static> fmt::Debug for Unreliable<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unreliable").field(&self.fault).finish()
    }
}
