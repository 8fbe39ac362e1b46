//! From a system call to the part of the kernel that carries it out.

use std::time::Duration;

use lastorders_os::{Address, Call, Errno, Fd, Readiness, Reply, SocketKind, SocketOption};

use super::connection::Transport;
use super::datagram::Mailbox;
use super::files::{Body, FileId};
use super::names::seen_by;
use super::socket::{Origin, Socket, State};
use super::{Caller, Kernel, Sleeper};

pub(crate) enum Outcome {
    Done(Result<Reply, Errno>),
    /// Make the call again once woken. If this long passes first, this is its result.
    Blocks(Option<Duration>, Result<Reply, Errno>),
}

fn number(value: usize) -> Reply {
    Reply::Number(value as i64)
}

fn descriptor(fd: Fd) -> Reply {
    Reply::Number(fd.0.into())
}

impl Kernel {
    /// Carries out a call, or as much of it as can be done now. `progress` starts at 0, and keeps
    /// count between the attempts of a call that blocks. With no `sleeper`, none does.
    pub(crate) fn call(
        &mut self,
        caller: &mut Caller<'_>,
        call: &mut Call<'_>,
        progress: &mut usize,
        sleeper: Option<Sleeper>,
    ) -> Outcome {
        let result = self.attempt(caller, call, progress);
        let Some(sleeper) =
            sleeper.filter(|_| matches!(result, Err(Errno::WouldBlock | Errno::InProgress)))
        else {
            return Outcome::Done(result);
        };
        let (fd, option) = match *call {
            Call::Accept { fd, .. }
            | Call::Receive {
                fd,
                dont_wait: false,
                ..
            } => (fd, SocketOption::ReceiveTimeout),
            Call::Connect(fd, _)
            | Call::Send {
                fd,
                dont_wait: false,
                ..
            } => (fd, SocketOption::SendTimeout),
            Call::EpollWait {
                timeout: Some(Duration::ZERO),
                ..
            }
            | Call::Poll {
                timeout: Some(Duration::ZERO),
                ..
            } => {
                return Outcome::Done(Ok(Reply::DONE));
            }
            Call::EpollWait { epoll, timeout, .. } => {
                return self.block([epoll], sleeper, timeout, Ok(Reply::DONE));
            }
            Call::Poll {
                ref entries,
                timeout,
            } => {
                return self.block(
                    entries.iter().map(|entry| entry.fd),
                    sleeper,
                    timeout,
                    Ok(Reply::DONE),
                );
            }
            _ => return Outcome::Done(result),
        };
        let Some(file) = self
            .files
            .find(fd)
            .ok()
            .filter(|&file| !self.files.all[file].nonblocking)
        else {
            return Outcome::Done(result);
        };
        let timeout = self
            .socket(file)
            .ok()
            .and_then(|socket| socket.timeout(option));
        let is_partial = *progress > 0 && !matches!(call, Call::Connect(..));
        self.block(
            [fd],
            sleeper,
            timeout,
            if is_partial {
                Ok(number(*progress))
            } else {
                result
            },
        )
    }

    fn block(
        &mut self,
        on: impl IntoIterator<Item = Fd>,
        sleeper: Sleeper,
        timeout: Option<Duration>,
        result: Result<Reply, Errno>,
    ) -> Outcome {
        for fd in on {
            self.files
                .find(fd)
                .into_iter()
                .for_each(|file| self.sleep_on(file, sleeper));
        }
        Outcome::Blocks(timeout, result)
    }

    fn attempt(
        &mut self,
        caller: &mut Caller<'_>,
        call: &mut Call<'_>,
        progress: &mut usize,
    ) -> Result<Reply, Errno> {
        let done = |()| Reply::DONE;
        match *call {
            Call::Socket {
                family,
                kind,
                nonblocking,
            } => {
                let state = match kind {
                    SocketKind::Stream => State::Fresh,
                    SocketKind::Datagram => {
                        State::Datagrams(Mailbox::new(caller.record.side_key(caller.task)))
                    }
                };
                let socket = Socket::new(family, kind, Origin::Libc, state);
                self.add_socket(caller, socket, nonblocking)
                    .map(|(fd, _)| descriptor(fd))
            }
            Call::SocketPair { kind, nonblocking } => self.pair(caller, kind, nonblocking),
            Call::Bind(fd, ref address) => self
                .bind(caller, self.files.find(fd)?, address.clone())
                .map(done),
            Call::Listen(fd, backlog) => {
                self.listen(caller, self.files.find(fd)?, backlog).map(done)
            }
            Call::Accept { fd, nonblocking } => {
                let (fd, peer) = self.accept(caller, self.files.find(fd)?, nonblocking)?;
                Ok(Reply::From(fd.0.into(), Some(peer)))
            }
            Call::Connect(fd, ref to) => self
                .connect(caller, self.files.find(fd)?, to, progress)
                .map(done),
            Call::LocalAddress(fd) => {
                let socket = self.socket(self.files.find(fd)?)?;
                Ok(Reply::From(
                    0,
                    Some(socket.local.clone().unwrap_or(socket.unbound())),
                ))
            }
            Call::PeerAddress(fd) => Ok(Reply::From(
                0,
                Some(self.peer_address(self.files.find(fd)?)?),
            )),
            Call::Shutdown(fd, how) => self.shutdown(caller, self.files.find(fd)?, how).map(done),
            Call::Send {
                fd,
                bytes,
                ref to,
                dont_wait,
            } => {
                let file = self.files.find(fd)?;
                let sends_all = !dont_wait && !self.files.all[file].nonblocking;
                match self.send(caller, file, &bytes[*progress..], to.as_ref(), !sends_all) {
                    Ok(size) => *progress += size,
                    Err(error) if *progress == 0 || error == Errno::WouldBlock => {
                        return Err(error);
                    }
                    Err(error) => {
                        self.defer_error(file, error);
                        return Ok(number(*progress));
                    }
                }
                if sends_all && *progress < bytes.len() {
                    Err(Errno::WouldBlock)
                } else {
                    Ok(number(*progress))
                }
            }
            Call::Receive {
                fd,
                ref mut sink,
                peek,
                dont_wait,
                wait_for_all,
            } => {
                let file = self.files.find(fd)?;
                let may_block = !dont_wait && !self.files.all[file].nonblocking;
                let fills = wait_for_all && !peek && may_block;
                loop {
                    let (size, from) = match self.receive(caller, file, *sink, peek, may_block) {
                        Err(error) if *progress > 0 && error != Errno::WouldBlock => {
                            self.defer_error(file, error);
                            (0, None)
                        }
                        received => received?,
                    };
                    *progress += size;
                    if !fills || size == 0 || sink.room() == 0 || from.is_some() {
                        return Ok(Reply::From(*progress as i64, from));
                    }
                }
            }
            Call::SetOption(fd, option, value) => self
                .set_option(self.files.find(fd)?, option, value)
                .map(done),
            Call::GetOption(fd, option) => self
                .get_option(self.files.find(fd)?, option)
                .map(Reply::Number),
            Call::Unread(fd) => Ok(number(match &self.socket(self.files.find(fd)?)?.state {
                State::Stream(end) => self.side(*end).arrived,
                State::Datagrams(mailbox) => mailbox.next_size().unwrap_or(0),
                State::Fresh => 0,
                State::Listening(_) => return Err(Errno::Invalid),
            })),
            Call::SetNonblocking(fd, nonblocking) => {
                let file = self.files.find(fd)?;
                self.files.all[file].nonblocking = nonblocking;
                Ok(Reply::DONE)
            }
            Call::IsNonblocking(fd) => Ok(number(
                self.files.all[self.files.find(fd)?].nonblocking.into(),
            )),
            Call::Duplicate(fd) => self.files.open(self.files.find(fd)?).map(descriptor),
            Call::Close(fd) => self.close(caller, fd).map(done),
            Call::EventFd {
                count,
                is_semaphore,
                nonblocking,
            } => {
                let file = self.files.add(
                    Body::EventFd {
                        count,
                        is_semaphore,
                    },
                    caller.node(),
                    nonblocking,
                );
                self.files.open(file).map(descriptor)
            }
            Call::EpollCreate => self.create_epoll(None).map(descriptor),
            Call::EpollControl { epoll, fd, change } => {
                self.control_epoll(epoll, fd, change).map(done)
            }
            Call::EpollWait { epoll, room, .. } => {
                let events = self.take_events(self.files.find(epoll)?, room)?;
                if events.is_empty() {
                    Err(Errno::WouldBlock)
                } else {
                    Ok(Reply::Events(events))
                }
            }
            Call::Poll {
                ref mut entries, ..
            } => {
                for entry in entries.iter_mut().filter(|entry| entry.fd.0 >= 0) {
                    let wanted = entry.interest | Readiness::ERROR | Readiness::HANG_UP;
                    entry.ready = self
                        .files
                        .find(entry.fd)
                        .map_or(Readiness::INVALID, |file| self.readiness(file) & wanted);
                }
                let ready = entries
                    .iter()
                    .filter(|entry| entry.ready != Readiness::NONE)
                    .count();
                if ready == 0 {
                    Err(Errno::WouldBlock)
                } else {
                    Ok(number(ready))
                }
            }
            Call::SignalPipeWrite => {
                if let Some(file) = self.files.signal_pipe {
                    self.files.all[file].body = Body::SignalPipe { is_set: true };
                    self.notify(file, Readiness::READ);
                }
                Ok(number(1))
            }
            Call::Resolve(name) => self.names.resolve(caller, name).map(Reply::Addresses),
            Call::FindPath { path, unlinks } => {
                let paths = &mut self.names.paths;
                let found = if unlinks {
                    paths.remove(path)
                } else {
                    paths.get(path).copied()
                };
                found.map(|_| Reply::DONE).ok_or(Errno::NoEntry)
            }
        }
    }

    fn pair(
        &mut self,
        caller: &mut Caller<'_>,
        kind: SocketKind,
        nonblocking: bool,
    ) -> Result<Reply, Errno> {
        let keys = [(); 2].map(|()| caller.record.side_key(caller.task));
        if kind == SocketKind::Stream {
            let [near, far] = self.connected_pair(caller, keys, Transport::Unix, nonblocking)?;
            return Ok(Reply::Pair(near, far));
        }
        let [near, far] = keys.map(|key| {
            let state = State::Datagrams(Mailbox::new(key));
            self.add_socket(
                caller,
                Socket::new(lastorders_os::Family::Unix, kind, Origin::Libc, state),
                nonblocking,
            )
        });
        let (near, far) = (near?, far?);
        for (own, other) in [(near.1, far.1), (far.1, near.1)] {
            let mailbox = self.mailbox(own)?;
            (mailbox.peer, mailbox.partner) = (Some(Address::Unix(Vec::new())), Some(other));
        }
        Ok(Reply::Pair(near.0, far.0))
    }

    fn connect(
        &mut self,
        caller: &mut Caller<'_>,
        file: FileId,
        to: &Address,
        attempts: &mut usize,
    ) -> Result<(), Errno> {
        let nonblocking = self.files.all[file].nonblocking;
        *attempts += 1;
        let end = match self.socket(file)?.state {
            State::Datagrams(_) => return self.connect_mailbox(caller, file, to.clone()),
            State::Stream(end)
                if end.has_dialed()
                    && self.is_tcp(end)
                    && !self.connections[end.connection()].is_announced =>
            {
                end
            }
            State::Listening(_) | State::Stream(_) => return Err(Errno::AlreadyConnected),
            State::Fresh => {
                let keys = [(); 2].map(|()| caller.record.side_key(caller.task));
                let end = self.dial(caller, file, to.clone(), keys)?;
                if nonblocking && self.is_tcp(end) {
                    return Err(Errno::InProgress);
                }
                end
            }
        };
        if self.side(end).is_established {
            self.connections[end.connection()].is_announced = true;
            return Ok(());
        }
        if !self.side(end).is_reset {
            return Err(if nonblocking {
                Errno::AlreadyInProgress
            } else {
                Errno::InProgress
            });
        }
        self.side_mut(end).file = None;
        let socket = self.socket_mut(file)?;
        (socket.state, socket.local) = (State::Fresh, socket.bound.clone());
        Err(socket.error.take().unwrap_or(Errno::ConnectionAborted))
    }

    fn peer_address(&self, file: FileId) -> Result<Address, Errno> {
        let socket = self.socket(file)?;
        match &socket.state {
            State::Stream(end) => {
                let side = self.side(*end);
                let is_over = self.is_tcp(*end) && (side.is_reset || side.saw_fin && side.sent_fin);
                (side.is_established && !is_over)
                    .then(|| seen_by(socket.family, &self.side(end.peer()).address))
            }
            State::Datagrams(mailbox) => mailbox.peer.clone(),
            State::Fresh | State::Listening(_) => None,
        }
        .ok_or(Errno::NotConnected)
    }
}
