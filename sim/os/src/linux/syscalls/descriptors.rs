//! Making pipes, and copying, setting and closing descriptors.

use std::ffi::{c_int, c_long};

use super::caller::Plain;
use super::files::{opening, record_lock};
use super::sockets::REAL_SOCKET;
use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Fd, Reply};
use crate::file_call::FileCall;

impl Caller<'_> {
    /// A file that was opened outside the run has a stand-in within it. A real socket is refused,
    /// and anything else is left to the real kernel.
    pub(super) fn descriptor(&self, fd: c_long) -> Answer<Fd> {
        self.simulated(fd)
            .map_or_else(|| self.adopt(fd as c_int), Ok)
    }

    #[cold]
    fn adopt(&self, fd: c_int) -> Answer<Fd> {
        let mut status = libc::stat::zeroed();
        // SAFETY: the status is a local, and the rest are plain numbers.
        unsafe {
            if fd <= 2 || libc::fstat(fd, &mut status) != 0 {
                return Err(Stop::Passes);
            }
            let how = opening(libc::fcntl(fd, libc::F_GETFL));
            match status.st_mode & libc::S_IFMT {
                libc::S_IFSOCK => self.refuse(REAL_SOCKET),
                // Those of /proc and /sys, which a run opens for real, take no space.
                libc::S_IFREG | libc::S_IFDIR if how.writes || status.st_blocks > 0 => {
                    let adopt = FileCall::Adopt(Fd(fd), how, crate::platform::disk::offset_of(fd));
                    Ok(Fd(self.file(adopt)? as c_int))
                }
                _ => Err(Stop::Passes),
            }
        }
    }

    /// Makes a call that opens two descriptors, and stores them at `out`.
    pub(super) fn put_pair(&self, call: Call<'_>, flags: c_long, out: c_long) -> Answer {
        if let Reply::Pair(near, far) = self.ask(call)? {
            self.opened(near.0.into(), flags)?;
            self.opened(far.0.into(), flags)?;
            self.put(out, [near.0, far.0])?;
        }
        Ok(0)
    }

    fn duplicate(&self, fd: c_long, lowest: c_long, flags: c_int) -> Answer {
        let copy = match self.ask(Call::Duplicate(Fd(fd as c_int), lowest as c_int)) {
            Err(Stop::Fails(Errno::NotSupported)) => return Err(Stop::Passes),
            reply => reply?.number(),
        };
        self.opened(copy, flags.into())
    }

    pub(super) fn replace(&self, from: c_long, to: c_long, flags: c_long) -> Answer {
        match (self.simulated(from), self.simulated(to)) {
            (Some(from), Some(to)) if from == to => Err(Errno::Invalid.into()),
            (Some(from), Some(to)) => self.opened(self.number(Call::Replace(from, to))?, flags),
            _ => self.refuse("dup2, on a real descriptor such as stdout"),
        }
    }

    fn control(&self, fd: c_long, command: c_int, argument: c_long) -> Answer {
        let own = || self.simulated(fd).ok_or(Stop::Passes);
        match command {
            libc::F_DUPFD => self.duplicate(fd, argument, 0),
            libc::F_DUPFD_CLOEXEC => self.duplicate(fd, argument, libc::O_CLOEXEC),
            libc::F_GETFD if Fd(fd as c_int) == Fd::INERT => Ok(libc::FD_CLOEXEC.into()),
            libc::F_GETFD => match self.number(Call::CloseOnExec(own()?, None)) {
                // A debug build of std aborts if this fails before a close, even one after the run.
                Err(Stop::Fails(Errno::NetworkDown)) => Ok(libc::FD_CLOEXEC.into()),
                answer => answer,
            },
            libc::F_SETFD => {
                let closes = argument as c_int & libc::FD_CLOEXEC != 0;
                self.ask(Call::CloseOnExec(own()?, Some(closes))).map(|_| 0)
            }
            libc::F_GETFL => self.number(Call::Flags(own()?)),
            libc::F_SETFL => {
                let how = opening(argument as c_int);
                if how.appends != opening(self.number(Call::Flags(own()?))? as c_int).appends {
                    self.file(FileCall::SetAppend(own()?, how.appends))?;
                }
                self.number(Call::SetNonblocking(own()?, how.nonblocking))
            }
            libc::F_GETPIPE_SZ => self.number(Call::PipeSize(own()?, None)),
            libc::F_SETPIPE_SZ => {
                self.number(Call::PipeSize(own()?, Some(argument as u32 as usize)))
            }
            libc::F_GETLK
            | libc::F_SETLK
            | libc::F_SETLKW
            | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW => {
                record_lock(self, self.descriptor(fd)?, command, argument)
            }
            _ => own().and(Err(Errno::Invalid.into())),
        }
    }

    fn control_device(&self, fd: Fd, request: u64, at: c_long) -> Answer {
        match request {
            libc::FIONBIO => self.number(Call::SetNonblocking(fd, self.get::<c_int>(at)? != 0)),
            libc::FIONREAD => self
                .put(at, self.number(Call::Unread(fd))? as c_int)
                .map(|()| 0),
            libc::FIOCLEX | libc::FIONCLEX => self
                .ask(Call::CloseOnExec(fd, Some(request == libc::FIOCLEX)))
                .map(|_| 0),
            _ => self
                .ask(Call::Flags(fd))
                .and(Err(Errno::NotATerminal.into())),
        }
    }
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, ..]: Arguments) -> Answer {
    match number {
        libc::SYS_close => match caller.simulated(a) {
            Some(Fd::INERT) => Ok(0),
            Some(fd) => caller.number(Call::Close(fd)),
            // Its stand-in goes too, if it has one.
            None => caller
                .ask(Call::Close(Fd(a as c_int)))
                .and(Err(Stop::Passes)),
        },
        libc::SYS_close_range if caller.child.is_some() => caller.number(Call::CloseRange {
            range: [a, b].map(|fd| Fd((fd as u32).min(i32::MAX as u32) as i32)),
            at_exec: c as u32 & libc::CLOSE_RANGE_CLOEXEC != 0,
        }),
        libc::SYS_fcntl => caller.control(a, b as c_int, c),
        libc::SYS_ioctl => caller.control_device(
            caller.simulated(a).ok_or(Stop::Passes)?,
            (b as u32).into(),
            c,
        ),
        libc::SYS_dup => caller.duplicate(a, 0, 0),
        libc::SYS_dup3 => caller.replace(a, b, c),
        libc::SYS_pipe2 if b as c_int & libc::O_DIRECT != 0 => caller.refuse("a pipe of packets"),
        libc::SYS_pipe2 if b as c_int & !(libc::O_CLOEXEC | libc::O_NONBLOCK) != 0 => {
            Err(Errno::Invalid.into())
        }
        libc::SYS_pipe2 => {
            let nonblocking = b as c_int & libc::O_NONBLOCK != 0;
            caller.put_pair(Call::Pipe { nonblocking }, b, a)
        }
        _ => Err(Stop::IsUnknown),
    }
}
