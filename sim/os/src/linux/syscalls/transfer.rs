//! Reading and writing, on any kind of descriptor.

use std::borrow::Cow;
use std::ffi::c_long;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, iovec};

use super::{Answer, Arguments, Caller, Stop, addresses};
use crate::call::{Address, Call, Control, Errno, Fd, Reply, Sink};
use crate::file_call::{FileCall, Whence};
use crate::host::{Signal, hosted};
use crate::platform::preloaded;
use crate::platform::signals::is_delivering;
use crate::process_call::{ProcessCall, Whom};

/// More than any datagram holds, so that none is ever split.
const BATCH_BYTES: usize = 256 << 10;
const MOST_PIECES: usize = 1_024;

/// Fills a caller's buffers in turn.
pub(super) struct Scatter<'a> {
    caller: &'a Caller<'a>,
    pieces: &'a [iovec],
    /// How much of the first piece is full.
    used: usize,
    room: usize,
}

impl<'a> Scatter<'a> {
    fn new(caller: &'a Caller<'a>, pieces: &'a [iovec]) -> Self {
        Self {
            caller,
            pieces,
            used: 0,
            room: total(pieces),
        }
    }
}

impl Sink for Scatter<'_> {
    fn room(&self) -> usize {
        self.room
    }

    fn put(&mut self, mut bytes: &[u8]) {
        self.room -= bytes.len();
        while !bytes.is_empty() {
            let piece = self.pieces[0];
            let (now, later) = bytes.split_at(bytes.len().min(piece.iov_len - self.used));
            // A caller that gives a bad address gets nothing there.
            let _ = (self.caller).put_bytes(piece.iov_base as c_long + self.used as c_long, now);
            self.used += now.len();
            bytes = later;
            if self.used == piece.iov_len {
                self.pieces = &self.pieces[1..];
                self.used = 0;
            }
        }
    }
}

/// Takes up to this many bytes.
pub(crate) struct Collect(pub(crate) Vec<u8>, pub(crate) usize);

impl Sink for Collect {
    fn room(&self) -> usize {
        self.1 - self.0.len()
    }

    fn put(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }
}

fn piece(start: c_long, length: c_long) -> [iovec; 1] {
    [iovec {
        iov_base: start as *mut _,
        iov_len: length as usize,
    }]
}

pub(super) fn total(pieces: &[iovec]) -> usize {
    (pieces.iter()).fold(0, |sum, piece| sum.saturating_add(piece.iov_len))
}

/// Where a message goes, and how.
#[derive(Default)]
pub(super) struct Envelope {
    pub(super) to: Option<Address>,
    pub(super) control: Control,
    pub(super) flags: i32,
}

impl<'a> Caller<'a> {
    pub(super) fn pieces(&self, at: c_long, count: c_long) -> Answer<Vec<iovec>> {
        match usize::try_from(count as i32) {
            Ok(count @ ..=MOST_PIECES) => self.get_all(at, count),
            _ => Err(Errno::Invalid.into()),
        }
    }

    /// Up to `limit` bytes, after the first `skip`.
    pub(super) fn gather(
        &self,
        pieces: &[iovec],
        mut skip: usize,
        limit: usize,
    ) -> Answer<Cow<'a, [u8]>> {
        let mut all = Cow::Borrowed(&[][..]);
        for piece in pieces {
            let length = piece.iov_len.saturating_sub(skip).min(limit - all.len());
            let bytes = self.bytes(piece.iov_base as c_long + skip as c_long, length)?;
            match all.is_empty() {
                true => all = bytes,
                false => all.to_mut().extend(&*bytes),
            }
            skip = skip.saturating_sub(piece.iov_len);
        }
        Ok(all)
    }

    pub(super) fn receive(&self, fd: Fd, pieces: &[iovec], flags: i32) -> Answer<Reply> {
        self.ask(Call::Receive {
            fd,
            sink: &mut Scatter::new(self, pieces),
            peek: flags & MSG_PEEK != 0,
            dont_wait: flags & MSG_DONTWAIT != 0,
            wait_for_all: flags & MSG_WAITALL != 0,
        })
    }

    /// Sends `bytes` with one call.
    pub(super) fn send_bytes(&self, fd: Fd, bytes: &[u8], envelope: &Envelope) -> Answer<usize> {
        if envelope.flags & MSG_OOB != 0 {
            return self.refuse("out-of-band data");
        }
        let reply = self.host.call(Call::Send {
            fd,
            bytes,
            to: envelope.to.clone(),
            control: envelope.control,
            dont_wait: envelope.flags & MSG_DONTWAIT != 0,
        });
        match (reply, self.child) {
            (Ok(Reply::Console), _) => {
                self.host.printed(bytes);
                Ok(bytes.len())
            }
            (Err(Errno::BrokenPipe), Some(child)) if envelope.flags & MSG_NOSIGNAL == 0 => {
                self.process(ProcessCall::Kill(Whom::Process(child.pid), Signal::PIPE))?;
                Err(Errno::BrokenPipe.into())
            }
            (reply, _) => Ok(reply?.number() as usize),
        }
    }

    /// It copies one batch at a time, since a stream may take very little of a large write.
    pub(super) fn send(&self, fd: Fd, pieces: &[iovec], envelope: &Envelope) -> Answer {
        let needs_no_copy = self.child.is_none() && pieces.len() == 1;
        let batch = if needs_no_copy {
            usize::MAX
        } else {
            BATCH_BYTES
        };
        let mut sent = 0;
        loop {
            let size = match self.send_bytes(fd, &self.gather(pieces, sent, batch)?, envelope) {
                Err(_) if sent > 0 => return Ok(sent as i64),
                size => size?,
            };
            sent += size;
            if size < batch || sent == total(pieces) {
                return Ok(sent as i64);
            }
        }
    }

    /// A signal's handler has written to a real descriptor, as tokio's does to its pipe.
    fn signal_pipe_write(&self, fd: c_long) -> Option<Answer> {
        (self.simulated(fd).is_none() && is_delivering())
            .then(|| self.number(Call::SignalPipeWrite))
    }

    fn write(&self, fd: c_long, pieces: &[iovec]) -> Answer {
        if Fd(fd as i32) == Fd::INERT {
            return Ok(8);
        }
        if self.child.is_none() && matches!(fd as i32, 1 | 2) {
            let bytes = self.gather(pieces, 0, usize::MAX)?;
            let first =
                || preloaded::interceptor().is_some_and(|first| first.prints(fd == 2, &bytes));
            let is_taken = hosted(first) || self.host.printed(&bytes);
            return is_taken.then_some(bytes.len() as i64).ok_or(Stop::Passes);
        }
        (self.signal_pipe_write(fd))
            .unwrap_or_else(|| self.send(self.descriptor(fd)?, pieces, &Envelope::default()))
    }

    fn read(&self, fd: c_long, pieces: &[iovec]) -> Answer {
        let (fd, room) = (self.descriptor(fd)?, total(pieces) as i64);
        if room == 0 {
            return self.ask(Call::Flags(fd)).map(|_| 0);
        }
        Ok(self.receive(fd, pieces, 0)?.number().min(room))
    }

    /// An offset of -1 stands for the file's own, where `is_optional`.
    fn read_at(&self, fd: c_long, pieces: &[iovec], offset: c_long, is_optional: bool) -> Answer {
        match u64::try_from(offset) {
            Ok(offset) => {
                let fd = self.descriptor(fd)?;
                self.file(FileCall::ReadAt(
                    fd,
                    &mut Scatter::new(self, pieces),
                    offset,
                ))
            }
            Err(_) if offset == -1 && is_optional => self.read(fd, pieces),
            Err(_) => Err(Errno::Invalid.into()),
        }
    }

    fn write_at(&self, fd: c_long, pieces: &[iovec], offset: c_long, is_optional: bool) -> Answer {
        match u64::try_from(offset) {
            Ok(offset) => {
                let fd = self.descriptor(fd)?;
                self.file(FileCall::WriteAt(
                    fd,
                    &self.gather(pieces, 0, usize::MAX)?,
                    offset,
                ))
            }
            Err(_) if offset == -1 && is_optional => self.write(fd, pieces),
            Err(_) => Err(Errno::Invalid.into()),
        }
    }

    /// `sendfile` and `copy_file_range`. Each side is a descriptor, and the address of an offset.
    fn copy_range(
        &self,
        [from, from_at]: [c_long; 2],
        [to, to_at]: [c_long; 2],
        length: c_long,
    ) -> Answer {
        // With this answer, std and others copy the bytes themselves.
        let (Ok(from), Ok(to)) = (self.descriptor(from), self.descriptor(to)) else {
            return Err(Errno::Invalid.into());
        };
        let start = match self.get_if::<i64>(from_at)? {
            Some(start) => start,
            None => {
                (self.file(FileCall::Seek(from, 0, Whence::Current))).map_err(|_| Errno::Invalid)?
            }
        };
        let mut bytes = Collect(Vec::new(), BATCH_BYTES.min(length as usize));
        self.file(FileCall::ReadAt(from, &mut bytes, start as u64))?;
        let size = match self.get_if::<i64>(to_at)? {
            Some(at) => {
                let size = self.file(FileCall::WriteAt(to, &bytes.0, at as u64))?;
                self.put(to_at, at + size).map(|()| size)?
            }
            None => self.send_bytes(to, &bytes.0, &Envelope::default())? as i64,
        };
        match from_at {
            0 => drop(self.file(FileCall::Seek(from, start + size, Whence::Start))?),
            _ => self.put(from_at, start + size)?,
        }
        Ok(size)
    }
}

/// What a receive returns for a message of `whole` bytes.
pub(super) fn received(whole: i64, pieces: &[iovec], flags: i32) -> i64 {
    match flags & MSG_TRUNC {
        0 => whole.min(total(pieces) as i64),
        _ => whole,
    }
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [fd, b, c, d, e, f]: Arguments) -> Answer {
    match number {
        libc::SYS_read => caller.read(fd, &piece(b, c)),
        libc::SYS_write => caller.write(fd, &piece(b, c)),
        libc::SYS_readv => caller.read(fd, &caller.pieces(b, c)?),
        libc::SYS_writev => caller.write(fd, &caller.pieces(b, c)?),
        libc::SYS_pread64 => caller.read_at(fd, &piece(b, c), d, false),
        libc::SYS_pwrite64 => caller.write_at(fd, &piece(b, c), d, false),
        libc::SYS_preadv | libc::SYS_preadv2 => {
            caller.read_at(fd, &caller.pieces(b, c)?, d, number == libc::SYS_preadv2)
        }
        libc::SYS_pwritev | libc::SYS_pwritev2 => {
            caller.write_at(fd, &caller.pieces(b, c)?, d, number == libc::SYS_pwritev2)
        }
        libc::SYS_recvfrom => {
            let (pieces, flags) = (piece(b, c), d as i32);
            let reply = caller.receive(caller.socket(fd)?, &pieces, flags)?;
            addresses::put(caller, addresses::in_reply(&reply), e, f)?;
            Ok(received(reply.number(), &pieces, flags))
        }
        libc::SYS_sendto => caller.signal_pipe_write(fd).unwrap_or_else(|| {
            let fd = caller.socket(fd)?;
            let envelope = Envelope {
                to: addresses::get_if(caller, e, f)?,
                flags: d as i32,
                ..Envelope::default()
            };
            caller.send(fd, &piece(b, c), &envelope)
        }),
        libc::SYS_sendfile => caller.copy_range([b, c], [fd, 0], d),
        libc::SYS_copy_file_range => caller.copy_range([fd, b], [c, d], e),
        libc::SYS_splice | libc::SYS_tee | libc::SYS_vmsplice => Err(Errno::Invalid.into()),
        _ => Err(Stop::IsUnknown),
    }
}
