//! The strategies and heuristics of the sampled search. The benchmark leaves each out in turn, and
//! one whose absence costs nothing has no place here.

use serde::Deserialize;

/// A part of the search that can be left out, to measure what it is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Part {
    /// Turns that are put off for as long as anything else can happen.
    Delays,
    /// The uniform random walk.
    Urw,
    /// Runs take the turn away at checkpoints that earlier runs have shown to matter.
    Aims,
    /// An actor that sleeps is a candidate too, if those that are ready can stall until it wakes.
    Sleepers,
    /// The stop lands once the delayed turns are all waiting.
    Rendezvous,
    /// A turn is more likely to be delayed if the sleep before it was short.
    ShortWaits,
    /// A turn counts for less each time that its task repeats it.
    Repeats,
    /// A turn that had no rival is never delayed.
    Rivals,
    /// Some runs have no noise.
    Quiet,
    /// The tasks of one spawn site count as one.
    Crowds,
    /// A run delays a turn of several actors.
    Companions,
    /// One run's focus is far from those of the runs before it.
    Spread,
    /// A delay ends early if it may be keeping the focus from becoming ready.
    Unblocking,
}
