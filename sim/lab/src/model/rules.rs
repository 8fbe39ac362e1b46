//! What a run may do, and how it is judged.

use std::path::PathBuf;
use std::time::Duration;

use super::{Kind, Mode, Site};

/// Virtual time. tokio's timers tick in milliseconds, so the lab's clock does too.
pub(crate) type Millis = u64;

/// Rounds up, and saturates far enough below the top that sums of times cannot overflow.
pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 50) as Millis
}

/// How much delay the lab may inject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Reordering only, with no delay.
    Calm,
    /// Latency up to 10 ms, and stalls up to 100 ms each and 1 s a run.
    #[default]
    Jitter,
    /// An overloaded machine: latency up to 10 ms, and heavy-tailed stalls of single tasks and
    /// whole nodes, up to 30 s a run.
    Ci,
}

impl Profile {
    pub(crate) fn max_latency(self) -> u32 {
        match self {
            Self::Calm => 0,
            Self::Jitter | Self::Ci => 10,
        }
    }

    pub(crate) fn max_stall(self) -> u32 {
        match self {
            Self::Calm => 0,
            Self::Jitter => 100,
            Self::Ci => 30_000,
        }
    }

    pub(crate) fn stall_budget(self) -> u32 {
        match self {
            Self::Jitter => 1_000,
            Self::Calm | Self::Ci => self.max_stall(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) profile: Profile,
    pub(crate) stop_within: Millis,
    pub(crate) horizon: Millis,
    pub(crate) grace: Option<Millis>,
    pub(crate) stop_after: Vec<String>,
    pub(crate) must_reach: Vec<String>,
    pub(crate) allowed: Vec<(Kind, Option<String>)>,
    pub(crate) spin_limit: u64,
    pub(crate) watchdog: Duration,
    /// The subject is a test with no `Sim`: one machine, no stop, and only its own failure counts.
    pub(crate) is_test: bool,
    pub(crate) workspace: PathBuf,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            stop_within: 60_000,
            horizon: 120_000,
            grace: None,
            stop_after: Vec::new(),
            must_reach: Vec::new(),
            allowed: Vec::new(),
            spin_limit: 250_000,
            watchdog: Duration::from_secs(10),
            is_test: false,
            workspace: PathBuf::new(),
        }
    }
}

impl Rules {
    pub(crate) fn profile_in(&self, mode: Mode) -> Profile {
        if mode.overloaded {
            Profile::Ci
        } else {
            self.profile
        }
    }

    pub(crate) fn allows(&self, kind: Kind, site: Option<Site>) -> bool {
        self.allowed.iter().any(|(allowed, pattern)| {
            *allowed == kind
                && pattern
                    .as_ref()
                    .is_none_or(|pattern| site.is_some_and(|site| site.matches(pattern)))
        })
    }
}
