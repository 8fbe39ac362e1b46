//! Requests and answers, in memory that a server shares with its children and never rewinds.
//!
//! One process at a time works on it: the child if there is one, and otherwise the server. Nothing
//! here allocates, since that would change the memory that runs start from.

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;
use std::{ptr, slice};

use super::machine::kernel;
use crate::platform::exit_at_once;

/// The longest request or reply. A run with a longer reply dies with `REPLY_TOO_LONG`.
pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 30;
const REPLY_TOO_LONG: i32 = 102;
/// Answers are sent once this much has gathered, and no more than this is read ahead.
const BATCH_BYTES: usize = 64 << 10;
const BOX_BYTES: usize = MAX_MESSAGE_BYTES + 4 * BATCH_BYTES;

// How a run ended. The low byte of an answer's detail is the status or the signal.
pub(super) const REPLIED: u64 = 0;
pub(super) const EXITED: u64 = 1 << 8;
pub(super) const SIGNALLED: u64 = 2 << 8;
pub(super) const TIMED_OUT: u64 = 3 << 8;

/// Comes before each message.
pub(super) struct Header {
    pub(super) length: u64,
    /// A request's time limit in milliseconds, or how an answer's run ended.
    pub(super) detail: u64,
}

impl Header {
    pub(super) const BYTES: usize = 16;

    pub(super) fn to_bytes(&self) -> [u8; Self::BYTES] {
        (u128::from(self.detail) << 64 | u128::from(self.length)).to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self {
            length: both as u64,
            detail: (both >> 64) as u64,
        }
    }
}

/// What is being done, which tells the server what to make of a child's death.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    /// The channel is in use, so a message may be half read or half written.
    Talking,
    Running,
    /// One thread has won the right to reply.
    Replying,
    Replied,
    /// The run is out of time, and is about to be killed.
    Condemned,
}

const PHASES: [Phase; 6] = [
    Phase::Idle,
    Phase::Talking,
    Phase::Running,
    Phase::Replying,
    Phase::Replied,
    Phase::Condemned,
];

/// The number of runs begun and the phase, in one word so that both change at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress(u64);

impl Progress {
    pub(super) fn runs(self) -> u64 {
        self.0 >> 8
    }

    pub(super) fn phase(self) -> Phase {
        PHASES[self.0 as u8 as usize]
    }

    fn at(self, phase: Phase) -> Self {
        Self(self.0 & !0xFF | phase as u64)
    }
}

pub(super) struct Exchange {
    pub(super) channel: c_int,
    progress: AtomicU64,
    time_limit: AtomicU64,
    inbox: *mut u8,
    /// The requests that have been read and not answered lie between these offsets.
    next: Cell<usize>,
    end: Cell<usize>,
    outbox: *mut u8,
    /// How much of the outbox holds answers that have yet to be sent.
    filled: Cell<usize>,
    reason: Cell<Option<(&'static str, Option<c_long>)>>,
}

static mut EXCHANGE: *const Exchange = ptr::null();

impl Exchange {
    pub(super) fn open(channel: c_int) -> Option<&'static Self> {
        let size = size_of::<Self>() + 2 * BOX_BYTES;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new, has room for all three parts, and is never unmapped. Only
        // the runs, which have yet to be forked, read the static.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return None;
            }
            let exchange = start.cast::<Self>();
            let inbox = exchange.add(1).cast::<u8>();
            exchange.write(Self {
                channel,
                progress: AtomicU64::new(0),
                time_limit: AtomicU64::new(0),
                inbox,
                next: Cell::new(0),
                end: Cell::new(0),
                outbox: inbox.add(BOX_BYTES),
                filled: Cell::new(0),
                reason: Cell::new(None),
            });
            EXCHANGE = exchange;
        }
        Self::get()
    }

    pub(super) fn get() -> Option<&'static Self> {
        // SAFETY: it is null, or was set by `open`.
        unsafe { EXCHANGE.as_ref() }
    }

    pub(super) fn progress(&self) -> Progress {
        Progress(self.progress.load(Acquire))
    }

    fn enter(&self, phase: Phase) {
        self.progress.store(self.progress().at(phase).0, Release);
    }

    /// Leaves `Running`, unless another thread or process has done so since `seen`.
    pub(super) fn claim(&self, seen: Progress, phase: Phase) -> bool {
        let running = seen.at(Phase::Running).0;
        self.progress
            .compare_exchange(running, seen.at(phase).0, AcqRel, Acquire)
            .is_ok()
    }

    pub(super) fn time_limit(&self) -> Duration {
        Duration::from_millis(self.time_limit.load(Relaxed))
    }

    pub(super) fn set_reason(&self, reason: &'static str, number: Option<c_long>) {
        self.reason.set(Some((reason, number)));
    }

    pub(super) fn clear_reason(&self) {
        self.reason.set(None);
    }

    pub(super) fn reason(&self) -> Option<String> {
        Some(match self.reason.get()? {
            (reason, Some(number)) => format!("{reason} {number}"),
            (reason, None) => reason.to_owned(),
        })
    }

    /// The next request's header, if that has been read.
    fn header(&self) -> Option<Header> {
        // SAFETY: that much of the inbox has been filled.
        let read = || unsafe { self.inbox.add(self.next.get()).cast::<[u8; 16]>().read() };
        (self.end.get() - self.next.get() >= Header::BYTES).then(|| Header::from_bytes(read()))
    }

    /// The next request, if all of it has been read. It is valid until it has been answered.
    pub(super) fn request(&self) -> Option<&[u8]> {
        let length = self.header()?.length as usize;
        let start = self.next.get() + Header::BYTES;
        // SAFETY: that much of the inbox has been filled.
        (length <= self.end.get() - start)
            .then(|| unsafe { slice::from_raw_parts(self.inbox.add(start), length) })
    }

    /// Waits for a request, and marks its run as begun. Exits if the channel has closed.
    pub(super) fn begin_run(&self) {
        while self.request().is_none() {
            self.flush();
            self.read();
        }
        let limit = self.header().map_or(0, |header| header.detail);
        self.time_limit.store(limit, Relaxed);
        let next = Progress((self.progress().runs() + 1) << 8);
        self.progress.store(next.at(Phase::Running).0, Release);
    }

    fn read(&self) {
        self.enter(Phase::Talking);
        let length = self.header().map_or(0, |header| header.length as usize);
        if length > MAX_MESSAGE_BYTES {
            exit_at_once(1);
        }
        let kept = self.end.get() - self.next.get();
        let room = length + BATCH_BYTES - kept;
        // SAFETY: what is kept is part of one request, and the inbox holds that and a batch.
        let size = unsafe {
            if self.next.get() > 0 {
                self.inbox.copy_from(self.inbox.add(self.next.get()), kept);
            }
            self.transfer(libc::SYS_recvfrom, self.inbox.add(kept), room)
        };
        self.next.set(0);
        self.end.set(kept + size);
        self.enter(Phase::Idle);
    }

    /// Sends the answers that have gathered.
    pub(super) fn flush(&self) {
        self.enter(Phase::Talking);
        let mut sent = 0;
        while sent < self.filled.get() {
            let rest = self.filled.get() - sent;
            // SAFETY: that much of the outbox has been filled.
            sent += unsafe { self.transfer(libc::SYS_sendto, self.outbox.add(sent), rest) };
        }
        self.filled.set(0);
        self.enter(Phase::Idle);
    }

    /// `start` must have `length` bytes. Exits if the channel has closed.
    unsafe fn transfer(&self, call: c_long, start: *mut u8, length: usize) -> usize {
        let (fd, flags) = (self.channel.into(), libc::MSG_NOSIGNAL.into());
        loop {
            // SAFETY: the caller vouches for the bytes.
            match unsafe { kernel(call, [fd, start as c_long, length as c_long, flags, 0, 0]) } {
                size @ 1.. => return size as usize,
                error if error == -c_long::from(libc::EINTR) => {}
                _ => exit_at_once(0),
            }
        }
    }

    /// Only the first caller returns. The process of any other is about to end.
    pub(super) fn reply(&self, bytes: &[u8]) {
        if bytes.len() > MAX_MESSAGE_BYTES {
            exit_at_once(REPLY_TOO_LONG);
        }
        while !self.claim(self.progress(), Phase::Replying) {
            // SAFETY: with no arguments, it only waits.
            unsafe { kernel(libc::SYS_ppoll, [0; 6]) };
        }
        self.write_answer(REPLIED, bytes);
        self.enter(Phase::Replied);
    }

    pub(super) fn write_answer(&self, detail: u64, bytes: &[u8]) {
        let length = bytes.len() as u64;
        // SAFETY: `end_run` leaves room for the longest answer.
        unsafe {
            let start = self.outbox.add(self.filled.get());
            start
                .cast::<[u8; 16]>()
                .write(Header { length, detail }.to_bytes());
            start
                .add(Header::BYTES)
                .copy_from(bytes.as_ptr(), bytes.len());
        }
    }

    /// Queues the answer that has been written, and moves on to the next request.
    pub(super) fn end_run(&self) {
        self.enter(Phase::Talking);
        // SAFETY: `write_answer` has put a header there.
        let header = unsafe { self.outbox.add(self.filled.get()).cast::<[u8; 16]>().read() };
        let answer = Header::BYTES + Header::from_bytes(header).length as usize;
        let request = Header::BYTES + self.request().map_or(0, <[u8]>::len);
        self.filled.set(self.filled.get() + answer);
        self.next.set(self.next.get() + request);
        // The client need not wait while the worker rewinds after the last run of a batch.
        if self.filled.get() >= BATCH_BYTES || self.request().is_none() {
            self.flush();
        }
        self.enter(Phase::Idle);
    }
}
