//! Processes: the lab's own children, and a run's attempts to start or end one.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, mem, ptr};

use libc::pid_t;

use super::raw::{real_syscall, traps_calls};
use super::refuse;
use crate::host::{Death, with_host};

static EXITS_ON_BLOCKING: AtomicBool = AtomicBool::new(false);

pub(super) fn exits_on_blocking() -> bool {
    EXITS_ON_BLOCKING.load(Relaxed)
}

/// One end of a connection between two of the lab's processes.
pub struct Channel(pub(super) UnixStream);

impl Channel {
    /// Both ends of a new one.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(near, far)| (Self(near), Self(far)))
    }

    /// The end that [`Process::start`] gave this process.
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// Makes a read fail after `timeout`.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.set_read_timeout(timeout)
    }

    /// Ends it, even if some other child has inherited a copy.
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    /// Lets go of every inherited socket and pipe but these, and stdout and stderr, so that other
    /// tests still see their ports close and their pipes end. The numbers stay taken, and a
    /// socket's by a socket, so that a run which uses it is still seen to reach outside.
    pub fn close_all_but(kept: &[Self]) {
        let (Ok(null), Ok(dead), Ok(open)) = (
            fs::File::open("/dev/null"),
            std::os::unix::net::UnixDatagram::unbound(),
            fs::read_dir("/proc/self/fd"),
        ) else {
            return;
        };
        for entry in open.flatten() {
            let fd = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            let fd =
                fd.filter(|fd| ![1, 2].contains(fd) && kept.iter().all(|k| k.0.as_raw_fd() != *fd));
            let kind = fs::metadata(entry.path()).map(|file| file.file_type());
            if let (Some(fd), Ok(kind)) = (fd, kind)
                && (kind.is_socket() || kind.is_fifo())
            {
                let stand_in = if kind.is_socket() {
                    dead.as_raw_fd()
                } else {
                    null.as_raw_fd()
                };
                // SAFETY: the descriptor stays open, so whatever owns it can still close it.
                unsafe { libc::dup2(stand_in, fd) };
            }
        }
    }
}

impl Read for &Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }
}

impl Write for &Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A child of the lab's. It is killed when this is dropped, or when the thread that made it ends.
pub struct Process(pub(super) pid_t);

pub(super) fn die_with(parent: pid_t) {
    // SAFETY: these take plain numbers.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        if libc::getppid() != parent {
            exit_at_once(1);
        }
    }
}

/// Runs `child` in a copy of this process that has only the calling thread, and then ends it.
///
/// To the child, the other threads are suspended for ever: their memory stays as it was, a lock
/// that one held is never released, and a join of one fails.
pub fn fork(child: impl FnOnce()) -> io::Result<Process> {
    let parent = std::process::id() as pid_t;
    // SAFETY: the child never returns into its caller's frames. A lock that another thread held
    // stays locked there, which can hang the child, and `without_blocking` is there to find out.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // SAFETY: this is a new child.
            unsafe { super::vanished::begin_child() };
            die_with(parent);
            exit_at_once(catch_unwind(AssertUnwindSafe(child)).is_err().into())
        }
        id => Ok(Process(id)),
    }
}

/// Ends the process with none of libc's or std's clean-up, which belongs to its parent.
pub fn exit_at_once(status: i32) -> ! {
    loop {
        // SAFETY: it takes a plain number.
        unsafe { real_syscall(libc::SYS_exit_group, [status.into(), 0, 0, 0, 0, 0]) };
    }
}

impl Process {
    /// Runs `command` with `channel` as its stdin.
    pub fn start(mut command: Command, channel: Channel) -> io::Result<Self> {
        let parent = std::process::id() as pid_t;
        command.stdin(OwnedFd::from(channel.0));
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(move || {
                die_with(parent);
                Ok(())
            })
        };
        command.spawn().map(|child| Self(child.id() as pid_t))
    }

    /// Waits for it to end, and kills it after `limit`. `None` if it exited with status 0.
    pub fn wait(self, limit: Duration) -> Option<Death> {
        let mut status = 0;
        // SAFETY: the id is that of a child that has not been reaped, and the rest are locals.
        unsafe {
            let fd =
                real_syscall(libc::SYS_pidfd_open, [c_long::from(self.0), 0, 0, 0, 0, 0]) as c_int;
            if fd >= 0 {
                let _open = OwnedFd::from_raw_fd(fd);
                let mut entry = libc::pollfd {
                    fd,
                    events: libc::POLLIN,
                    revents: 0,
                };
                if libc::poll(&mut entry, 1, limit.as_millis().min(1 << 30) as c_int) == 0 {
                    libc::kill(self.0, libc::SIGKILL);
                }
            }
            libc::waitpid(self.0, &mut status, 0);
        }
        mem::forget(self);
        match libc::WIFSIGNALED(status) {
            true => Some(Death::Signal(libc::WTERMSIG(status))),
            false => (status != 0).then(|| Death::Exit(libc::WEXITSTATUS(status))),
        }
    }

    /// Runs `work` in a child of [`fork`], and ends that child if `work` or this crate would wait
    /// for a lock: no thread is left there to release it.
    pub fn without_blocking(work: impl FnOnce()) {
        EXITS_ON_BLOCKING.store(true, Relaxed);
        drop((super::futex::watches(), super::signals::kept()));
        work();
        EXITS_ON_BLOCKING.store(false, Relaxed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: the id is that of a child that has not been reaped.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, ptr::null_mut(), 0);
        }
    }
}

/// A child is hosted through the trap, which also catches the calls that start it.
fn refuse_without_a_trap() -> Option<c_int> {
    (!traps_calls()).then(|| refuse("a child process, on a system that cannot trap its calls"))?
}

mod overridden {
    use super::*;

    type Pointer = *const c_void;

    fn spawn(real: impl FnOnce() -> c_int) -> Option<c_int> {
        if refuse_without_a_trap().is_some() {
            return Some(libc::EPERM);
        }
        with_host(|host| host.is_spawning(true))?;
        let error = real();
        with_host(|host| host.is_spawning(false));
        Some(error)
    }

    overrides! {
        real;

        fn fork() -> pid_t {
            refuse_without_a_trap().or_else(|| crate::platform::children::fork(|| real()))
        }

        fn posix_spawn(id: Pointer, path: Pointer, actions: Pointer, attributes: Pointer, words: Pointer, variables: Pointer) -> c_int {
            spawn(|| real(id, path, actions, attributes, words, variables))
        }

        fn posix_spawnp(id: Pointer, path: Pointer, actions: Pointer, attributes: Pointer, words: Pointer, variables: Pointer) -> c_int {
            spawn(|| real(id, path, actions, attributes, words, variables))
        }

        fn system(_command: *const c_char) -> c_int {
            refuse_without_a_trap()
        }

        fn popen(_command: *const c_char, _mode: *const c_char) -> *mut c_void {
            refuse_without_a_trap().map(|_| ptr::null_mut())
        }

        fn abort() -> () {
            with_host(|host| host.dying(Death::Abort));
            None
        }

        fn exit(status: c_int) -> () {
            if let Some(interceptor) = crate::preloaded::interceptor() {
                interceptor.exits(status);
            }
            with_host(|host| host.dying(Death::Exit(status)));
            None
        }

        fn _exit(status: c_int) -> () {
            with_host(|host| host.dying(Death::Exit(status)));
            None
        }
    }
}
