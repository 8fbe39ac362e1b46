//! A run as data: everything in which it differs from the plain run.
//!
//! The plain run polls tasks first in, first out, with no delay, and stops when all is quiet.
//! Departures from it are keyed by who they happen to, never by a global step number, so that
//! removing one leaves the others meaning what they did.

use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::hash::fold;

/// Names a task, stream, moment or input by its ancestry, which a new schedule leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// An actor loses its turn part-way, at the checkpoint that has this mark.
    Switch,
    /// A wake of one waiter passes over this many of those that have waited longer.
    Wake,
    /// This many of the ready actors were passed over for one step. Only `v2` tokens have it.
    Pick,
    /// A poll's `select!`s start this many draws further on.
    Select,
    /// A datagram is lost (1), or arrives twice (2).
    Loss,
    /// The task that a blocking task woke last waits in its worker's LIFO slot.
    Strand,
    /// A power failure loses a change that was not synced (1), or tears it.
    Power,
    /// The stop comes as SIGINT, to a server that can also take SIGTERM.
    Signal,
}

impl Decision {
    /// In the order of their codes in a token.
    pub const ALL: [Self; 14] = [
        Self::Hold,
        Self::Stall,
        Self::Freeze,
        Self::Preempt,
        Self::Latency,
        Self::Short,
        Self::Switch,
        Self::Wake,
        Self::Pick,
        Self::Select,
        Self::Loss,
        Self::Strand,
        Self::Power,
        Self::Signal,
    ];
}

/// One chance to depart from the plain run: the `nth` turn of the task or stream `key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// Just after the `nth` turn of a task.
    After {
        /// The task.
        key: Key,
        /// Its turn, from 0.
        nth: u32,
    },
    /// At this time, before any task has run in it.
    At(Millis),
}

/// One way in which a run differs from the plain run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The kind of run that a plan is for, so that a token needs no settings beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    /// It runs in a process of its own.
    pub isolated: bool,
    /// Actors can lose their turn in the middle of a poll.
    pub parallel: bool,
    /// It was made in a build whose atomic operations are instrumented.
    pub instrumented: bool,
    /// It was made by `lastorders hunt`.
    pub hunted: bool,
    /// A test's tasks are reordered even on `current_thread`.
    pub any_order: bool,
    /// A test also fails for what it leaves alive.
    pub leaks: bool,
    /// Its stalls are those of an overloaded machine.
    pub overloaded: bool,
    /// The clock jumps ahead as soon as tasks only spin.
    pub impatient: bool,
    /// Its instrumented build had the command's profile settings, which move every checkpoint.
    pub optimised: bool,
    /// Its test usually ends within seconds, and with little work. So if it only ticks or spins, it is given up on early.
    pub brief: bool,
}

/// All that it takes to make a run again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The kind of run.
    pub mode: Mode,
    /// Seeds `select!`, hash order, OS randomness and the wall clock.
    pub entropy: u64,
    /// The minute since 1970 in which the wall clock starts. 0 stands for 1 January 2026.
    pub minute: u32,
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
            mode: self.mode,
            entropy: self.entropy,
            minute: self.minute,
            input_seed: self.input_seed,
            shrunk_inputs: self.shrunk_inputs.clone(),
            choices,
        }
    }
}
