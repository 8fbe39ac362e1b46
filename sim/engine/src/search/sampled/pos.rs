//! Partial order sampling, in its basic form (Yuan, Yang and Gu, 2018).
//!
//! Each turn has a random priority. One that has lost once probably has a low one, and so keeps
//! losing, which makes a long delay far likelier than a fair coin at each step would.

use super::{Candidate, Scheduler, highest};
use crate::trace::{Rng, fold};

pub(super) struct Pos {
    salt: u64,
}

impl Pos {
    pub(super) fn new(rng: &mut Rng) -> Self {
        Self { salt: rng.word() }
    }
}

impl Scheduler for Pos {
    fn choose(&mut self, candidates: &[Candidate], _: &mut Rng) -> usize {
        highest(candidates, |turn| {
            fold(fold(self.salt, turn.key.0.into()), turn.nth.into())
        })
    }
}
