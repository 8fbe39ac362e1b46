//! Probabilistic concurrency testing (Burckhardt, Kothari, Musuvathi and Nagarakatte, 2010).
//!
//! Each actor has a random priority, and at a few random steps the one that runs drops below all
//! the others. A race that needs `d` orderings is found with a chance of at least `1 / (n k^(d-1))`,
//! for `n` actors and `k` steps.

use super::guide::Outline;
use super::{Candidate, Scheduler, highest};
use crate::trace::{Key, Rng, fold};

const MAX_DEPTH: u64 = 4;

pub(super) struct Pct {
    salt: u64,
    steps: u64,
    change_points: Vec<u64>,
    /// The lowest is last.
    lowered: Vec<Key>,
}

impl Pct {
    pub(super) fn new(outline: &Outline, rng: &mut Rng) -> Self {
        let changes = rng.below(MAX_DEPTH);
        Self {
            salt: rng.word(),
            steps: 0,
            change_points: (0..changes)
                .map(|_| 1 + rng.below(outline.activity as u64))
                .collect(),
            lowered: Vec::new(),
        }
    }
}

impl Scheduler for Pct {
    fn choose(&mut self, candidates: &[Candidate], _: &mut Rng) -> usize {
        let chosen = highest(candidates, |Candidate { key, .. }| {
            let lowered = self.lowered.iter().rposition(|&low| low == key);
            (std::cmp::Reverse(lowered), fold(self.salt, key.0.into()))
        });
        self.steps += 1;
        if self.change_points.contains(&self.steps) {
            self.lowered.push(candidates[chosen].key);
        }
        chosen
    }
}
