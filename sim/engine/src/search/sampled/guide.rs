//! What the plain run shows the search: which turns are news, and where a moment can land.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Part;
use crate::trace::{Key, Millis, Position, Record, Rng, Step};

/// The search aims the first so many moments.
const MAX_MOMENTS: usize = 64;

/// A turn of the plain run.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) step: Step,
    /// 1 if its task has not done the like before, and ever less for each repeat.
    pub(super) novelty: f64,
}

/// A place in the plain run where a moment can land: before a turn, or in a gap of time.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// The index of the turn that comes next.
    pub(super) step: u64,
    pub(super) at: Millis,
    place: Place,
    pub(super) novelty: f64,
}

#[derive(Clone, Copy)]
enum Place {
    Step(Position),
    Gap { length: Millis },
}

impl Spot {
    pub(super) fn position(&self, rng: &mut Rng) -> Position {
        match self.place {
            Place::Step(position) => position,
            Place::Gap { length } => {
                let anywhere = rng.below(length);
                Position::Idle(self.at + rng.pick(&[0, length - 1, anywhere, length / 2]))
            }
        }
    }
}

/// Draws an index in proportion to its weight.
pub(super) struct Weights {
    /// The total of those before each one, and then of all.
    running: Vec<f64>,
}

impl FromIterator<f64> for Weights {
    fn from_iter<I: IntoIterator<Item = f64>>(weights: I) -> Self {
        let sums = weights.into_iter().scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self {
            running: [0.0].into_iter().chain(sums).collect(),
        }
    }
}

impl Weights {
    /// The one that lies `fraction` of the way through the weight of `among`.
    pub(super) fn at(&self, among: Range<usize>, fraction: f64) -> Option<usize> {
        let last = among.clone().next_back()?;
        let (low, high) = (self.running[among.start], self.running[among.end]);
        let target = low + fraction * (high - low);
        let after = self.running.partition_point(|&sum| sum <= target);
        Some((after - 1).clamp(among.start, last))
    }
}

pub(super) struct Guide {
    pub(super) turns: Vec<Turn>,
    pub(super) spots: Vec<Spot>,
    weights: Weights,
    /// The spots at which each moment was waiting to fire.
    pub(super) windows: BTreeMap<Key, Range<usize>>,
    /// How many turns there were, with repeats counting for little.
    pub(super) activity: f64,
    /// How many there really were.
    pub(super) steps: u64,
}

impl Guide {
    pub(super) fn new(plain: &Record, without: Option<Part>) -> Self {
        let turns = turns(plain, without != Some(Part::Repeats));
        let spots = spots(&turns);
        // To land at the horizon is to make the plain run again, at its full cost.
        let horizon = plain.met_horizon_at.unwrap_or(Millis::MAX);
        let early = spots.partition_point(|spot| spot.at < horizon);
        let windows = plain.windows.iter().take(MAX_MOMENTS).map(|window| {
            let start = spots.partition_point(|spot| spot.step < window.from);
            let end = spots.partition_point(|spot| match spot.place {
                Place::Step(_) => spot.step < window.to,
                Place::Gap { .. } => spot.step <= window.to && window.from < window.to,
            });
            let end = if start < early { end.min(early) } else { end };
            (window.moment, start..end.max(start))
        });
        Self {
            windows: windows.collect(),
            weights: spots.iter().map(|spot| spot.novelty).collect(),
            activity: f64::max(turns.iter().map(|turn| turn.novelty).sum(), 1.0),
            steps: plain.step_count,
            turns,
            spots,
        }
    }

    /// A spot for `moment`, by novelty. `to_the_end` goes past where the plain run fired it.
    pub(super) fn draw(&self, moment: Key, to_the_end: bool, rng: &mut Rng) -> Option<Spot> {
        let Range { start, end } = self.windows.get(&moment)?.clone();
        let end = if to_the_end { self.spots.len() } else { end };
        Some(self.spots[self.weights.at(start..end, rng.fraction())?])
    }

    /// The moments that were waiting to fire at this turn.
    pub(super) fn waiting_at(&self, turn: usize) -> impl Iterator<Item = Key> {
        let spot = self.spots.partition_point(|spot| spot.step <= turn as u64) - 1;
        let waiting = (self.windows.iter()).filter(move |(_, window)| window.contains(&spot));
        waiting.map(|(&moment, _)| moment)
    }

    /// The turns that come within `length` before and after one.
    pub(super) fn around(&self, turn: usize, length: Millis) -> Range<usize> {
        let (turns, at) = (&self.turns, self.turns[turn].step.at);
        let start = turns.partition_point(|turn| turn.step.at + length < at);
        start..turns.partition_point(|turn| turn.step.at <= at + length)
    }

    /// The step at which a stretch of the plain run begins, which lasts `length` and ends by novelty.
    pub(super) fn draw_stretch(&self, length: Millis, rng: &mut Rng) -> u64 {
        let end = self.weights.at(0..self.spots.len(), rng.fraction());
        end.map_or(0, |end| {
            let stretch = self.around(self.spots[end].step as usize, length);
            stretch.start.saturating_sub(1) as u64
        })
    }
}

/// Two turns of a task are alike if it did the same in them, and in the turns before them. Those of
/// one instant count as one, since a burst of work is no routine.
fn turns(plain: &Record, discounts_repeats: bool) -> Vec<Turn> {
    let mut previous = FxHashMap::default();
    let mut repeats: FxHashMap<_, (f64, Millis)> = FxHashMap::default();
    let turn = |&step: &Step| {
        let before = previous.insert(step.task, step);
        let before = before.map(|before| (before.activity, before.at == step.at));
        let likeness = (step.task, before, step.activity);
        let (instants, last) = repeats.entry(likeness).or_insert((1.0, step.at));
        if discounts_repeats && std::mem::replace(last, step.at) != step.at {
            *instants += 1.0;
        }
        Turn {
            step,
            novelty: instants.powi(-2),
        }
    };
    plain.steps.iter().map(turn).collect()
}

fn spots(turns: &[Turn]) -> Vec<Spot> {
    let mut spots = Vec::new();
    let mut bursts = turns.chunk_by(|a, b| a.step.at == b.step.at).peekable();
    let mut step = 0;
    while let Some(burst) = bursts.next() {
        let at = burst[0].step.at;
        for turn in burst {
            spots.push(Spot {
                step,
                at,
                place: Place::Step(turn.step.position()),
                novelty: turn.novelty,
            });
            step += 1;
        }
        if let Some(next) = bursts.peek() {
            let length = next[0].step.at - at;
            spots.push(Spot {
                step,
                at,
                place: Place::Gap { length },
                novelty: burst.iter().map(|turn| turn.novelty).fold(0.0, f64::max),
            });
        }
    }
    spots
}
