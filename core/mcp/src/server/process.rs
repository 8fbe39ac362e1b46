//! This process's standard streams and signals: the only part of the server that a simulation cannot run.
//!
//! tokio's own stdin and stdout block in its thread pool, which the runtime joins as it shuts down, so an open stdin or an unread
//! stdout would keep the process alive. These use threads that nobody waits for.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, oneshot};

use super::builder::Server;
use super::stop::{StopCause, Stopped};

const CHUNK_BYTES: usize = 64 << 10;
/// How much of a message is copied for the writing thread at a time.
const WRITE_BYTES: usize = 1 << 20;

impl Server {
    /// Serves this process's stdin and stdout. EOF, a closed stdout, SIGTERM and SIGINT all stop it the same way.
    ///
    /// Call it once, and return from `main` when it returns. Nothing else may use stdin or stdout. It fails only if it cannot
    /// start a thread or handle a signal.
    pub async fn serve_stdio(self) -> io::Result<Stopped> {
        let (signal, hang_up) = (stop_signal()?, stdout_closed()?);
        let mut hung_up = false;
        let stop = async {
            tokio::select! {
                () = signal => {}
                Ok(()) = hang_up => hung_up = true,
            }
        };
        let mut stopped = self
            .serve_split(Stdin::start()?, Stdout::start()?, stop)
            .await;
        if hung_up && stopped.cause == StopCause::Requested {
            stopped.cause = StopCause::OutputClosed;
        }
        Ok(stopped)
    }
}

/// A future that completes on SIGTERM or SIGINT; on Windows, on Ctrl-C or Ctrl-Break.
///
/// From this call on, and for the rest of the process, those signals no longer end it. Call it inside a tokio runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = ()> + Send> {
    #[cfg(unix)]
    let (mut first, mut second) = {
        use tokio::signal::unix::{SignalKind, signal};
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    #[cfg(windows)]
    let (mut first, mut second) = (
        tokio::signal::windows::ctrl_c()?,
        tokio::signal::windows::ctrl_break()?,
    );
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}

/// Sees stdout's reader go even while there is nothing to write. Where the system cannot tell, the next write does.
fn stdout_closed() -> io::Result<oneshot::Receiver<()>> {
    let (_closed, seen) = oneshot::channel();
    #[cfg(unix)]
    detach("mcp-hang-up", move || {
        use rustix::event::{PollFd, PollFlags, poll};
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        if polled.is_ok()
            && watched[0]
                .revents()
                .intersects(PollFlags::ERR | PollFlags::HUP)
        {
            let _ = _closed.send(());
        }
    })?;
    Ok(seen)
}

fn detach(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map(drop)
}

/// A parent may hand over its pipes in non-blocking mode.
fn blocking<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(2))
            }
            done => return done,
        }
    }
}

struct Stdin {
    chunks: mpsc::Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Stdin {
    fn start() -> io::Result<Self> {
        let (sender, chunks) = mpsc::channel(1);
        detach("mcp-stdin", move || {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let Ok(count @ 1..) = blocking(|| io::stdin().read(&mut chunk))
                && sender.blocking_send(chunk[..count].to_vec()).is_ok()
            {}
        })?;
        Ok(Self {
            chunks,
            current: io::Cursor::default(),
        })
    }
}

impl AsyncRead for Stdin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = io::Cursor::new(ready!(self.chunks.poll_recv(cx)).unwrap_or_default());
        }
        Pin::new(&mut self.current).poll_read(cx, buffer)
    }
}

struct Stdout {
    chunks: mpsc::UnboundedSender<(Vec<u8>, oneshot::Sender<io::Result<()>>)>,
    /// One chunk is with the thread at a time.
    writing: Option<oneshot::Receiver<io::Result<()>>>,
}

impl Stdout {
    fn start() -> io::Result<Self> {
        let (chunks, mut receiver) = mpsc::unbounded_channel::<(Vec<u8>, oneshot::Sender<_>)>();
        detach("mcp-stdout", move || {
            while let Some((chunk, done)) = receiver.blocking_recv() {
                let _ = done.send(write_through(&chunk));
            }
        })?;
        Ok(Self {
            chunks,
            writing: None,
        })
    }
}

fn write_through(mut bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    while !bytes.is_empty() {
        match blocking(|| stdout.write(bytes))? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    blocking(|| stdout.flush())
}

impl AsyncWrite for Stdout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        let (done, writing) = oneshot::channel();
        let _ = self.chunks.send((bytes.to_vec(), done));
        self.writing = Some(writing);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(writing) = &mut self.writing else {
            return Poll::Ready(Ok(()));
        };
        let written = ready!(writing.poll_unpin(cx));
        self.writing = None;
        Poll::Ready(written.unwrap_or_else(|_| Err(ErrorKind::BrokenPipe.into())))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
