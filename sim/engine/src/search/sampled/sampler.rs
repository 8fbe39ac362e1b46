//! Steers one random run: lands its moments, takes turns away, and leaves the order to a scheduler.

use serde::{Deserialize, Serialize};

use super::guide::Outline;
use super::noise::Noise;
use super::{Algorithm, Candidate, Scheduler, scheduler};
use crate::machine::{Checkpoint, Offer, Pick, Strategy};
use crate::trace::{Decision, Delays, Key, Millis, Place, Point, Policy, Rng};

/// A race seldom needs more.
const MAX_SWITCHES: u64 = 3;
/// This many of the actors that wake soonest are candidates.
const MAX_SLEEPERS: usize = 64;

/// When a moment lands.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Cue {
    /// Once this many steps have been taken.
    Step(u64),
    /// At this time, once nothing is ready.
    Time(Millis),
    /// As in the plain run.
    Last,
}

/// What the planner settles for a random run. The rest is drawn from the seed.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::search) struct Recipe {
    pub(super) seed: u64,
    pub(super) scheduler: Algorithm,
    pub(super) outline: Outline,
    pub(super) cues: Vec<(Key, Cue)>,
    /// The checkpoints to switch at, each with its chance at every visit. One switch is kept for the first.
    pub(super) aims: Vec<(Place, f64)>,
    /// The step from which the clock may move on while actors are ready.
    pub(super) stalls_from: u64,
    /// An actor that sleeps is a candidate.
    pub(super) races_sleepers: bool,
    /// Nothing is delayed, as the code has paused its clock and may assert exact times.
    pub(super) keeps_time: bool,
}

pub(in crate::search) struct Sampler {
    recipe: Recipe,
    rng: Rng,
    scheduler: Box<dyn Scheduler>,
    noise: Noise,
    delays: Delays,
    steps: u64,
    switches_left: u64,
    has_met_its_aim: bool,
    /// Moments land in the gap that the first switch opens.
    lands_at_a_switch: bool,
    has_switched: bool,
    /// The next turn of an actor that has lost its last at a checkpoint.
    held: Option<Candidate>,
    /// A sleeper that has been chosen, for which the clock is moving on.
    awaited: Option<Candidate>,
    /// What a moment has just woken goes next, so that it acts where the moment was aimed.
    is_prompt: bool,
    candidates: Vec<Candidate>,
    picks: Vec<Pick>,
}

impl Sampler {
    pub(in crate::search) fn new(recipe: &Recipe, policy: Policy) -> Self {
        let mut rng = Rng::new(recipe.seed);
        let mut noise = Noise::draw(policy, recipe.outline.activity, &mut rng);
        // More choices would only close the window that a switch or a stall opens.
        if (recipe.races_sleepers || !recipe.aims.is_empty()) && rng.chance(0.5) {
            noise = Noise::default();
        } else if recipe.keeps_time {
            noise = noise.without_delay();
        }
        Self {
            scheduler: scheduler(recipe.scheduler, &recipe.outline, &mut rng),
            noise,
            delays: policy.delays,

            steps: 0,
            switches_left: 1 + rng.below(MAX_SWITCHES),
            has_met_its_aim: false,
            lands_at_a_switch: !recipe.aims.is_empty() && rng.chance(0.5),
            has_switched: false,
            held: None,
            awaited: None,
            is_prompt: false,
            candidates: Vec::new(),
            picks: Vec::new(),
            recipe: recipe.clone(),
            rng,
        }
    }

    /// A moment that the plain run did not have lands soon, after some delay, or last.
    fn cue(&mut self, moment: Key, now: Millis) -> Cue {
        if let Some(&(_, cue)) = self.recipe.cues.iter().find(|(key, _)| *key == moment) {
            return cue;
        }
        let (rng, activity) = (&mut self.rng, self.recipe.outline.activity as u64);
        let soon = Cue::Step(self.steps + rng.heavy_tailed(4 * activity) - 1);
        let later = Cue::Time(now + rng.heavy_tailed(u64::from(self.delays.stall).max(1_000)) - 1);
        let cue = rng.pick(&[soon, soon, soon, later, later, Cue::Last]);
        self.recipe.cues.push((moment, cue));
        cue
    }

    /// The moment to land now, or else the time at which one is next due.
    fn moment(&mut self, offer: &Offer<'_>) -> Result<Key, Millis> {
        let is_in_a_gap = std::mem::take(&mut self.has_switched) && self.lands_at_a_switch;
        let is_idle = offer.ready.iter().all(|ready| ready.not_before > offer.now);
        let mut next = Millis::MAX;
        for moment in offer.moments() {
            let is_due = match self.cue(moment, offer.now) {
                Cue::Step(step) => {
                    step <= self.steps
                        && !(self.lands_at_a_switch && self.switches_left > 0 && !is_idle)
                }
                Cue::Time(at) if at > offer.now => {
                    next = next.min(at);
                    false
                }
                Cue::Time(_) => is_idle,
                Cue::Last => false,
            };
            if (is_due || is_in_a_gap) && offer.position.is_some() {
                self.recipe.cues.retain(|(key, _)| *key != moment);
                return Ok(moment);
            }
        }
        Err(next)
    }

    fn list_candidates(&mut self, offer: &Offer<'_>) {
        self.candidates.clear();
        self.picks.clear();
        let awake = offer.ready.iter().enumerate();
        let awake = awake.filter(|(_, ready)| ready.not_before <= offer.now);
        for (index, ready) in awake {
            let (key, nth) = (ready.key, ready.nth);
            self.candidates.push(Candidate { key, nth });
            self.picks.push(Pick::Actor(index));
        }
        if self.recipe.races_sleepers
            && self.steps >= self.recipe.stalls_from
            && !self.picks.is_empty()
        {
            for (at, key, nth) in offer.sleepers().take(MAX_SLEEPERS) {
                self.candidates.push(Candidate { key, nth });
                self.picks.push(Pick::Wait(at));
            }
        }
        // As at a change point of PCT: a switch shows nothing unless a rival gets into the gap.
        let held = self
            .candidates
            .iter()
            .position(|&turn| Some(turn) == self.held);
        if let Some(held) = held.filter(|_| self.picks.len() > 1) {
            self.candidates.remove(held);
            self.picks.remove(held);
        }
    }
}

impl Strategy for Sampler {
    fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        let next_landing = match self.moment(offer) {
            Ok(moment) => {
                self.is_prompt = self.rng.chance(0.7);
                return Pick::Land(moment, None);
            }
            Err(time) => time,
        };
        if std::mem::take(&mut self.is_prompt)
            && let pick @ Pick::Actor(_) = offer.plain()
        {
            self.steps += 1;
            return pick;
        }
        self.list_candidates(offer);
        let pick = match self.picks.len() {
            0 => offer.plain(),
            _ => {
                let awaited = self
                    .candidates
                    .iter()
                    .position(|&turn| Some(turn) == self.awaited);
                let chosen = awaited
                    .unwrap_or_else(|| self.scheduler.choose(&self.candidates, &mut self.rng));
                self.awaited = Some(self.candidates[chosen]);
                self.picks[chosen]
            }
        };
        match pick {
            Pick::Wait(until) => Pick::Wait(until.min(next_landing)),
            pick => {
                self.steps += 1;
                pick
            }
        }
    }

    fn switches(&mut self, point: Point, at: Checkpoint) -> bool {
        let aims = &self.recipe.aims;
        let Some(aim) = aims.iter().position(|(place, _)| *place == at.place) else {
            return false;
        };
        // Or else the places that come early would use up the switches of those that come late.
        let is_owed = aim == 0 && !self.has_met_its_aim;
        let switches = (is_owed || self.switches_left > 0) && self.rng.chance(aims[aim].1);
        if switches {
            self.has_met_its_aim |= aim == 0;
            self.switches_left = self.switches_left.saturating_sub(1);
            self.has_switched = true;
            let (key, nth) = (point.key, point.nth + 1);
            self.held = self.rng.chance(0.9).then_some(Candidate { key, nth });
        }
        switches
    }

    fn amount(&mut self, point: Point, size: u32) -> u32 {
        let is_a_stall = matches!(point.decision, Decision::Stall | Decision::Freeze);
        if is_a_stall && self.steps < self.recipe.stalls_from {
            return 0;
        }
        self.noise.amount(point, size, &mut self.rng)
    }
}
