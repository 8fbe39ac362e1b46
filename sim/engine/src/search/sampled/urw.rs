//! The uniform random walk (Zhao, Wolff, Mathur and Roychoudhury, 2025).
//!
//! An actor goes next in proportion to the turns that it has left, which makes every interleaving
//! as likely as the next. The plain run gives the counts.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::guide::Guide;
use super::{Candidate, Scheduler};
use crate::trace::{Key, Record, Rng};

/// The first so many actors are counted, and so many spawning turns of each.
const MAX_WORKLOADS: usize = 64;

/// What one actor did in the plain run, with repeats counting for little.
#[derive(Serialize, Deserialize)]
struct Workload {
    turns: f64,
    /// Each of its turns that spawned, and how many turns came of that.
    children: Vec<(u32, f64)>,
}

/// What each actor did. It goes with every order, and so is bounded.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Workloads(Arc<FxHashMap<Key, Workload>>);

impl Workloads {
    pub(super) fn new(guide: &Guide, plain: &Record) -> Self {
        let mut own = vec![0.0; plain.tasks.len()];
        for turn in &guide.turns {
            own[turn.step.task] += turn.novelty;
        }
        let mut families = own.clone();
        for (id, task) in plain.tasks.iter().enumerate().rev() {
            if let Some(parent) = task.parent {
                families[parent] += families[id];
            }
        }
        let workload = |&turns: &f64| Workload {
            turns,
            children: Vec::new(),
        };
        let mut workloads = Vec::from_iter(own.iter().take(MAX_WORKLOADS).map(workload));
        let tasks_after = plain.steps.iter().skip(1).map(|next| next.tasks);
        for (step, after) in (plain.steps.iter()).zip(tasks_after.chain([plain.tasks.len()])) {
            if let Some(Workload { children, .. }) = workloads.get_mut(step.task)
                && step.tasks < after
                && children.len() < MAX_WORKLOADS
            {
                children.push((step.nth, families[step.tasks..after].iter().sum()));
            }
        }
        let keys = plain.tasks.iter().map(|task| task.key);
        Self(Arc::new(keys.zip(workloads).collect()))
    }
}

pub(super) struct Urw {
    workloads: Arc<FxHashMap<Key, Workload>>,
}

impl Urw {
    pub(super) fn new(workloads: &Workloads) -> Self {
        let workloads = workloads.0.clone();
        Self { workloads }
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
        rng.weighted(candidates.iter().map(|&turn| self.turns_left(turn)))
    }
}
