//! The events of a run: who took each turn, where it could have lost it, and what it touched.

use serde::{Deserialize, Serialize};

use super::{Key, Point, StackId};

/// Stands for the chain of calls that leads to a checkpoint or an atomic operation.
pub(crate) type Place = StackId;

/// What can take a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Who {
    Actor(Key),
    Moment(Key),
    /// Time passes, and timers fire.
    Clock,
}

/// What two actors can both touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Object {
    /// An atomic or a futex word, and which of its independent parts.
    Memory(usize, u8),
    /// All memory, in a build that does not show its atomic operations.
    UnseenMemory,
    /// An open file of the simulated kernel, other than a stream.
    File(usize),
    /// Both ends of a stream.
    Connection(usize),
    /// Ports, paths and mailboxes.
    Names,
    /// An inode, its locks, or a name in a folder.
    Disk(u64),
    Pipe(usize),
    /// Which processes are alive, and their signals.
    Processes,
    /// Whether a node has returned.
    Node(usize),
    /// Whether an actor has been woken.
    Actor(usize),
    /// Whether the thread with this `pthread_t` has ended.
    Thread(usize),
    Moment(usize),
    Clock,
    /// Every turn reads this, so that a crash or a partition conflicts with them all.
    Everything,
}

/// What is done to an object, as far as the order of two such things can matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    /// It commutes with other reads.
    Read,
    /// It commutes with nothing.
    Write,
    /// It commutes with other updates, as a change to a reference count does.
    Update,
    /// A write that leaves zero. On a reference count, the destructor follows.
    Zero,
    /// A write that keeps another's next event from ever happening, so its race cannot be seen.
    Cancel,
    /// Takes a mutex, or finds it taken and so waits. It cannot go before an `Unlock`, only before
    /// the `Lock` that goes with that.
    Lock,
    /// Lets go of a mutex.
    Unlock,
    /// It makes what came before it happen before the next `Acquire`, and races with nothing.
    Release,
    /// The other half of a `Release`.
    Acquire,
}

impl Operation {
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        let only_orders = |operation| matches!(operation, Self::Release | Self::Acquire);
        let commute = self == other && matches!(self, Self::Read | Self::Update);
        !(commute || only_orders(self) || only_orders(other))
    }
}

/// What an atomic operation is for, as the calls that lead to it show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// Nothing is known of it, so it is taken at face value.
    Plain,
    /// `Arc`'s own `clone` or `drop`.
    Count,
    /// std's `Mutex::lock`.
    Lock,
    /// The drop of its guard.
    Unlock,
    /// A runtime's or a logger's bookkeeping, which the code cannot observe.
    Internal,
    /// It does these things to independent parts of its word.
    Parts(&'static [(u8, Operation)]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) object: Object,
    pub(crate) operation: Operation,
}

impl Access {
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        self.object == other.object && self.operation.conflicts_with(other.operation)
    }
}

/// One of those who could have had a turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Rival {
    pub(crate) who: Who,
    /// It keeps yielding, so to choose it over those ahead of it counts as a preemption.
    pub(crate) preempts: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// All that follows, until the next of these, is this turn's. `rivals` includes `who`.
    Turn { who: Who, rivals: Vec<Rival> },
    /// The turn could have been lost here, by this choice.
    Checkpoint { point: Point, mark: u32 },
    /// Each of `ways` is another amount for this decision.
    Fork {
        point: Point,
        ways: Vec<u32>,
        preempts: bool,
    },
    /// `place` is that of an atomic operation.
    Access(Access, Option<Place>),
}
