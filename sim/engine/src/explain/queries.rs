//! What the experiments and the comparison ask of one run's events.

use rustc_hash::FxHashMap;

use super::{Act, Event, Trace};
use crate::trace::{LineKind, MarkKind, Object, Operation, Position, TaskId};

/// An access is compared with this many earlier ones of its object.
const RECENT_ACCESSES: usize = 16;

impl Trace {
    /// The index of an event of either run, if this one has it.
    pub(crate) fn find(&self, event: &Event) -> Option<usize> {
        self.indexes.get(&event.id).copied()
    }

    /// The turn in which one of its events came.
    pub(super) fn turn_of(&self, event: &Event) -> Option<Position> {
        let step = self
            .record
            .steps
            .get(usize::try_from(event.step).ok()?.checked_sub(1)?)?;
        Some(step.position())
    }

    /// The last event before a line of the timeline that is wanted, and has a stack of its own.
    pub(super) fn before(&self, line: usize, is_wanted: impl Fn(&Event) -> bool) -> Option<&Event> {
        let marks = self.record.timeline[line].marks;
        let earlier = self.events.iter().take_while(|event| event.marks < marks);
        earlier
            .filter(|event| event.stack.cause().is_some() && is_wanted(event))
            .last()
    }

    /// The index of its first event that shows a task to take another course than in `other`. More
    /// waits and polls only show that it came sooner.
    pub(super) fn first_novelty(&self, other: &Self) -> Option<usize> {
        let is_new = |event: &Event| other.find(event).is_none();
        let is_telling = |event: &Event| {
            use MarkKind::{Resume, Select, Switch, Wait, Wake};
            !matches!(
                event.act,
                Act::Mark(Resume | Wait | Wake(_) | Switch | Select { .. })
            ) && !event.is_a_detail()
        };
        let telling = self
            .events
            .iter()
            .position(|event| is_new(event) && is_telling(event));
        telling.or_else(|| {
            self.events
                .iter()
                .position(|event| is_new(event) && !event.is(MarkKind::Switch))
        })
    }

    /// The end of the task of `event`, if it does no more. That may be seen only some turns later.
    pub(super) fn end_after(&self, event: &Event) -> Option<&Event> {
        let mut later = self.events[self.find(event)?..].iter();
        let is_its_next = |other: &&Event| {
            let is_done = other.id == event.id && other.act != Act::Line(LineKind::End);
            other.task == event.task && !is_done && !other.is(MarkKind::Resume)
        };
        later
            .find(is_its_next)
            .filter(|next| next.act == Act::Line(LineKind::End))
    }

    /// The index of the first atomic operation of the call that has made the one at `index`.
    pub(super) fn start_of_call(&self, index: usize) -> usize {
        let own = &self.events[index];
        let is_of_it =
            |event: &&Event| own.is_a_detail() && (event.task, event.site) == (own.task, own.site);
        index
            - self.events[..index]
                .iter()
                .rev()
                .take_while(is_of_it)
                .count()
    }

    /// Pairs of indexes, earlier first, of events by two tasks that do not commute.
    pub(super) fn conflicts(&self) -> Vec<(usize, usize)> {
        let mut histories = FxHashMap::<Object, Vec<(TaskId, Operation, usize)>>::default();
        let mut pairs = Vec::new();
        for (index, event) in self.events.iter().enumerate() {
            for touch in &event.touches {
                let history = histories.entry(touch.object).or_default();
                let rivals = history.iter().filter(|(task, operation, _)| {
                    *task != event.task && operation.conflicts_with(touch.operation)
                });
                pairs.extend(rivals.map(|&(.., earlier)| (earlier, index)));
                history.retain(|&(task, operation, _)| {
                    (task, operation) != (event.task, touch.operation)
                });
                history.drain(..history.len().saturating_sub(RECENT_ACCESSES));
                history.push((event.task, touch.operation, index));
            }
        }
        pairs
    }
}
