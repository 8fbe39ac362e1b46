//! What one run may do. Settings become a policy once, in [`Policy::resolve`], and no code below
//! that asks what kind of test it serves.

use serde::{Deserialize, Serialize};

use super::{Millis, Mode, Profile};

/// What is being searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Genre {
    /// Servers and clients, with a stop.
    #[default]
    Scenario,
    /// An ordinary test, which builds its own runtime if it has one.
    Test,
}

/// How much delay may be injected, in milliseconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Delays {
    pub(crate) latency: u32,
    /// The longest that one actor may be kept waiting.
    pub(crate) stall: u32,
    /// For how long, in all, any actor may be. On loopback, latency is paid from this too.
    pub(crate) budget: u32,
    /// Whole nodes may stall together.
    pub(crate) freezes: bool,
}

/// What the network may do.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Network {
    /// Buffers are small, transfers are split, and datagrams are lost.
    #[default]
    BetweenNodes,
    /// Buffers are large, and nothing is split or lost.
    Loopback,
}

/// Where a task that has a lane can lose its turn to another task. A thread can lose it to anyone,
/// and anyone can lose it to a thread.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Switching {
    /// Only where it waits. A test may poll by hand, and real tokio never spends a short one's budget.
    AtWaits,
    /// Also at an await that was ready, and before one of tokio's locks.
    #[default]
    AtAwaits,
    /// Also in the middle of a poll.
    Anywhere,
}

/// What brings a run to its end.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifespan {
    /// The stop comes, and the run goes on until all is quiet.
    #[default]
    UntilStopped,
    /// There is no stop, and the run ends with its first task.
    UntilRootEnds,
    /// As that, but what the first task leaves behind is given time to end, and is then judged.
    UntilRootSettles,
}

/// Whose panic is a fault.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Panics {
    #[default]
    Anyones,
    /// As under `cargo test`, only that of the first task.
    Roots,
}

/// Whose runtime polls the tasks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Executor {
    /// Each task has a lane.
    #[default]
    Lanes,
    /// The code's own, whose threads are the actors.
    Own,
}

/// The policies of one run.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) delays: Delays,
    pub(crate) network: Network,
    pub(crate) switching: Switching,
    pub(crate) lifespan: Lifespan,
    pub(crate) panics: Panics,
    pub(crate) executor: Executor,
    /// Each read of the clock moves it on a little, as a real one would have.
    pub(crate) clock_drifts: bool,
    /// The front end reorders tasks that their runtime would keep in order.
    pub(crate) any_order: bool,
    /// A refused connection to a port that nobody ever bound is worth a note.
    pub(crate) notes_refusals: bool,
    /// The code has no setting for the spin limit, so no advice names one.
    pub(crate) spin_limit_is_fixed: bool,
}

impl Delays {
    fn of(profile: Profile) -> Self {
        let (latency, stall, budget) = match profile {
            Profile::Calm => (0, 0, 0),
            Profile::Jitter => (10, 100, 1_000),
            Profile::Ci => (10, 30_000, 30_000),
        };
        Self {
            latency,
            stall,
            budget,
            freezes: profile == Profile::Ci,
        }
    }
}

impl Policy {
    pub(crate) fn resolve(genre: Genre, profile: Profile, mode: Mode) -> Self {
        let profile = if mode.overloaded {
            Profile::Ci
        } else {
            profile
        };
        let switching = match genre {
            _ if mode.parallel => Switching::Anywhere,
            Genre::Scenario => Switching::AtAwaits,
            Genre::Test => Switching::AtWaits,
        };
        let scenario = Self {
            delays: Delays::of(profile),
            switching,
            spin_limit_is_fixed: mode.hunted,
            ..Self::default()
        };
        if genre == Genre::Scenario {
            return scenario;
        }
        Self {
            network: Network::Loopback,
            lifespan: match mode.leaks {
                true => Lifespan::UntilRootSettles,
                false => Lifespan::UntilRootEnds,
            },
            panics: Panics::Roots,
            executor: Executor::Own,
            clock_drifts: true,
            any_order: mode.any_order,
            notes_refusals: mode.hunted,
            ..scenario
        }
    }

    /// The same, with no more delay in all than `max_stall`.
    pub(crate) fn within(mut self, max_stall: Option<Millis>) -> Self {
        let most = max_stall.and_then(|most| u32::try_from(most).ok());
        self.delays.budget = self.delays.budget.min(most.unwrap_or(u32::MAX));
        self.delays.stall = self.delays.stall.min(self.delays.budget);
        self
    }

    pub(crate) fn has_stop(&self) -> bool {
        self.lifespan == Lifespan::UntilStopped
    }
}
