//! A run as data: everything in which it differs from the plain run.
//!
//! The plain run polls tasks first in, first out, with no delay, and stops when all is quiet.
//! Departures from it are keyed by who they happen to, never by a global step number, so that
//! removing one leaves the others meaning what they did.

pub(crate) mod saved;
pub(crate) mod token;

use crate::rng::fold;
use crate::rules::Millis;

/// Names a task, stream, moment or input by its ancestry, which a new schedule leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub(crate) u32);

impl Key {
    pub(crate) const STOP: Self = Self(0);
    pub(crate) const SCENARIO: Self = Self(1);

    /// 28 bits, which fill four bytes of a token.
    pub(crate) fn child(self, nth: u32) -> Self {
        Self((fold(self.0.into(), nth.into()) >> 36) as u32)
    }
}

/// A way to depart from the plain run. An amount of 0 always means "do not".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lever {
    /// A woken task waits behind every ready task with a smaller amount.
    Hold,
    /// A woken task waits this many milliseconds.
    Stall,
    /// So does every task of its node.
    Freeze,
    /// A poll yields at its nth await on a tokio resource.
    Preempt,
    /// Bytes take this many milliseconds to arrive.
    Latency,
    /// A read or write moves only this many bytes.
    Short,
}

impl Lever {
    /// In the order of their codes in a token.
    pub(crate) const ALL: [Self; 6] = [
        Self::Hold,
        Self::Stall,
        Self::Freeze,
        Self::Preempt,
        Self::Latency,
        Self::Short,
    ];
}

/// One chance to pull a lever: the `nth` turn of the task or stream `key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Point {
    pub(crate) lever: Lever,
    pub(crate) key: Key,
    pub(crate) nth: u32,
}

impl Point {
    /// A stream numbers its reads 0, 2, 4 and its writes 1, 3, 5.
    pub(crate) fn is_a_write(&self) -> bool {
        self.nth % 2 == 1
    }
}

/// Where in a run the stop, or another moment, can land.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Position {
    /// Just before the `nth` poll of a task.
    Before { key: Key, nth: u32 },
    /// At this time, once no task is ready.
    Idle(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Pull { point: Point, amount: u32 },
    Land { moment: Key, at: Position },
}

/// How far proptest has shrunk one drawn value: `true` simplifies, `false` complicates.
pub(crate) type ShrinkPath = Vec<bool>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Seeds `select!`, hash order, OS randomness and the wall clock.
    pub(crate) entropy: u64,
    /// Seeds the values drawn from proptest strategies.
    pub(crate) input_seed: u64,
    pub(crate) shrunk_inputs: Vec<(Key, ShrinkPath)>,
    pub(crate) choices: Vec<Choice>,
}

impl Plan {
    pub(crate) fn with_choices(&self, choices: Vec<Choice>) -> Self {
        Self {
            entropy: self.entropy,
            input_seed: self.input_seed,
            shrunk_inputs: self.shrunk_inputs.clone(),
            choices,
        }
    }
}
