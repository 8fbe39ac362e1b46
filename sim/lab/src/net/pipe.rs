use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;

use super::wire::{Wire, log_link};
use crate::engine::run::Run;
use crate::engine::signal::waker_that;
use crate::engine::world::World;
use crate::plan::Key;
use crate::rules::Millis;
use crate::sync::lock;

/// One end of a two-way byte stream, from [`Sim::pipe`](crate::Sim::pipe).
///
/// `shutdown` half-closes it. After it is dropped, the other end reads what was written and then
/// EOF, and its writes fail.
pub struct Pipe {
    run: Arc<Run>,
    incoming: Arc<Mutex<Channel>>,
    outgoing: Arc<Mutex<Channel>>,
}

struct Channel {
    wire: Wire,
    capacity: usize,
    /// Bytes that have arrived, and then bytes in flight.
    bytes: VecDeque<u8>,
    arrived: usize,
    in_flight: VecDeque<(Millis, usize)>,
    eof_at: Option<Millis>,
    reader_is_gone: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Pipe {
    pub(crate) fn pair(run: &Arc<Run>, capacity: usize) -> (Self, Self) {
        let [there, back] = [(); 2].map(|()| {
            let key = run.with_world(World::fresh_key).unwrap_or(Key::SCENARIO);
            Arc::new(Mutex::new(Channel {
                wire: Wire::new(key),
                capacity,
                bytes: VecDeque::new(),
                arrived: 0,
                in_flight: VecDeque::new(),
                eof_at: None,
                reader_is_gone: false,
                reader: None,
                writer: None,
            }))
        });
        let end = |incoming, outgoing| Self {
            run: run.clone(),
            incoming,
            outgoing,
        };
        (end(back.clone(), there.clone()), end(there, back))
    }

    /// Arranges for the reader to be woken when what is sent now arrives, and returns that time.
    fn send(&self, world: &mut World, channel: &mut Channel) -> Millis {
        let arrival = channel.wire.arrival(world, true);
        if arrival > world.now {
            let channel = self.outgoing.clone();
            world.deliver_at(
                arrival,
                waker_that(move || wake(lock(&channel).reader.take())),
            );
        }
        arrival
    }

    fn close_outgoing(&self, verb: &str) {
        let mut channel = lock(&self.outgoing);
        if channel.eof_at.is_some() {
            return;
        }
        let arrival = self.run.with_world(|world| {
            if channel.reader_is_gone {
                return world.now;
            }
            log_link(world, verb);
            self.send(world, &mut channel)
        });
        channel.eof_at = Some(arrival.unwrap_or(0));
        let reader = channel.reader.take_if(|_| arrival <= Some(self.run.now()));
        let writer = channel.writer.take();
        drop(channel);
        [reader, writer].into_iter().for_each(wake);
    }
}

fn wake(waker: Option<Waker>) {
    waker.into_iter().for_each(Waker::wake);
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let budget = ready!(poll_proceed(cx));
        let (mut channel, now) = (lock(&self.incoming), self.run.now());
        while let Some(&(_, length)) = channel.in_flight.front().filter(|(at, _)| *at <= now) {
            channel.arrived += length;
            channel.in_flight.pop_front();
        }
        if channel.arrived == 0 && buf.remaining() > 0 && channel.eof_at.is_none_or(|at| at > now) {
            channel.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        let available = channel.arrived.min(buf.remaining());
        let size = self
            .run
            .with_world(|world| channel.wire.read_size(world, available));
        let size = size.unwrap_or(available);
        io::Read::read_exact(&mut channel.bytes, buf.initialize_unfilled_to(size))?;
        buf.advance(size);
        channel.arrived -= size;
        let writer = channel.writer.take();
        drop(channel);
        wake(writer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let budget = ready!(poll_proceed(cx));
        let mut channel = lock(&self.outgoing);
        let is_open = !channel.reader_is_gone && channel.eof_at.is_none();
        let room = channel.capacity - channel.bytes.len();
        if is_open && room == 0 && !buf.is_empty() {
            channel.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        if is_open && buf.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let sent = self.run.with_world(|world| {
            is_open.then(|| {
                let size = channel.wire.write_size(world, room.min(buf.len()));
                channel.wire.log_send(world, &buf[..size]);
                (self.send(world, &mut channel), size)
            })
        });
        let (arrival, size) = sent
            .flatten()
            .ok_or(io::ErrorKind::BrokenPipe)
            .map_err(io::Error::from)?;
        channel.bytes.extend(&buf[..size]);
        channel.in_flight.push_back((arrival, size));
        let reader = channel.reader.take_if(|_| arrival <= self.run.now());
        drop(channel);
        wake(reader);
        Poll::Ready(Ok(size))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close_outgoing("half-closes");
        Poll::Ready(Ok(()))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.close_outgoing("closes");
        let mut channel = lock(&self.incoming);
        channel.reader_is_gone = true;
        let (_own, writer) = (channel.reader.take(), channel.writer.take());
        drop(channel);
        wake(writer);
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").finish_non_exhaustive()
    }
}
