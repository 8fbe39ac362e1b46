//! The usual search: the plain run, a sweep of the stop over its steps, and then random runs.
//!
//! Each random run is ordered by one published strategy. A new one is a file here that implements
//! [`Scheduler`], and a line in [`Algorithm`] and [`scheduler`].

mod guide;
mod lessons;
mod noise;
mod pct;
mod planner;
mod pos;
mod sampler;
mod share;
mod urw;

use serde::{Deserialize, Serialize};

use self::guide::Outline;
pub(super) use self::planner::Planner;
pub(super) use self::sampler::{Recipe, Sampler};
pub(super) use self::share::search;
use crate::trace::{Key, Rng};

/// What orders a random run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    /// Partial order sampling.
    Pos,
    /// The uniform random walk.
    Urw,
    /// That walk, with a bias that keeps actors abreast.
    Abreast,
    /// Probabilistic concurrency testing.
    Pct,
}

/// A part of the search that can be left out, to measure what it is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The runs that this orders.
    Scheduler(Algorithm),
    /// An actor that sleeps is a candidate too, if those that are ready can stall until it wakes.
    Sleepers,
    /// Runs take the turn away at checkpoints that earlier runs have shown to matter.
    Aims,
}

const SCHEDULERS: [Algorithm; 3] = [Algorithm::Pos, Algorithm::Urw, Algorithm::Pct];

fn scheduler(algorithm: Algorithm, outline: &Outline, rng: &mut Rng) -> Box<dyn Scheduler> {
    match algorithm {
        Algorithm::Pos => Box::new(pos::Pos::new(rng)),
        Algorithm::Urw => Box::new(urw::Urw::new(outline, 1)),
        Algorithm::Abreast => Box::new(urw::Urw::new(outline, 3)),
        Algorithm::Pct => Box::new(pct::Pct::new(outline, rng)),
    }
}

/// An actor's next turn.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Candidate {
    key: Key,
    nth: u32,
}

/// Orders the turns of one run.
trait Scheduler: Send {
    /// Returns the index of the one that goes next. There is always at least one.
    fn choose(&mut self, candidates: &[Candidate], rng: &mut Rng) -> usize;
}

/// The index of the candidate for which `priority` is highest.
fn highest<P: Ord>(candidates: &[Candidate], priority: impl Fn(Candidate) -> P) -> usize {
    let best = (0..candidates.len()).max_by_key(|&index| priority(candidates[index]));
    best.unwrap_or(0)
}
