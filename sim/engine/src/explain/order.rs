//! Compares a failing run with the nearest that passes, for the two events whose order decides it.
//!
//! Where both touch one object, they are the first such pair that the runs order differently. A
//! build that is not instrumented shows few objects, and then they stand for the two turns that an
//! experiment has found to change places.

use std::ops::Range;

use super::{Act, Cause, Event, Trace};
use crate::trace::{Fault, Key, LineKind, MarkKind, Position, Site, TaskId};

/// What the experiment has shown of where to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hint {
    /// It fails if this turn overtakes the actor that is held back.
    Overtaking(Position),
    /// It fails if the moment on this line of the timeline comes before this turn.
    Moment {
        line: usize,
        turn: Option<Position>,
    },
    /// It passes if a delay is just a little shorter.
    Pause,
    /// What differs is a value, and not an order.
    Value,
    None,
}

pub(super) fn decisive_order(
    failing: &Trace,
    passing: &Trace,
    hint: Hint,
    fault: &Fault,
) -> Option<Cause> {
    let culprits = Vec::from_iter(
        fault
            .tasks
            .iter()
            .take(3)
            .map(|&task| failing.record.tasks[task].key),
    );
    let comparison = Comparison {
        failing,
        passing,
        hint,
        culprits,
    };
    let focus = comparison.focus().unwrap_or(0..0);
    let conflict = comparison.conflict(&focus);
    let turns = comparison.turns(&focus);
    let timer_of = |first: &Event| timer_before(failing, first).filter(|_| hint == Hint::Pause);
    let ((first, second), conflict) = match (conflict, turns) {
        (Some((pair, true)), _) | (Some((pair, _)), None) => (pair, true),
        // A pair that lies elsewhere may have changed places to no effect.
        (Some((pair, false)), Some(turns)) if timer_of(&turns.0).is_none() => (pair, true),
        (_, turns) => (turns?, false),
    };
    let since = window_opening(failing, &first, &second);
    let (first, then) = match timer_of(&first) {
        Some(timer) if conflict && timer.site != first.site => (timer, Some(first)),
        Some(timer) => (timer, None),
        None => (first, None),
    };
    Some(Cause::Order {
        first,
        then,
        second,
        since,
        conflict,
    })
}

struct Comparison<'a> {
    failing: &'a Trace,
    passing: &'a Trace,
    hint: Hint,
    /// The tasks that the fault is about.
    culprits: Vec<Key>,
}

impl Comparison<'_> {
    /// The events of the failing run among which is the one that comes too soon.
    fn focus(&self) -> Option<Range<usize>> {
        let (failing, events) = (self.failing, &self.failing.events);
        let around = |index: usize, belongs: &dyn Fn(&Event) -> bool| {
            let start = events[..index].iter().rposition(|event| !belongs(event));
            let length = events[index..]
                .iter()
                .take_while(|event| belongs(event))
                .count();
            start.map_or(0, |start| start + 1)..index + length
        };
        let parting = || {
            let ids = |trace: &'_ Trace| {
                let events = trace
                    .events
                    .iter()
                    .filter(|event| !event.is(MarkKind::Switch));
                Vec::from_iter(events.map(|event| event.id))
            };
            let mut pairs = ids(failing).into_iter().zip(ids(self.passing));
            let (id, _) = pairs.find(|(own, other)| own != other)?;
            let index = events.iter().position(|event| event.id == id)?;
            let (task, step) = (events[index].task, events[index].step);
            Some(index..around(index, &|event| (event.task, event.step) == (task, step)).end)
        };
        let hinted = match self.hint {
            Hint::Overtaking(turn) => {
                let is_in_it = |event: &Event| failing.turn_of(event) == Some(turn);
                events
                    .iter()
                    .position(is_in_it)
                    .map(|index| around(index, &is_in_it))
            }
            Hint::Moment { line, .. } => {
                let index = events.iter().position(|event| event.line == Some(line));
                index.map(|index| index..index + 1)
            }
            Hint::Pause => failing.first_novelty(self.passing).map(|index| {
                let (task, at) = (events[index].task, events[index].at);
                around(index, &|event| (event.task, event.at) == (task, at))
            }),
            Hint::Value | Hint::None => None,
        };
        hinted.or_else(parting)
    }

    /// The best pair that conflicts and has changed places, and whether the hint points at it.
    fn conflict(&self, focus: &Range<usize>) -> Option<((Event, Event), bool)> {
        let (failing, passing) = (self.failing, self.passing);
        // Each is the index of the first in the failing run, the second, and the run that that is of.
        let here = failing
            .conflicts()
            .into_iter()
            .filter_map(|(first, second)| {
                let there = passing.find(&failing.events[second])?;
                let is_flipped = passing
                    .find(&failing.events[first])
                    .is_none_or(|own| own > there);
                is_flipped.then_some((first, &passing.events[there]))
            });
        let there = passing
            .conflicts()
            .into_iter()
            .filter_map(|(second, first)| {
                let (first, second) = (
                    failing.find(&passing.events[first])?,
                    &passing.events[second],
                );
                failing
                    .find(second)
                    .is_none_or(|own| own > first)
                    .then_some((first, second))
            });
        let is_hinted = |&(first, second): &(usize, &Event)| match self.hint {
            Hint::Moment { turn, .. } => passing.turn_of(second) == turn,
            // A pause can put two calls out of order some time before that shows.
            Hint::Pause => first < focus.end,
            _ => focus.contains(&first),
        };
        let best = here.chain(there).min_by_key(|pair| {
            let events = [&failing.events[pair.0], pair.1];
            let count =
                |is_it: fn(&Event) -> bool| events.into_iter().filter(|event| is_it(event)).count();
            (
                count(Event::is_weak),
                !is_hinted(pair),
                events[0].at,
                count(Event::is_a_detail),
                failing.start_of_call(pair.0),
                passing.find(pair.1),
            )
        })?;
        let pair = (
            failing.events[best.0].clone(),
            self.first_late(best).clone(),
        );
        // Two tasks that drop one `Arc` are in every run, and decide next to none.
        let is_idle =
            pair.0.is_a_count() && pair.1.is_a_count() || !pair.0.is_users() && !pair.1.is_users();
        (!is_idle).then(|| (pair, is_hinted(&best)))
    }

    /// The first of the events like `second`, by its task, that the failing run puts after `first`.
    fn first_late<'e>(&'e self, (first, second): (usize, &'e Event)) -> &'e Event {
        let (failing, events) = (self.failing, &self.passing.events);
        let rival = self.passing.find(&failing.events[first]);
        let is_like_it = |event: &&Event| {
            event.task == second.task
                && event.is_weak() == second.is_weak()
                && failing.find(event).is_none_or(|own| own > first)
                && rival.is_some_and(|rival| event.conflicts_with(&events[rival]))
        };
        let earlier = &events[..self.passing.find(second).unwrap_or(0)];
        earlier.iter().find(is_like_it).unwrap_or(second)
    }

    /// An event of the focus, and one of the turn that the passing run puts just before it.
    fn turns(&self, focus: &Range<usize>) -> Option<(Event, Event)> {
        let (failing, passing) = (self.failing, self.passing);
        let first = self.most_telling(failing, &failing.events[focus.clone()])?;
        let is_late = |event: &Event| failing.find(event).is_none_or(|own| own >= focus.start);
        let is_a_moment = matches!(self.hint, Hint::Moment { .. });
        let end = match is_a_moment {
            // The stop is in the column of whichever server there is by then.
            true => passing.find(first).or_else(|| {
                passing
                    .events
                    .iter()
                    .position(|event| event.act == first.act)
            }),
            false => passing
                .events
                .iter()
                .position(|event| event.key() == first.key() && is_late(event)),
        };
        let late = passing.events[..end.unwrap_or(passing.events.len())].iter();
        let late = Vec::from_iter(
            late.filter(|event| is_late(event) && !event.is(MarkKind::Switch))
                .cloned(),
        );
        let mut turns = late.chunk_by(|a, b| (a.task, a.step) == (b.task, b.step));
        let turn = if end.is_some() {
            turns.next_back()
        } else {
            turns.next()
        }?;
        let second = self.most_telling(passing, turn)?;
        // A wake that finds nobody waiting leaves no mark, but it does in the run that passes.
        let wakes = |event: &&Event, task| event.is(MarkKind::Wake(task));
        let rest = passing.events[end.unwrap_or(0)..].iter();
        let mut next = rest.take_while(|event| is_a_moment || event.key() == first.key());
        let lost = next.find(|event| wakes(event, second.task) && failing.find(event).is_none());
        let lost = lost.zip(turn.iter().rfind(|event| event.is(MarkKind::Wait)));
        if is_a_moment {
            let is_the_stop = first.act == Act::Line(LineKind::Stop);
            let mut later = failing.events[focus.end..].iter();
            let seen = later.find(|event| event.is(MarkKind::Moment { is_the_stop }));
            let wait = lost
                .map(|(_, wait)| wait)
                .filter(|_| second.is(MarkKind::Resume));
            return Some((
                seen.unwrap_or(first).clone(),
                wait.unwrap_or(second).clone(),
            ));
        }
        if let Some((wake, wait)) = lost {
            return Some((
                wake.inferred(Act::Mark(MarkKind::Call), first),
                wait.clone(),
            ));
        }
        let waiter = end.map(|end| passing.events[end].task);
        let awaited = waiter.and_then(|task| turn.iter().rfind(|event| wakes(event, task)));
        let ending = passing.end_after(&turn[turn.len() - 1]);
        let ending = ending.filter(|_| {
            self.hint == Hint::Pause && (second.is(MarkKind::Resume) || second.is_a_detail())
        });
        let awaited = awaited.filter(|wake| wake.stack.cause().is_some());
        Some((first.clone(), awaited.or(ending).unwrap_or(second).clone()))
    }

    /// The event that best stands for some of one turn's.
    fn most_telling<'e>(&self, trace: &Trace, events: &'e [Event]) -> Option<&'e Event> {
        let is_at_fault = |task: TaskId| self.culprits.contains(&trace.record.tasks[task].key);
        let spawns_a_culprit = |event: &Event| {
            let line = event.line.map(|line| &trace.record.timeline[line]);
            line.is_some_and(|line| {
                line.kind == LineKind::Spawn && line.target.is_some_and(is_at_fault)
            })
        };
        events.iter().min_by_key(|event| match event.act {
            _ if spawns_a_culprit(event) => 0,
            Act::Line(LineKind::End) if event.task > 0 && is_at_fault(event.task) => 1,
            _ if event.is_a_count() || event.is_an_unlock() => 7,
            _ if event.is_a_detail() => 3,
            Act::Mark(MarkKind::Resume | MarkKind::TimeUp) if event.line.is_none() => 4,
            Act::Mark(MarkKind::Wait | MarkKind::Timer(_) | MarkKind::Moment { .. }) => 5,
            Act::Line(LineKind::End | LineKind::Panic) => 6,
            Act::Mark(MarkKind::Select { .. } | MarkKind::Random(_) | MarkKind::Switch) => 7,
            _ => 2,
        })
    }
}

/// The last use that the task of `second` had made of the object before `first` came between.
fn window_opening(failing: &Trace, first: &Event, second: &Event) -> Option<Site> {
    let mut earlier = failing.events[..failing.find(first)?].iter().rev();
    let is_a_use =
        |event: &&Event| event.shares_with(first) && !event.is_an_unlock() && !event.is_a_detail();
    let last = earlier.find(is_a_use)?;
    let is_apart = last.site != second.site && last.site != first.site;
    (last.key() == second.key() && is_apart).then_some(last.site)
}

/// The end of the timer that woke the task of `event` for it, if one did.
fn timer_before(failing: &Trace, event: &Event) -> Option<Event> {
    let earlier = failing.events[..=failing.find(event)?].iter().rev();
    let mut own = earlier.filter(|other| other.task == event.task).peekable();
    let mut woken = event;
    while let Some(other) = own.next_if(|other| other.at == event.at) {
        if other.is(MarkKind::TimeUp) {
            return Some(other.clone());
        }
        woken = other;
    }
    let slept_at = own.peek()?.at;
    let due = |timer: &Event| match timer.act {
        Act::Mark(MarkKind::Timer(length)) => Some(timer.at.saturating_add(length)),
        _ => None,
    };
    let timers =
        own.filter(|timer| due(timer).is_some_and(|due| slept_at < due && due <= event.at));
    let timer = timers.max_by_key(|timer| due(timer))?;
    Some(timer.inferred(Act::Mark(MarkKind::TimeUp), woken))
}
