//! The values that a random run chooses besides its order: delays, sizes and losses.
//!
//! Each run draws its own rates, often 0, since a race that needs one of these is often hidden by
//! another.

use serde::{Deserialize, Serialize};

use crate::trace::{Decision, Delays, Key, Point, Policy, Rng, Switching};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Noise {
    delays: Delays,
    /// The chance of each decision at each of its points.
    preempt: f64,
    stall: f64,
    freeze: f64,
    latency: f64,
    short: f64,
    loss: f64,
    /// That of each unsynced change in a power failure. It is drawn at the first.
    power: Option<f64>,
    /// A stream whose last write was short, and whether the part before the cut has gone out.
    split: Option<(Key, bool)>,
}

impl Noise {
    /// `activity` is about how many steps a run has.
    pub(super) fn draw(policy: Policy, activity: f64, rng: &mut Rng) -> Self {
        let stalls = rng.pick(&[0.0, 0.0, 2.0, 4.0]) / activity;
        let may_preempt = policy.switching != Switching::AtWaits;
        Self {
            delays: policy.delays,
            preempt: rng.pick(&[0.0, 0.2, 0.7, 0.7]) * f64::from(may_preempt),
            stall: f64::min(stalls, 0.4),
            freeze: f64::min(stalls * rng.pick(&[0.0, 0.5]), 0.1),
            latency: rng.pick(&[0.0, 0.0, 0.2, 1.0]),
            short: rng.pick(&[0.0, 0.0, 0.1, 0.6]),
            loss: rng.pick(&[0.0, 0.0, 0.1, 0.3]),
            power: None,
            split: None,
        }
    }

    pub(super) fn without_delay(self) -> Self {
        Self {
            stall: 0.0,
            freeze: 0.0,
            latency: 0.0,
            ..self
        }
    }

    pub(super) fn amount(&mut self, point: Point, size: u32, rng: &mut Rng) -> u32 {
        match point.decision {
            Decision::Stall if rng.chance(self.stall) => self.stall(rng),
            Decision::Freeze if rng.chance(self.freeze) => self.stall(rng),
            Decision::Preempt if rng.chance(self.preempt) => {
                // A later poll mostly spends its first await on the one that it was woken from.
                let first = if point.nth == 0 { 1 } else { 2 };
                let far = rng.heavy_tailed(32) as u32;
                rng.pick(&[1, first, first, 2, 3, far])
            }
            Decision::Latency => self.latency(point.key, rng),
            Decision::Short if rng.chance(self.short) => {
                if point.is_a_write() && self.split.is_none_or(|(key, _)| key != point.key) {
                    self.split = Some((point.key, false));
                }
                let anywhere = 1 + rng.below(size.into()) as u32;
                rng.pick(&[1, anywhere, anywhere, size])
            }
            Decision::Power => {
                let chance = *self
                    .power
                    .get_or_insert_with(|| rng.pick(&[0.1, 0.5, 0.5, 1.0]));
                let torn = 1 + rng.below(size.into()) as u32;
                if rng.chance(chance) {
                    rng.pick(&[1, 1, torn, torn, size + 1])
                } else {
                    0
                }
            }
            Decision::Wake | Decision::Strand | Decision::Signal => rng.below(size.into()) as u32,
            Decision::Loss if rng.chance(self.loss) => rng.pick(&[1, 1, 2]),
            _ => 0,
        }
    }

    fn stall(&self, rng: &mut Rng) -> u32 {
        let longest = u64::from(self.delays.stall);
        let (even, heavy) = (1 + rng.below(longest), rng.heavy_tailed(longest));
        rng.pick(&[
            even,
            heavy,
            if self.delays.freezes { heavy } else { longest },
        ]) as u32
    }

    fn latency(&mut self, stream: Key, rng: &mut Rng) -> u32 {
        let longest = self.delays.latency;
        // A short write shows nothing unless the rest comes later, so that a reader waits mid-message.
        match self.split.take_if(|(key, _)| *key == stream) {
            Some((_, false)) => {
                self.split = Some((stream, true));
                0
            }
            Some((_, true)) if rng.chance(0.75) => longest,
            _ if rng.chance(self.latency) => 1 + rng.below(longest.into()) as u32,
            _ => 0,
        }
    }
}
