//! Whoever makes a system call: its memory, its descriptors and its host.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{CStr, c_long};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::{Answer, Stop};
use crate::call::{Call, Errno, Fd, Reply};
use crate::file_call::FileCall;
use crate::host::Host;
use crate::process_call::{Pid, ProcessCall};

const PAGE: usize = 4_096;
/// That of one argument to `exec`, which is the longest text that Linux takes.
const LONGEST_TEXT: usize = 128 << 10;

/// A child process of the run.
#[derive(Clone, Copy)]
pub(crate) struct Child {
    pub(crate) pid: Pid,
    pub(crate) real: libc::pid_t,
}

pub(crate) struct Caller<'a> {
    pub(crate) host: &'a dyn Host,
    /// `None` for this process.
    pub(crate) child: Option<Child>,
    /// What a child blocked before a call that waits with another mask.
    pub(crate) blocked_before: Cell<Option<u64>>,
}

impl<'a> Caller<'a> {
    /// Every address that it is used with must be one that the present call was given for that use.
    pub(crate) unsafe fn own(host: &'a dyn Host) -> Self {
        Self {
            host,
            child: None,
            blocked_before: Cell::new(None),
        }
    }

    #[allow(dead_code, reason = "only some targets have children")]
    pub(crate) fn of(child: Child, host: &'a dyn Host) -> Self {
        Self {
            host,
            child: Some(child),
            blocked_before: Cell::new(None),
        }
    }

    pub(crate) fn ask(&self, call: Call<'_>) -> Answer<Reply> {
        Ok(self.host.call(call)?)
    }

    pub(crate) fn number(&self, call: Call<'_>) -> Answer {
        self.ask(call).map(|reply| reply.number())
    }

    pub(crate) fn file(&self, call: FileCall<'_>) -> Answer {
        self.number(Call::File(call))
    }

    pub(crate) fn process(&self, call: ProcessCall<'_>) -> Answer {
        self.number(Call::Process(call))
    }

    /// Fails the call, and tells the host.
    pub(crate) fn refuse<T>(&self, what: &str) -> Answer<T> {
        self.host.refused(what);
        Err(Errno::NotPermitted.into())
    }

    /// All of a child's descriptors are simulated.
    pub(crate) fn simulated(&self, fd: c_long) -> Option<Fd> {
        Some(Fd(fd as i32)).filter(|fd| self.child.is_some() || !fd.is_real())
    }

    /// The result of a call that has made a descriptor, which an `exec` closes only if asked.
    pub(crate) fn opened(&self, fd: i64, flags: c_long) -> Answer {
        if flags as i32 & libc::O_CLOEXEC == 0 {
            self.ask(Call::CloseOnExec(Fd(fd as i32), Some(false)))?;
        }
        Ok(fd)
    }

    /// Copies between `local` and a child's memory. `local` must suit the direction.
    unsafe fn copy(
        &self,
        child: Child,
        writes: bool,
        local: *mut u8,
        at: c_long,
        length: usize,
    ) -> Answer<()> {
        let piece = |start| libc::iovec {
            iov_base: start,
            iov_len: length,
        };
        let (local, remote) = (piece(local.cast()), piece(at as *mut _));
        let call = if writes {
            libc::process_vm_writev
        } else {
            libc::process_vm_readv
        };
        // SAFETY: the caller vouches for its own side, and the kernel checks the other.
        match unsafe { call(child.real, &local, 1, &remote, 1, 0) } {
            copied if copied == length as isize => Ok(()),
            -1 if matches!(crate::platform::errno(), libc::EPERM | libc::ENOSYS) => {
                self.refuse("a child process, whose memory this system does not let it read")
            }
            _ => Err(Errno::Fault.into()),
        }
    }

    pub(crate) fn bytes(&self, at: c_long, length: usize) -> Answer<Cow<'a, [u8]>> {
        if length == 0 {
            return Ok(Cow::Borrowed(&[]));
        }
        check(at)?;
        let Some(child) = self.child else {
            // SAFETY: see `own`.
            return Ok(unsafe { slice::from_raw_parts(at as *const u8, length) }.into());
        };
        let mut bytes = vec![0; length];
        // SAFETY: the buffer has that length.
        unsafe { self.copy(child, false, bytes.as_mut_ptr(), at, length) }?;
        Ok(bytes.into())
    }

    pub(crate) fn put_bytes(&self, at: c_long, bytes: &[u8]) -> Answer<()> {
        // SAFETY: the slice is readable.
        unsafe { self.store(at, bytes.as_ptr(), bytes.len()) }
    }

    /// `from` must be readable, though it may have padding.
    unsafe fn store(&self, at: c_long, from: *const u8, length: usize) -> Answer<()> {
        if length == 0 {
            return Ok(());
        }
        check(at)?;
        // SAFETY: the caller vouches for `from`. For `at`, see `own`.
        unsafe {
            match self.child {
                Some(child) => self.copy(child, true, from.cast_mut(), at, length)?,
                None => ptr::copy(from, at as *mut u8, length),
            }
        }
        Ok(())
    }

    /// Reads a C structure, or a number.
    pub(crate) fn get<T: Plain>(&self, at: c_long) -> Answer<T> {
        check(at)?;
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: any bits make a `T`. For `at`, see `own`.
        unsafe {
            match self.child {
                Some(child) => {
                    self.copy(child, false, value.as_mut_ptr().cast(), at, size_of::<T>())?
                }
                None => return Ok((at as *const T).read_unaligned()),
            }
            Ok(value.assume_init())
        }
    }

    /// As `get`, through a pointer that may be null.
    pub(crate) fn get_if<T: Plain>(&self, at: c_long) -> Answer<Option<T>> {
        (at != 0).then(|| self.get(at)).transpose()
    }

    pub(crate) fn get_all<T: Plain>(&self, at: c_long, count: usize) -> Answer<Vec<T>> {
        let places = (0..count).map(|nth| at + (nth * size_of::<T>()) as c_long);
        places.map(|at| self.get(at)).collect()
    }

    pub(crate) fn put<T: Plain>(&self, at: c_long, value: T) -> Answer<()> {
        // SAFETY: it is a whole value.
        unsafe { self.store(at, (&raw const value).cast(), size_of::<T>()) }
    }

    /// As `put`, through a pointer that may be null.
    pub(crate) fn put_if<T: Plain>(&self, at: c_long, value: T) -> Answer<()> {
        if at == 0 { Ok(()) } else { self.put(at, value) }
    }

    /// A C string, without its zero.
    pub(crate) fn text(&self, at: c_long) -> Answer<Cow<'a, [u8]>> {
        check(at)?;
        if self.child.is_none() {
            // SAFETY: see `own`.
            return Ok(unsafe { CStr::from_ptr(at as *const _) }.to_bytes().into());
        }
        let mut text = Vec::new();
        while text.len() < LONGEST_TEXT {
            // The next page may not be there.
            let next = at as usize + text.len();
            let piece = self.bytes(next as c_long, PAGE - next % PAGE)?;
            let end = piece.iter().position(|&byte| byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(text.into());
            }
        }
        Err(Errno::ListTooLong.into())
    }

    /// A child waits with the signals at `mask` blocked, if it gives any.
    pub(crate) fn wait_with_mask(&self, mask: c_long) -> Answer<()> {
        if let Some(add) = self.get_if(mask)?.filter(|_| self.child.is_some()) {
            let before = self.process(ProcessCall::Block { keep: 0, add })?;
            self.blocked_before.set(Some(before as u64));
        }
        Ok(())
    }
}

/// std passes null on purpose, to learn whether a call exists.
fn check(at: c_long) -> Answer<()> {
    match at as usize {
        ..PAGE => Err(Stop::Fails(Errno::Fault)),
        _ => Ok(()),
    }
}

/// A C type of which any bits are a value.
pub(crate) trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: only such types have this trait, which is private to this crate.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($type:ty),*) => { $(impl Plain for $type {})* };
}

plain!(i16, i32, u32, i64, u64, crate::Action);
plain!(
    libc::iovec,
    libc::msghdr,
    libc::mmsghdr,
    libc::pollfd,
    libc::epoll_event
);
plain!(
    libc::timespec,
    libc::timeval,
    libc::itimerspec,
    libc::rusage
);
plain!(libc::stat, libc::statx, libc::statfs, libc::flock);

impl<T: Plain, const COUNT: usize> Plain for [T; COUNT] {}
