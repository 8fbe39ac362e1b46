//! Delay-bounded scheduling (Emmi, Qadeer and Rakamarić, 2011), with the delays drawn at random.
//!
//! A few turns are put off for as long as anything else can happen. Most races need only that: one
//! actor stays between two of its turns while the others, and the stop, go on.
//!
//! The paper bounds the delays of a run. Here each actor has at most one, so that a run tries a
//! window of each, and a delay lasts while sleepers wake, as far as the profile's stalls allow.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::guide::{Guide, Turn, Weights};
use super::{Candidate, Part};
use crate::search::Budget;
use crate::trace::{Key, Millis, Record, Rng, Step};

/// Its multiples leave no large gap between their fractions, however few are taken.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

/// The delays of one run.
pub(super) struct Delays {
    pub(super) turns: Vec<Candidate>,
    /// The index of the turn that was drawn first. The others are near it in time.
    pub(super) focus: usize,
    /// When the last of them began to wait, in the plain run.
    pub(super) open_at: Millis,
    /// The focus's wait has begun once this turn is ready: the focus, or the one that set its timer.
    pub(super) opener: Candidate,
}

/// How well each turn of the plain run would repay a delay.
pub(super) struct Prospects {
    weights: Vec<f64>,
    /// The same, but the tasks of one spawn site share what one task would have.
    focuses: Weights,
    /// The index of the first turn after the stop.
    stop: usize,
    /// The longest that an actor may be kept waiting.
    reach: Millis,
    /// Where the walk through the focuses starts, as a fraction of their weight.
    offset: f64,
    without: Option<Part>,
}

impl Prospects {
    pub(super) fn new(guide: &Guide, plain: &Record, reach: Millis, budget: &Budget) -> Self {
        let without = budget.without;
        let weights = weights(&guide.turns, plain, reach, without);
        let site = |task: usize| plain.tasks[task].site.digest();
        let mut crowds: FxHashMap<u64, f64> = FxHashMap::default();
        for task in 0..plain.tasks.len() {
            *crowds.entry(site(task)).or_default() += 1.0;
        }
        let share = |(turn, weight): (&Turn, &f64)| match without {
            Some(Part::Crowds) => *weight,
            _ => weight / crowds[&site(turn.step.task)],
        };
        Self {
            focuses: guide.turns.iter().zip(&weights).map(share).collect(),
            weights,
            stop: plain.stop_step.map_or(usize::MAX, |step| step as usize),
            reach,
            offset: Rng::new(budget.seed).fraction(),
            without,
        }
    }

    /// For the `nth` random run. There are none if no turn had a rival.
    pub(super) fn draw(&self, guide: &Guide, nth: u64, rng: &mut Rng) -> Option<Delays> {
        let fraction = match self.without {
            Some(Part::Spread) => rng.fraction(),
            _ => (self.offset + nth as f64 * GOLDEN_RATIO).fract(),
        };
        let focus = self.focuses.at(0..self.weights.len(), fraction);
        let focus = focus.filter(|&focus| self.weights[focus] > 0.0)?;
        let step = |turn: usize| guide.turns[turn].step;
        // What the stop sets off must be free to overtake what came before it.
        let near = (guide.around(focus, self.reach / 2))
            .filter(|&turn| (turn < self.stop) == (focus < self.stop))
            .filter(|&turn| step(turn).key != step(focus).key);
        let mut others: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
        for turn in near.filter(|_| self.without != Some(Part::Companions)) {
            others.entry(step(turn).key).or_default().push(turn);
        }
        // An actor is more likely to be left alone if its turns weigh little beside the focus.
        let none = self.weights[focus] * rng.fraction();
        let one_of = |turns: &Vec<usize>| {
            let weights = turns.iter().map(|&turn| self.weights[turn]).chain([none]);
            turns.get(rng.weighted(weights)).copied()
        };
        let chosen = others.values().filter_map(one_of).chain([focus]);
        let chosen = Vec::from_iter(chosen.map(step));
        Some(Delays {
            turns: (chosen.iter())
                .map(|&Step { key, nth, .. }| Candidate { key, nth })
                .collect(),
            focus,
            open_at: chosen.iter().map(|step| step.at - step.slept).max()?,
            opener: Candidate {
                key: step(focus).key,
                nth: step(focus).nth - u32::from(step(focus).slept > 0),
            },
        })
    }
}

/// Most runs land the stop in a long sleep, while a short one has to be aimed at.
/// To delay a first turn that only begins a sleep is much the same as to delay the next, and to
/// delay a node's first only puts off all its work.
fn weights(turns: &[Turn], plain: &Record, reach: Millis, without: Option<Part>) -> Vec<f64> {
    let steps = turns.iter().map(|turn| turn.step);
    let sleep_first = steps.filter(|step| step.nth == 1 && step.slept > 0);
    let sleep_first: FxHashSet<Key> = sleep_first.map(|step| step.key).collect();
    let weight = |Turn { step, novelty }: &Turn| {
        let has_rivals = step.lead.is_some_and(|lead| lead <= reach);
        if !has_rivals && without != Some(Part::Rivals) {
            0.0
        } else if without == Some(Part::ShortWaits) {
            *novelty
        } else if step.nth == 0
            && (plain.tasks[step.task].parent.is_none() || sleep_first.contains(&step.key))
        {
            0.0
        } else {
            novelty / (2.0 + step.slept as f64).log2().powi(2)
        }
    };
    turns.iter().map(weight).collect()
}
