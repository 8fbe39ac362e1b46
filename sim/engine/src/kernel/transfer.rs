//! Sending, receiving and shutting down, on any kind of descriptor.

use std::net::Shutdown;

use lastorders_os::{Address, Control, Errno, Family, Readiness, Sink};

use super::Kernel;
use super::files::{Body, FileId};
use super::socket::State;
use crate::machine::Machine;

impl Kernel {
    pub(super) fn send(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        bytes: &[u8],
        (to, control): (Option<&Address>, Control),
        may_split: bool,
    ) -> Result<usize, Errno> {
        match &mut self.files.all[file].body {
            Body::Disk(_) => return self.write_file(machine, file, bytes, None),
            Body::Pipe(end) => {
                end.user = machine.current();
                let end = *end;
                return self.write_pipe(machine, end, bytes);
            }
            Body::Timer(_) | Body::Process(_) | Body::Epoll(_) => return Err(Errno::Invalid),
            _ => {}
        }
        if let Body::EventFd { count, .. } = &mut self.files.all[file].body {
            *count = count.saturating_add(u64::from_ne_bytes(
                *bytes.first_chunk().ok_or(Errno::Invalid)?,
            ));
            self.notify(file, Readiness::READ);
            return Ok(8);
        }
        match self.socket(file)?.state {
            State::Stream(end) => self.write(machine, file, end, bytes, may_split),
            State::Datagrams(_) => self
                .send_datagram(machine, file, bytes, to, control)
                .map(|()| bytes.len()),
            _ if self.socket(file)?.family == Family::Unix => Err(Errno::NotConnected),
            State::Fresh | State::Listening(_) => Err(Errno::BrokenPipe),
        }
    }

    pub(super) fn receive(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        sink: &mut dyn Sink,
        peek: bool,
        may_block: bool,
    ) -> Result<(usize, Option<(Address, Control)>), Errno> {
        if let Ok(socket) = self.socket_mut(file) {
            socket.user = Some(machine.current());
        }
        let hears = self.noticed_on(file).meets(Readiness::READ);
        match &mut self.files.all[file].body {
            Body::Disk(_) => Ok((self.read_file(machine, file, sink, None)?, None)),
            Body::Console => Ok((0, None)),
            Body::Pipe(end) => {
                end.user = machine.current();
                let end = *end;
                Ok((self.read_pipe(end, sink)?, None))
            }
            Body::Process(_) | Body::Epoll(_) => Err(Errno::Invalid),
            Body::EventFd { .. } | Body::Timer(_) if sink.room() < 8 => Err(Errno::Invalid),
            Body::Timer(timer) if timer.has_expired() => {
                sink.put(&timer.take_expiries().to_ne_bytes());
                Ok((8, None))
            }
            Body::Timer(_) => Err(Errno::WouldBlock),
            Body::EventFd { count: 0, .. } | Body::SignalPipe { is_set: false } => {
                Err(Errno::WouldBlock)
            }
            Body::EventFd {
                count,
                is_semaphore,
            } => {
                let taken = if *is_semaphore { 1 } else { *count };
                *count -= taken;
                sink.put(&taken.to_ne_bytes());
                Ok((8, None))
            }
            Body::SignalPipe { is_set } => {
                *is_set = false;
                sink.put(&[1][..sink.room().min(1)]);
                Ok((1, None))
            }
            _ => match self.socket(file)?.state {
                _ if !hears => Err(Errno::WouldBlock),
                State::Stream(end) => Ok((self.read(machine, file, end, sink, peek)?, None)),
                State::Datagrams(ref mailbox)
                    if may_block && mailbox.shut_reading && mailbox.next_size().is_none() =>
                {
                    Ok((0, None))
                }
                State::Datagrams(_) => self
                    .receive_datagram(file, sink, peek)
                    .map(|(size, from)| (size, Some(from))),
                _ if self.socket(file)?.family == Family::Unix => Err(Errno::Invalid),
                State::Fresh | State::Listening(_) => Err(Errno::NotConnected),
            },
        }
    }

    /// A call that has moved some bytes returns their number, and leaves its error for the next.
    pub(super) fn defer_error(&mut self, file: FileId, error: Errno) {
        if let (Ok(socket), Errno::ConnectionReset) = (self.socket_mut(file), error) {
            socket.error = Some(error);
        }
    }

    pub(super) fn shutdown(
        &mut self,
        machine: &mut Machine,
        file: FileId,
        how: Shutdown,
    ) -> Result<(), Errno> {
        let socket = self.socket_mut(file)?;
        let is_unix = socket.family == Family::Unix;
        let is_connected = match &mut socket.state {
            &mut State::Stream(end) => return self.shut_down(machine, end, how),
            State::Listening(_) if how == Shutdown::Write => true,
            State::Listening(listener) => {
                let listener = std::mem::take(listener);
                socket.state = State::Fresh;
                self.stop_listening(machine, listener);
                self.offer_room(file);
                true
            }
            State::Datagrams(mailbox) => {
                mailbox.shut_reading |= how != Shutdown::Write;
                mailbox.shut_writing |= how != Shutdown::Read;
                mailbox.peer.is_some()
            }
            State::Fresh => false,
        };
        self.notify(file, Readiness::ALL);
        (is_connected || is_unix)
            .then_some(())
            .ok_or(Errno::NotConnected)
    }
}
