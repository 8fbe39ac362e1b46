//! Keeps a failing run's choices and changes one thing that it has drawn, to see if it then passes.

use super::experiments::{Experiment, Experiments};
use super::order::Hint;
use super::{Act, Cause, Event, Reason, Trace, source};
use crate::trace::{Frame, MarkKind, Millis, Plan, Variation, fold};

/// A failure that needs one side of a coin gets by this many other seeds once in a thousand times.
const SEEDS: u64 = 10;
/// Between them, these move a run off the edge of a second, a minute, an hour and a day.
const LATER: [Millis; 6] = [500, 250, 1_000, 30_000, 1_800_000, 43_200_000];
const READINGS_SHOWN: usize = 2;

impl Experiments<'_> {
    pub(super) fn vary_chance(&mut self) -> Result<Option<Reason>, String> {
        if let Some(reason) = self.vary_clock()? {
            return Ok(Some(reason));
        }
        let Some(seed) = self.passing_seed()? else {
            return Ok(None);
        };
        if let Some(reason) = self.vary_selects()? {
            return Ok(Some(reason));
        }
        if let Some(reason) = self.vary_order(seed)? {
            return Ok(Some(reason));
        }
        self.vary_random(seed)
    }

    fn passing_seed(&mut self) -> Result<Option<u64>, String> {
        let plan = self.failing.record.plan.clone();
        for entropy in (1..=SEEDS).map(|nth| fold(plan.entropy, nth)) {
            let reseeded = Plan {
                entropy,
                ..plan.clone()
            };
            if self.passes(&Experiment(reseeded, Variation::None))? {
                return Ok(Some(entropy));
            }
        }
        Ok(None)
    }

    fn vary_clock(&mut self) -> Result<Option<Reason>, String> {
        let readings = self
            .failing
            .events
            .iter()
            .filter(|event| event.is(MarkKind::WallClock));
        let readings = Vec::from_iter(readings.cloned());
        for later in LATER.into_iter().filter(|_| !readings.is_empty()) {
            let experiment = self.varied(Variation::Later(later));
            if self.passes(&experiment)?
                && let Some(passing) = self.trace(&experiment)?
            {
                let parting = self.failing.first_novelty(&passing).unwrap_or(usize::MAX);
                let in_time =
                    readings.partition_point(|reading| self.failing.find(reading) <= Some(parting));
                let end = in_time.max(1);
                let readings = readings[end.saturating_sub(READINGS_SHOWN)..end].to_vec();
                return Ok(Some(Reason {
                    parting: readings.first().cloned(),
                    cause: Cause::Clock { readings, later },
                    passing,
                }));
            }
        }
        Ok(None)
    }

    /// A front end draws the order of its tests, and with `--any-order` that of its tasks.
    fn vary_order(&mut self, seed: u64) -> Result<Option<Reason>, String> {
        let reorderings = self.failing.record.reorderings as usize;
        let in_order =
            |own: &Self, from: usize| own.varied(Variation::InOrder { from: from as u32 });
        let mut nearest = self.varied(Variation::Seed(seed));
        if reorderings > 0 && self.passes(&in_order(self, 0))? {
            let from = self.boundary(reorderings, 0, in_order)?;
            nearest = in_order(self, from);
        } else if !self.passes(&nearest)? {
            return Ok(None);
        }
        let passing = self.trace(&nearest)?;
        Ok(passing.and_then(|passing| self.by_order(passing, Hint::None)))
    }

    fn vary_random(&mut self, seed: u64) -> Result<Option<Reason>, String> {
        let draws = self
            .failing
            .events
            .iter()
            .filter_map(|event| match event.act {
                Act::Mark(MarkKind::Random(word)) => Some((word, event.clone())),
                _ => None,
            });
        let draws = Vec::from_iter(draws);
        let from = |own: &Self, nth: usize| {
            own.varied(Variation::Random {
                from: draws[nth].0,
                seed,
            })
        };
        if draws.is_empty() || !self.passes(&from(self, 0))? {
            return Ok(None);
        }
        let nth = self.boundary(draws.len(), 0, from)?;
        let Some(passing) = self.trace(&from(self, nth))? else {
            return Ok(None);
        };
        let draw = draws[nth].1.clone();
        let parting = Some(draw.clone());
        let cause = match draw.stack.0.iter().any(makes_hash_keys) {
            true => self.hash_order(draw, &passing),
            false => Cause::Random(draw),
        };
        Ok(Some(Reason {
            cause,
            passing,
            parting,
        }))
    }

    /// A thread draws its keys once, so no experiment can tell which of its maps it is.
    fn hash_order(&self, draw: Event, passing: &Trace) -> Cause {
        let events = &self.failing.events;
        let pairs = events.iter().zip(&passing.events);
        let same = pairs.take_while(|(own, other)| own.id == other.id).count();
        let parting = events[same..].iter().find(|event| event.is_users());
        let parts_at = parting.map_or(self.fault.id.site, |event| event.site);
        Cause::HashOrder {
            draw,
            parts_at,
            map: source::map_before(parts_at, self.workspace()),
        }
    }
}

fn makes_hash_keys(frame: &Frame) -> bool {
    frame.is_in("std", &["hash", "random"])
        || frame.is_in("ahash", &[])
        || frame.name() == "hashmap_random_keys"
}
