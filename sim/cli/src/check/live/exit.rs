//! Stopping a server, and judging how it exits.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, fs};

use lastorders_sim_mcp::rules::{Ruling, Verdict};
use rustix::process::Signal;
use serde_json::Value;

use super::attempt::{Attempt, Doubt, Seen};
use super::process::Process;
use super::server::Server;
use crate::check::error::Error;
use crate::check::options::Options;
use crate::check::text::{ending, excerpt, seconds};

/// What the TypeScript and Python clients allow between EOF and SIGTERM.
const PROMPT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Eof,
    Sigterm,
    Sigint,
    /// Close stdout, and then ask this method.
    BrokenPipe(&'static str),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eof => "EOF",
            Self::Sigterm => "SIGTERM",
            Self::Sigint => "SIGINT",
            Self::BrokenPipe(_) => "its stdout closed",
        })
    }
}

impl Stop {
    fn signal(self) -> Option<Signal> {
        match self {
            Self::Sigterm => Some(Signal::TERM),
            Self::Sigint => Some(Signal::INT),
            Self::Eof | Self::BrokenPipe(_) => None,
        }
    }

    /// Whether this stop accounts for `status`.
    fn explains(self, status: ExitStatus) -> bool {
        let caused = self
            .signal()
            .or(matches!(self, Self::BrokenPipe(_)).then_some(Signal::PIPE))
            .map(Signal::as_raw);
        // Shells, the JVM and many handlers report death by a signal as 128 and its number.
        status.success()
            || caused.is_some_and(|signal| {
                status.signal() == Some(signal) || status.code() == Some(128 + signal)
            })
    }

    /// Stops the server and waits for it. It has `work_left` on top of the exit timeout.
    pub(super) async fn apply(
        self,
        server: &Server<'_>,
        attempt: &Attempt<'_>,
        work_left: Duration,
    ) -> Result<Exit, Error> {
        let wrappers = server.wrappers();
        let send = |processes: &[Process]| {
            self.signal().map(|signal| {
                processes
                    .iter()
                    .filter(|process| process.signal(signal))
                    .count()
            })
        };
        match self {
            Self::Eof => server.peer.close_input(),
            Self::Sigterm | Self::Sigint => {
                if send(&server.serving) == Some(0) && !server.has_exited() {
                    return Err(std::io::Error::other(format!(
                        "{self} could not be sent; the server may be running as another user"
                    ))
                    .into());
                }
            }
            Self::BrokenPipe(method) => {
                server.peer.close_output().await;
                server.peer.send(server.peer.request(method, Value::Null));
            }
        }
        let mut stopwatch = server.family.stopwatch();
        let limit = work_left + server.bench.options.exit_timeout;
        let mut wrappers = Some(wrappers);
        let mut exited = false;
        while !exited && stopwatch.own() < limit {
            let lingered = server.serving.iter().all(|process| !process.is_alive());
            exited = stopwatch
                .until(limit.min(stopwatch.own() + PROMPT / 2), server.exited())
                .await
                .is_some();
            server.ensure_sane()?;
            if !exited && stopwatch.own() >= work_left + PROMPT {
                attempt.suspect_hang();
            }
            // A supervisor outlasts its server, and a client's signal would have gone to it.
            if let Some(wrappers) =
                wrappers.take_if(|_| lingered && !exited && stopwatch.own() >= PROMPT)
            {
                send(&wrappers);
            }
        }
        let (took, own) = (stopwatch.wall(), stopwatch.own());
        if exited {
            server.drain().await;
        }
        Ok(Exit {
            stop: self,
            status: server.status().filter(|_| exited),
            took,
            own,
            work_left,
        })
    }
}

pub(super) struct Exit {
    stop: Stop,
    /// `None` if it is still running.
    pub(super) status: Option<ExitStatus>,
    took: Duration,
    /// How much of the server's own time it took.
    pub(super) own: Duration,
    work_left: Duration,
}

impl Exit {
    pub(super) fn judge(&self, server: &Server) -> Seen {
        let when = format!("{} after {}", seconds(self.took), self.stop);
        let Some(status) = self.status else {
            let alive = list(&server.family.members());
            return Seen::doubting(
                Doubt::Hang,
                Verdict::Fail.because(format!("it was still running {when}, as {alive}")),
            );
        };
        if !self.stop.explains(status) {
            return crash(server, status, &when);
        }
        let slow = self.stop == Stop::Eof && self.own > self.work_left + PROMPT;
        let remark = if slow {
            ", though some clients wait only 2 s"
        } else {
            ""
        };
        Verdict::Pass
            .because(format!("it {} {when}{remark}", ending(status)))
            .into()
    }
}

pub(super) fn crash(server: &Server, status: ExitStatus, when: &str) -> Seen {
    let log = server.family.log();
    // The last line of a stack trace seldom names the error.
    let telling = log.iter().rev().find(|line| {
        ["Error:", "error:", "Exception", "panic"]
            .iter()
            .any(|word| line.contains(word))
    });
    let words = telling
        .or(log.last())
        .map(|line| format!(", saying \"{}\"", excerpt(line)))
        .unwrap_or_default();
    Seen::doubting(
        Doubt::Crash,
        Verdict::Fail.because(format!("it crashed: it {} {when}{words}", ending(status))),
    )
}

/// The ruling on a server that has exited though nothing told it to.
pub(super) async fn unbidden(server: &Server<'_>, when: &str) -> Result<Option<Seen>, Error> {
    // A closed stream is seen a little before the exit that closed it.
    let closed = server.peer.ledger().entries().iter().any(|entry| {
        !entry.delivered
            || (entry.id.is_some()
                && entry.ended.is_some()
                && entry.status.is_none()
                && entry.withdrawn.is_none())
    });
    if closed {
        server.pause(PROMPT / 2).await?;
    }
    Ok(server
        .status()
        .filter(|_| server.has_exited())
        .map(|status| match status.success() {
            true => Verdict::Warn.because(format!("it exited {when}")).into(),
            false => crash(server, status, when),
        }))
}

/// Names a few processes.
pub(super) fn list(processes: &[Process]) -> String {
    const SHOWN: usize = 3;
    let mut names: Vec<_> = processes
        .iter()
        .take(SHOWN)
        .map(|process| {
            format!(
                "process {} ({})",
                process.pid,
                excerpt(&process.command_line())
            )
        })
        .collect();
    if processes.len() > SHOWN {
        names.push(format!("{} more", processes.len() - SHOWN));
    }
    names.join(", ")
}

/// The file of `--cleanup-file`, as it was before a stop. It is the user's, so it is never removed or written.
pub(super) struct CleanupFile<'a> {
    path: &'a Path,
    before: Option<[i64; 3]>,
}

impl<'a> CleanupFile<'a> {
    pub(super) fn validate(options: &Options) -> Result<(), Error> {
        match &options.cleanup_file {
            Some(path) if path.is_dir() => Err(Error::CleanupFile {
                path: path.clone(),
                cause: "it is a folder",
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn watch(path: &'a Path) -> Self {
        Self {
            path,
            before: Self::stamp(path),
        }
    }

    fn stamp(path: &Path) -> Option<[i64; 3]> {
        fs::metadata(path)
            .ok()
            .map(|file| [file.ctime(), file.ctime_nsec(), file.size().cast_signed()])
    }

    pub(super) fn judge(&self) -> Ruling {
        match Self::stamp(self.path) {
            now @ Some(_) if now != self.before => Verdict::Pass.because("its cleanup ran"),
            _ => Verdict::Warn.because(format!("no cleanup: {:?} was not written", self.path)),
        }
    }
}
