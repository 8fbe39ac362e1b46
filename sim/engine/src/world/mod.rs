//! The state of a run, as a machine that runs no foreign code (E2 in `docs/engine.md`).
//!
//! [`World::next`] says what is to be done. Whoever does it reports back, with the lock released
//! in between.

mod accesses;
mod lanes;
mod moments;
mod next;
mod pacing;
mod presuming;
mod signals;
mod tasks;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::lanes::LaneOrder;
use self::lanes::Lanes;
pub use self::lanes::Purpose;
pub(crate) use self::next::Next;
pub use self::next::Visit;
use self::pacing::Pacing;
use self::signals::Signals;
use self::tasks::Tasks;
pub(crate) use self::turns::Pause;
use self::turns::Turns;
use crate::kernel::{Caller, Kernel};
use crate::sched::{Chooser, Scheduler};
use crate::trace::{
    Event, EventKind, Executor, Key, Millis, Mishap, Mode, Network, Owed, Plan, Record, Rules,
    Site, StackId, TaskId, fold,
};

/// What tells one turn of a task from another, for the search.
#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Spawn,
    Timer,
    Call,
    Label,
    End,
}

pub(crate) struct World {
    pub(crate) scheduler: Scheduler,
    pub(crate) kernel: Kernel,
    pub(crate) tasks: Tasks,
    pub(crate) lanes: Lanes,
    pub(crate) turns: Turns,
    pub(crate) signals: Signals,
    pub(crate) pacing: Pacing,
    pub(crate) promises: BTreeMap<u64, Owed>,
    pub(crate) record: Record,
    pub(crate) rules: Arc<Rules>,
}

impl World {
    /// `seeds` is all of the run's plan but its choices.
    pub(crate) fn new(
        rules: Arc<Rules>,
        seeds: Plan,
        chooser: Box<dyn Chooser>,
        serial: u8,
    ) -> Self {
        let policy = rules.policy(seeds.mode);
        let mut scheduler = Scheduler::new(chooser, policy.delays);
        scheduler.moments.stop_held = !rules.stop_after.is_empty();
        scheduler.sharing.is_on = seeds.mode.parallel || policy.executor != Executor::Lanes;
        let mut world = Self {
            scheduler,
            kernel: Kernel::new(serial, policy.network == Network::Loopback),
            tasks: Tasks::default(),
            lanes: Lanes::default(),
            turns: Turns::default(),
            signals: Signals::default(),
            pacing: Pacing::default(),
            promises: BTreeMap::new(),
            record: Record {
                plan: seeds,
                policy,
                steps: Vec::with_capacity(64),
                ..Record::default()
            },
            rules,
        };
        if policy.has_stop() {
            world.add_moment(Key::STOP, "");
        }
        world
    }

    pub(crate) fn now(&self) -> Millis {
        self.scheduler.clock.now
    }

    pub(crate) fn mode(&self) -> Mode {
        self.record.plan.mode
    }

    /// Adds to the timeline of a detailed run, in the column of `task`.
    pub(crate) fn log(
        &mut self,
        task: TaskId,
        kind: EventKind,
        text: impl FnOnce(&Record) -> String,
    ) -> Option<&mut Event> {
        self.record.log(self.scheduler.clock.now, task, kind, text)
    }

    /// Notes something that the current turn has done. `detail` tells it from others of its kind.
    pub(crate) fn did(&mut self, deed: Deed, detail: u64) {
        let deed = fold(deed as u64, detail);
        if self.turns.running.is_some()
            && let Some(step) = self.record.steps.last_mut()
        {
            step.deeds |= 1 << (deed % 64) | 1 << (deed >> 58);
        }
    }

    /// Calls into the kernel for the current task, and takes in whom that wakes.
    pub(crate) fn in_kernel<R>(
        &mut self,
        work: impl FnOnce(&mut Kernel, &mut Caller<'_>) -> R,
    ) -> R {
        let (scheduler, record, task) = (&mut self.scheduler, &mut self.record, self.tasks.current);
        let result = work(
            &mut self.kernel,
            &mut Caller {
                scheduler,
                record,
                task,
            },
        );
        self.take_in_wakeups();
        result
    }

    /// Ends the run with no verdict but this one.
    pub(crate) fn escaped(
        &mut self,
        task: TaskId,
        headline: &str,
        advice: &str,
        stack: Option<StackId>,
    ) {
        if !self.turns.is_spoiled {
            let (headline, advice) = (headline.to_owned(), advice.to_owned());
            self.record.mishaps.push(Mishap::Escape {
                task,
                headline,
                advice,
                stack,
            });
        }
        self.turns.is_spoiled = true;
    }

    pub(crate) fn promise(&mut self, label: &str, site: Site) -> u64 {
        let task = self.tasks.current;
        self.log(task, EventKind::Promise, |_| format!("promises {label:?}"));
        let number = self
            .promises
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        let (label, fate) = (label.to_owned(), crate::trace::Fate::Held);
        self.promises.insert(
            number,
            Owed {
                label,
                site,
                task,
                fate,
            },
        );
        number
    }

    /// Hands over the record. What is left is enough to tear the run down with.
    pub(crate) fn take_record(&mut self) -> Record {
        self.in_kernel(|kernel, caller| kernel.log_backlogs(caller));
        let (tasks, nodes) = (self.record.tasks.clone(), self.record.nodes.clone());
        let mut record = std::mem::replace(
            &mut self.record,
            Record {
                tasks,
                nodes,
                ..Record::default()
            },
        );
        record.ended_at = self.now();
        record.owed = std::mem::take(&mut self.promises).into_values().collect();
        record.contested = self.scheduler.sharing.contested();
        record.races = self.scheduler.sharing.races(&record);
        if record.inputs.is_empty() {
            record.plan.input_seed = 0;
        }
        record
    }
}
