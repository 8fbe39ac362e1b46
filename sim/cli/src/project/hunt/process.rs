//! The processes that a hunt starts, none of which may outlive it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::project::error::Error;
use crate::project::signals::{end_group, end_group_of, own_group};
use crate::project::text::uncoloured;

/// A second process of this command's, which ends the tests if this one is killed outright.
pub(super) struct Reaper(Child);

impl Reaper {
    pub(super) fn start() -> Result<Self, Error> {
        let start = || {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("reap").stdin(Stdio::piped());
            own_group(command.stdout(Stdio::null()).stderr(Stdio::null()));
            command.spawn()
        };
        start()
            .map(Self)
            .map_err(Error::at("run", "this command".as_ref()))
    }

    /// One short write to a pipe is never mixed with another thread's.
    fn tell(&self, sign: char, group: u32) {
        if let Some(mut pipe) = self.0.stdin.as_ref() {
            let _ = pipe.write_all(format!("{sign}{group}\n").as_bytes());
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// The reaper's own side. Its input ends when the hunt does, however that happens.
pub(in crate::project) fn reap() {
    let mut groups = BTreeSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line
            .split_at_checked(1)
            .map(|(sign, group)| (sign, group.parse()))
        {
            Some(("+", Ok(group))) => drop(groups.insert(group)),
            Some(("-", Ok(group))) => drop(groups.remove(&group)),
            _ => {}
        }
    }
    groups.into_iter().for_each(end_group_of);
}

/// Ends itself, and all that it started, when dropped.
pub(super) struct Process<'a> {
    child: Child,
    reaper: &'a Reaper,
}

impl<'a> Process<'a> {
    pub(super) fn start(
        mut command: Command,
        log: &Path,
        reaper: &'a Reaper,
    ) -> Result<Self, Error> {
        let files = File::create(log).and_then(|file| Ok((file.try_clone()?, file)));
        let (stdout, stderr) = files.map_err(Error::at("write", log))?;
        own_group(command.stdout(stdout).stderr(stderr));
        let child = command.spawn();
        let child = child.map_err(Error::at("run", command.get_program().as_ref()))?;
        reaper.tell('+', child.id());
        Ok(Self { child, reaper })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// None if `gives_up` said so first.
    pub(super) fn wait(
        mut self,
        mut gives_up: impl FnMut(Duration) -> Result<bool, Error>,
    ) -> Result<Option<ExitStatus>, Error> {
        let began = Instant::now();
        loop {
            let status = self.child.try_wait();
            let status = status.map_err(Error::at("wait for", "a test".as_ref()))?;
            if status.is_some() || gives_up(began.elapsed())? {
                return Ok(status);
            }
            // Most tests end within milliseconds.
            let pause = began.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            end_group(&mut self.child);
            let _ = self.child.wait();
        }
        self.reaper.tell('-', self.child.id());
    }
}

/// Whether a process wants the processor, and has had it for less than `limit` in all. On a busy
/// machine, such a one is only slow.
pub(super) fn is_starved(process: u32, limit: Duration) -> bool {
    /// Linux counts processor time in these.
    const TICK: Duration = Duration::from_millis(10);
    let fields = |folder: &Path| {
        let text = fs::read_to_string(folder.join("stat")).unwrap_or_default();
        let after_the_name = text.rsplit_once(')').unwrap_or_default().1;
        Vec::from_iter(after_the_name.split_whitespace().map(String::from))
    };
    let folder = Path::new("/proc").join(process.to_string());
    let times = fields(&folder).into_iter().skip(11).take(2);
    let ticks: u32 = times.flat_map(|ticks| ticks.parse::<u32>()).sum();
    let mut threads = fs::read_dir(folder.join("task"))
        .into_iter()
        .flatten()
        .flatten();
    TICK * ticks < limit
        && threads.any(|thread| {
            fields(&thread.path())
                .first()
                .is_some_and(|state| state == "R")
        })
}

/// What a process that failed has said of it, in one line.
pub(super) fn last_words(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(16 << 10)))?;
        file.read_to_end(&mut bytes)
    });
    let tail = uncoloured(&String::from_utf8_lossy(&bytes));
    let mut lines = tail.lines().filter(|line| !line.trim().is_empty());
    let after_panic = lines.clone().skip_while(|l| !l.contains(" panicked at "));
    let words = { after_panic }.nth(1).or(lines.next_back());
    words.unwrap_or("it printed nothing").trim().into()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_starved_only_while_it_runs_and_has_had_little_time() {
        let hour = Duration::from_secs(3_600);
        assert!(is_starved(std::process::id(), hour));
        assert!(!is_starved(std::process::id(), Duration::ZERO));
        let mut waits = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let began = Instant::now();
        while is_starved(waits.id(), hour) {
            assert!(began.elapsed() < hour / 10);
            std::thread::yield_now();
        }
        assert!(waits.wait().unwrap().success());
    }
}
