//! The random chooser. Each run draws its own mix of decisions, since a race that needs one of them
//! is often hidden by another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::guide::{Guide, Spot};
use crate::sched::{Checkpoint, Chooser, Trigger};
use crate::trace::{
    Decision, Delays, Executor, Key, Millis, Mode, Point, Position, Rng, Rules, fold,
};

/// A race seldom needs more, and each costs a change of thread.
const MAX_SWITCHES: u32 = 4;

/// What the search settles for a varied run. The rest is drawn from the seed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub(super) seed: u64,
    /// Its number among the varied runs, of which the first are special.
    pub(super) opening: Option<u64>,
    pub(super) landing: Option<(Key, Spot)>,
    /// The checkpoints to switch at, each with its chance at every visit.
    pub(super) aims: Vec<(u32, f64)>,
    /// Little else is varied, since a delay of the rival would close the window that a switch opens.
    pub(super) is_focused: bool,
    /// Nothing is delayed, as the code has paused its clock and may assert exact times.
    pub(super) keeps_time: bool,
}

#[derive(Clone, Copy)]
enum Order {
    /// First in, first out, as in the plain run.
    OldestFirst,
    /// Last in, first out, so every tie goes the other way. The next wake gets this rank.
    NewestFirst { rank: u32 },
    /// First in, first out, but for a task held back now and then.
    RareHolds,
    /// Every ready task is as likely as the next.
    Uniform,
    /// A new priority at each wake, so a task that loses once tends to lose for long.
    PriorityPerWake,
    /// A priority for each task, drawn again after so many of its polls.
    PriorityPerTask { polls: u32 },
}

const NEWEST_FIRST: Order = Order::NewestFirst { rank: 1 << 14 };

pub(super) struct Varied {
    rng: Rng,
    guide: Arc<Guide>,
    delays: Delays,
    salt: u64,
    order: Order,
    /// The share of tasks that may be preempted or stalled. A race often needs its rival left alone.
    victims: f64,
    /// About how many times in the run each comes.
    stalls: f64,
    freezes: f64,
    /// The probability of each decision at each of its points.
    preempt: f64,
    latency: f64,
    short: f64,
    loss: f64,
    aims: Vec<(u32, f64)>,
    switches: u32,
    most_switches: u32,
    /// The chance that a moment lands just after the first switch.
    stops_at_a_switch: f64,
    /// In a sweep, the one moment to land.
    landing: Option<(Key, Position)>,
    /// Polls that came before this step of the plain run are not stalled.
    stalls_from: u64,
    /// The next wake is of a task that was preempted.
    preempted: Option<(Key, u32)>,
    /// A stream whose last write was short, and whether the part before the cut has gone out.
    split: Option<(Key, bool)>,
}

impl Varied {
    pub(super) fn new(recipe: &Recipe, guide: Arc<Guide>, rules: &Rules, mode: Mode) -> Self {
        let mut varied = Self::everything(recipe.seed, guide, rules.policy(mode).delays);
        varied.aims = recipe.aims.clone();
        varied = recipe.opening.into_iter().fold(varied, Self::opening);
        varied = recipe
            .landing
            .into_iter()
            .fold(varied, |varied, (moment, spot)| {
                varied.landing(moment, spot)
            });
        // Real tokio never spends the budget of a short test, which may poll by hand.
        varied.preempt *= f64::from(rules.policy(mode).executor == Executor::Lanes);
        if recipe.is_focused {
            (varied.preempt, varied.short, varied.stalls) =
                (0.0, 0.0, varied.rng.pick(&[0.0, 0.0, 0.01]));
            (varied.most_switches, varied.stops_at_a_switch) = (varied.rng.pick(&[1, 1, 2]), 0.8);
        }
        if recipe.keeps_time {
            (varied.stalls, varied.freezes, varied.latency) = (0.0, 0.0, 0.0);
        }
        varied
    }

    fn everything(seed: u64, guide: Arc<Guide>, delays: Delays) -> Self {
        let mut rng = Rng::new(seed);
        let polls = rng.pick(&[u32::MAX, u32::MAX, 2, 8]);
        let per_task = Order::PriorityPerTask { polls };
        // A stall beats a rival that is any number of polls behind, so most runs have some. More
        // than these would spend the delays's budget before the run's last polls.
        let stalls: f64 = match delays.freezes {
            true => rng.pick(&[0.0, 1.0, 2.0, 4.0]),
            _ => rng.pick(&[0.0, 2.0, 4.0, 8.0]),
        };
        Self {
            salt: rng.word(),
            order: rng.pick(&[
                Order::RareHolds,
                NEWEST_FIRST,
                Order::Uniform,
                Order::PriorityPerWake,
                Order::PriorityPerWake,
                per_task,
                per_task,
            ]),
            victims: rng.pick(&[1.0, 0.5, 0.5]),
            stalls,
            freezes: stalls.min(4.0) * rng.pick(&[0.0, 0.0, 0.5]),
            preempt: rng.pick(&[0.0, 0.2, 0.7, 0.7]),
            latency: rng.pick(&[0.0, 0.0, 0.2, 1.0]),
            short: rng.pick(&[0.0, 0.0, 0.1, 0.6]),
            loss: [0.0, 0.0, 0.1, 0.3][seed as usize % 4],
            aims: Vec::new(),
            switches: 0,
            most_switches: MAX_SWITCHES,
            stops_at_a_switch: 0.6,
            landing: None,
            stalls_from: 0,
            preempted: None,
            split: None,
            rng,
            guide,
            delays,
        }
    }

    /// The first mixed runs each push one decision to its end. Between them they overturn most of what
    /// code can assume from the plain order: who goes first, and that a ready await does not yield.
    fn opening(mut self, nth: u64) -> Self {
        (self.order, self.preempt) = match nth {
            0 => (NEWEST_FIRST, 0.0),
            // Short of 1, so that a poll that needs several awaits to get anywhere still can.
            1 => (Order::OldestFirst, 0.9),
            _ => return self,
        };
        (self.victims, self.stalls, self.freezes) = (1.0, 0.0, 0.0);
        self.aims.clear();
        self
    }

    /// Lands just one moment, and delays nothing before it, so that its position keeps its meaning.
    fn landing(mut self, moment: Key, spot: Spot) -> Self {
        (self.latency, self.short, self.stalls_from) = (0.0, 0.0, spot.step);
        self.landing = Some((moment, spot.position(&mut self.rng)));
        self
    }

    fn hold(&mut self, point: Point, last_rank: u32) -> u32 {
        // A preemption shows nothing unless a rival gets into the gap.
        if self.preempted == Some((point.key, point.nth))
            && self.rng.chance(if self.switches > 0 { 0.95 } else { 0.75 })
        {
            return last_rank.saturating_add(1_000);
        }
        match self.order {
            Order::OldestFirst => 0,
            Order::NewestFirst { ref mut rank } => {
                *rank = rank.saturating_sub(1);
                *rank
            }
            Order::RareHolds => self.rng.chance((2.0 / self.guide.activity).min(0.4)).into(),
            // Geometric waits have no memory, which is what makes each pick uniform.
            Order::Uniform => {
                let wait = (0..256).take_while(|_| !self.rng.chance(0.1)).count();
                last_rank.saturating_add(1 + wait as u32)
            }
            Order::PriorityPerWake => self.rng.below(64) as u32,
            Order::PriorityPerTask { polls } => {
                let task = fold(self.salt, point.key.0.into());
                let era = (u64::from(point.nth) + (task >> 61)) / u64::from(polls);
                (fold(task, era) % 64) as u32
            }
        }
    }

    fn latency(&mut self, stream: Key) -> u32 {
        // A short write shows nothing unless the rest comes later, so that a reader waits mid-message.
        let split = self.split.take_if(|(key, _)| *key == stream);
        let longest = self.delays.latency;
        match split {
            Some((_, false)) => {
                self.split = Some((stream, true));
                return 0;
            }
            Some((_, true)) if self.rng.chance(0.75) => return longest,
            _ => {}
        }
        match self.rng.chance(self.latency) {
            true => 1 + self.rng.below(longest.into()) as u32,
            false => 0,
        }
    }

    fn is_victim(&self, task: Key) -> bool {
        Rng::new(fold(!self.salt, task.0.into())).chance(self.victims)
    }

    /// With few victims, each gets an even share of the stalls, however many polls it takes.
    fn stall_probability(&self, task: Key) -> f64 {
        match self.victims {
            1.0 => (self.stalls / self.guide.activity).min(0.4),
            _ if !self.is_victim(task) => 0.0,
            share => (self.stalls / share * self.guide.share_of_a_poll(task)).min(0.6),
        }
    }

    fn stall(&mut self, probability: f64, point: Point) -> u32 {
        let weight = || self.guide.weight(point.key, point.nth, self.stalls_from);
        if !(self.rng.chance(probability) && self.rng.chance(weight())) {
            return 0;
        }
        let longest = u64::from(self.delays.stall);
        let (even, heavy) = (1 + self.rng.below(longest), self.rng.heavy_tailed(longest));
        match self.delays.freezes {
            true => self.rng.pick(&[even, heavy, heavy]) as u32,
            _ => self.rng.pick(&[even, even, heavy, longest, longest]) as u32,
        }
    }
}

impl Chooser for Varied {
    fn amount(&mut self, point: Point, hint: u32) -> u32 {
        match point.decision {
            Decision::Hold => self.hold(point, hint),
            // The rival may have to sleep before it gets into the gap.
            Decision::Stall
                if self.switches > 0
                    && self.stalls > 0.0
                    && self.preempted == Some((point.key, point.nth)) =>
            {
                self.stall(0.4, Point { nth: 0, ..point })
            }
            Decision::Stall => self.stall(self.stall_probability(point.key), point),
            Decision::Freeze => self.stall((self.freezes / self.guide.activity).min(0.1), point),
            Decision::Preempt if self.rng.chance(self.preempt) && self.is_victim(point.key) => {
                self.preempted = Some((point.key, point.nth + 1));
                let far = self.rng.heavy_tailed(32) as u32;
                // A later poll mostly spends its first await on the one that it was woken from.
                let first = if point.nth == 0 { 1 } else { 2 };
                self.rng.pick(&[1, first, first, 2, 3, far])
            }
            Decision::Latency => self.latency(point.key),
            Decision::Short if self.rng.chance(self.short) => {
                if point.is_a_write() && self.split.is_none_or(|(key, _)| key != point.key) {
                    self.split = Some((point.key, false));
                }
                let anywhere = 1 + self.rng.below(hint.into()) as u32;
                self.rng.pick(&[1, anywhere, anywhere, hint])
            }
            Decision::Wake => self.rng.below(hint.into()) as u32,
            Decision::Loss if self.rng.chance(self.loss) => self.rng.pick(&[1, 1, 2]),
            Decision::Preempt
            | Decision::Short
            | Decision::Loss
            | Decision::Switch
            | Decision::Pick
            | Decision::Select => 0,
        }
    }

    fn switches(&mut self, point: Point, at: Checkpoint) -> bool {
        let aim = self.aims.iter().find(|(place, _)| *place == at.place);
        let switches = self.switches < self.most_switches
            && aim.is_some_and(|&(_, chance)| self.rng.chance(chance));
        if switches {
            (self.switches, self.preempted) = (self.switches + 1, Some((point.key, point.nth + 1)));
        }
        switches
    }

    fn trigger(&mut self, moment: Key, step: u64, now: Millis) -> Option<Trigger> {
        if let Some((landed, at)) = self.landing {
            return (landed == moment).then_some(Trigger::At(at));
        }
        let rng = &mut self.rng;
        let to_the_end = moment != Key::STOP && rng.chance(0.3);
        let spot = self.guide.draw(moment, to_the_end, rng);
        let soon = Trigger::Step(step + rng.heavy_tailed(4 * self.guide.activity as u64) - 1);
        let delay = rng.heavy_tailed(u64::from(self.delays.stall).max(1_000)) - 1;
        let idle = |at| Trigger::At(Position::Idle(at));
        // With a fast heartbeat, a run that waits for the horizon costs as much as hundreds.
        let is_affordable = rng.chance(10_000.0 / self.guide.steps as f64);
        if !self.aims.is_empty() && is_affordable && rng.chance(self.stops_at_a_switch) {
            return Some(Trigger::Switch(1));
        }
        // Delays and other inputs move things about, so not every aim is at the plain run's polls.
        match (rng.below(20), spot) {
            (0..3, _) if is_affordable => None,
            // The middle of a split message is a gap that the plain run does not have.
            (3..11, Some(spot)) if self.short > 0.5 => Some(idle(spot.at)),
            (3..11, Some(spot)) => Some(Trigger::At(spot.position(rng))),
            (11..14, Some(spot)) => Some(Trigger::Step(spot.step)),
            (14..16, Some(spot)) => Some(idle(spot.at)),
            (16..18, Some(spot)) => Some(idle(spot.at + delay)),
            (3..8, None) => Some(idle(now + delay)),
            _ => Some(soon),
        }
    }
}
