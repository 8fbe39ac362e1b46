//! The verdict rules. A broken MUST fails. A broken SHOULD, or harm on which the specification is silent, warns.
//!
//! Each rule judges the record as it stands, so the caller first waits for as long as it thinks fair.

use std::fmt;
use std::time::Duration;

use lastorders_mcp::wire::{Era, code};

use crate::ledger::{Entry, Fate, Fault, Ledger};

/// Ordered from best to worst, so the worst of several is their `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    /// The question could not be put.
    Skip,
    /// The server did right.
    Pass,
    /// It broke a SHOULD, or did harm on which the specification is silent.
    Warn,
    /// It broke a MUST, crashed or hung.
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skip => "skip",
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Fail => "fail",
        })
    }
}

impl Verdict {
    /// This verdict, with what was seen.
    pub fn because(self, evidence: impl Into<String>) -> Ruling {
        Ruling {
            verdict: self,
            evidence: evidence.into(),
        }
    }
}

/// A verdict and its evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling {
    /// How bad it is.
    pub verdict: Verdict,
    /// What was seen. Any words of the server's are quoted and escaped.
    pub evidence: String,
}

impl Ruling {
    /// The worse verdict, with the evidence of both.
    #[must_use]
    pub fn and(self, other: impl Into<Option<Self>>) -> Self {
        match other.into() {
            Some(other) => self
                .verdict
                .max(other.verdict)
                .because(format!("{}; {}", self.evidence, other.evidence)),
            None => self,
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.verdict, self.evidence)
    }
}

/// A request that was in flight at a stop is due a reply. An error counts, and an HTTP status alone does not.
pub fn reply(request: &Entry) -> Ruling {
    let verdict = match request.fate() {
        Fate::Answered => Verdict::Pass,
        Fate::Undelivered | Fate::Withdrawn => Verdict::Skip,
        Fate::Pending | Fate::Refused(_) | Fate::Lost => Verdict::Warn,
    };
    verdict.because(format!("{} got {request}", request.method))
}

/// No request may have two replies, and no message may be torn. `None` means that neither happened.
pub fn whole_replies(ledger: &Ledger) -> Option<Ruling> {
    let fault = ledger
        .faults()
        .iter()
        .find(|fault| matches!(fault, Fault::Duplicate(_) | Fault::Torn(_)))?;
    Some(Verdict::Fail.because(fault.to_string()))
}

/// Nothing may be sent for a request after its cancellation: a MUST in the modern era, and a SHOULD before.
///
/// What arrives within `crossing` of the cancellation may have been on its way already. A reply that does so proves nothing.
pub fn cancellation(request: &Entry, era: Era, crossing: Duration) -> Ruling {
    let Some(cancelled) = request.withdrawn else {
        return Verdict::Skip.because("the request was never cancelled");
    };
    let reply = request
        .reply
        .as_ref()
        .map(|(_, at)| (request.to_string(), *at));
    let notification = request
        .notified
        .as_ref()
        .map(|(method, at)| (method.escape_debug().to_string(), *at));
    match reply
        .into_iter()
        .chain(notification)
        .find(|(_, at)| *at > cancelled + crossing)
    {
        Some((what, at)) => {
            let verdict = if era == Era::Modern {
                Verdict::Fail
            } else {
                Verdict::Warn
            };
            verdict.because(format!(
                "it sent {what} {} ms after the cancellation",
                (at - cancelled).as_millis()
            ))
        }
        None if request.reply.is_some() => {
            Verdict::Skip.because("the reply may have crossed the cancellation")
        }
        None => Verdict::Pass.because("it sent nothing for the request after its cancellation"),
    }
}

/// A DELETE of a live session succeeds, or is refused with 405. Only a pass means that the session has ended.
pub fn deletion(delete: &Entry) -> Ruling {
    match delete.status {
        _ if delete.is_accepted() => Verdict::Pass.because(format!("DELETE got {delete}")),
        Some(405) => Verdict::Skip
            .because("DELETE got status 405: the server does not let clients end sessions"),
        _ if delete.is_throttled() => throttled("DELETE", delete),
        None if delete.ended.is_none() => Verdict::Fail.because("DELETE was never answered"),
        _ => Verdict::Warn.because(format!(
            "DELETE of a live session got {delete}, where success or 405 is due"
        )),
    }
}

/// Whatever is sent for a session after its DELETE has succeeded must get 404.
pub fn after_deletion(request: &Entry) -> Ruling {
    match request.status {
        Some(404) => Verdict::Pass.because(format!("a later {} got 404", request.method)),
        _ if request.is_throttled() => throttled(&format!("a later {}", request.method), request),
        _ => Verdict::Fail.because(format!(
            "a later {} got {request}, where 404 is due",
            request.method
        )),
    }
}

/// A request that races its session's DELETE is due either a reply or 404.
pub fn racing_deletion(request: &Entry) -> Ruling {
    let verdict = match (request.status, request.fate()) {
        (Some(404), _) => Verdict::Pass,
        _ if request.is_throttled() => {
            return throttled(&format!("a racing {}", request.method), request);
        }
        (_, Fate::Pending) => {
            return Verdict::Fail
                .because(format!("a racing {} hung, with {request}", request.method));
        }
        (Some(_), _) if !request.is_accepted() => Verdict::Fail,
        (_, Fate::Answered) => Verdict::Pass,
        (_, Fate::Undelivered | Fate::Withdrawn) => Verdict::Skip,
        _ => Verdict::Warn,
    };
    let due = if verdict > Verdict::Pass {
        ", where a reply or 404 is due"
    } else {
        ""
    };
    verdict.because(format!("a racing {} got {request}{due}", request.method))
}

/// A client that gave up on `server/discover` sends `initialize`. It must be served, or told which versions to use instead.
pub fn late_fallback(initialize: &Entry, speaks_legacy: bool) -> Ruling {
    let (verdict, remark) = match initialize.outcome() {
        Some(Ok(_)) => return Verdict::Pass.because("a late fallback to initialize works"),
        Some(Err(error)) if error.code == code::UNSUPPORTED_VERSION => {
            (Verdict::Pass, ", which tells a client to probe again")
        }
        _ if initialize.is_throttled() => {
            return throttled("a late fallback to initialize", initialize);
        }
        _ if speaks_legacy => (Verdict::Warn, ", though a fresh server accepts it"),
        _ if matches!(initialize.fate(), Fate::Answered | Fate::Refused(_)) => {
            (Verdict::Pass, ", as the server is modern only")
        }
        _ => (Verdict::Warn, ""),
    };
    verdict.because(format!(
        "a late fallback to initialize got {initialize}{remark}"
    ))
}

fn throttled(what: &str, request: &Entry) -> Ruling {
    Verdict::Skip.because(format!(
        "{what} got {request}, which asks a client to try later"
    ))
}
