//! Where a run takes the turn away in the middle of a poll.
//!
//! A run comes to far too many checkpoints to switch at each. As in selectively uniform testing
//! (Zhao, Wolff, Mathur and Roychoudhury, 2025), it takes a few for the interesting ones.
//!
//! A window may also need its rival held back until it opens. So some runs aim at both operations
//! of a pair that has conflicted, as in race-directed random testing (Sen, 2008).

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::machine::Spot;
use crate::search::Workers;
use crate::trace::{Executor, Place, Record, Rng};

const MAX_PLACES: usize = 4_096;
/// A run looks through its aims at every checkpoint.
const MAX_AIMS: f64 = 16.0;
/// So many rivals are kept for each place.
const MAX_RIVALS: usize = 16;
/// A race seldom needs more.
const MAX_SWITCHES: u64 = 3;
/// To load debug info takes longer than a hunt's first pass over a test, and grows with the binary.
const SHORT_SEARCH: u64 = 20;

/// The checkpoints that earlier runs have shown to matter.
#[derive(Default)]
pub(super) struct Places {
    /// Each checkpoint that has mattered, and the most times that one run has come to it. A place
    /// is an address, which differs between builds, so they are kept in the order found.
    places: Vec<(Place, u32)>,
    indexes: BTreeMap<Place, usize>,
    /// By index, those of the other atomic operations that each has conflicted with.
    rivals: Vec<Vec<usize>>,
    /// The indexes of the code's own atomic operations, which a runtime's far outnumber. Under a
    /// runtime of the code's own, that goes for its calls on files too.
    direct: Vec<usize>,
}

impl Places {
    /// `runs` is how many the whole search makes.
    pub(super) fn learn(&mut self, record: &Record, workers: &Workers, runs: u64) {
        let has_own_runtime = record.policy.executor != Executor::Lanes;
        let is_hurried = workers.mode.hunted && runs <= SHORT_SEARCH;
        let pairs = match is_hurried {
            true => record.contention.pairs.clone(),
            false => workers.contested(record).collect(),
        };
        let contested: FxHashSet<_> = pairs.iter().flatten().copied().collect();
        for &(place, visits) in &record.contention.visits {
            let matters = !Spot::BeforeAtomic.is_at(place) || contested.contains(&place);
            if let Some(&index) = self.indexes.get(&place) {
                self.places[index].1 = visits.max(self.places[index].1);
            } else if matters && self.places.len() < MAX_PLACES {
                let is_own_atomic = || {
                    !is_hurried
                        && contested.contains(&place)
                        && workers.symbols.stack(record, place).is_direct()
                };
                if has_own_runtime && Spot::File.is_at(place) || is_own_atomic() {
                    self.direct.push(self.places.len());
                }
                self.indexes.insert(place, self.places.len());
                self.places.push((place, visits));
                self.rivals.push(Vec::new());
            }
        }
        for [a, b] in pairs.into_iter().flat_map(|[a, b]| [[a, b], [b, a]]) {
            if let (Some(&own), Some(&rival)) = (self.indexes.get(&a), self.indexes.get(&b))
                && own != rival
                && self.rivals[own].len() < MAX_RIVALS
                && !self.rivals[own].contains(&rival)
            {
                self.rivals[own].push(rival);
            }
        }
    }

    /// For the `nth` random run. Places are drawn evenly, so one task's window counts for as much
    /// as a hundred tasks' loop.
    pub(super) fn draw(&self, nth: u64, rng: &mut Rng) -> Aims {
        if self.places.is_empty() || rng.chance(0.15) {
            return Aims::default();
        }
        // Each place has its turn. A run seldom comes to them all, so most runs aim at others too.
        let own = match !self.direct.is_empty() && rng.chance(0.5) {
            true => rng.pick(&self.direct),
            false => nth as usize % self.places.len(),
        };
        let rival = (!self.rivals[own].is_empty() && rng.chance(0.5)).then(|| {
            let (place, visits) = self.places[rng.pick(&self.rivals[own])];
            (place, chance_at_each(visits, rng))
        });
        let share = f64::min(
            rng.pick(&[0.0, 0.1, 0.1, 0.25]),
            MAX_AIMS / self.places.len() as f64,
        );
        let aim = |index: usize| {
            let (place, visits) = self.places[index];
            if index != own && !rng.chance(share) {
                return None;
            }
            // A rival that waits can go on either side of the operation.
            let after = if index == own && rival.is_some() {
                0.5
            } else {
                0.25
            };
            let comes_after = Spot::BeforeAtomic.is_at(place) && rng.chance(after);
            let place = if comes_after {
                Spot::AfterAtomic.at(place)
            } else {
                place
            };
            Some((place, chance_at_each(visits, rng)))
        };
        let others = (0..self.places.len()).filter(|&index| index != own);
        Aims {
            places: [own].into_iter().chain(others).filter_map(aim).collect(),
            switches_left: 1 + rng.below(MAX_SWITCHES),
            rival,
            has_met_the_first: false,
        }
    }
}

fn chance_at_each(visits: u32, rng: &mut Rng) -> f64 {
    rng.pick(&[1.0, 2.0]) / f64::from(visits)
}

/// The checkpoints at which one run may switch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Aims {
    /// Each has its chance at every visit.
    places: Vec<(Place, f64)>,
    /// An actor that comes here before the first place has been met waits for that.
    rival: Option<(Place, f64)>,
    switches_left: u64,
    has_met_the_first: bool,
}

impl Aims {
    pub(super) fn may_switch(&self) -> bool {
        self.switches_left > 0
    }

    /// Whether an actor that comes here waits for the window of the first aim. Only one does.
    pub(super) fn holds_back_at(&mut self, here: Place, rng: &mut Rng) -> bool {
        let waits = |&mut (place, chance): &mut _| place == here && rng.chance(chance);
        !self.has_met_the_first && self.rival.take_if(waits).is_some()
    }

    pub(super) fn switches_at(&mut self, here: Place, rng: &mut Rng) -> bool {
        let Some(aim) = self.places.iter().position(|&(place, _)| place == here) else {
            return false;
        };
        // Or else the places that come early would use up the switches of those that come late.
        let is_owed = aim == 0 && !self.has_met_the_first;
        let switches = (is_owed || self.may_switch()) && rng.chance(self.places[aim].1);
        if switches {
            self.has_met_the_first |= aim == 0;
            self.switches_left = self.switches_left.saturating_sub(1);
        }
        switches
    }
}
