//! Decides what each run of a sampled search does.

use super::guide::Guide;
use super::lessons::Lessons;
use super::sampler::{Cue, Recipe};
use super::{Algorithm, Part, SCHEDULERS};
use crate::exec::Options;
use crate::search::worker::{Order, Steering};
use crate::search::{Budget, Workers};
use crate::trace::{Choice, Key, Millis, Record, Rng, fold};

/// The sweep begins with this run. Those before it are random, as most races need more than a stop.
const OPENING: u64 = 16;
/// With a fast heartbeat, a run that waits for the horizon costs as much as hundreds.
const AFFORDABLE_STEPS: f64 = 10_000.0;

pub(in crate::search) struct Planner<'a> {
    workers: &'a Workers,
    budget: Budget,
    guide: Guide,
    lessons: Lessons,
    /// How many runs have been planned, the plain one included.
    planned: u64,
}

impl<'a> Planner<'a> {
    /// `planned` is 1 if the plain run counts as this search's first.
    pub(in crate::search) fn new(
        workers: &'a Workers,
        budget: Budget,
        plain: &Record,
        planned: u64,
    ) -> Self {
        let mut planner = Self {
            workers,
            budget,
            guide: Guide::new(plain, budget.seed),
            lessons: Lessons::default(),
            planned,
        };
        planner.learn(plain);
        planner
    }

    pub(super) fn planned(&self) -> u64 {
        self.planned
    }

    pub(in crate::search) fn learn(&mut self, record: &Record) {
        self.lessons.learn(record, self.workers, self.budget.runs);
    }

    /// After the opening, every other run is the sweep's, until it has been everywhere.
    pub(in crate::search) fn next(&mut self) -> Order {
        let (index, mode) = (self.budget.index(self.planned), self.workers.mode);
        self.planned += 1;
        let mut plan = self.budget.seeds(index, mode);
        plan.mode.impatient = self.lessons.is_impatient;
        plan.mode.brief = self.lessons.is_brief();
        let mut rng = Rng::new(fold(plan.entropy, 3));
        let turn = index.checked_sub(OPENING);
        let landing = turn
            .filter(|turn| turn.is_multiple_of(2))
            .map(|turn| self.guide.sweep(turn / 2));
        let steering = match landing.flatten() {
            Some((moment, spot)) => {
                // The positions are those of the plain run's inputs.
                plan.input_seed = self.budget.seeds(0, mode).input_seed;
                let at = spot.position(&mut rng);
                plan.choices.push(Choice::Land { moment, at });
                Steering::Script
            }
            None => {
                let swept = turn
                    .map_or(0, |turn| turn.div_ceil(2))
                    .min(self.guide.lap() as u64);
                Steering::Sampled(self.recipe(index - swept - 1, &mut rng))
            }
        };
        let options = Options {
            proven: self.lessons.proven.clone(),
            max_stall: self.budget.max_stall,
            ..Options::default()
        };
        Order {
            plan,
            steering,
            options,
        }
    }

    /// For the `nth` random run.
    fn recipe(&self, nth: u64, rng: &mut Rng) -> Recipe {
        let without = self.budget.without;
        let races_sleepers =
            rng.chance(0.8) && !self.lessons.pauses_clock && without != Some(Part::Sleepers);
        // Among sleepers, a fixed priority lets one ticker spend all the time that may be stalled.
        let favourites = [[Algorithm::Urw; 5], [Algorithm::Abreast; 5]]
            .into_iter()
            .flatten()
            .filter(|_| races_sleepers);
        let schedulers = SCHEDULERS.into_iter().chain(favourites);
        let schedulers =
            Vec::from_iter(schedulers.filter(|&one| Some(Part::Scheduler(one)) != without));
        let cues = self
            .guide
            .moments()
            .filter_map(|moment| Some((moment, self.cue(moment, races_sleepers, rng)?)));
        Recipe {
            cues: cues.collect(),
            seed: rng.word(),
            scheduler: rng.pick(&schedulers),
            outline: self.guide.outline.clone(),
            aims: match without {
                Some(Part::Aims) => Vec::new(),
                _ => self.lessons.aims(nth, rng),
            },
            stalls_from: self.guide.draw_stretch(2 * self.longest_stall(), rng),
            races_sleepers,
            keeps_time: self.lessons.pauses_clock,
        }
    }

    fn longest_stall(&self) -> Millis {
        let rules = &self.workers.setup.rules;
        let policy = rules.policy(self.workers.mode);
        policy.within(self.budget.max_stall).delays.stall.into()
    }

    /// Another order may add steps, and a delay adds time, so not every cue is one of the plain run's.
    fn cue(&self, moment: Key, races_sleepers: bool, rng: &mut Rng) -> Option<Cue> {
        let to_the_end = moment != Key::STOP && rng.chance(0.3);
        let spot = self.guide.draw(moment, to_the_end, rng)?;
        let can_wait = rng.chance(AFFORDABLE_STEPS / self.guide.steps as f64);
        Some(
            match rng.below(if self.lessons.has_inputs { 20 } else { 10 }) {
                0 | 10..14 if can_wait => Cue::Last,
                14.. => Cue::Step(rng.below(self.lessons.longest_lead_up.max(spot.step) + 1)),
                1 | 2 => {
                    Cue::Step(spot.step + rng.heavy_tailed(self.guide.outline.activity as u64))
                }
                // Such a run is seldom idle, and keeps to none of the plain run's times.
                3..7 if races_sleepers => {
                    Cue::Step(self.guide.draw_step(moment, rng).unwrap_or(spot.step))
                }
                _ if races_sleepers => Cue::Step(spot.step),
                3 => Cue::Time(spot.at),
                4 => Cue::Time(spot.at + rng.heavy_tailed(self.longest_stall().max(1_000)) - 1),
                _ => spot.cue(rng),
            },
        )
    }
}
