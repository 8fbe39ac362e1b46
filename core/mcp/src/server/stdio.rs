//! The stdio transport, over any byte streams.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::{BoxStream, SelectAll};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::builder::Server;
use super::call::{Exchange, Peer};
use super::engine::{Answer, Engine, announcements};
use super::limits::Timing;
use super::outgoing::{Allowance, Outgoing};
use super::request::{Arrival, Request};
use super::stop::{self, StopCause, Stopped};
use crate::wire::{Invalid, LineDecoder, Message, RpcError, Unparsed};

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
                if !pump.has_input() {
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
    allowance: Arc<Allowance>,
    cause: StopCause,
    input_open: bool,
    output_open: bool,
    chunk: Vec<u8>,
    /// Input that waits for the client to read its replies. Reading goes on meanwhile, since EOF may be behind it.
    unparsed: VecDeque<u8>,
    lines: LineDecoder,
    ready: VecDeque<Outgoing>,
    streams: SelectAll<BoxStream<'static, Outgoing>>,
    /// The line being written, and how much of it has been.
    line: Option<Outgoing>,
    written: usize,
    unflushed: bool,
}

impl<'a> Pump<'a> {
    fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            peer: Peer::new(engine.services.root.clone()),
            allowance: engine.allowance(),
            cause: StopCause::Requested,
            input_open: true,
            output_open: true,
            chunk: vec![0; READ_BYTES],
            unparsed: VecDeque::new(),
            lines: LineDecoder::new(engine.services.limits.message_bytes),
            ready: VecDeque::new(),
            streams: SelectAll::new(),
            line: None,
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
        let most = self
            .engine
            .services
            .limits
            .calls
            .saturating_add(UNREAD_REPLIES);
        self.ready.len() + self.streams.len() >= most || self.allowance.is_behind()
    }

    /// Whether some input has been read, and not yet acted on.
    fn has_input(&self) -> bool {
        !self.unparsed.is_empty() || self.lines.has_line()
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
        if !self.has_input() || self.is_backed_up() {
            return false;
        }
        if !self.lines.has_line() {
            self.split_lines();
        }
        // Asked for each line, since a short request can have a long reply.
        while !self.is_backed_up()
            && let Some(line) = self.lines.next_line()
        {
            self.receive(line.and_then(|line| Unparsed::read(line, usize::MAX)));
        }
        true
    }

    fn split_lines(&mut self) {
        let (oldest, _) = self.unparsed.as_slices();
        let count = oldest.len().min(READ_BYTES);
        self.lines.push(&oldest[..count]);
        self.unparsed.drain(..count);
        if self.unparsed.is_empty() {
            // Back to the start of the buffer, so that the next read is one slice.
            self.unparsed.clear();
            self.unparsed.shrink_to(READ_BYTES);
        }
    }

    fn receive(&mut self, message: Result<Unparsed, Invalid>) {
        match message.map(|message| (message.outline, message.text)) {
            Ok((
                Message::Request {
                    id,
                    method,
                    params: outline,
                },
                text,
            )) => {
                self.answer(Arrival {
                    id,
                    method,
                    outline,
                    text,
                });
            }
            Ok((Message::Notification { method, params }, _)) => {
                self.peer.notified(&method, &params)
            }
            Ok((Message::Reply { .. }, _)) => {}
            Err(invalid) => self
                .ready
                .push_back(self.allowance.reply(invalid.into_reply())),
        }
    }

    fn answer(&mut self, arrival: Arrival) {
        self.engine.make_room();
        let had_handshake = self.peer.handshake.get().is_some();
        let era = self
            .engine
            .description
            .era_of(&arrival.method, &arrival.outline, None);
        let id = arrival.id.clone();
        let answer = match Request::new::<RpcError>(
            era,
            self.engine,
            &self.peer,
            &self.allowance,
            arrival,
        ) {
            Ok(request) => self.engine.answer(&self.peer, request),
            Err(error) => Answer::Now(self.allowance.reply(Message::reply(id, Err(error)))),
        };
        if !had_handshake && self.peer.handshake.get().is_some() {
            let allowance = self.allowance.clone();
            let changes = announcements(self.engine.session_changes(), self.peer.scope.clone());
            self.streams
                .push(changes.map(move |change| allowance.hold(&change)).boxed());
        }
        match answer {
            Answer::Now(reply) => self.ready.push_back(reply),
            Answer::Later(exchange) => self.streams.push(with_teardown(exchange).boxed()),
        }
    }

    /// Ready when all is written and flushed, and no call is unanswered.
    fn poll_output(&mut self, output: Pin<&mut impl AsyncWrite>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.output_open {
            return Poll::Ready(());
        }
        let written = self.poll_write(output, cx);
        if self.has_input() && !self.is_backed_up() {
            cx.waker().wake_by_ref();
        }
        if ready!(written).is_err() {
            self.output_open = false;
            // Nobody can read these replies, so this cancels their calls with no drain.
            self.streams.clear();
            self.ready.clear();
            self.line = None;
            self.unparsed.clear();
            self.lines = LineDecoder::default();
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
            let line = match &self.line {
                Some(line) => line,
                None => {
                    // One message at a time: until it is taken here, a cancellation can still withdraw it.
                    let next = match self.ready.pop_front() {
                        Some(reply) => Poll::Ready(Some(reply)),
                        None => self.streams.poll_next_unpin(cx),
                    };
                    let Poll::Ready(Some(message)) = next else {
                        if self.unflushed {
                            ready!(output.poll_flush(cx))?;
                            self.unflushed = false;
                        }
                        return next.map(|_| Ok(()));
                    };
                    (self.written, self.unflushed) = (0, true);
                    self.line.insert(message.framed("", "\n"))
                }
            };
            let rest = &line.as_ref()[self.written..];
            match ready!(output.as_mut().poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count if count < rest.len() => self.written += count,
                _ => self.line = None,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Follows a subscription's result with `notifications/cancelled`, in the same write.
///
/// The result goes first because a client that is told of a cancellation discards the reply.
fn with_teardown(mut exchange: Exchange) -> impl Stream<Item = Outgoing> {
    stream::poll_fn(move |cx| {
        let next = ready!(exchange.poll_next_unpin(cx));
        Poll::Ready(next.map(
            |message| match message.outcome.and_then(|_| exchange.teardown()) {
                Some(teardown) => message.framed("", &format!("\n{teardown}")),
                None => message,
            },
        ))
    })
}
