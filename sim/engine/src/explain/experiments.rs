//! Makes a failing run again with one thing changed, and says whether it then passes.

use std::path::Path;
use std::sync::Arc;

use super::Trace;
use crate::exec::Options;
use crate::search::{Budget, Case, Trials, Workers, fewest_choices};
use crate::trace::{Choice, Fault, FaultId, Kind, Plan, Proven, Record, Rules, Variation};

const STEP_BUDGET: u64 = 250_000;
/// How many are searched for one that passes, with no pause and again with any.
const SAMPLED_RUNS: u64 = 64;
/// A run that is too long to mark whole is marked from this many steps before its last choice.
const LEAD_UP_STEPS: u64 = 200;

/// A plan, and what is changed besides.
#[derive(Clone)]
pub(super) struct Experiment(pub(super) Plan, pub(super) Variation);

pub(super) struct Experiments<'a> {
    workers: &'a Workers,
    trials: Trials<'a>,
    proven: Proven,
    pub(super) fault: Fault,
    pub(super) failing: Trace,
}

impl<'a> Experiments<'a> {
    pub(super) fn new(workers: &'a Workers, case: &Case) -> Result<Self, String> {
        let mut record = case.record.clone();
        let last_choice = record.timeline.iter().rfind(|line| line.choice);
        if let Some((until, choice)) = record.marks.until.zip(last_choice)
            && until <= choice.step
        {
            let options = Options {
                is_detailed: true,
                marks_from: choice.step.saturating_sub(LEAD_UP_STEPS),
                ..Options::default()
            };
            let again = workers.replay(&record.plan, options)?;
            if again.digest == record.digest {
                record = Arc::new(again);
            }
        }
        let proven =
            Proven::by(&record, case.fault.id.kind, &workers.setup.rules).unwrap_or_default();
        Ok(Self {
            workers,
            trials: Trials::new(workers, proven.clone(), STEP_BUDGET),
            proven,
            fault: case.fault.clone(),
            failing: Trace::of(record, workers),
        })
    }

    pub(super) fn workspace(&self) -> &'a Path {
        &self.workers.setup.rules.workspace
    }

    pub(super) fn is_spent(&self) -> bool {
        self.trials.is_spent()
    }

    pub(super) fn varied(&self, variation: Variation) -> Experiment {
        Experiment(self.failing.record.plan.clone(), variation)
    }

    /// The failing plan with its choice at `index` replaced, or left out.
    pub(super) fn replacing(&self, index: usize, choice: Option<Choice>) -> Experiment {
        let mut plan = self.failing.record.plan.clone();
        plan.choices.splice(index..=index, choice);
        Experiment(plan, Variation::None)
    }

    /// The run, if it passes. Once the budget is spent, none does.
    pub(super) fn passing(
        &mut self,
        Experiment(plan, variation): &Experiment,
    ) -> Result<Option<Record>, String> {
        let options = Options {
            variation: *variation,
            is_detailed: matches!(variation, Variation::Select { .. }),
            marks_from: u64::MAX,
            ..Options::default()
        };
        let record = self.trials.replay(plan, options)?;
        Ok(record.filter(|record| self.is_a_pass(record)))
    }

    pub(super) fn passes(&mut self, experiment: &Experiment) -> Result<bool, String> {
        Ok(self.passing(experiment)?.is_some())
    }

    fn is_a_pass(&self, record: &Record) -> bool {
        is_a_pass(
            record,
            &self.failing.record,
            &self.fault.id,
            &self.workers.setup.rules,
        )
    }

    /// A plan that passes with the failing one's seed. A stop that comes before the code can go
    /// wrong would explain nothing, so it lands no moment, and it has no pause if it can do without.
    pub(super) fn fewest_choices_that_pass(&mut self) -> Result<Option<Plan>, String> {
        let (failing, rules) = (&self.failing.record, &self.workers.setup.rules);
        let is_wanted = |record: &Record| {
            let lands = |choice: &Choice| matches!(choice, Choice::Land { .. });
            record.plan.entropy == failing.plan.entropy
                && !record.plan.choices.iter().any(lands)
                && is_a_pass(record, failing, &self.fault.id, rules)
        };
        for max_stall in [Some(0), None] {
            let budget = Budget::of_runs(SAMPLED_RUNS, max_stall);
            if let Some(record) = self.trials.sample(&failing.plan, budget, is_wanted)? {
                let trials = Trials::new(self.workers, self.proven.clone(), STEP_BUDGET);
                return Ok(Some(
                    fewest_choices(trials, budget, record, &is_wanted)?
                        .plan
                        .clone(),
                ));
            }
        }
        Ok(None)
    }

    /// Closes in on where a family of experiments turns from failing to passing. `fails` and
    /// `passes` are known to, and may be in either order. Returns the nearest that passes.
    pub(super) fn boundary(
        &mut self,
        mut fails: usize,
        mut passes: usize,
        family: impl Fn(&Self, usize) -> Experiment,
    ) -> Result<usize, String> {
        // The failure has been shrunk, so the very next one is the likeliest.
        let mut stride = 1;
        while fails.abs_diff(passes) > 1 && !self.is_spent() {
            let distance = stride.min(fails.abs_diff(passes) / 2);
            let tried = if fails < passes {
                fails + distance
            } else {
                fails - distance
            };
            match self.passes(&family(self, tried))? {
                true => passes = tried,
                false => fails = tried,
            }
            stride = distance * 2;
        }
        Ok(passes)
    }

    /// The events of an experiment that is known to pass, unless it does not repeat that.
    pub(super) fn trace(
        &self,
        Experiment(plan, variation): &Experiment,
    ) -> Result<Option<Trace>, String> {
        let options = Options {
            variation: *variation,
            is_detailed: true,
            marks_from: self.failing.record.marks.from,
            proven: self.proven.clone(),
            ..Options::default()
        };
        let record = Some(self.workers.replay(plan, options)?);
        let record = record.filter(|record| self.is_a_pass(record));
        Ok(record.map(|record| Trace::of(Arc::new(record), self.workers)))
    }
}

/// Another finding of the same search may be in it, if that cannot stand in for the fault `own`.
fn is_a_pass(record: &Record, failing: &Record, own: &FaultId, rules: &Rules) -> bool {
    record.faults.iter().all(|fault| {
        let hides_it = matches!(fault.id.kind, Kind::Hang | Kind::Panic | Kind::Uncontrolled);
        let is_apart = !hides_it && fault.id.site != own.site;
        fault.id != *own
            && (is_apart || failing.fault(&fault.id).is_some() || record.is_allowed(fault, rules))
    })
}
