//! The subreaper: a copy of this program that stands between the checker and one trial's command.
//!
//! It inherits every process that the command leaves, so the trial is exactly its descendants. Its stdin is a socket
//! to the checker, and when that closes it ends them all. That holds even if the checker is killed.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use rustix::process::{self, Signal, WaitOptions};

use super::inspect::Process;

/// Time to remove a lock file, which would otherwise break the next trial.
const TERM_TO_KILL: Duration = Duration::from_secs(1);
/// A process that outlasts this is another user's, or stuck in the kernel.
const GIVE_UP: Duration = Duration::from_secs(20);

/// What the subreaper tells the checker, one to a line.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    Started {
        pid: i32,
    },
    NotStarted {
        errno: i32,
    },
    Reaped {
        pid: i32,
        status: i32,
    },
    /// No descendant is left.
    Empty,
}

impl Event {
    fn send(&self, mut control: &UnixStream) {
        let line = match self {
            Self::Started { pid } => format!("started {pid}\n"),
            Self::NotStarted { errno } => format!("not-started {errno}\n"),
            Self::Reaped { pid, status } => format!("reaped {pid} {status}\n"),
            Self::Empty => "empty\n".to_owned(),
        };
        // If the checker has gone, ending the processes is all that matters.
        let _ = control.write_all(line.as_bytes());
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
        Some(match line.split(' ').collect::<Vec<_>>()[..] {
            ["started", pid] => Self::Started {
                pid: pid.parse().ok()?,
            },
            ["not-started", errno] => Self::NotStarted {
                errno: errno.parse().ok()?,
            },
            ["reaped", pid, status] => Self::Reaped {
                pid: pid.parse().ok()?,
                status: status.parse().ok()?,
            },
            ["empty"] => Self::Empty,
            _ => return None,
        })
    }
}

/// Hands over the command's stdin, stdout and stderr. Neither side keeps a copy, which would hide an EOF.
pub(super) fn send_stdio(control: &UnixStream, stdio: [OwnedFd; 3]) -> io::Result<()> {
    let fds = stdio.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&fds));
    net::sendmsg(
        control,
        &[IoSlice::new(b"\n")],
        &mut rights,
        net::SendFlags::empty(),
    )?;
    Ok(())
}

fn receive_stdio(control: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        control,
        &mut [IoSliceMut::new(&mut [0])],
        &mut rights,
        net::RecvFlags::CMSG_CLOEXEC,
    )?;
    let fds: Vec<_> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    fds.try_into()
        .map_err(|_| io::Error::other("the checker sent no pipes"))
}

/// The subreaper's whole life.
pub(crate) fn run(command: &[OsString]) -> io::Result<()> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let [stdin, stdout, stderr] = receive_stdio(&control)?;
    let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let this = Process::find(process::getpid().as_raw_pid())
        .ok_or_else(|| io::Error::other("cannot read /proc"))?;
    // Out of the terminal's reach, so that Ctrl-C stops only the checker.
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;

    // Ignored signals are already reset: the checker handles the ones that it sends, and a handler does not survive `exec`.
    SigSet::empty().thread_set_mask()?;
    let spawned = Command::new(program)
        .args(args)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0)
        .spawn();
    SigSet::all().thread_set_mask()?;
    match spawned {
        Ok(child) => Event::Started {
            pid: process::Pid::from_child(&child).as_raw_pid(),
        }
        .send(&control),
        Err(error) => {
            Event::NotStarted {
                errno: error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()),
            }
            .send(&control);
            return Ok(());
        }
    }

    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        end_descendants(this);
    });
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) => Event::Reaped {
                pid: pid.as_raw_pid(),
                status: status.as_raw(),
            }
            .send(&control),
            Ok(None) | Err(Errno::INTR) => {}
            Err(_) => break,
        }
    }
    Event::Empty.send(&control);
    Ok(())
}

/// Runs until the main thread has reaped the last descendant, and exits.
fn end_descendants(subreaper: Process) -> ! {
    let began = Instant::now();
    for process in subreaper.descendants() {
        process.signal(Signal::TERM);
    }
    thread::sleep(TERM_TO_KILL);
    loop {
        let left = subreaper.descendants();
        for process in &left {
            process.signal(Signal::KILL);
        }
        thread::sleep(Duration::from_millis(10));
        if began.elapsed() > GIVE_UP {
            let pids: Vec<_> = left.iter().map(|process| process.pid).collect();
            let _ = writeln!(
                io::stderr(),
                "warning: processes {pids:?}, started by the server, cannot be killed"
            );
            std::process::exit(1);
        }
    }
}
