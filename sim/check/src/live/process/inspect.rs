//! What `/proc` says about a process and its descendants. Any of them may vanish between two reads.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Stat, Task};
use rustix::process::{Pid, Signal, kill_process};

/// One process. Its start time tells it from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    started: u64,
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        read_stat(pid).as_ref().map(Self::of)
    }

    fn of(stat: &Stat) -> Self {
        Self {
            pid: stat.pid,
            started: stat.starttime,
        }
    }

    fn folder(self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.pid).ok()
    }

    fn stat(self) -> Option<Stat> {
        read_stat(self.pid).filter(|stat| stat.starttime == self.started)
    }

    fn threads(self) -> impl Iterator<Item = Task> {
        let threads = self.folder().and_then(|folder| folder.tasks().ok());
        threads.into_iter().flatten().flatten()
    }

    /// A zombie is dead, unless only its first thread has ended.
    pub(crate) fn is_alive(self) -> bool {
        self.stat()
            .is_some_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
    }

    pub(crate) fn is_stopped(self) -> bool {
        self.stat().is_some_and(|stat| stat.state == 'T')
    }

    /// How it ended, until its parent reaps it. Success is left out, as a kernel that withholds the status shows that too.
    pub(crate) fn failure(self) -> Option<ExitStatus> {
        let status = self.stat().filter(|stat| stat.state == 'Z')?.exit_code?;
        Some(ExitStatus::from_raw(status)).filter(|status| !status.success())
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Self::find(self.stat()?.ppid)
    }

    fn children(self) -> Vec<Self> {
        // Some kernels are built without the lists of children.
        let stats: Vec<Stat> = if Path::new("/proc/thread-self/children").exists() {
            let pids = self
                .threads()
                .flat_map(|thread| thread.children().unwrap_or_default());
            pids.filter_map(|pid| read_stat(pid.cast_signed()))
                .collect()
        } else {
            let all = procfs::process::all_processes()
                .into_iter()
                .flatten()
                .flatten();
            all.filter_map(|process| process.stat().ok()).collect()
        };
        // Had the id been reused meanwhile, these would be a stranger's children.
        if self.stat().is_none() {
            return Vec::new();
        }
        let children = stats.iter().filter(|stat| stat.ppid == self.pid);
        children.map(Self::of).collect()
    }

    /// Every living descendant, parents first.
    pub(crate) fn descendants(self) -> Vec<Self> {
        let mut found = self.children();
        let mut next = 0;
        while let Some(&process) = found.get(next) {
            found.extend(process.children());
            next += 1;
        }
        found.retain(|process| process.is_alive());
        found
    }

    /// Says whether the signal was sent.
    pub(crate) fn signal(self, signal: Signal) -> bool {
        self.is_alive()
            && Pid::from_raw(self.pid).is_some_and(|pid| kill_process(pid, signal).is_ok())
    }

    /// Whether a thread is running, or waiting for a core.
    pub(crate) fn wants_cpu(self) -> bool {
        self.threads()
            .any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'))
    }

    /// Processor time used, with that of the children that it has reaped.
    pub(crate) fn cpu_time(self) -> Duration {
        let ticks = self.stat().map_or(0, |stat| {
            (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime)
        });
        Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
    }

    /// Bytes read so far, if the kernel counts them.
    pub(crate) fn bytes_read(self) -> Option<u64> {
        Some(self.folder()?.io().ok()?.rchar)
    }

    /// Whether it has one of `files` open.
    pub(crate) fn holds(self, files: &[OpenFile]) -> bool {
        let open = self.folder().and_then(|folder| folder.fd().ok());
        open.into_iter()
            .flatten()
            .flatten()
            .any(|fd| match fd.target {
                FDTarget::Pipe(inode) => files.contains(&OpenFile::Pipe(inode)),
                FDTarget::Socket(inode) => files.contains(&OpenFile::Socket(inode)),
                _ => false,
            })
    }

    /// Its name stands in for arguments that are not UTF-8.
    pub(crate) fn command_line(self) -> String {
        let words = self.folder().and_then(|folder| folder.cmdline().ok());
        let line = words.map(|words| words.join(" "));
        line.or_else(|| Some(self.stat()?.comm)).unwrap_or_default()
    }
}

fn read_stat(pid: i32) -> Option<Stat> {
    procfs::process::Process::new(pid).ok()?.stat().ok()
}

/// A pipe or a socket, by its inode, which is the same in every process.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum OpenFile {
    Pipe(u64),
    Socket(u64),
}

impl OpenFile {
    pub(crate) fn of_pipe(pipe: impl AsFd) -> std::io::Result<Self> {
        Ok(Self::Pipe(rustix::fs::fstat(pipe)?.st_ino))
    }

    pub(crate) fn listening_on(port: u16) -> Vec<Self> {
        let sockets = [procfs::net::tcp(), procfs::net::tcp6()]
            .into_iter()
            .flatten()
            .flatten();
        sockets
            .filter(|socket| {
                socket.state == TcpState::Listen && socket.local_address.port() == port
            })
            .map(|socket| Self::Socket(socket.inode))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn this_process() -> Process {
        Process::find(std::process::id().cast_signed()).unwrap()
    }

    #[test]
    fn a_pipe_and_a_listener_are_held_until_they_close() {
        let pipe = std::io::pipe().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let files = [
            vec![OpenFile::of_pipe(&pipe.0).unwrap()],
            OpenFile::listening_on(listener.local_addr().unwrap().port()),
        ];
        let held = || files.each_ref().map(|files| this_process().holds(files));
        assert_eq!(held(), [true; 2]);
        drop((pipe, listener));
        assert_eq!(held(), [false; 2]);
    }

    #[test]
    fn a_reused_id_is_another_process() {
        let this = this_process();
        let earlier = Process {
            started: this.started - 1,
            ..this
        };
        assert!(this.is_alive());
        assert!(!earlier.signal(Signal::CONT));
    }
}
