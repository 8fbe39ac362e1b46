//! The moments that have yet to fire. The stop is one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::choices::Trigger;
use crate::trace::{Millis, MomentId, Position, STOP, TaskId};

pub(crate) struct Pending {
    pub(crate) label: String,
    pub(crate) owner: TaskId,
    pub(crate) trigger: Option<Trigger>,
}

#[derive(Default)]
pub(crate) struct Moments {
    pending: BTreeMap<MomentId, Pending>,
    armed: BTreeSet<(Trigger, MomentId)>,
    /// The stop waits for a `stop_after` label.
    pub(crate) stop_held: bool,
    /// Its trigger passed while it was held.
    stop_overdue: bool,
    /// How many times an actor has lost its turn part-way.
    pub(crate) switches: u32,
}

impl Moments {
    pub(crate) fn add(&mut self, id: MomentId, moment: Pending) {
        self.armed.extend(moment.trigger.map(|when| (when, id)));
        self.pending.insert(id, moment);
    }

    pub(crate) fn remove(&mut self, id: MomentId) -> Option<Pending> {
        let moment = self.pending.remove(&id)?;
        if let Some(trigger) = moment.trigger {
            self.armed.remove(&(trigger, id));
        }
        self.stop_overdue &= id != STOP;
        Some(moment)
    }

    /// The moments to fire at `position`, which comes before the run's `step`th step.
    pub(crate) fn due(&mut self, position: Position, step: u64) -> Vec<MomentId> {
        let mut due = Vec::new();
        if self.armed.is_empty() && !self.stop_overdue {
            return due;
        }
        let here = Trigger::At(position);
        if let Position::Idle(_) = position {
            self.disarm(Trigger::At(Position::Idle(0))..=here, &mut due);
        } else {
            self.disarm(here..=here, &mut due);
            self.disarm(Trigger::Step(0)..=Trigger::Step(step), &mut due);
            self.disarm(
                Trigger::Switch(0)..=Trigger::Switch(self.switches),
                &mut due,
            );
        }
        if self.stop_overdue && !self.stop_held {
            due.push(STOP);
        }
        due.sort_unstable();
        due
    }

    fn disarm(&mut self, triggers: RangeInclusive<Trigger>, due: &mut Vec<MomentId>) {
        let range = (*triggers.start(), 0)..=(*triggers.end(), MomentId::MAX);
        while let Some(&(trigger, id)) = self.armed.range(range.clone()).next() {
            self.armed.remove(&(trigger, id));
            match id {
                STOP => self.stop_overdue = true,
                _ => due.push(id),
            }
        }
    }

    pub(crate) fn next_idle_trigger(&self) -> Option<Millis> {
        let earliest = (Trigger::At(Position::Idle(0)), 0);
        match self.armed.range(earliest..).next()? {
            (Trigger::At(Position::Idle(at)), _) => Some(*at),
            _ => None,
        }
    }

    /// The moments that could land now.
    pub(crate) fn landable(&self) -> impl Iterator<Item = MomentId> {
        self.pending
            .keys()
            .copied()
            .filter(|&id| id != STOP || !self.stop_held)
    }

    /// The oldest moment other than the stop.
    pub(crate) fn oldest(&self) -> Option<MomentId> {
        self.pending.range(STOP + 1..).next().map(|(id, _)| *id)
    }
}
