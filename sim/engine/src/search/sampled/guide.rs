//! What the plain run teaches the search: where moments can land, and which places matter.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use serde::{Deserialize, Serialize};

use super::sampler::Cue;
use crate::trace::{Key, Millis, Position, Record, Rng, Step, Task, fold};

/// The sweep covers the first so many moments, and so many places for each.
const MAX_MOMENTS: usize = 64;
const MAX_SPOTS: usize = 1 << 14;
/// An outline has the first so many actors.
const MAX_WORKLOADS: usize = 64;
/// A late landing makes a long run. The sweep spends about this many steps on routine places.
const ROUTINE_STEPS: u64 = 600_000;
/// What a burst of polls counts for if it is still repeating at the horizon.
const HEARTBEAT_WEIGHT: f64 = 0.1;

/// A place in the plain run where a moment can land.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    place: Place,
    /// The step that comes next.
    pub(super) step: u64,
    pub(super) at: Millis,
    /// 1 for fresh activity, and ever less for each repeat of the same burst of polls.
    weight: f64,
    /// The same, but only one task's own repeats count against it. A gap has none.
    effort: f64,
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

    pub(super) fn cue(&self, rng: &mut Rng) -> Cue {
        match self.position(rng) {
            Position::Idle(at) => Cue::Time(at),
            _ => Cue::Step(self.step),
        }
    }

    fn is_routine(&self) -> bool {
        self.weight < 0.25
    }
}

/// A moment, and the index of a spot.
type Landing = (Key, usize);

/// What one actor did in the plain run, with repeats counting for little.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Workload {
    pub(super) key: Key,
    pub(super) turns: f64,
    /// Each of its turns that spawned, and how many turns came of that.
    pub(super) children: Vec<(u32, f64)>,
}

/// As much of the plain run as goes with every order.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Outline {
    /// How many steps there were, with repeats counting for little.
    pub(super) activity: f64,
    pub(super) workloads: Vec<Workload>,
}

pub(super) struct Guide {
    spots: Vec<Spot>,
    /// The total weight of the spots before each one, and then of all.
    running_weight: Vec<f64>,
    running_effort: Vec<f64>,
    windows: BTreeMap<Key, Range<usize>>,
    pub(super) outline: Outline,
    /// How many steps there really were.
    pub(super) steps: u64,
    lap: Vec<Landing>,
}

impl Guide {
    pub(super) fn new(plain: &Record, seed: u64) -> Self {
        let spots = spots(plain);
        let running = |of: fn(&Spot) -> f64| {
            let sums = spots.iter().scan(0.0, |sum, spot| {
                *sum += of(spot);
                Some(*sum)
            });
            Vec::from_iter([0.0].into_iter().chain(sums))
        };
        let (running_weight, running_effort) =
            (running(|spot| spot.weight), running(|spot| spot.effort));
        let mut windows = BTreeMap::new();
        let (mut fresh, mut routine) = (Vec::new(), Vec::new());
        for window in plain.windows.iter().take(MAX_MOMENTS) {
            let start = spots.partition_point(|spot| spot.step < window.from);
            let end = spots.partition_point(|spot| match spot.place {
                Place::Step(_) => spot.step < window.to,
                Place::Gap { .. } => spot.step <= window.to && window.from < window.to,
            });
            // To land at the horizon is to make the plain run again, at its full cost.
            let horizon = plain.met_horizon_at.unwrap_or(Millis::MAX);
            let early = spots.partition_point(|spot| spot.at < horizon);
            let end = if start < early { end.min(early) } else { end };
            let (repeats, others) = (start..end).partition(|&index| spots[index].is_routine());
            for (list, indexes) in [(&mut fresh, others), (&mut routine, repeats)] {
                let indexes: Vec<usize> = indexes;
                let thinned = indexes.iter().step_by(indexes.len() / MAX_SPOTS + 1);
                list.extend(thinned.map(|&index| (window.moment, index)));
            }
            windows.insert(window.moment, start..end.max(start));
        }
        let (earliest, later) = routine.split_at(routine.len().min(16));
        let (fresh, mut routine) = (
            spread(&fresh, seed),
            [earliest, &spread(later, seed)].concat(),
        );
        let mut cost = 0;
        routine.retain(|&(_, index)| {
            cost += spots[index].step;
            cost <= ROUTINE_STEPS
        });
        let mut repeats = routine.iter();
        let mut lap = Vec::new();
        for some in fresh.chunks(16) {
            lap.extend(some);
            lap.extend(repeats.by_ref().take(some.len() / 8));
        }
        lap.extend(repeats);
        Self {
            outline: outline(plain, &spots),
            steps: plain.step_count,
            spots,
            running_weight,
            running_effort,
            windows,
            lap,
        }
    }

    /// How many landings the sweep has.
    pub(super) fn lap(&self) -> usize {
        self.lap.len()
    }

    /// Where the `nth` run of the sweep lands a moment.
    pub(super) fn sweep(&self, nth: u64) -> Option<(Key, Spot)> {
        let &(moment, spot) = self.lap.get(usize::try_from(nth).ok()?)?;
        Some((moment, self.spots[spot]))
    }

    pub(super) fn moments(&self) -> impl Iterator<Item = Key> {
        self.windows.keys().copied()
    }

    /// A spot for `moment`, by weight. `to_the_end` goes past where the plain run fired it.
    pub(super) fn draw(&self, moment: Key, to_the_end: bool, rng: &mut Rng) -> Option<Spot> {
        let Range { start, end } = self.windows.get(&moment)?.clone();
        self.draw_among(
            &self.running_weight,
            start..if to_the_end { self.spots.len() } else { end },
            rng,
        )
    }

    /// A step for `moment` in a run whose tasks keep no order, so that one is as good as another.
    pub(super) fn draw_step(&self, moment: Key, rng: &mut Rng) -> Option<u64> {
        let spot = self.draw_among(
            &self.running_effort,
            self.windows.get(&moment)?.clone(),
            rng,
        );
        spot.map(|spot| spot.step)
    }

    fn draw_among(
        &self,
        running: &[f64],
        Range { start, end }: Range<usize>,
        rng: &mut Rng,
    ) -> Option<Spot> {
        if start == end {
            return None;
        }
        let (low, high) = (running[start], running[end]);
        let target = low + rng.fraction() * (high - low);
        let after = running.partition_point(|&sum| sum <= target);
        Some(self.spots[(after - 1).clamp(start, end - 1)])
    }

    /// The step at which a stretch of the plain run begins, which lasts `length` and ends by weight.
    pub(super) fn draw_stretch(&self, length: Millis, rng: &mut Rng) -> u64 {
        self.draw_among(&self.running_weight, 0..self.spots.len(), rng)
            .map_or(0, |end| {
                let first = self.spots.partition_point(|spot| spot.at + length < end.at);
                self.spots[first.saturating_sub(1)].step
            })
    }
}

fn outline(plain: &Record, spots: &[Spot]) -> Outline {
    let mut own = vec![0.0; plain.tasks.len()];
    for spot in spots
        .iter()
        .filter(|spot| matches!(spot.place, Place::Step(_)))
    {
        own[plain.steps[spot.step as usize].task] += spot.effort;
    }
    let mut families = own.clone();
    for (id, task) in plain.tasks.iter().enumerate().rev() {
        if let Some(parent) = task.parent {
            families[parent] += families[id];
        }
    }
    let workload = |(task, &turns): (&Task, &f64)| Workload {
        key: task.key,
        turns,
        children: Vec::new(),
    };
    let mut workloads = Vec::from_iter(
        plain
            .tasks
            .iter()
            .zip(&own)
            .take(MAX_WORKLOADS)
            .map(workload),
    );
    for (index, step) in plain.steps.iter().enumerate() {
        let after = plain
            .steps
            .get(index + 1)
            .map_or(plain.tasks.len(), |next| next.tasks);
        if let Some(workload) = workloads.get_mut(step.task)
            && step.tasks < after
            && workload.children.len() < MAX_WORKLOADS
        {
            workload
                .children
                .push((step.nth, families[step.tasks..after].iter().sum()));
        }
    }
    Outline {
        activity: f64::max(own.iter().sum(), 1.0),
        workloads,
    }
}

/// Bursts in which tasks from the same spawn sites do the same things have the same shape.
fn shape(plain: &Record, burst: &[Step]) -> u64 {
    burst.iter().fold(0, |shape, poll| {
        shape.wrapping_add(fold(plain.tasks[poll.task].site.digest(), poll.activity))
    })
}

/// The shapes that kept the plain run going until the horizon, and came twice in its second half.
fn heartbeats(plain: &Record) -> FxHashSet<u64> {
    let (mut once, mut twice) = (FxHashSet::default(), FxHashSet::default());
    if let Some(horizon) = plain.met_horizon_at {
        let from = plain
            .steps
            .last()
            .map_or(0, |last| last.at.min(horizon) / 2);
        for burst in plain.steps.chunk_by(|a, b| a.at == b.at) {
            let shape = shape(plain, burst);
            if (from..=horizon).contains(&burst[0].at) && !once.insert(shape) {
                twice.insert(shape);
            }
        }
    }
    twice
}

fn spots(plain: &Record) -> Vec<Spot> {
    let mut spots: Vec<Spot> = Vec::new();
    let heartbeats = heartbeats(plain);
    let mut repeats: FxHashMap<u64, f64> = FxHashMap::default();
    let mut own_repeats: FxHashMap<_, (f64, Millis)> = FxHashMap::default();
    let mut step = 0;
    for burst in plain.steps.chunk_by(|a, b| a.at == b.at) {
        let shape = shape(plain, burst);
        let worth = if heartbeats.contains(&shape) {
            HEARTBEAT_WEIGHT
        } else {
            1.0
        };
        let seen = repeats.entry(shape).or_default();
        *seen += 1.0;
        if let Some(&last) = spots.last() {
            let length = burst[0].at - last.at;
            let place = Place::Gap { length };
            spots.push(Spot {
                place,
                step,
                effort: 0.0,
                ..last
            });
        }
        for poll in burst {
            let (instants, last) = own_repeats
                .entry((poll.task, poll.activity))
                .or_insert((1.0, poll.at));
            *instants += f64::from(std::mem::replace(last, poll.at) != poll.at);
            spots.push(Spot {
                place: Place::Step(poll.position()),
                step,
                at: poll.at,
                weight: worth / (*seen * *seen),
                effort: worth / (*instants * *instants),
            });
            step += 1;
        }
    }
    spots
}

/// Reorders `items` so that every prefix of the result is spread evenly over them.
fn spread<T: Copy>(items: &[T], seed: u64) -> Vec<T> {
    let bits = items.len().next_power_of_two().trailing_zeros();
    let reversed = |n: usize| {
        n.reverse_bits()
            .checked_shr(usize::BITS - bits)
            .unwrap_or(0)
    };
    let offset = seed as usize & ((1 << bits) - 1);
    let order = (0..1 << bits).map(|n| reversed(n) ^ offset);
    order
        .filter_map(|index| items.get(index).copied())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spreading_visits_everything_and_leaves_no_large_hole() {
        let items: Vec<usize> = (0..1000).collect();
        let mut order = spread(&items, 77);
        order[..31].sort_unstable();
        assert!(order[..31].windows(2).all(|pair| pair[1] - pair[0] <= 64));
        order.sort_unstable();
        assert_eq!(order, items);
        assert_eq!(spread(&[5], 9), [5]);
    }
}
