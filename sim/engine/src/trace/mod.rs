//! What a run did, as plain data: its events, which of them race, and its record.

mod conversation;
mod event;
mod fault;
mod kind;
mod mark;
mod policy;
mod proven;
mod races;
mod record;
mod rng;
mod rules;
mod site;
mod stack;
mod sync;
mod timeline;
mod variation;

pub(crate) use lastorders_format::plan::{Choice, Decision, Key, Mode, Plan, Point, Position};

pub(crate) use self::conversation::{Conversation, Utterance};
pub(crate) use self::event::{Access, Event, Object, Place, Rival, Who};
pub use self::event::{Meaning, Operation};
pub(crate) use self::fault::{Caveat, CaveatKind, Fault, FaultId, Mishap, Panicked};
pub use self::kind::Kind;
pub(crate) use self::mark::{Mark, MarkKind, Marks};
pub(crate) use self::policy::{Delays, Network, Panics, Policy, Switching};
pub use self::policy::{Executor, Genre, Lifespan};
pub(crate) use self::proven::Proven;
pub(crate) use self::races::{Races, interpret};
pub(crate) use self::record::{
    Contention, Ending, Fate, Form, Input, Loss, Node, NodeState, Owed, Record, Step, Task, Waits,
    Window,
};
pub use self::record::{Counts, Role};
pub(crate) use self::rng::{Rng, fold, hash};
pub use self::rules::{Millis, Profile, Rules, Service, millis};
pub use self::site::Site;
pub(crate) use self::timeline::{Line, LineKind};

pub(crate) use self::site::{dependency_path, tidy};
pub use self::stack::Frame;
pub(crate) use self::stack::{Calls, Stack, StackId, Symbols};
pub use self::sync::lock;
pub use self::variation::Start;
pub(crate) use self::variation::Variation;

/// Tasks and threads are numbered together, in spawn order. The scenario is task 0, on node 0.
pub type TaskId = usize;
/// A server, a client, or the scenario or test itself.
pub type NodeId = usize;
/// A lane or a thread: what takes turns.
pub type ActorId = usize;
/// The run's own process is 0, and its children are numbered as they start.
pub(crate) type ProcessId = usize;
/// An index into the record's windows. The stop is 0.
pub type MomentId = usize;

pub(crate) const STOP: MomentId = 0;
