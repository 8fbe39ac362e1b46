use std::time::Duration;

/// How long each step of disposal may take.
///
/// A step ends early when it has nothing left to wait for. `Duration::MAX` means no limit. A
/// parent's drain and grace periods bound its children's: whichever deadline comes first applies.
/// It does not cut their consumers or hooks short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Periods {
    pub(crate) drain: Duration,
    pub(crate) grace: Duration,
    pub(crate) cleanup: Duration,
}

impl Periods {
    /// 30 s to drain, 5 s of grace, and 5 s for the consumers and for each cleanup hook.
    pub const fn new() -> Self {
        Self {
            drain: Duration::from_secs(30),
            grace: Duration::from_secs(5),
            cleanup: Duration::from_secs(5),
        }
    }

    /// How long work in flight may carry on before it is cancelled.
    pub const fn drain(self, drain: Duration) -> Self {
        Self { drain, ..self }
    }

    /// How long after the drain the remaining runners have before they are aborted.
    pub const fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// How long the consumers have to wind down, and then each cleanup hook to run, before an abort.
    pub const fn cleanup(self, cleanup: Duration) -> Self {
        Self { cleanup, ..self }
    }
}

impl Default for Periods {
    fn default() -> Self {
        Self::new()
    }
}
