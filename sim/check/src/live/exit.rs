//! Stopping a server, and judging how it exits.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use lastorders_sim_mcp::rules::{Ruling, Verdict};
use rustix::process::Signal;
use serde_json::Value;

use super::attempt::{Attempt, Doubt, Observation};
use super::process::Process;
use super::server::Server;
use crate::error::Error;

use crate::text::{ending, excerpt, seconds};

/// What the TypeScript and Python clients allow between EOF and SIGTERM.
const PROMPT: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(500);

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

    /// Gives the number of processes that the signal reached, if this stop is one.
    fn send(self, processes: &[Process]) -> Option<usize> {
        let signal = self.signal()?;
        Some(
            processes
                .iter()
                .filter(|process| process.signal(signal))
                .count(),
        )
    }

    async fn deliver(self, server: &Server<'_>) -> std::io::Result<()> {
        match self {
            Self::Eof => server.peer.close_input(),
            Self::Sigterm | Self::Sigint => {
                if self.send(&server.serving) == Some(0) && !server.has_exited() {
                    return Err(std::io::Error::other(format!(
                        "{self} could not be sent; the server may be running as another user"
                    )));
                }
            }
            Self::BrokenPipe(method) => {
                server.peer.close_output().await;
                server.peer.send(server.peer.request(method, Value::Null));
            }
        }
        Ok(())
    }

    /// Stops the server and waits for it. It has `work_left` on top of the exit timeout.
    pub(super) async fn apply(
        self,
        server: &Server<'_>,
        attempt: &Attempt<'_>,
        work_left: Duration,
    ) -> Result<Exit, Error> {
        let wrappers = server.wrappers();
        let held = SuspendedParents::stop(server, &wrappers).await?;
        self.deliver(server).await?;
        let mut stopwatch = server.tree.stopwatch();
        let limit = work_left + server.context.options.exit_timeout;
        let prompt = limit.min(work_left + PROMPT);
        if let Some(held) = held {
            stopwatch.until(prompt, server.stopped_serving()).await;
            held.release(server);
        }

        let mut wrappers = Some(wrappers);
        let exited = loop {
            let only_wrappers = server.serving.iter().all(|process| !process.is_alive());
            // A step even past the limit, for wrappers that have only just been released.
            let exited = stopwatch
                .until(stopwatch.own() + STEP, server.exited())
                .await
                .is_some();
            server.ensure_under_control()?;
            if exited || stopwatch.own() >= limit {
                break exited;
            }
            if stopwatch.own() >= prompt {
                attempt.suspect_hang();
                // A supervisor outlasts its server, and a client's signal would have gone to it.
                self.send(&wrappers.take_if(|_| only_wrappers).unwrap_or_default());
            }
        };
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

/// The wrappers right above the server, suspended so that its own exit status can be read before they reap it.
///
/// Theirs cannot be trusted: `go run` and many npm launchers turn a signal into status 1, and a script may hide a crash.
struct SuspendedParents(Vec<Process>);

impl SuspendedParents {
    async fn stop(server: &Server<'_>, wrappers: &[Process]) -> Result<Option<Self>, Error> {
        let parents = server.serving.iter().filter_map(|process| process.parent());
        let held = Self(
            parents
                .filter(|parent| wrappers.contains(parent) && parent.signal(Signal::STOP))
                .collect(),
        );
        if held.0.is_empty() {
            return Ok(None);
        }
        let stopped = async {
            while !held.0.iter().all(|parent| parent.is_stopped()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        server.wait_at_most(STEP, stopped).await?;
        Ok(Some(held))
    }

    fn release(self, server: &Server) {
        server
            .true_status
            .set(server.serving.iter().find_map(|process| process.failure()));
    }
}

impl Drop for SuspendedParents {
    fn drop(&mut self) {
        for parent in &self.0 {
            parent.signal(Signal::CONT);
        }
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
    /// No MUST says how a server exits, so this at most warns.
    pub(super) fn judge(&self, server: &Server) -> Observation {
        let when = format!("{} after {}", seconds(self.took), self.stop);
        let Some(status) = self.status else {
            let alive = list(&server.tree.processes());
            return Observation::doubting(
                Doubt::Hang,
                Verdict::Warn.because(format!("it was still running {when}, as {alive}")),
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

pub(super) fn crash(server: &Server, status: ExitStatus, when: &str) -> Observation {
    let log = server.tree.log();
    // The last line of a stack trace seldom names the error.
    let telling = log.iter().rev().find(|line| {
        ["Error:", "error:", "Exception", "panicked at", "panic:"]
            .iter()
            .any(|word| line.contains(word))
    });
    let words = telling
        .or(log.last())
        .map(|line| format!(", saying \"{}\"", excerpt(line)))
        .unwrap_or_default();
    Observation::doubting(
        Doubt::Crash,
        Verdict::Warn.because(format!("it crashed: it {} {when}{words}", ending(status))),
    )
}

/// A hang or a crash fails if it leaves a request unanswered.
pub(super) fn with_replies(exit: Observation, replies: Ruling) -> Observation {
    let has_lost_work = exit.ruling.verdict == Verdict::Warn && replies.verdict == Verdict::Warn;
    let loss = has_lost_work.then(|| Verdict::Fail.because("so work was lost"));
    Observation {
        ruling: replies.and(exit.ruling).and(loss),
        ..exit
    }
}

/// The ruling on a server that has exited though nothing told it to. Such a crash fails, since every request is due a reply.
pub(super) async fn unprompted(
    server: &Server<'_>,
    when: &str,
) -> Result<Option<Observation>, Error> {
    // A closed stream is seen a little before the exit that closed it.
    let closed = server.peer.ledger().entries().iter().any(|entry| {
        let is_due_an_answer = entry.id.is_some() || entry.method == "DELETE";
        !entry.delivered
            || (is_due_an_answer
                && entry.ended.is_some()
                && entry.status.is_none()
                && entry.withdrawn.is_none())
    });
    if closed {
        server.pause(STEP).await?;
    }
    Ok(server
        .status()
        .filter(|_| server.has_exited())
        .map(|status| match status.success() {
            true => Verdict::Warn.because(format!("it exited {when}")).into(),
            false => {
                let mut crash = crash(server, status, when);
                crash.ruling.verdict = Verdict::Fail;
                crash
            }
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
