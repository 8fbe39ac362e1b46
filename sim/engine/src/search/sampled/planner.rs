//! Decides what each run of a sampled search does.

use super::SCHEDULERS;
use super::guide::Guide;
use super::lessons::Lessons;
use super::sampler::{Cue, Recipe};
use crate::exec::Options;
use crate::search::worker::{Order, Steering};
use crate::search::{Budget, Workers};
use crate::trace::{Choice, Key, Record, Rng, fold};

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
        self.lessons.learn(record, self.workers);
    }

    /// Every other run is the sweep's, until it has been everywhere.
    pub(in crate::search) fn next(&mut self) -> Order {
        let (index, mode) = (self.budget.index(self.planned), self.workers.mode);
        self.planned += 1;
        let mut plan = self.budget.seeds(index, mode);
        plan.mode.impatient = self.lessons.is_impatient;
        let mut rng = Rng::new(fold(plan.entropy, 3));
        let landing = index
            .is_multiple_of(2)
            .then(|| self.guide.sweep(index / 2 - 1));
        let steering = match landing.flatten() {
            Some((moment, spot)) => {
                // The positions are those of the plain run's inputs.
                plan.input_seed = self.budget.seeds(0, mode).input_seed;
                let at = spot.position(&mut rng);
                plan.choices.push(Choice::Land { moment, at });
                Steering::Script
            }
            None => {
                let swept = (index / 2).min(self.guide.lap() as u64);
                Steering::Sampled(self.recipe(index - swept - 1, &mut rng))
            }
        };
        let options = Options {
            proven: self.lessons.proven.clone(),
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
        let schedulers =
            Vec::from_iter(SCHEDULERS.into_iter().filter(|&part| Some(part) != without));
        let any_step = self.guide.draw_step(rng);
        Recipe {
            seed: rng.word(),
            scheduler: schedulers[nth as usize % schedulers.len()],
            without,
            outline: self.guide.outline.clone(),
            cues: self
                .guide
                .moments()
                .filter_map(|moment| Some((moment, self.cue(moment, rng)?)))
                .collect(),
            aims: self.lessons.aims(nth, rng),
            stalls_from: rng.pick(&[0, any_step]),
            keeps_time: self.lessons.pauses_clock,
        }
    }

    fn cue(&self, moment: Key, rng: &mut Rng) -> Option<Cue> {
        let to_the_end = moment != Key::STOP && rng.chance(0.3);
        let spot = self.guide.draw(moment, to_the_end, rng)?;
        let longest = self
            .workers
            .setup
            .rules
            .policy(self.workers.mode)
            .delays
            .stall;
        // Preemptions add steps and delays add time, so not every cue is one of the plain run's.
        Some(match rng.below(10) {
            0 if rng.chance(AFFORDABLE_STEPS / self.guide.steps as f64) => Cue::Last,
            1 => Cue::Time(spot.at),
            2 => Cue::Time(spot.at + rng.heavy_tailed(u64::from(longest).max(1_000)) - 1),
            3 | 4 => Cue::Step(spot.step + rng.heavy_tailed(self.guide.outline.activity as u64)),
            _ => spot.cue(rng),
        })
    }
}
