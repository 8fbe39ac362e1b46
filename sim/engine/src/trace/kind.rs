use std::fmt;

use serde::Serialize;

/// The kind of fault that a [`Finding`](crate::Finding) reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// A server's task or thread is alive after the server returned, and still alive when all is quiet.
    Leak,
    /// A server's task is alive after the server returned, and ends by itself later.
    Outlived,
    /// A server or test has not returned in time, or tasks spin while time stands still.
    Hang,
    /// A `Promise` was neither kept nor waived.
    BrokenPromise,
    /// A task, node or `at_end` check panicked, a scenario or server returned an error, or the
    /// code ended its process.
    Panic,
    /// No run reached a `must_reach` label.
    Unreached,
    /// The code escaped the simulation, so no verdict can be trusted.
    Uncontrolled,
    /// A replay of a failing run took another course.
    Nondeterministic,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leak => "leak",
            Self::Outlived => "outlived",
            Self::Hang => "hang",
            Self::BrokenPromise => "broken-promise",
            Self::Panic => "panic",
            Self::Unreached => "unreached",
            Self::Uncontrolled => "uncontrolled",
            Self::Nondeterministic => "nondeterministic",
        })
    }
}
