//! The usual search: the plain run, a sweep of the stop over its steps, and random runs.
//!
//! A random run may delay a few turns, and one strategy orders the rest. A new strategy is a file
//! here that implements [`Scheduler`], with its lines in this file and a row in [`STYLES`].

mod aims;
mod cues;
mod delays;
mod fifo;
mod guide;
mod lessons;
mod noise;
mod part;
mod planner;
mod sampler;
mod share;
mod sweep;
mod urw;

use serde::{Deserialize, Serialize};

pub use self::part::Part;
pub(super) use self::planner::Planner;
pub(super) use self::sampler::{Recipe, Sampler};
pub(super) use self::share::search;
use self::urw::Workloads;
use crate::trace::{Key, Rng};

/// One kind of random run.
#[derive(Clone, Copy)]
struct Style {
    algorithm: Algorithm,
    has_delays: bool,
    /// More choices can close the window that a delay or a switch opens, so some runs have none.
    has_noise: bool,
    /// An actor that sleeps is a candidate. Without that, a run keeps to the code's own times.
    races_sleepers: bool,
}

/// The first random runs take these in order, and each later one draws one.
#[rustfmt::skip]
const STYLES: [Style; 9] = [
    Style { algorithm: Algorithm::Fifo, has_delays: true, has_noise: false, races_sleepers: true },
    Style { algorithm: Algorithm::Fifo, has_delays: true, has_noise: false, races_sleepers: true },
    Style { algorithm: Algorithm::Fifo, has_delays: true, has_noise: false, races_sleepers: true },
    Style { algorithm: Algorithm::Urw, has_delays: true, has_noise: false, races_sleepers: true },
    Style { algorithm: Algorithm::Urw, has_delays: false, has_noise: true, races_sleepers: true },
    Style { algorithm: Algorithm::Fifo, has_delays: true, has_noise: true, races_sleepers: true },
    Style { algorithm: Algorithm::Urw, has_delays: false, has_noise: true, races_sleepers: false },
    Style { algorithm: Algorithm::Urw, has_delays: false, has_noise: false, races_sleepers: true },
    Style { algorithm: Algorithm::Urw, has_delays: true, has_noise: true, races_sleepers: true },
];

impl Style {
    fn uses(self, part: Part) -> bool {
        match part {
            Part::Delays => self.has_delays,
            Part::Urw => self.algorithm == Algorithm::Urw,
            _ => false,
        }
    }
}

/// What orders the turns of a random run that are not delayed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Algorithm {
    Fifo,
    Urw,
}

impl Algorithm {
    fn scheduler(self, workloads: &Workloads) -> Box<dyn Scheduler> {
        match self {
            Self::Fifo => Box::new(fifo::Fifo),
            Self::Urw => Box::new(urw::Urw::new(workloads)),
        }
    }
}

/// An actor's next turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Candidate {
    key: Key,
    nth: u32,
}

/// Orders the turns of one run.
trait Scheduler: Send {
    /// Returns the index of the one that goes next. There is always at least one. Those that are
    /// ready come first, in the order in which they woke.
    fn choose(&mut self, candidates: &[Candidate], rng: &mut Rng) -> usize;
}
