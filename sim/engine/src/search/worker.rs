//! Makes one run to order, in this process or in one of its own, and has it judged.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::guide::Guide;
use super::isolation::Nursery;
use super::varied::{Recipe, Varied};
use crate::exec::{Options, Setup};
use crate::judge::{Stacks, judge, stacks_needed};
use crate::sched::{Chooser, Script};
use crate::trace::{Mode, Plan, Record, lock};

/// All that a process needs to make a run, besides the guide.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) plan: Plan,
    /// With none, the run makes exactly the plan's choices.
    pub(super) recipe: Option<Recipe>,
    pub(super) options: Options,
}

impl Order {
    pub(super) fn carry_out(
        &self,
        setup: &Setup,
        guide: Option<&Arc<Guide>>,
        has_own_process: bool,
    ) -> Result<Record, String> {
        let chooser: Box<dyn Chooser> = match self.recipe.as_ref().zip(guide) {
            Some((recipe, guide)) => Box::new(Varied::new(
                recipe,
                guide.clone(),
                &setup.rules,
                self.plan.mode,
            )),
            None => Box::new(Script::new(&self.plan)),
        };
        setup.run(&self.plan, chooser, &self.options, has_own_process)
    }
}

pub(crate) struct Workers {
    pub(crate) setup: Setup,
    /// That of new runs.
    pub(crate) mode: Mode,
    pub(crate) nursery: Option<Nursery>,
    /// Reading a stack is slow, so each is read once for the whole search.
    stacks: Mutex<Stacks>,
}

impl Workers {
    pub(crate) fn new(setup: Setup, mode: Mode, nursery: Option<Nursery>) -> Self {
        Self {
            setup,
            mode,
            nursery,
            stacks: Mutex::default(),
        }
    }

    pub(crate) fn replay(&self, plan: &Plan, options: Options) -> Result<Record, String> {
        self.run(
            0,
            &Order {
                plan: plan.clone(),
                recipe: None,
                options,
            },
            None,
        )
    }

    /// As `replay`, but in a process that no run has touched, if there is one to be had.
    pub(crate) fn replay_afresh(
        &self,
        plan: &Plan,
        options: Options,
    ) -> Result<Option<Record>, String> {
        let order = Order {
            plan: plan.clone(),
            recipe: None,
            options,
        };
        let record = self
            .nursery
            .as_ref()
            .map(|nursery| nursery.run(0, &order, None))
            .transpose()?;
        record.map(|record| self.judged(0, record)).transpose()
    }

    /// `job` is the number of the calling thread.
    pub(super) fn run(
        &self,
        job: usize,
        order: &Order,
        guide: Option<&Arc<Guide>>,
    ) -> Result<Record, String> {
        self.judged(job, self.unjudged(job, order, guide)?)
    }

    fn unjudged(
        &self,
        job: usize,
        order: &Order,
        guide: Option<&Arc<Guide>>,
    ) -> Result<Record, String> {
        match self.nursery.as_ref().filter(|_| order.plan.mode.isolated) {
            Some(nursery) => nursery.run(job, order, guide),
            None => order.carry_out(&self.setup, guide, false),
        }
    }

    pub(super) fn judged(&self, job: usize, mut record: Record) -> Result<Record, String> {
        let needed = stacks_needed(&record, &self.setup.rules);
        let mut stacks = lock(&self.stacks);
        stacks.extend(record.stacks.clone());
        if needed.iter().any(|id| !stacks.contains_key(id)) {
            let mut order = Order {
                plan: record.plan.clone(),
                ..Order::default()
            };
            order.plan.mode.isolated |= record.needs_process.is_some();
            order.options.is_detailed = true;
            stacks.extend(self.unjudged(job, &order, None)?.stacks);
            for id in needed {
                stacks.entry(id).or_default();
            }
        }
        judge(&mut record, &self.setup.rules, &stacks);
        Ok(record)
    }
}
