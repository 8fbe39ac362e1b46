//! Decides what each run of a sampled search does, from what the runs before it have taught.
//!
//! Blind runs are those of the sweep, and those that vary everything. Between them come follow-ups,
//! each a small edit of an earlier run.

use std::sync::Arc;

use super::edit::Freedom;
use super::guide::Guide;
use super::leads::Leads;
use super::lessons::Lessons;
use super::reversals::Reversals;
use super::varied::Recipe;
use super::worker::Order;
use super::{Budget, Workers};
use crate::exec::Options;
use crate::trace::{Choice, Executor, Plan, Record, Rng, fold};

/// The first runs are all blind, as those overturn the plain order fastest.
const BLIND_OPENING: u64 = 4;
/// A follow-up keeps its run's inputs, so a scenario that draws some first gets a spread of them.
const BLIND_OPENING_WITH_INPUTS: u64 = 64;
/// A first lap of up to this many landings keeps half of all runs, so that it is soon whole.
const SHORT_LAP: usize = 128;

pub(super) struct Planner<'a> {
    workers: &'a Workers,
    budget: Budget,
    pub(super) guide: Arc<Guide>,
    lessons: Lessons,
    leads: Leads,
    reversals: Reversals,
    /// How many runs have been planned, the plain one included.
    planned: u64,
    blind_opening: u64,
    /// The next blind run of each kind. The sweep's have even numbers, and varied ones odd.
    next_swept: u64,
    next_varied: u64,
}

impl<'a> Planner<'a> {
    /// `planned` is 1 if the plain run counts as this search's first.
    pub(super) fn new(workers: &'a Workers, budget: Budget, plain: &Record, planned: u64) -> Self {
        let mut planner = Self {
            workers,
            budget,
            guide: Arc::new(Guide::new(plain, budget.seed)),
            lessons: Lessons::default(),
            leads: Leads::default(),
            reversals: Reversals::default(),
            planned,
            blind_opening: match plain.inputs.is_empty() {
                true => BLIND_OPENING,
                false => BLIND_OPENING_WITH_INPUTS,
            },
            next_swept: 2 * planned,
            next_varied: 1,
        };
        // Every shard would follow the plain run up in the same way, so only the first does.
        match planned {
            0 => planner.lessons.learn(plain, &workers.setup.rules),
            _ => planner.learn(plain),
        }
        planner
    }

    pub(super) fn planned(&self) -> u64 {
        self.planned
    }

    pub(super) fn learn(&mut self, record: &Record) {
        let rules = &self.workers.setup.rules;
        self.lessons.learn(record, rules);
        // To vary a failure would only find it again.
        if record
            .faults
            .iter()
            .all(|fault| record.is_allowed(fault, rules))
        {
            self.leads.learn(record);
            self.reversals.learn(record);
        }
    }

    pub(super) fn next(&mut self) -> Order {
        let is_hurried = !self.workers.mode.parallel
            && self.guide.lap() <= SHORT_LAP
            && self.budget.index(self.next_swept) / 2 <= self.guide.lap() as u64;
        let sweeps = if is_hurried {
            self.planned.is_multiple_of(2)
        } else {
            self.next_swept < self.next_varied
        };
        let may_follow_up = self.planned >= self.blind_opening && !(is_hurried && sweeps);
        let follow_up = may_follow_up.then(|| self.follow_up()).flatten();
        self.planned += 1;
        let (mut plan, recipe) = follow_up.map_or_else(|| self.blind(sweeps), |plan| (plan, None));
        plan.mode.impatient = self.lessons.is_impatient;
        let options = Options {
            proven: self.lessons.proven.clone(),
            ..Options::default()
        };
        Order {
            plan,
            recipe,
            options,
        }
    }

    fn follow_up(&mut self) -> Option<Plan> {
        let (rules, mode) = (&self.workers.setup.rules, self.workers.mode);
        let freedom = Freedom {
            max_stall: rules.policy(mode).delays.stall * u32::from(!self.lessons.pauses_clock),
            may_preempt: rules.policy(mode).executor == Executor::Lanes,
            plain_steps: self.guide.steps,
        };
        let mut rng = Rng::new(fold(!self.budget.seed, self.budget.index(self.planned)));
        // While there is a race to reverse, leads get half of their share.
        match self.planned % 5 {
            0 => self.reversals.next(freedom),
            1 => self.leads.follow_up(freedom, &mut rng),
            4 => self
                .reversals
                .next(freedom)
                .or_else(|| self.leads.follow_up(freedom, &mut rng)),
            _ => None,
        }
    }

    fn blind(&mut self, sweeps: bool) -> (Plan, Option<Recipe>) {
        let (budget, mode) = (&self.budget, self.workers.mode);
        let nth = match sweeps {
            true => &mut self.next_swept,
            false => &mut self.next_varied,
        };
        let mut index = budget.index(*nth);
        *nth += 2;
        let mut plan = budget.seeds(index, mode);
        let mut rng = Rng::new(fold(plan.entropy, 3));
        let mut recipe = Recipe {
            seed: rng.word(),
            keeps_time: self.lessons.pauses_clock,
            ..Recipe::default()
        };
        if mode.parallel {
            // Half of the runs vary little but their switches.
            recipe.is_focused = index % 4 >= 2;
            index = index / 4 * 2 + index % 2;
        }
        if recipe.is_focused {
            recipe.aims = self.lessons.aims(index, &mut rng);
            return (plan, Some(recipe));
        }
        match index
            .is_multiple_of(2)
            .then(|| self.guide.sweep(index / 2 - 1))
            .flatten()
        {
            Some((moment, spot, true)) => {
                // The positions are those of the plain run's inputs.
                plan.input_seed = budget.seeds(0, mode).input_seed;
                plan.choices.push(Choice::Land {
                    moment,
                    at: spot.position(&mut rng),
                });
                return (plan, None);
            }
            Some((moment, spot, false)) => recipe.landing = Some((moment, spot)),
            None => recipe.opening = (index % 2 == 1).then_some(index / 2),
        }
        if rng.chance(if mode.parallel { 0.9 } else { 0.8 }) {
            recipe.aims = self.lessons.aims(index / 2, &mut rng);
        }
        (plan, Some(recipe))
    }
}
