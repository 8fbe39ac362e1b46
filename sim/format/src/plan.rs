//! A run as data: everything in which it differs from the plain run.
//!
//! The plain run polls tasks first in, first out, with no delay, and stops when all is quiet.
//! Departures from it are keyed by who they happen to, never by a global step number, so that
//! removing one leaves the others meaning what they did.

use crate::Millis;
use crate::hash::fold;

/// Names a task, stream, moment or input by its ancestry, which a new schedule leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u32);

impl Key {
    /// The moment at which servers are told to stop.
    pub const STOP: Self = Self(0);
    /// The root task.
    pub const SCENARIO: Self = Self(1);

    /// 28 bits, which fill four bytes of a token.
    pub fn child(self, nth: u32) -> Self {
        Self((fold(self.0.into(), nth.into()) >> 36) as u32)
    }
}

/// A way to depart from the plain run. An amount of 0 always means "do not".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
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

impl Decision {
    /// In the order of their codes in a token.
    pub const ALL: [Self; 6] = [
        Self::Hold,
        Self::Stall,
        Self::Freeze,
        Self::Preempt,
        Self::Latency,
        Self::Short,
    ];
}

/// One chance to depart from the plain run: the `nth` turn of the task or stream `key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    /// What is decided.
    pub decision: Decision,
    /// The task or stream.
    pub key: Key,
    /// Its turn, from 0.
    pub nth: u32,
}

impl Point {
    /// A stream numbers its reads 0, 2, 4 and its writes 1, 3, 5.
    pub fn is_a_write(&self) -> bool {
        self.nth % 2 == 1
    }
}

/// Where in a run the stop, or another moment, can land.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    /// Just before the `nth` poll of a task.
    Before {
        /// The task.
        key: Key,
        /// Its poll, from 0.
        nth: u32,
    },
    /// At this time, once no task is ready.
    Idle(Millis),
}

/// One way in which a run differs from the plain run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A decision goes otherwise than in the plain run.
    Depart {
        /// Which decision, and when.
        point: Point,
        /// By how much.
        amount: u32,
    },
    /// The stop, or another moment, comes early.
    Land {
        /// Which moment.
        moment: Key,
        /// Where it lands.
        at: Position,
    },
}

/// How far proptest has shrunk one drawn value: `true` simplifies, `false` complicates.
pub type ShrinkPath = Vec<bool>;

/// All that it takes to make a run again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Seeds `select!`, hash order, OS randomness and the wall clock.
    pub entropy: u64,
    /// Seeds the values drawn from proptest strategies.
    pub input_seed: u64,
    /// How far each drawn value has been shrunk.
    pub shrunk_inputs: Vec<(Key, ShrinkPath)>,
    /// In the order made.
    pub choices: Vec<Choice>,
}

impl Plan {
    /// The same seeds and inputs, with other choices.
    pub fn with_choices(&self, choices: Vec<Choice>) -> Self {
        Self {
            entropy: self.entropy,
            input_seed: self.input_seed,
            shrunk_inputs: self.shrunk_inputs.clone(),
            choices,
        }
    }
}
