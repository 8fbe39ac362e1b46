//! The uniform random walk (Zhao, Wolff, Mathur and Roychoudhury, 2025).
//!
//! An actor goes next in proportion to the turns that it has left, which makes every interleaving
//! as likely as the next. The plain run gives the counts. Some runs cube those weights, which keeps
//! actors abreast, so that several are inside their windows at once.

use rustc_hash::FxHashMap;

use super::guide::{Outline, Workload};
use super::{Candidate, Scheduler};
use crate::trace::{Key, Rng};

pub(super) struct Urw {
    workloads: FxHashMap<Key, Workload>,
    power: i32,
}

impl Urw {
    pub(super) fn new(outline: &Outline, power: i32) -> Self {
        let workloads = outline
            .workloads
            .iter()
            .map(|workload| (workload.key, workload.clone()));
        Self {
            workloads: workloads.collect(),
            power,
        }
    }

    /// Its own turns, and all those of the children that it has yet to spawn.
    fn turns_left(&self, Candidate { key, nth }: Candidate) -> f64 {
        self.workloads.get(&key).map_or(1.0, |workload| {
            let unspawned = workload.children.iter().filter(|&&(turn, _)| turn >= nth);
            let own = (workload.turns - f64::from(nth)).max(1.0);
            own + unspawned.map(|&(_, turns)| turns).sum::<f64>()
        })
    }
}

impl Scheduler for Urw {
    fn choose(&mut self, candidates: &[Candidate], rng: &mut Rng) -> usize {
        let weights = || {
            candidates
                .iter()
                .map(|&turn| self.turns_left(turn).powi(self.power))
        };
        let mut target = rng.fraction() * weights().sum::<f64>();
        let is_hit = |weight: f64| {
            target -= weight;
            target < 0.0
        };
        weights().position(is_hit).unwrap_or(0)
    }
}
