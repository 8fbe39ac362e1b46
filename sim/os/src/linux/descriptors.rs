//! Reading, writing, copying and closing descriptors.

use std::borrow::Cow;
use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};
use std::{ptr, slice};

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, iovec, msghdr, sockaddr, socklen_t};

use super::disk::announce;
use super::signals::is_delivering;
use super::sockets::{on_socket, refuse_if_socket};
use super::{addresses, ask, ask_of_simulated, fail, refuse, simulated, status};
use crate::call::{Address, Call, Errno, Fd, Reply, Sink};
use crate::host::{DiskUse, with_host};

/// More than any datagram holds, so that none is ever split.
const BATCH_BYTES: usize = 256 << 10;

/// Fills a caller's buffers in turn.
struct Scatter<'a> {
    pieces: &'a [iovec],
    /// How much of the first piece is full.
    used: usize,
    room: usize,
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
            // SAFETY: only `receive` makes a `Scatter`, from pieces that are writable.
            unsafe {
                piece
                    .iov_base
                    .cast::<u8>()
                    .add(self.used)
                    .copy_from(now.as_ptr(), now.len())
            };
            (self.used, bytes) = (self.used + now.len(), later);
            if self.used == piece.iov_len {
                (self.pieces, self.used) = (&self.pieces[1..], 0);
            }
        }
    }
}

fn piece(start: *const c_void, iov_len: usize) -> [iovec; 1] {
    [iovec {
        iov_base: start.cast_mut(),
        iov_len,
    }]
}

/// `start` must point to `count` items, unless there are none.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        &[]
    } else {
        // SAFETY: the caller vouches for the items.
        unsafe { slice::from_raw_parts(start, count) }
    }
}

/// The pieces must be readable. If there are several, it copies at most `limit` bytes.
unsafe fn gather<'a>(pieces: &[iovec], mut skip: usize, limit: usize) -> Cow<'a, [u8]> {
    // SAFETY: the caller vouches for the pieces.
    let bytes = |piece: &iovec| unsafe { items(piece.iov_base.cast::<u8>(), piece.iov_len) };
    if let [only] = pieces {
        return bytes(only)[skip..].into();
    }
    let mut all = Vec::new();
    for piece in pieces.iter().map(bytes) {
        let rest = piece.get(skip..).unwrap_or_default();
        all.extend_from_slice(&rest[..rest.len().min(limit - all.len())]);
        skip = skip.saturating_sub(piece.len());
    }
    all.into()
}

/// The pieces must be writable, and `from` null or as long as `*length`. Also says whether a
/// message was cut short.
unsafe fn receive(
    fd: Fd,
    pieces: &[iovec],
    flags: c_int,
    from: *mut sockaddr,
    length: *mut socklen_t,
) -> (isize, bool) {
    let room = pieces.iter().map(|piece| piece.iov_len).sum();
    let sink = &mut Scatter {
        pieces,
        used: 0,
        room,
    };
    let [peek, dont_wait, wait_for_all] =
        [MSG_PEEK, MSG_DONTWAIT, MSG_WAITALL].map(|flag| flags & flag != 0);
    match ask_of_simulated(Call::Receive {
        fd,
        sink,
        peek,
        dont_wait,
        wait_for_all,
    }) {
        Ok(reply) => {
            if let Reply::From(_, address) = &reply {
                // SAFETY: the caller vouches for the room.
                unsafe { addresses::write(address.as_ref(), from, length) };
            }
            let whole = reply.number() as usize;
            (
                (if flags & MSG_TRUNC == 0 {
                    whole.min(room)
                } else {
                    whole
                }) as isize,
                whole > room,
            )
        }
        Err(errno) => (fail(errno as c_int), false),
    }
}

/// The pieces must be readable, and `to` null or `length` bytes long.
unsafe fn transmit(
    fd: c_int,
    pieces: &[iovec],
    flags: c_int,
    to: *const sockaddr,
    length: socklen_t,
) -> Option<isize> {
    if simulated(fd).is_none() && is_delivering() {
        return ask(Call::SignalPipeWrite).map(|_| 1);
    }
    // SAFETY: the caller vouches for both.
    on_socket(fd, |fd| unsafe {
        let to = (!to.is_null() && length > 0)
            .then(|| addresses::read(to, length))
            .transpose();
        match to.and_then(|to| send_pieces(fd, pieces, to, flags & MSG_DONTWAIT != 0)) {
            Ok(size) => size as isize,
            // An eventfd that has outlived its run. tokio would panic if its write failed.
            Err(Errno::NetworkDown) if matches!(pieces, [iovec { iov_len: 8, .. }]) => 8,
            Err(errno) => fail(errno as c_int),
        }
    })
}

/// The pieces must be readable. It copies one batch at a time, since a stream may take very little
/// of a large write.
unsafe fn send_pieces(
    fd: Fd,
    pieces: &[iovec],
    to: Option<Address>,
    dont_wait: bool,
) -> Result<usize, Errno> {
    let mut sent = 0;
    loop {
        // SAFETY: the caller vouches for the pieces.
        let (bytes, to) = (&unsafe { gather(pieces, sent, BATCH_BYTES) }, to.clone());
        let size = match ask_of_simulated(Call::Send {
            fd,
            bytes,
            to,
            dont_wait,
        }) {
            Err(_) if sent > 0 => return Ok(sent),
            reply => reply?.number() as usize,
        };
        sent += size;
        if size < BATCH_BYTES || pieces.len() == 1 {
            return Ok(sent);
        }
    }
}

/// The pieces must be readable.
unsafe fn write_pieces(fd: c_int, pieces: &[iovec]) -> Option<isize> {
    // SAFETY: the caller vouches for the pieces.
    unsafe {
        match fd {
            _ if Fd(fd) == Fd::INERT => Some(8),
            1 | 2 => {
                let bytes = with_host(|_| gather(pieces, 0, usize::MAX))?;
                let interceptor = super::preloaded::interceptor();
                let is_taken = interceptor.is_some_and(|first| first.prints(fd == 2, &bytes))
                    || with_host(|host| host.printed(&bytes))?;
                is_taken.then_some(bytes.len() as isize)
            }
            _ if simulated(fd).is_some() || is_delivering() => {
                transmit(fd, pieces, 0, ptr::null(), 0)
            }
            _ => refuse_if_socket(fd).or_else(|| announce(DiskUse::Write)),
        }
    }
}

/// The pieces must be writable.
unsafe fn read_pieces(fd: c_int, pieces: &[iovec]) -> Option<isize> {
    match simulated(fd) {
        None => refuse_if_socket(fd).or_else(|| announce(DiskUse::Read)),
        Some(_) if pieces.iter().all(|piece| piece.iov_len == 0) => Some(0),
        // SAFETY: the caller vouches for the pieces.
        Some(fd) => Some(unsafe { receive(fd, pieces, 0, ptr::null_mut(), ptr::null_mut()).0 }),
    }
}

/// With this answer, std and others copy the bytes themselves.
fn decline_to_splice(ends: [c_int; 2]) -> Option<isize> {
    let simulated = ends.into_iter().find_map(simulated);
    simulated
        .map(|_| fail(libc::EINVAL))
        .or_else(|| ends.into_iter().find_map(refuse_if_socket))
}

fn duplicate(fd: c_int) -> Option<c_int> {
    match simulated(fd) {
        Some(fd) => Some(status(ask_of_simulated(Call::Duplicate(fd)))),
        None => ask(Call::Duplicate(Fd(fd)))?
            .ok()
            .map(|reply| reply.number() as c_int),
    }
}

fn control(fd: c_int, command: c_int, argument: c_long) -> Option<c_int> {
    if [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&command) {
        return duplicate(fd);
    }
    let fd = simulated(fd)?;
    Some(match command {
        // A debug build of std aborts if this fails before a close, even one after the run.
        libc::F_GETFD => libc::FD_CLOEXEC,
        libc::F_SETFD => 0,
        libc::F_GETFL => match status(ask_of_simulated(Call::IsNonblocking(fd))) {
            -1 => -1,
            nonblocking => libc::O_RDWR | (nonblocking * libc::O_NONBLOCK),
        },
        libc::F_SETFL => status(ask_of_simulated(Call::SetNonblocking(
            fd,
            argument as c_int & libc::O_NONBLOCK != 0,
        ))),
        _ => fail(libc::EINVAL),
    })
}

overrides! {
    real;

    fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize {
        read_pieces(fd, &piece(buffer, length))
    }

    fn readv(fd: c_int, pieces: *const iovec, count: c_int) -> isize {
        read_pieces(fd, items(pieces, usize::try_from(count).ok()?))
    }

    fn recv(fd: c_int, buffer: *mut c_void, length: usize, flags: c_int) -> isize {
        on_socket(fd, |fd| receive(fd, &piece(buffer, length), flags, ptr::null_mut(), ptr::null_mut()).0)
    }

    fn recvfrom(fd: c_int, buffer: *mut c_void, length: usize, flags: c_int, from: *mut sockaddr, room: *mut socklen_t) -> isize {
        on_socket(fd, |fd| receive(fd, &piece(buffer, length), flags, from, room).0)
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize {
        on_socket(fd, |fd| {
            let message = &mut *message;
            let pieces = items(message.msg_iov, message.msg_iovlen);
            let (size, was_cut) = receive(fd, pieces, flags, message.msg_name.cast(), &mut message.msg_namelen);
            (message.msg_controllen, message.msg_flags) = (0, c_int::from(was_cut) * MSG_TRUNC);
            size
        })
    }

    fn recvmmsg(_fd: c_int, _messages: *mut c_void, _count: c_uint, _flags: c_int, _timeout: *mut c_void) -> c_int {
        refuse("recvmmsg")
    }

    fn write(fd: c_int, bytes: *const c_void, length: usize) -> isize {
        write_pieces(fd, &piece(bytes, length))
    }

    fn writev(fd: c_int, pieces: *const iovec, count: c_int) -> isize {
        write_pieces(fd, items(pieces, usize::try_from(count).ok()?))
    }

    fn send(fd: c_int, bytes: *const c_void, length: usize, flags: c_int) -> isize {
        transmit(fd, &piece(bytes, length), flags, ptr::null(), 0)
    }

    fn sendto(fd: c_int, bytes: *const c_void, length: usize, flags: c_int, to: *const sockaddr, size: socklen_t) -> isize {
        transmit(fd, &piece(bytes, length), flags, to, size)
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
        let message = message.as_ref()?;
        if message.msg_controllen > 0 {
            return refuse("sendmsg with control messages");
        }
        transmit(fd, items(message.msg_iov, message.msg_iovlen), flags, message.msg_name.cast(), message.msg_namelen)
    }

    fn sendmmsg(_fd: c_int, _messages: *mut c_void, _count: c_uint, _flags: c_int) -> c_int {
        refuse("sendmmsg")
    }

    fn sendfile(to: c_int, from: c_int, _offset: *mut c_void, _length: usize) -> isize {
        decline_to_splice([from, to])
    }

    fn sendfile64(to: c_int, from: c_int, _offset: *mut c_void, _length: usize) -> isize {
        decline_to_splice([from, to])
    }

    fn splice(from: c_int, _from_at: *mut c_void, to: c_int, _to_at: *mut c_void, _length: usize, _flags: c_uint) -> isize {
        decline_to_splice([from, to])
    }

    fn close(fd: c_int) -> c_int {
        let fd = simulated(fd)?;
        Some(if fd == Fd::INERT { 0 } else { ask(Call::Close(fd)).map_or(0, status) })
    }

    fn dup(fd: c_int) -> c_int {
        duplicate(fd)
    }

    fn fcntl(fd: c_int, command: c_int, argument: c_long) -> c_int {
        control(fd, command, argument)
    }

    fn fcntl64(fd: c_int, command: c_int, argument: c_long) -> c_int {
        control(fd, command, argument)
    }

    fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_int) -> c_int {
        let fd = simulated(fd)?;
        Some(match request {
            libc::FIONBIO => status(ask_of_simulated(Call::SetNonblocking(fd, *argument != 0))),
            libc::FIONREAD => {
                *argument = status(ask_of_simulated(Call::Unread(fd)));
                (*argument).min(0)
            }
            libc::FIOCLEX | libc::FIONCLEX => 0,
            _ => fail(libc::ENOTTY),
        })
    }
}
