//! One thing that an experiment changes in a run, where its plan has no way to say that.

use serde::{Deserialize, Serialize};

use super::{Key, Millis, Position};

/// The branch that a `select!` tries first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// From 0.
    pub branch: u32,
    /// How many it has.
    pub branches: u32,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum Variation {
    #[default]
    None,
    /// An actor that is held back goes ahead of this turn.
    Release { actor: Key, before: Position },
    /// A task's `select!`s all have this start, from its `from`th on.
    Select { task: Key, from: u32, start: Start },
    /// The system's random words have another seed, from the `from`th on.
    Random { from: u64, seed: u64 },
    /// The wall clock is this far ahead.
    Later(Millis),
    /// The front end keeps its runtime's order, from its `from`th chance to depart from that on.
    InOrder { from: u32 },
    /// The front end has another seed for whatever it draws itself.
    Seed(u64),
}
