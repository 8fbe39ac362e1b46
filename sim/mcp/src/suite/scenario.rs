//! The seven scenarios, and the settings of their searches.

use std::fmt;
use std::time::Duration;

use lastorders::{Lab, Profile};

use super::promises::{cancellation, discovery, dispose, replies, sessions, stdio, streams};
use super::rig::{Rig, STOP_MAY_COME, TESTED};
use super::subject::{Subject, Transport};

/// Longer than any script's own waits, since a held stop comes at the horizon all the same.
const SCRIPT_TIME: Duration = Duration::from_secs(10 * 60);

/// One promise that a server should keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scenario {
    /// Nothing outlives the stop, whenever it was registered, and no request is admitted once the stop has begun.
    RegisterDuringDispose,
    /// No delay makes a modern server look legacy, and a legacy one is still reached promptly.
    SlowDiscovery,
    /// Streams end as the stop begins, the listener closes first, and no peer holds the stop past its deadline.
    StreamsDrain,
    /// Every accepted request gets exactly one whole reply.
    OneReply,
    /// EOF, a closed stdout and a signal each end the server in time. A quiet client is never timed out.
    StdioExit,
    /// DELETE ends a session and its work, in a race too, and an abandoned session is reclaimed.
    Sessions,
    /// Nothing is sent for a request after its cancellation.
    Cancellation,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: &[Self] = &[
        Self::RegisterDuringDispose,
        Self::SlowDiscovery,
        Self::StreamsDrain,
        Self::OneReply,
        Self::StdioExit,
        Self::Sessions,
        Self::Cancellation,
    ];

    /// Its name in reports, replay tokens and saved cases.
    pub fn name(self) -> &'static str {
        match self {
            Self::RegisterDuringDispose => "register-during-dispose",
            Self::SlowDiscovery => "slow-discovery",
            Self::StreamsDrain => "streams-drain",
            Self::OneReply => "one-reply",
            Self::StdioExit => "stdio-exit",
            Self::Sessions => "sessions",
            Self::Cancellation => "cancellation",
        }
    }

    pub(super) fn transports(self) -> &'static [Transport] {
        match self {
            Self::StdioExit => &[Transport::Stdio],
            Self::Sessions => &[Transport::Http],
            _ => &[Transport::Stdio, Transport::Http],
        }
    }

    /// With no delay, the wire shows exactly when the server acts. With some, it meets more races.
    pub(super) fn profiles(self) -> [(Profile, &'static str); 2] {
        match self {
            Self::SlowDiscovery => [(Profile::Calm, "calm"), (Profile::Ci, "ci")],
            _ => [(Profile::Calm, "calm"), (Profile::Jitter, "jitter")],
        }
    }

    pub(super) fn settings(self, lab: Lab, subject: &Subject, transport: Transport) -> Lab {
        let (lab, deadline) = (lab.must_reach(TESTED), subject.deadline(transport));
        let holding = |lab: Lab, longest_wait: Duration| {
            lab.stop_after(STOP_MAY_COME)
                .horizon(SCRIPT_TIME + longest_wait)
        };
        // Only two scenarios are about the deadline, so that a slow stop does not fail them all.
        let lenient = lab
            .clone()
            .stop_within(deadline.max(Duration::from_secs(60)));
        match self {
            Self::RegisterDuringDispose | Self::OneReply => lenient,
            Self::StreamsDrain => lab.stop_within(deadline),
            Self::StdioExit => holding(lab.stop_within(deadline), stdio::QUIET + deadline),
            Self::SlowDiscovery | Self::Cancellation => holding(lenient, deadline),
            Self::Sessions => holding(
                lenient,
                2 * subject.session_idle.unwrap_or_default() + 8 * deadline,
            ),
        }
    }

    /// One run.
    pub(super) async fn play(self, rig: Rig) {
        let server = rig.start("server").await;
        rig.sim.clone().client("client", async move {
            match self {
                Self::RegisterDuringDispose => dispose::run(&rig, &server).await,
                Self::SlowDiscovery => discovery::run(&rig, &server).await,
                Self::StreamsDrain => streams::run(&rig, &server).await,
                Self::OneReply => replies::run(&rig, &server).await,
                Self::StdioExit => stdio::run(&rig, &server).await,
                Self::Sessions => sessions::run(&rig, &server).await,
                Self::Cancellation => cancellation::run(&rig, &server).await,
            };
            rig.sim.reached(STOP_MAY_COME);
        });
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
