//! Decides what each run of a sampled search does.

use super::aims::{Aims, Places};
use super::cues::Cue;
use super::delays::{Delays, Prospects};
use super::guide::{Guide, Spot};
use super::lessons::Lessons;
use super::noise::Noise;
use super::sampler::Recipe;
use super::urw::Workloads;
use super::{Algorithm, Part, STYLES, Style, sweep};
use crate::exec::Options;
use crate::search::worker::{Order, Steering};
use crate::search::{Budget, Workers};
use crate::trace::{Choice, Key, Millis, Policy, Record, Rng, Switching, fold};

/// The sweep begins with this run. Those before it are random, as most races need more than a stop.
const OPENING: u64 = 16;

pub(in crate::search) struct Planner<'a> {
    workers: &'a Workers,
    budget: Budget,
    policy: Policy,
    guide: Guide,
    sweep: Vec<(Key, Spot)>,
    styles: Vec<Style>,
    workloads: Workloads,
    prospects: Prospects,
    places: Places,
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
        let guide = Guide::new(plain, budget.without);
        let policy = workers.setup.rules.policy(workers.mode);
        let policy = policy.within(budget.max_stall);
        let is_kept = |style: &Style| !budget.without.is_some_and(|part| style.uses(part));
        let mut planner = Self {
            workers,
            budget,
            policy,
            sweep: sweep::landings(&guide, budget.seed),
            styles: STYLES.into_iter().filter(is_kept).collect(),
            workloads: Workloads::new(&guide, plain),
            prospects: Prospects::new(&guide, plain, policy.delays.stall.into(), &budget),
            guide,
            places: Places::default(),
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
        self.lessons.learn(record, &self.workers.setup.rules);
        self.places.learn(record, self.workers, self.budget.runs);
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
            .and_then(|turn| self.sweep.get(usize::try_from(turn / 2).ok()?));
        let steering = match landing {
            Some(&(moment, spot)) => {
                // The positions are those of the plain run's inputs.
                plan.input_seed = self.budget.seeds(0, mode).input_seed;
                let at = spot.position(&mut rng);
                plan.choices.push(Choice::Land { moment, at });
                Steering::Script
            }
            None => {
                let swept = turn
                    .map_or(0, |turn| turn.div_ceil(2))
                    .min(self.sweep.len() as u64);
                Steering::Sampled(Box::new(self.recipe(index - swept - 1, &mut rng)))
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
        let (guide, without) = (&self.guide, self.budget.without);
        let longest_stall = Millis::from(self.policy.delays.stall);
        let style = (self.styles.get(nth as usize).copied()).unwrap_or(rng.pick(&self.styles));
        let delays = match style.has_delays {
            true => self.prospects.draw(guide, nth, rng),
            false => None,
        };
        let algorithm = match style.algorithm {
            // That would only make the plain run again.
            Algorithm::Fifo if delays.is_none() => Algorithm::Urw,
            algorithm => algorithm,
        };
        // Code that has paused its clock may assert exact times.
        let keeps_time = self.lessons.pauses_clock;
        let races_sleepers = style.races_sleepers && !keeps_time && without != Some(Part::Sleepers);
        let aims = match without {
            Some(Part::Aims) => Aims::default(),
            _ => self.places.draw(nth, rng),
        };
        let noise = match style.has_noise || without == Some(Part::Quiet) {
            true if keeps_time => Noise::draw(self.policy, guide.activity, rng).without_delay(),
            true => Noise::draw(self.policy, guide.activity, rng),
            false => Noise::default(),
        };
        // With noise, a run keeps to none of the plain run's times.
        let aimed = delays
            .as_ref()
            .filter(|_| !style.has_noise && without != Some(Part::Rendezvous));
        let mut recipe = Recipe {
            seed: rng.word(),
            algorithm,
            workloads: self.workloads.clone(),
            opener: (aimed.map(|delays| (delays.opener, delays.open_at)))
                .filter(|_| without != Some(Part::Unblocking)),
            cues: self.cues(aimed, races_sleepers, rng),
            lands_at_a_switch: aims.may_switch() && rng.chance(0.5),
            aims,
            noise,
            races_sleepers,
            stalls_from: match &delays {
                Some(delays) => guide.around(delays.focus, longest_stall).start as u64,
                None => guide.draw_stretch(2 * longest_stall, rng),
            },
            delayed: delays.into_iter().flat_map(|delays| delays.turns).collect(),
            activity: guide.activity,
            longest_stall,
        };
        // A moment that came as soon as the delayed turns were waiting would close every window
        // inside their polls, and those are what `parallel` is for.
        if recipe.lands_at_a_switch
            && self.policy.switching == Switching::Anywhere
            && self.policy.has_stop()
        {
            recipe.delayed.clear();
        }
        recipe
    }

    /// One moment lands once the delayed turns are all waiting. The others land anywhere.
    fn cues(
        &self,
        delays: Option<&Delays>,
        races_sleepers: bool,
        rng: &mut Rng,
    ) -> Vec<(Key, Cue)> {
        let (guide, longest_stall) = (&self.guide, self.policy.delays.stall.into());
        let aimed = delays.and_then(|delays| {
            let waiting = Vec::from_iter(guide.waiting_at(delays.focus));
            let moment = *waiting.get(rng.below(waiting.len() as u64) as usize)?;
            Some((moment, Cue::Time(delays.open_at)))
        });
        let cue = |&moment: &Key| match aimed {
            Some((its, _)) if its == moment => aimed,
            _ => Cue::draw(
                moment,
                guide,
                &self.lessons,
                longest_stall,
                races_sleepers,
                rng,
            )
            .map(|cue| (moment, cue)),
        };
        guide.windows.keys().filter_map(cue).collect()
    }
}
