//! What `/proc` says about a process and its descendants. Any of them may vanish between two reads.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// One process. Its start time tells it from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    started: u64,
}

struct Stat {
    state: char,
    parent: i32,
    cpu_ticks: u64,
    threads: u64,
    started: u64,
    wait_status: Option<u64>,
}

impl Stat {
    fn read(folder: &Path) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(
            &fs::read(folder.join("stat")).ok()?,
        ))
    }

    fn parse(line: &str) -> Option<Self> {
        // The name, in brackets, may itself hold spaces and brackets.
        let fields: Vec<_> = line.rsplit_once(')')?.1.split_whitespace().collect();
        // Fields are numbered as in proc(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: number(4)?.try_into().ok()?,
            cpu_ticks: (14..=17).filter_map(number).sum(),
            threads: number(20)?,
            started: number(22)?,
            wait_status: number(52),
        })
    }
}

fn folder(pid: i32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

impl Process {
    pub(crate) fn find(pid: i32) -> Option<Self> {
        Stat::read(&folder(pid)).map(|stat| Self {
            pid,
            started: stat.started,
        })
    }

    fn stat(self) -> Option<Stat> {
        Stat::read(&folder(self.pid)).filter(|stat| stat.started == self.started)
    }

    /// A zombie is dead, unless only its first thread has ended.
    pub(crate) fn is_alive(self) -> bool {
        self.stat()
            .is_some_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.threads > 1)
    }

    pub(crate) fn is_stopped(self) -> bool {
        self.stat().is_some_and(|stat| stat.state == 'T')
    }

    /// How it ended, until its parent reaps it. Success is left out, as a kernel that withholds the status shows that too.
    pub(crate) fn failure(self) -> Option<ExitStatus> {
        let status = self.stat().filter(|stat| stat.state == 'Z')?.wait_status?;
        Some(ExitStatus::from_raw(status.try_into().ok()?)).filter(|status| !status.success())
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Self::find(self.stat()?.parent)
    }

    fn children(self) -> Vec<Self> {
        let pids: Vec<i32> = if Path::new("/proc/thread-self/children").exists() {
            let lists = entries(folder(self.pid).join("task"))
                .filter_map(|task| fs::read_to_string(task.join("children")).ok());
            lists
                .collect::<Vec<_>>()
                .join(" ")
                .split_whitespace()
                .filter_map(|pid| pid.parse().ok())
                .collect()
        } else {
            entries("/proc".into())
                .filter_map(|path| path.file_name()?.to_str()?.parse().ok())
                .collect()
        };
        let child = |pid| {
            let stat = Stat::read(&folder(pid)).filter(|stat| stat.parent == self.pid)?;
            Some(Self {
                pid,
                started: stat.started,
            })
        };
        let children = pids.into_iter().filter_map(child).collect();
        // Had the id been reused meanwhile, these would be a stranger's children.
        if self.stat().is_some() {
            children
        } else {
            Vec::new()
        }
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
        entries(folder(self.pid).join("task"))
            .any(|task| Stat::read(&task).is_some_and(|stat| stat.state == 'R'))
    }

    /// Processor time used, with that of the children that it has reaped.
    pub(crate) fn cpu_time(self) -> Duration {
        let ticks = self.stat().map_or(0, |stat| stat.cpu_ticks);
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
    }

    /// Bytes read so far, if the kernel counts them.
    pub(crate) fn bytes_read(self) -> Option<u64> {
        let counters = fs::read_to_string(folder(self.pid).join("io")).ok()?;
        counters
            .lines()
            .find_map(|line| line.strip_prefix("rchar: "))?
            .parse()
            .ok()
    }

    /// Whether it has one of `files` open.
    pub(crate) fn holds(self, files: &[OpenFile]) -> bool {
        entries(folder(self.pid).join("fd"))
            .filter_map(|fd| fs::read_link(fd).ok())
            .any(|link| files.contains(&OpenFile(link)))
    }

    pub(crate) fn command_line(self) -> String {
        let bytes = fs::read(folder(self.pid).join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .replace('\0', " ")
            .trim()
            .to_owned()
    }
}

/// A pipe or a socket, by the name that it has in every process.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OpenFile(PathBuf);

impl OpenFile {
    pub(crate) fn of(fd: &impl std::os::fd::AsRawFd) -> std::io::Result<Self> {
        fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).map(Self)
    }

    pub(crate) fn listening_on(port: u16) -> Vec<Self> {
        const LISTEN: &str = "0A";
        let port = format!(":{port:04X}");
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|table| fs::read_to_string(table).unwrap_or_default());
        let listener = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&port) => {
                Some(Self(format!("socket:[{inode}]").into()))
            }
            _ => None,
        };
        tables
            .iter()
            .flat_map(|table| table.lines())
            .filter_map(listener)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat =
            Stat::parse("7 (a) Z (b) S 3 7 7 0 -1 4 0 0 0 0 1 2 3 4 20 0 5 0 99 0 0").unwrap();
        assert_eq!(
            (
                stat.state,
                stat.parent,
                stat.cpu_ticks,
                stat.threads,
                stat.started
            ),
            ('S', 3, 10, 5, 99)
        );
    }

    #[test]
    fn a_reused_id_is_another_process() {
        let this = Process::find(std::process::id().try_into().unwrap()).unwrap();
        let earlier = Process {
            started: this.started - 1,
            ..this
        };
        assert!(this.is_alive());
        assert!(!earlier.signal(Signal::CONT));
    }
}
