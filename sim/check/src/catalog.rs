//! The checks: what each asks, the rule behind it, and the usual fix.

use std::fmt;

use clap::ValueEnum;

use crate::basis::Basis;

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

impl Check {
    /// The strongest rule that it tests. A fault that it finds may rest on less.
    pub(crate) fn basis(self) -> Basis {
        use Check::*;
        match self {
            Cancel | Probe | Delete | DeleteRace => Basis::Must,
            EofIdle | EofAfterCall | PostDrains => Basis::Should,
            EofInFlight | EofBurst | Sigterm | Sigint | BrokenPipe | Orphans | StreamPinsExit => {
                Basis::Advice
            }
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

    /// The rule behind a verdict with this basis. Advice never cites a MUST or a SHOULD.
    pub(crate) fn rule(self, basis: Basis) -> &'static str {
        let is_advice = basis == Basis::Advice;
        match self {
            Self::EofIdle | Self::EofAfterCall if is_advice => {
                "Clients stop a server by closing its stdin, and then wait for it to clean up and exit."
            }
            Self::Cancel if is_advice => {
                "A cancellation ends one request. A server that then hangs or exits leaves the client's other requests unanswered."
            }
            Self::Probe if is_advice => {
                "A client that hears nothing from server/discover in time falls back to initialize (C# 5 s; Python and Rust 10 s; TypeScript 60 s)."
            }
            Self::PostDrains if is_advice => {
                "Supervisors send SIGTERM while calls are in flight, and expect whole replies and a clean exit."
            }
            Self::Delete | Self::DeleteRace if is_advice => {
                "The specification asks for 404 only after the session has ended. Until then a client still needs an answer to its DELETE, and a reply or 404 for each request."
            }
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
            Self::Probe => "Stdout MUST NOT carry anything but messages (both eras, stdio).",
            Self::StreamPinsExit => {
                "A client may keep a stream open for ever, so a server that waits for it never stops."
            }
            Self::PostDrains => {
                "A request's stream SHOULD NOT close before its reply (2025-06-18, Sending Messages)."
            }
            Self::Delete | Self::DeleteRace => {
                "Once a session has ended, the server MUST answer its id with 404 (2025-11-25, Session Management)."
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
                "Remove the session before answering the DELETE, and answer any unknown session id with 404 rather than 400."
            }
            Self::DeleteRace => {
                "Look the session up and admit the request in one step, answer 404 if it has closed, and never store it again afterwards."
            }
        }
    }
}
