//! From a system call to the part of the kernel that carries it out.

use lastorders_os::{Address, Call, Errno, Fd, Readiness, Reply, SocketKind};

use super::Kernel;
use super::connection::Transport;
use super::datagram::Mailbox;
use super::files::{Body, FileId};
use super::names::seen_by;
use super::socket::{Origin, Socket, State};
use super::timer::Timer;
use crate::machine::Machine;
use crate::trace::Object;

fn number(value: usize) -> Reply {
    Reply::Number(value as i64)
}

fn descriptor(fd: Fd) -> Reply {
    Reply::Number(fd.0.into())
}

/// The descriptors that a call is made on.
fn descriptors(call: &Call<'_>) -> Vec<Fd> {
    match *call {
        Call::Bind(fd, _)
        | Call::Listen(fd, _)
        | Call::Accept { fd, .. }
        | Call::Connect(fd, _)
        | Call::PeerAddress(fd)
        | Call::Shutdown(fd, _)
        | Call::Send { fd, .. }
        | Call::Receive { fd, .. }
        | Call::SetOption(fd, ..)
        | Call::GetOption(fd, _)
        | Call::Unread(fd)
        | Call::SetNonblocking(fd, _)
        | Call::SetTimer { fd, .. }
        | Call::Close(fd)
        | Call::EpollWait { epoll: fd, .. } => vec![fd],
        Call::EpollControl { epoll, fd, .. } => vec![epoll, fd],
        Call::Poll { ref entries, .. } => entries.iter().map(|entry| entry.fd).collect(),
        _ => Vec::new(),
    }
}

impl Kernel {
    /// Makes one attempt at a call, and notes what that touches.
    pub(super) fn carry_out(
        &mut self,
        machine: &mut Machine,
        call: &mut Call<'_>,
        progress: &mut usize,
    ) -> Result<Reply, Errno> {
        self.touch_descriptors(machine, call);
        let result = self.attempt(machine, call, progress);
        // A connect or an accept has given its socket another identity.
        self.touch_descriptors(machine, call);
        if let (Call::Accept { .. }, Ok(reply)) = (&*call, &result)
            && let Ok(file) = self.files.find(Fd(reply.number() as i32))
        {
            self.touch(file);
        }
        result
    }

    fn touch_descriptors(&mut self, machine: &Machine, call: &Call<'_>) {
        if !machine.is_tracing() {
            return;
        }
        if matches!(call, Call::Resolve(_)) {
            self.touched.push(Object::Names);
        }
        for fd in descriptors(call) {
            if let Ok(file) = self.files.find(fd) {
                self.touch(file);
            }
        }
    }

    fn attempt(
        &mut self,
        machine: &mut Machine,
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
                    SocketKind::Datagram => State::Datagrams(Mailbox::new(machine.side_key())),
                };
                let socket = Socket::new(family, kind, Origin::Libc, state);
                self.add_socket(machine, socket, nonblocking)
                    .map(|(fd, _)| descriptor(fd))
            }
            Call::SocketPair { kind, nonblocking } => self.pair(machine, kind, nonblocking),
            Call::Bind(fd, ref address) => self
                .bind(machine, self.files.find(fd)?, address.clone())
                .map(done),
            Call::Listen(fd, backlog) => self
                .listen(machine, self.files.find(fd)?, backlog)
                .map(done),
            Call::Accept { fd, nonblocking } => {
                let (fd, peer) = self.accept(machine, self.files.find(fd)?, nonblocking)?;
                Ok(Reply::From(fd.0.into(), Some(peer)))
            }
            Call::Connect(fd, ref to) => self
                .connect(machine, self.files.find(fd)?, to, progress)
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
            Call::Shutdown(fd, how) => self.shutdown(machine, self.files.find(fd)?, how).map(done),
            Call::Send {
                fd,
                bytes,
                ref to,
                control,
                dont_wait,
            } => {
                let file = self.files.find(fd)?;
                if let Body::Console = self.files.all[file].body {
                    return Ok(Reply::Console);
                }
                let sends_all = !dont_wait && !self.files.all[file].nonblocking;
                match self.send(
                    machine,
                    file,
                    &bytes[*progress..],
                    (to.as_ref(), control),
                    !sends_all,
                ) {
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
                    let (size, from) = match self.receive(machine, file, *sink, peek, may_block) {
                        Err(error) if *progress > 0 && error != Errno::WouldBlock => {
                            self.defer_error(file, error);
                            (0, None)
                        }
                        received => received?,
                    };
                    *progress += size;
                    if let Some((from, control)) = from {
                        return Ok(Reply::Datagram(*progress as i64, from, control));
                    } else if !fills || size == 0 || sink.room() == 0 {
                        return Ok(Reply::From(*progress as i64, None));
                    }
                }
            }
            Call::SetOption(fd, option, value) => self
                .set_option(self.files.find(fd)?, option, value)
                .map(done),
            Call::GetOption(fd, option) => self
                .get_option(self.files.find(fd)?, option)
                .map(Reply::Number),
            Call::Unread(fd) => self.unread(self.files.find(fd)?).map(number),
            Call::SetNonblocking(fd, nonblocking) => {
                let file = self.files.find(fd)?;
                self.files.all[file].nonblocking = nonblocking;
                Ok(Reply::DONE)
            }
            Call::Flags(fd) => self.files.flags(fd).map(Reply::Number),
            Call::CloseOnExec(fd, closes) => {
                Ok(number(self.files.close_on_exec(fd, closes)?.into()))
            }
            Call::Duplicate(Fd(0..=2), lowest) if machine.current_process() == 0 => {
                let console = self.files.add(Body::Console, 0, false);
                self.files.open_from(console, lowest).map(descriptor)
            }
            Call::Duplicate(fd, lowest) => self
                .files
                .open_from(self.files.find(fd)?, lowest)
                .map(descriptor),
            Call::Replace(from, to) => self.replace(machine, from, to).map(descriptor),
            Call::Close(fd) if fd.is_real() && machine.current_process() == 0 => {
                self.disown(machine, fd);
                Ok(Reply::DONE)
            }
            Call::Close(fd) => self.close(machine, fd).map(done),
            Call::CloseRange {
                range: [first, last],
                at_exec,
            } => self.close_range(machine, first..=last, at_exec).map(done),
            Call::Pipe { nonblocking } => {
                let pipe = self.add_pipe();
                let reader = self.open_pipe(machine, pipe, [true, false], nonblocking)?;
                Ok(Reply::Pair(
                    reader,
                    self.open_pipe(machine, pipe, [false, true], nonblocking)?,
                ))
            }
            Call::PipeSize(fd, size) => self.size_pipe(self.files.find(fd)?, size).map(number),
            Call::Timer { clock, nonblocking } => {
                let file = self.files.add(
                    Body::Timer(Timer::new(clock)),
                    machine.current_node(),
                    nonblocking,
                );
                self.files.open(file).map(descriptor)
            }
            Call::SetTimer {
                fd,
                expiry,
                is_absolute,
            } => self
                .set_timer(machine, self.files.find(fd)?, expiry, is_absolute)
                .map(Reply::Expiry),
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
                    machine.current_node(),
                    nonblocking,
                );
                self.files.open(file).map(descriptor)
            }
            Call::EpollCreate => self.create_epoll(None).map(descriptor),
            Call::EpollControl { epoll, fd, change } => {
                if let Body::Pipe(end) =
                    &mut self.files.all[self.files.descriptors.get(fd)?.file].body
                {
                    end.user = machine.current();
                }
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
            Call::Resolve(name) => self.names.resolve(machine, name).map(Reply::Addresses),
            Call::File(ref mut call) => self.call_on_file(machine, call, progress),
            Call::Process(ref call) => self.call_on_process(machine, call),
        }
    }

    /// How many bytes are waiting to be read.
    fn unread(&self, file: FileId) -> Result<usize, Errno> {
        match &self.files.all[file].body {
            Body::Disk(_) => self.left_in_file(file),
            Body::Pipe(end) => Ok(self.pipes[end.pipe].unread()),
            _ => match &self.socket(file)?.state {
                State::Stream(end) => Ok(self.side(*end).arrived),
                State::Datagrams(mailbox) => Ok(mailbox.next_size().unwrap_or(0)),
                State::Fresh => Ok(0),
                State::Listening(_) => Err(Errno::Invalid),
            },
        }
    }

    fn pair(
        &mut self,
        machine: &mut Machine,
        kind: SocketKind,
        nonblocking: bool,
    ) -> Result<Reply, Errno> {
        let keys = [(); 2].map(|()| machine.side_key());
        if kind == SocketKind::Stream {
            let [near, far] = self.connected_pair(machine, keys, Transport::Unix, nonblocking)?;
            return Ok(Reply::Pair(near, far));
        }
        let [near, far] = keys.map(|key| {
            let state = State::Datagrams(Mailbox::new(key));
            self.add_socket(
                machine,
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
        machine: &mut Machine,
        file: FileId,
        to: &Address,
        attempts: &mut usize,
    ) -> Result<(), Errno> {
        let nonblocking = self.files.all[file].nonblocking;
        *attempts += 1;
        let end = match self.socket(file)?.state {
            State::Datagrams(_) => return self.connect_mailbox(machine, file, to.clone()),
            State::Stream(end)
                if end.has_dialed()
                    && self.is_tcp(end)
                    && !self.connections[end.connection()].is_announced =>
            {
                end
            }
            State::Listening(_) | State::Stream(_) => return Err(Errno::AlreadyConnected),
            State::Fresh => {
                let keys = [(); 2].map(|()| machine.side_key());
                let end = self.dial(machine, file, to.clone(), keys)?;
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
