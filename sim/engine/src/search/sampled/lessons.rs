//! What earlier runs teach later ones about the code: its checkpoints, its clock and its faults.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::machine::Spot;
use crate::search::Workers;
use crate::trace::{Executor, Millis, Place, Proven, Record, Rng};

const BRIEF_TEST: Millis = 2_000;
const MAX_PLACES: usize = 4_096;
/// A run looks through its aims at every checkpoint.
const MAX_AIMS: f64 = 16.0;
/// To load debug info takes longer than a hunt's first pass over a test, and grows with the binary.
const SHORT_SEARCH: u64 = 20;

#[derive(Default)]
pub(super) struct Lessons {
    /// Each checkpoint that has mattered, and the most times that one run has come to it. A place
    /// is an address, which differs between builds, so they are kept in the order found.
    places: Vec<(Place, u32)>,
    indexes: BTreeMap<Place, usize>,
    /// The indexes of the code's own atomic operations, which a runtime's far outnumber. Under a
    /// runtime of the code's own, that goes for its calls on files too.
    direct: Vec<usize>,
    /// Some run has drawn an input, so the plain run may be far shorter than others.
    pub(super) has_inputs: bool,
    /// The most steps that have come before the stop, in a run with no heartbeat.
    pub(super) longest_lead_up: u64,
    pub(super) pauses_clock: bool,
    pub(super) is_impatient: bool,
    /// The longest that a hunted test has taken to end, with its pauses left out.
    longest_test: Option<Millis>,
    /// It has ended after much work at one instant, as a stress test does.
    works_long: bool,
    pub(super) proven: Proven,
}

impl Lessons {
    /// `runs` is how many the whole search makes.
    pub(super) fn learn(&mut self, record: &Record, workers: &Workers, runs: u64) {
        self.has_inputs |= !record.inputs.is_empty();
        let lead_up = record.stop_step.filter(|_| record.met_horizon_at.is_none());
        self.longest_lead_up = self.longest_lead_up.max(lead_up.unwrap_or(0));
        self.pauses_clock |= record.pauses_clock;
        self.is_impatient |= record.outspun_limit;
        if record.plan.mode.hunted && record.tasks[0].ended_at.is_some() {
            self.longest_test = self.longest_test.max(Some(record.ended_at - record.paused));
            self.works_long |= record.was_long_busy;
        }
        self.proven.learn(record, &workers.setup.rules);
        let has_own_runtime = record.policy.executor != Executor::Lanes;
        let is_hurried = workers.mode.hunted && runs <= SHORT_SEARCH;
        let contested: FxHashSet<_> = match is_hurried {
            true => record.contention.pairs.iter().flatten().copied().collect(),
            false => workers.contested(record).collect(),
        };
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
            }
        }
    }

    pub(super) fn is_brief(&self) -> bool {
        !self.works_long && self.longest_test.is_some_and(|time| time <= BRIEF_TEST)
    }

    /// The checkpoints at which the `nth` run may switch, each with its chance at every visit.
    /// The first is the run's own. Places are drawn evenly, so one task's window counts for as much
    /// as a hundred tasks' loop.
    pub(super) fn aims(&self, nth: u64, rng: &mut Rng) -> Vec<(Place, f64)> {
        if self.places.is_empty() || rng.chance(0.15) {
            return Vec::new();
        }
        // Each place has its turn. A run seldom comes to them all, so most runs aim at others too.
        let own = match !self.direct.is_empty() && rng.chance(0.5) {
            true => rng.pick(&self.direct),
            false => nth as usize % self.places.len(),
        };
        let share = f64::min(
            rng.pick(&[0.0, 0.1, 0.1, 0.25]),
            MAX_AIMS / self.places.len() as f64,
        );
        let aim = |index: usize| {
            let (place, visits) = self.places[index];
            if index != own && !rng.chance(share) {
                return None;
            }
            let comes_after = Spot::BeforeAtomic.is_at(place) && rng.chance(0.25);
            let place = if comes_after {
                Spot::AfterAtomic.at(place)
            } else {
                place
            };
            Some((place, rng.pick(&[1.0, 2.0]) / f64::from(visits)))
        };
        let others = (0..self.places.len()).filter(|&index| index != own);
        [own].into_iter().chain(others).filter_map(aim).collect()
    }
}
