//! What earlier runs teach later ones about the code: its checkpoints, its clock and its faults.

use std::collections::BTreeMap;

use crate::trace::{Proven, Record, Rng, Rules};

const MAX_PLACES: usize = 4_096;

#[derive(Default)]
pub(super) struct Lessons {
    /// Each checkpoint that has mattered, and the most times that one run has come to it.
    places: BTreeMap<u32, u32>,
    pub(super) pauses_clock: bool,
    pub(super) is_impatient: bool,
    pub(super) proven: Proven,
}

impl Lessons {
    pub(super) fn learn(&mut self, record: &Record, rules: &Rules) {
        self.pauses_clock |= record.pauses_clock;
        self.is_impatient |= record.outspun_limit;
        for &(place, visits) in record.contested.iter().filter(|(_, visits)| *visits > 0) {
            if self.places.len() < MAX_PLACES {
                let most = self.places.entry(place).or_default();
                *most = visits.max(*most);
            }
        }
        self.proven.learn(record, rules);
    }

    /// The checkpoints at which the `nth` run may switch, each with its chance at every visit.
    /// Places are drawn evenly, so one task's window counts for as much as a hundred tasks' loop.
    pub(super) fn aims(&self, nth: u64, rng: &mut Rng) -> Vec<(u32, f64)> {
        // Each place has its turn. A run seldom comes to them all, so most runs aim at others too.
        let (own, share) = (
            nth as usize % self.places.len().max(1),
            rng.pick(&[0.0, 0.1, 0.1, 0.25]),
        );
        let aim = |(index, (&place, &visits)): (usize, (&u32, &u32))| {
            (index == own || rng.chance(share))
                .then(|| (place, rng.pick(&[1.0, 2.0]) / f64::from(visits)))
        };
        self.places.iter().enumerate().filter_map(aim).collect()
    }
}
