//! Steers one random run: lands its moments, delays some turns, and leaves the rest to a scheduler.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::aims::Aims;
use super::cues::Cue;
use super::noise::Noise;
use super::urw::Workloads;
use super::{Algorithm, Candidate, Scheduler};
use crate::machine::{Checkpoint, Offer, Pick, Ready, Strategy};
use crate::trace::{Decision, Key, Millis, Point, Rng, fold};

/// This many of the actors that wake soonest are candidates.
const MAX_SLEEPERS: usize = 64;

/// What the planner settles for a random run. The rest is drawn from the seed.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::search) struct Recipe {
    pub(super) seed: u64,
    pub(super) algorithm: Algorithm,
    pub(super) workloads: Workloads,
    /// These turns wait for as long as there is any other candidate.
    pub(super) delayed: FxHashSet<Candidate>,
    /// The turn with which the focus begins to wait, and when it should have, until it has.
    pub(super) opener: Option<(Candidate, Millis)>,
    pub(super) cues: Vec<(Key, Cue)>,
    pub(super) aims: Aims,
    /// Moments land in the gap that the first switch opens.
    pub(super) lands_at_a_switch: bool,
    pub(super) noise: Noise,
    /// An actor that sleeps is a candidate.
    pub(super) races_sleepers: bool,
    /// The step from which the clock may move on while actors are ready.
    pub(super) stalls_from: u64,
    /// About how many steps a run has.
    pub(super) activity: f64,
    pub(super) longest_stall: Millis,
}

pub(in crate::search) struct Sampler {
    recipe: Recipe,
    rng: Rng,
    scheduler: Box<dyn Scheduler>,
    steps: u64,
    has_opened_a_gap: bool,
    /// The next turn of the last actor that lost one at a checkpoint. It is delayed too, as a
    /// switch shows nothing unless a rival gets into the gap.
    interrupted: Option<Candidate>,
    /// A sleeper that has been chosen, for which the clock is moving on.
    awaited: Option<Candidate>,
    candidates: Vec<Candidate>,
    picks: Vec<Pick>,
}

fn turn_of(ready: &Ready) -> Candidate {
    let Ready { key, nth, .. } = *ready;
    Candidate { key, nth }
}

impl Sampler {
    pub(in crate::search) fn new(recipe: &Recipe) -> Self {
        Self {
            scheduler: recipe.algorithm.scheduler(&recipe.workloads),
            recipe: recipe.clone(),
            rng: Rng::new(recipe.seed),
            steps: 0,
            has_opened_a_gap: false,
            interrupted: None,
            awaited: None,
            candidates: Vec::new(),
            picks: Vec::new(),
        }
    }

    fn is_delayed(&self, turn: Candidate) -> bool {
        self.interrupted == Some(turn) || self.recipe.delayed.contains(&turn)
    }

    fn cue(&mut self, moment: Key, now: Millis) -> Cue {
        let recipe = &mut self.recipe;
        if let Some(&(_, cue)) = recipe.cues.iter().find(|(key, _)| *key == moment) {
            return cue;
        }
        let (activity, longest_stall) = (recipe.activity, recipe.longest_stall);
        let cue = Cue::improvise(self.steps, now, activity, longest_stall, &mut self.rng);
        recipe.cues.push((moment, cue));
        cue
    }

    /// The moment to land now, or else the time at which one is next due.
    fn moment(&mut self, offer: &Offer<'_>, is_idle: bool) -> Result<Key, Millis> {
        let lands_at_a_switch = self.recipe.lands_at_a_switch;
        let is_in_a_gap = std::mem::take(&mut self.has_opened_a_gap) && lands_at_a_switch;
        let awaits_a_gap = lands_at_a_switch && self.recipe.aims.may_switch() && !is_idle;
        let mut next = Millis::MAX;
        let gap = is_in_a_gap.then(|| self.rng.below(offer.moments().count() as u64) as usize);
        for (index, moment) in offer.moments().enumerate() {
            let is_due = match self.cue(moment, offer.now) {
                Cue::Step(step) => step <= self.steps && !awaits_a_gap,
                Cue::Time(at) if at > offer.now => {
                    next = next.min(at);
                    false
                }
                Cue::Time(_) => is_idle,
                Cue::Last => false,
            };
            if (is_due || gap == Some(index)) && offer.position.is_some() {
                self.recipe.cues.retain(|(key, _)| *key != moment);
                // What follows is no longer the plain run.
                self.recipe.opener = None;
                return Ok(moment);
            }
        }
        Err(next)
    }

    /// Lists the actors that are awake and delayed, or those that are awake and not. Returns how
    /// many are awake.
    fn list_awake(&mut self, offer: &Offer<'_>, delayed: bool) -> usize {
        self.candidates.clear();
        self.picks.clear();
        let mut awake = 0;
        for (index, ready) in offer.ready.iter().enumerate() {
            if ready.not_before > offer.now {
                continue;
            }
            awake += 1;
            if self.is_delayed(turn_of(ready)) == delayed {
                self.candidates.push(turn_of(ready));
                self.picks.push(Pick::Actor(index));
            }
        }
        awake
    }

    /// Whether only delayed turns are ready, though the focus should have begun to wait by now. It
    /// may be waiting for one of them.
    fn blocks_the_focus(&mut self, offer: &Offer<'_>, awake: usize) -> bool {
        let opener = &mut self.recipe.opener;
        opener.take_if(|(opener, _)| offer.ready.iter().any(|ready| turn_of(ready) == *opener));
        awake > 0 && self.picks.is_empty() && opener.is_some_and(|(_, at)| at <= offer.now)
    }

    /// A switch splits a turn in two, so the actor's later turns have new numbers.
    fn renumber_from(&mut self, next: Candidate) {
        let opener = self.recipe.opener.iter_mut().map(|(turn, _)| turn);
        let mut delayed = Vec::from_iter(self.recipe.delayed.drain());
        for turn in delayed.iter_mut().chain(opener) {
            if turn.key == next.key && turn.nth >= next.nth {
                turn.nth += 1;
            }
        }
        self.recipe.delayed.extend(delayed);
    }

    /// The delayed turns are all that is left. They go in an order of this run's own, but an
    /// interrupted one goes last, as any other may be the rival that its switch is waiting for.
    fn release(&mut self, offer: &Offer<'_>) -> Pick {
        self.list_awake(offer, true);
        let priority = |&(&turn, _): &(&Candidate, _)| {
            let order = fold(self.recipe.seed, turn.key.0.into());
            (Some(turn) != self.interrupted, order)
        };
        let first = self.candidates.iter().zip(&self.picks).max_by_key(priority);
        first.map_or_else(|| offer.plain(), |(_, &pick)| pick)
    }

    /// Call with the actors listed that are not delayed, out of so many that are awake.
    fn choose(&mut self, offer: &Offer<'_>, awake: usize) -> Pick {
        let may_stall = self.steps >= self.recipe.stalls_from || self.picks.len() < awake;
        if self.recipe.races_sleepers && may_stall {
            for (at, key, nth) in offer.sleepers().take(MAX_SLEEPERS) {
                self.candidates.push(Candidate { key, nth });
                self.picks.push(Pick::Wait(at));
            }
        }
        if self.picks.is_empty() {
            return self.release(offer);
        }
        let awaited = (self.candidates.iter()).position(|&turn| Some(turn) == self.awaited);
        let chosen =
            awaited.unwrap_or_else(|| self.scheduler.choose(&self.candidates, &mut self.rng));
        self.awaited = Some(self.candidates[chosen]);
        self.picks[chosen]
    }
}

impl Strategy for Sampler {
    fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        let awake = self.list_awake(offer, false);
        let is_blocked = self.blocks_the_focus(offer, awake);
        let next_landing = match self.moment(offer, self.picks.is_empty() && !is_blocked) {
            Ok(moment) => return Pick::Land(moment, None),
            Err(time) => time,
        };
        let pick = match awake == 0 || is_blocked {
            true => offer.plain(),
            false => self.choose(offer, awake),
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
        let (aims, rng) = (&mut self.recipe.aims, &mut self.rng);
        let is_held_back = aims.holds_back_at(at.place, rng);
        self.has_opened_a_gap = !is_held_back && aims.switches_at(at.place, rng);
        let switches = is_held_back || self.has_opened_a_gap;
        if switches {
            let (key, nth) = (point.key, point.nth + 1);
            self.renumber_from(Candidate { key, nth });
            self.interrupted = self.rng.chance(0.9).then_some(Candidate { key, nth });
        }
        switches
    }

    fn amount(&mut self, point: Point, size: u32) -> u32 {
        let is_a_stall = matches!(point.decision, Decision::Stall | Decision::Freeze);
        if is_a_stall && self.steps < self.recipe.stalls_from {
            return 0;
        }
        self.recipe.noise.amount(point, size, &mut self.rng)
    }
}
