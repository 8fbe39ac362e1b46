//! Finds a server's era from evidence alone, without I/O or a clock.
//!
//! A client that takes silence for "legacy" downgrades a modern server whenever the machine is slow. [`Probe`] never does:
//!
//! 1. It asks `server/discover`. At a soft deadline it also asks a `ping` with the modern `_meta`, and leaves the first open.
//! 2. A discover result or a modern error means modern. Another discover error, or a legacy ping result, means legacy.
//! 3. A ping error decides nothing. The hard deadline, and any sign of trouble, give [`Undetermined`].
//! 4. Time in which the client itself was frozen is not counted.
//!
//! Drive it in a loop: send what [`Probe::poll_question`] gives, hand over every reply that has arrived, and only then call
//! [`Probe::handle_timeout`], until there is a [`Probe::verdict`].
//!
//! ```
//! use lastorders_mcp::probe::{Probe, ProbeOptions, Question, Verdict};
//!
//! let mut probe = Probe::new(ProbeOptions::default());
//! assert_eq!(probe.poll_question(), Some(Question::Discover));
//! probe.handle_timeout(probe.poll_timeout());
//! assert_eq!(probe.poll_question(), Some(Question::Ping));
//! probe.handle_reply(Question::Ping, &Ok(serde_json::json!({})));
//! assert_eq!(probe.verdict(), Some(Ok(Verdict::Legacy)));
//! ```

use std::time::Duration;

use serde_json::Value;

use crate::wire::{Era, Id, Identity, Message, RpcError, code};

/// The longest single wait, and so the most that one freeze can be charged.
const TICK: Duration = Duration::from_secs(1);

/// The probe's deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeOptions {
    /// When to send the ping. Default: 1 s.
    pub soft_deadline: Duration,
    /// When to give up. Default: 60 s.
    pub hard_deadline: Duration,
    /// Whether total silence up to the hard deadline gives [`Verdict::AssumedLegacy`]. Default: no.
    pub assume_legacy: bool,
}

impl Default for ProbeOptions {
    fn default() -> Self {
        Self {
            soft_deadline: Duration::from_secs(1),
            hard_deadline: Duration::from_secs(60),
            assume_legacy: false,
        }
    }
}

/// A request that the probe wants sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// `server/discover`.
    Discover,
    /// `ping`, with the modern `_meta`.
    Ping,
}

impl Question {
    /// The request itself.
    pub fn to_message(self, identity: &Identity, id: impl Into<Id>) -> Message {
        match self {
            Self::Discover => identity.discover(id),
            Self::Ping => identity.request(Era::Modern, id, "ping", Value::Null),
        }
    }
}

/// What the server is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It answered as only a modern server does.
    Modern,
    /// It answered as only a legacy server does.
    Legacy,
    /// It said nothing, and [`ProbeOptions::assume_legacy`] was set. A slow modern server looks the same.
    AssumedLegacy,
}

impl Verdict {
    /// The era to speak.
    pub fn era(self) -> Era {
        match self {
            Self::Modern => Era::Modern,
            Self::Legacy | Self::AssumedLegacy => Era::Legacy,
        }
    }
}

/// Why there is no verdict. None of these says anything about the server's era.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Undetermined {
    /// The hard deadline passed.
    #[error("server/discover had no answer in {0:?}")]
    TimedOut(Duration),
    /// The server is failing, busy or stopping.
    #[error("server/discover failed: {0}")]
    Trouble(RpcError),
    /// The HTTP status speaks of load, failure, access or a move.
    #[error("server/discover got HTTP status {0}")]
    Status(u16),
    /// The connection failed or ended.
    #[error("server/discover had no answer: {0}")]
    Closed(String),
}

/// The probe's state. Times are measured from its start. The first verdict stands.
#[derive(Clone, Debug)]
pub struct Probe {
    options: ProbeOptions,
    asked: Option<Question>,
    last_tick: Duration,
    awake: Duration,
    ping_answered: bool,
    verdict: Option<Result<Verdict, Undetermined>>,
}

impl Probe {
    /// A probe at time zero.
    pub fn new(options: ProbeOptions) -> Self {
        Self {
            options,
            asked: None,
            last_tick: Duration::ZERO,
            awake: Duration::ZERO,
            ping_answered: false,
            verdict: None,
        }
    }

    /// The request to send now, if any. Each is given once.
    pub fn poll_question(&mut self) -> Option<Question> {
        let question = match self.asked {
            _ if self.verdict.is_some() => return None,
            None => Question::Discover,
            Some(Question::Discover) if self.awake >= self.options.soft_deadline => Question::Ping,
            Some(_) => return None,
        };
        self.asked = Some(question);
        self.asked
    }

    /// The time at which to call [`handle_timeout`](Self::handle_timeout).
    pub fn poll_timeout(&self) -> Duration {
        let ProbeOptions {
            soft_deadline,
            hard_deadline,
            ..
        } = self.options;
        let next = if self.awake < soft_deadline {
            soft_deadline.min(hard_deadline)
        } else {
            hard_deadline
        };
        self.last_tick + next.saturating_sub(self.awake).min(TICK)
    }

    /// Tells the time. However late the call, only the wait that was asked for is counted.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.awake += now.min(self.poll_timeout()).saturating_sub(self.last_tick);
        self.last_tick = self.last_tick.max(now);
        if self.awake < self.options.hard_deadline {
            return;
        }
        if self.options.assume_legacy && !self.ping_answered {
            self.decide(Ok(Verdict::AssumedLegacy));
        } else {
            self.decide(Err(Undetermined::TimedOut(self.options.hard_deadline)));
        }
    }

    /// Takes a JSON-RPC reply: from stdio, or from an HTTP response with a 2xx status.
    pub fn handle_reply(&mut self, question: Question, outcome: &Result<Value, RpcError>) {
        self.handle_outcome(question, outcome.as_ref());
    }

    pub(crate) fn handle_outcome(
        &mut self,
        question: Question,
        outcome: Result<&Value, &RpcError>,
    ) {
        let has = |key| outcome.is_ok_and(|result| result.get(key).is_some());
        match (question, outcome) {
            (Question::Ping, Ok(_)) if !has("resultType") => self.decide(Ok(Verdict::Legacy)),
            (Question::Ping, _) => self.ping_answered = true,
            (Question::Discover, Ok(_)) if has("supportedVersions") || has("resultType") => {
                self.decide(Ok(Verdict::Modern))
            }
            (Question::Discover, Err(error)) if error.is_modern() => {
                self.decide(Ok(Verdict::Modern))
            }
            (Question::Discover, Err(error)) if is_trouble(error) => {
                self.decide(Err(Undetermined::Trouble(error.clone())))
            }
            // This includes the empty result that some legacy servers give to any method.
            (Question::Discover, _) => self.decide(Ok(Verdict::Legacy)),
        }
    }

    /// Takes an HTTP response whose status is not 2xx, with the JSON-RPC error in its body if there was one.
    pub fn handle_refusal(&mut self, question: Question, status: u16, error: Option<&RpcError>) {
        let about_the_request =
            (400..500).contains(&status) && !matches!(status, 401 | 403 | 407 | 408 | 425 | 429);
        match (question, error) {
            (Question::Ping, _) => self.ping_answered = true,
            _ if !about_the_request => self.decide(Err(Undetermined::Status(status))),
            (_, Some(error)) => self.handle_outcome(question, Err(error)),
            (_, None) => self.decide(Ok(Verdict::Legacy)),
        }
    }

    /// Takes the end of the connection on which `server/discover` would have been answered.
    pub fn handle_closed(&mut self, cause: impl Into<String>) {
        self.decide(Err(Undetermined::Closed(cause.into())));
    }

    /// The outcome, once there is one.
    pub fn verdict(&self) -> Option<Result<Verdict, Undetermined>> {
        self.verdict.clone()
    }

    fn decide(&mut self, verdict: Result<Verdict, Undetermined>) {
        self.verdict.get_or_insert(verdict);
    }
}

fn is_trouble(error: &RpcError) -> bool {
    matches!(
        error.code,
        code::INTERNAL_ERROR | code::STOPPING | code::BUSY | code::CUT_OFF
    )
}
