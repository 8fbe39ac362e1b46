//! When each moment lands in a random run.

use serde::{Deserialize, Serialize};

use super::guide::Guide;
use super::lessons::Lessons;
use crate::trace::{Key, Millis, Position, Rng};

/// With a fast heartbeat, a run that waits for the horizon costs as much as hundreds.
const AFFORDABLE_STEPS: f64 = 10_000.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Cue {
    /// Once this many steps have been taken.
    Step(u64),
    /// At this time, once nothing is ready but what has been delayed.
    Time(Millis),
    /// As in the plain run.
    Last,
}

impl Cue {
    /// For a moment of the plain run. Another order may add steps, and a stall adds time, so not
    /// every cue is at one of its spots. A run that `races_sleepers` keeps to none of its times.
    pub(super) fn draw(
        moment: Key,
        guide: &Guide,
        lessons: &Lessons,
        longest_stall: Millis,
        races_sleepers: bool,
        rng: &mut Rng,
    ) -> Option<Self> {
        let to_the_end = moment != Key::STOP && rng.chance(0.3);
        let spot = guide.draw(moment, to_the_end, rng)?;
        let can_wait = rng.chance(AFFORDABLE_STEPS / guide.steps as f64);
        // Other inputs make a run of which the plain one says nothing.
        if lessons.has_inputs && rng.chance(0.5) {
            let anywhere = Self::Step(rng.below(lessons.longest_lead_up.max(spot.step) + 1));
            let waits = can_wait && rng.chance(0.4);
            return Some(if waits { Self::Last } else { anywhere });
        }
        Some(match (rng.below(10), spot.position(rng)) {
            (0, _) if can_wait => Self::Last,
            (1 | 2, _) => Self::Step(spot.step + rng.heavy_tailed(guide.activity as u64)),
            _ if races_sleepers => Self::Step(spot.step),
            (3, _) => Self::Time(spot.at),
            (4, _) => Self::Time(spot.at + lapse(longest_stall, rng)),
            (_, Position::Idle(at)) => Self::Time(at),
            _ => Self::Step(spot.step),
        })
    }

    /// A moment that the plain run did not have lands soon, after some time, or last.
    pub(super) fn improvise(
        steps: u64,
        now: Millis,
        activity: f64,
        longest_stall: Millis,
        rng: &mut Rng,
    ) -> Self {
        let soon = Self::Step(steps + rng.heavy_tailed(4 * activity as u64) - 1);
        let later = Self::Time(now + lapse(longest_stall, rng));
        rng.pick(&[soon, soon, soon, later, later, Self::Last])
    }
}

fn lapse(longest_stall: Millis, rng: &mut Rng) -> Millis {
    rng.heavy_tailed(longest_stall.max(1_000)) - 1
}
