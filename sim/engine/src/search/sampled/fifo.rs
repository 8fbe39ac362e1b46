//! The plain run's order: first in, first out, and then the sleeper that wakes soonest.

use super::{Candidate, Scheduler};
use crate::trace::Rng;

pub(super) struct Fifo;

impl Scheduler for Fifo {
    fn choose(&mut self, _: &[Candidate], _: &mut Rng) -> usize {
        0
    }
}
