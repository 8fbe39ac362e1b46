//! Runs that are made to learn about a failure, within a budget.

use super::sampled::Planner;
use super::worker::Order;
use super::{Budget, Workers};
use crate::exec::Options;
use crate::trace::{Plan, Proven, Record};

/// What a run costs besides its steps, and what a thread lost for good does.
const RUN_COST: u64 = 200;
const THREAD_COST: u64 = 50_000;

/// The budget is in steps, not seconds, so that one seed always gives one report.
pub(crate) struct Trials<'a> {
    workers: &'a Workers,
    proven: Proven,
    steps_left: u64,
}

impl<'a> Trials<'a> {
    /// Each run ends early once all that is left of it is `proven`.
    pub(crate) fn new(workers: &'a Workers, proven: Proven, steps: u64) -> Self {
        Self {
            workers,
            proven,
            steps_left: steps,
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.steps_left == 0
    }

    /// `None` once the budget is spent.
    pub(crate) fn replay(
        &mut self,
        plan: &Plan,
        options: Options,
    ) -> Result<Option<Record>, String> {
        self.run(Order::replay(plan, options))
    }

    fn run(&mut self, mut order: Order) -> Result<Option<Record>, String> {
        if self.is_spent() {
            return Ok(None);
        }
        order.options.proven = self.proven.clone();
        let record = self.workers.run(&order)?;
        let lost_threads = if order.plan.mode.isolated {
            0
        } else {
            record.lost_threads
        };
        let cost = match record.ends_search {
            Some(_) => u64::MAX,
            None => RUN_COST + record.step_count + THREAD_COST * lost_threads,
        };
        self.steps_left = self.steps_left.saturating_sub(cost);
        Ok(Some(record))
    }

    /// The first of `plans` whose run is wanted.
    pub(super) fn first_of(
        &mut self,
        plans: impl IntoIterator<Item = Plan>,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Record>, String> {
        for plan in plans {
            let record = self.replay(&plan, Options::default())?;
            if record.as_ref().is_none_or(&is_wanted) {
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// Searches afresh, with the inputs and the mode of `old`, until a run is wanted.
    pub(crate) fn sample(
        &mut self,
        old: &Plan,
        budget: Budget,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Record>, String> {
        let plain = self.replay(&old.with_choices(Vec::new()), Options::default())?;
        let Some(plain) = plain.as_ref().filter(|plain| !is_wanted(plain)) else {
            return Ok(plain);
        };
        let budget = Budget {
            shard: None,
            ..budget
        };
        let mut planner = Planner::new(self.workers, budget, plain, 1);
        for nth in 0..budget.runs {
            let mut order = planner.next();
            // The failure may need its seed, or may need another now that its schedule is new.
            let entropy = if nth % 4 < 2 {
                order.plan.entropy
            } else {
                old.entropy
            };
            order.plan = Plan {
                entropy,
                ..old.with_choices(order.plan.choices)
            };
            match self.run(order)? {
                Some(record) if !is_wanted(&record) => planner.learn(&record),
                wanted_or_spent => return Ok(wanted_or_spent),
            }
        }
        Ok(None)
    }
}
