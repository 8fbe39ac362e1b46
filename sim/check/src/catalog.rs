//! The checks: what each asks, the rule behind it, and the usual fix.

use std::fmt;

use clap::ValueEnum;
use lastorders_sim_mcp::rules::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Check {
    EofIdle,
    EofAfterCall,
    EofInFlight,
    EofBurst,
    Sigterm,
    Sigint,
    BrokenPipe,
    Orphans,
    Cancel,
    Probe,
    StreamPinsExit,
    PostDrains,
    Delete,
    DeleteRace,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            self.to_possible_value()
                .expect("no check is hidden")
                .get_name(),
        )
    }
}

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Must,
    Should,
    /// The specification is silent.
    Advice,
}

impl Basis {
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Must => "must",
            Self::Should => "should",
            Self::Advice => "advice",
        }
    }

    /// Why a warning or a failure is the one and not the other.
    pub(crate) fn explain(self, verdict: Verdict) -> String {
        let source = match self {
            Self::Must => return "a MUST of the specification".to_owned(),
            Self::Should => "a SHOULD of the specification",
            Self::Advice => "our own advice",
        };
        match verdict {
            Verdict::Fail => {
                format!("{source}, and it fails because a request did not get its one whole reply")
            }
            _ => format!("{source}, so it fails only with --strict"),
        }
    }
}

impl Check {
    /// A check of a MUST also looks for lesser faults, and those are what it warns of.
    pub(crate) fn basis(self, verdict: Verdict) -> Basis {
        use Check::*;
        match (self, verdict) {
            (EofIdle | EofAfterCall | PostDrains, _) | (Cancel, Verdict::Warn) => Basis::Should,
            (Probe | Delete | DeleteRace, Verdict::Warn) => Basis::Advice,
            (Cancel | Probe | Delete | DeleteRace, _) => Basis::Must,
            (
                EofInFlight | EofBurst | Sigterm | Sigint | BrokenPipe | Orphans | StreamPinsExit,
                _,
            ) => Basis::Advice,
        }
    }

    /// Why the check cannot run with these options, if it cannot.
    pub(crate) fn skip_reason(self, http: bool, has_tool: bool) -> Option<&'static str> {
        use Check::*;
        match self {
            EofIdle | EofAfterCall | EofInFlight | EofBurst | BrokenPipe if http => {
                Some("applies to stdio only")
            }
            StreamPinsExit | PostDrains | Delete | DeleteRace if !http => {
                Some("applies to HTTP only: give --url")
            }
            EofAfterCall | EofInFlight | Cancel | PostDrains if !has_tool => {
                Some("needs a tool to call: name one with --call")
            }
            _ => None,
        }
    }

    /// Whether it calls the named tool, if there is one.
    pub(crate) fn calls_tool(self) -> bool {
        use Check::*;
        matches!(
            self,
            EofAfterCall | EofInFlight | EofBurst | Orphans | Cancel | PostDrains | DeleteRace
        )
    }

    pub(crate) fn rule(self) -> &'static str {
        match self {
            Self::EofIdle | Self::EofAfterCall => {
                "A server SHOULD exit promptly when stdin closes (2026-07-28, stdio > Shutdown)."
            }
            Self::EofInFlight | Self::EofBurst => {
                "The specification does not say what EOF does to a request, but a client that gets no reply cannot tell whether it ran."
            }
            Self::Sigterm => {
                "Clients and supervisors stop a server with SIGTERM, and then with SIGKILL."
            }
            Self::Sigint => {
                "Ctrl-C in the client's terminal reaches the server while stdin is still open."
            }
            Self::BrokenPipe => {
                "A closed stdout means that the client has gone, though another process may keep stdin open."
            }
            Self::Orphans => {
                "The specification is silent, but a child that survives its server keeps its ports, locks and memory, and more gather with each restart."
            }
            Self::Cancel => {
                "After notifications/cancelled, a server MUST NOT send anything for the request on stdio (2026-07-28). Before it has read the notification, and in earlier revisions, it only SHOULD stop."
            }
            Self::Probe => {
                "A client that hears nothing from server/discover in time falls back to initialize (C# 5 s; Python and Rust 10 s; TypeScript 60 s). Stdout MUST NOT carry anything but messages."
            }
            Self::StreamPinsExit => {
                "A client may keep a stream open for ever, so a server that waits for it never stops."
            }
            Self::PostDrains => {
                "A request's stream SHOULD NOT close before its reply (2025-06-18, Sending Messages)."
            }
            Self::Delete => {
                "Once a session has ended, the server MUST answer its id with 404 (2025-11-25, Session Management)."
            }
            Self::DeleteRace => {
                "A request that races the DELETE is due a reply or 404, and every later one MUST get 404 (2025-11-25, Session Management)."
            }
        }
    }

    pub(crate) fn fix(self) -> &'static str {
        match self {
            Self::EofIdle => {
                "On the end of stdin, clean up and then exit explicitly, rather than wait for the event loop to empty."
            }
            Self::EofAfterCall => {
                "Track the timers, threads and children that tools start. On the end of stdin, stop them and exit explicitly."
            }
            Self::EofInFlight | Self::EofBurst => {
                "On EOF, stop reading, finish each accepted request or answer it with an error, flush stdout, and only then exit."
            }
            Self::Sigterm | Self::Sigint => {
                "Send the signal down the same shutdown path as EOF, and do not wait for a blocked read of stdin."
            }
            Self::BrokenPipe => {
                "Catch the write error (EPIPE), and send it down the same shutdown path as EOF."
            }
            Self::Orphans => {
                "Keep a handle to every child. On EOF and on SIGTERM, end each one and wait for it."
            }
            Self::Cancel => {
                "Go on reading during a call. Mark the request as cancelled when the notification is read, and drop its progress and its reply from then on."
            }
            Self::Probe => {
                "Answer server/discover at once, if only with an error, and load slow things afterwards. Accept a later initialize. Log to stderr."
            }
            Self::StreamPinsExit => {
                "As shutdown begins, close the listener and end every GET stream and subscription, and only then wait for connections."
            }
            Self::PostDrains => {
                "Close the listener first. Let the calls in flight finish, or answer them with an error, before closing their transports."
            }
            Self::Delete => {
                "Remove the session on DELETE, and answer any unknown session id with 404 rather than 400."
            }
            Self::DeleteRace => {
                "Look the session up and admit the request in one step, answer 404 if it has closed, and never store it again afterwards."
            }
        }
    }
}
