//! The stdio transport, over any byte streams.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::stream::{BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::builder::Server;
use super::call::{Peer, Request};
use super::engine::{Answer, Engine, announcements};
use super::limits::Timing;
use super::stop::{self, StopCause, Stopped};
use crate::wire::{Invalid, LineDecoder, Message};

const READ_BYTES: usize = 16 << 10;
/// Reads come before writes, so that a cancellation that has arrived is seen. This keeps a flood of either from starving the rest.
const STEPS_PER_TURN: usize = 48;
/// How many replies may wait for a client that is not reading, before the server takes no more requests.
const UNREAD_REPLIES: usize = 4096;

impl Server {
    /// Serves one client over a two-way byte stream, framed as stdio, until `stop` completes or either direction closes.
    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite,
        stop: impl Future<Output = ()>,
    ) -> Stopped {
        let (input, output) = tokio::io::split(stream);
        self.serve_split(input, output, stop).await
    }

    /// Like [`serve`](Self::serve), with a stream for each direction.
    pub async fn serve_split(
        self,
        input: impl AsyncRead,
        output: impl AsyncWrite,
        stop: impl Future<Output = ()>,
    ) -> Stopped {
        let (engine, lifetime) = Engine::start(self, Timing::STDIO);
        let (mut input, mut output) = (pin!(input), pin!(output));
        let mut pump = Pump::new(&engine);
        let deadline = async {
            stop::requested(&lifetime, stop).await;
            lifetime.close("the server was told to stop");
            stop::last_call(&lifetime, engine.services.timing, || true).await;
        };
        // All I/O stays in this task, so no stall can separate the writer from its deadline.
        let traffic = async {
            let mut disposed = pin!(futures_util::future::maybe_done(lifetime.disposed()));
            poll_fn(|cx| {
                let disposed = disposed.poll_unpin(cx);
                pump.poll_input(input.as_mut(), cx);
                ready!(pump.poll_output(output.as_mut(), cx));
                ready!(disposed);
                if pump.unparsed.is_empty() {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            let _ = poll_fn(|cx| output.as_mut().poll_shutdown(cx)).await;
        };
        tokio::select! {
            biased;
            () = deadline => {}
            () = traffic => {}
        }
        Stopped::once_disposed(&lifetime, pump.cause).await
    }
}

struct Pump<'a> {
    engine: &'a Engine,
    peer: Peer,
    cause: StopCause,
    input_open: bool,
    output_open: bool,
    chunk: Vec<u8>,
    /// Input that waits for the client to read its replies. Reading goes on meanwhile, since EOF may be behind it.
    unparsed: VecDeque<u8>,
    lines: LineDecoder,
    ready: VecDeque<Message>,
    streams: SelectAll<BoxStream<'static, Message>>,
    line: Vec<u8>,
    written: usize,
    unflushed: bool,
}

impl<'a> Pump<'a> {
    fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            peer: Peer::new(engine.services.root.clone()),
            cause: StopCause::Requested,
            input_open: true,
            output_open: true,
            chunk: vec![0; READ_BYTES],
            unparsed: VecDeque::new(),
            lines: LineDecoder::new(engine.services.limits.message_bytes),
            ready: VecDeque::new(),
            streams: SelectAll::new(),
            line: Vec::new(),
            written: 0,
            unflushed: false,
        }
    }

    fn stop(&mut self, cause: StopCause) {
        self.input_open = false;
        if !self.peer.scope.is_closed() {
            self.cause = cause;
            self.peer.scope.close("the client left");
        }
    }

    fn is_backed_up(&self) -> bool {
        self.ready.len() + self.streams.len()
            >= self
                .engine
                .services
                .limits
                .calls
                .saturating_add(UNREAD_REPLIES)
    }

    fn poll_input(&mut self, mut input: Pin<&mut impl AsyncRead>, cx: &mut Context<'_>) {
        for _ in 0..STEPS_PER_TURN {
            if self.parse_some() {
                continue;
            }
            if !self.input_open || self.unparsed.len() > self.engine.services.limits.message_bytes {
                return;
            }
            let mut chunk = ReadBuf::new(&mut self.chunk);
            let Poll::Ready(read) = input.as_mut().poll_read(cx, &mut chunk) else {
                return;
            };
            let ended = read.is_err() || chunk.filled().is_empty();
            self.unparsed
                .extend(if ended { b"\n" } else { chunk.filled() });
            self.parse_some();
            if ended {
                self.stop(StopCause::InputClosed);
            }
        }
        cx.waker().wake_by_ref();
    }

    /// False if there is nothing to parse, or no room for the replies.
    fn parse_some(&mut self) -> bool {
        if self.unparsed.is_empty() || self.is_backed_up() {
            return false;
        }
        let (oldest, _) = self.unparsed.as_slices();
        let count = oldest.len().min(READ_BYTES);
        self.lines.push(&oldest[..count]);
        self.unparsed.drain(..count);
        if self.unparsed.is_empty() {
            // Back to the start of the buffer, so that the next read is one slice.
            self.unparsed.clear();
            self.unparsed.shrink_to(READ_BYTES);
        }
        while let Some(message) = self.lines.next_message() {
            self.receive(message);
        }
        true
    }

    fn receive(&mut self, message: Result<Message, Invalid>) {
        let (id, method, params) = match message {
            Ok(Message::Request { id, method, params }) => (id, method, params),
            Ok(Message::Notification { method, params }) => {
                return self.peer.notified(&method, &params);
            }
            Ok(Message::Reply { .. }) => return,
            Err(invalid) => return self.ready.push_back(invalid.into_reply()),
        };
        let handshake = self.peer.handshake.get();
        let era = self.engine.description.era_of(&method, &params, None);
        let answer = match Request::new(era, &self.peer, id.clone(), method, params) {
            Ok(request) => self.engine.answer(&self.peer, request),
            Err(error) => Answer::Now(Message::reply(id, Err(error))),
        };
        if handshake.is_none() && self.peer.handshake.get().is_some() {
            self.streams.push(
                announcements(self.engine.session_changes(), self.peer.scope.clone()).boxed(),
            );
        }
        match answer {
            Answer::Now(reply) => self.ready.push_back(reply),
            Answer::Later(exchange) => self.streams.push(exchange.boxed()),
        }
    }

    /// Ready when all is written and flushed, and no call is unanswered.
    fn poll_output(&mut self, output: Pin<&mut impl AsyncWrite>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.output_open {
            return Poll::Ready(());
        }
        let was_backed_up = self.is_backed_up();
        let written = self.poll_write(output, cx);
        if was_backed_up && !self.is_backed_up() {
            cx.waker().wake_by_ref();
        }
        if ready!(written).is_err() {
            self.output_open = false;
            // Nobody can read these replies, so this cancels their calls with no drain.
            self.streams.clear();
            self.unparsed.clear();
            self.stop(StopCause::OutputClosed);
        }
        Poll::Ready(())
    }

    fn poll_write(
        &mut self,
        mut output: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        for _ in 0..STEPS_PER_TURN {
            if self.written == self.line.len() {
                // One message at a time: until it is taken here, a cancellation can still withdraw it.
                let next = match self.ready.pop_front() {
                    Some(reply) => Poll::Ready(Some(reply)),
                    None => self.streams.poll_next_unpin(cx),
                };
                let Poll::Ready(Some(message)) = next else {
                    (self.line, self.written) = (Vec::new(), 0);
                    if self.unflushed {
                        ready!(output.poll_flush(cx))?;
                        self.unflushed = false;
                    }
                    return next.map(|_| Ok(()));
                };
                (self.line, self.written, self.unflushed) = (message.to_line(), 0, true);
            }
            match ready!(output.as_mut().poll_write(cx, &self.line[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
