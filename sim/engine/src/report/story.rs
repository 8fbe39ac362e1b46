//! Adds to a run's timeline the events that a cause names, and those that lead up to them.

use std::collections::BTreeSet;

use super::acts::{actor, clause};
use super::cause::branch;
use crate::explain::{Act, Cause, Event, Trace};
use crate::trace::{Line, LineKind, MarkKind, TaskId};

/// This many other uses of the same object are shown before an event, and this many after it.
const USES_BEFORE: usize = 2;
const USES_AFTER: usize = 1;

/// Which of the two runs a timeline is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Failing,
    Passing,
}

struct Story<'a> {
    trace: &'a Trace,
    side: Side,
    lines: Vec<Line>,
    /// Each with its place among the lines of the same instant and marks.
    added: Vec<(u8, Line)>,
    cast: BTreeSet<TaskId>,
}

/// `lines` are those of the run of `trace`. Also returns the tasks that the cause involves.
pub(super) fn told(
    lines: Vec<Line>,
    trace: &Trace,
    cause: &Cause,
    side: Side,
) -> (Vec<Line>, BTreeSet<TaskId>) {
    let mut story = Story {
        trace,
        side,
        lines,
        added: Vec::new(),
        cast: BTreeSet::new(),
    };
    match cause {
        Cause::Order {
            first,
            then,
            second,
            ..
        } => {
            let events = Vec::from_iter([first].into_iter().chain(then).chain([second]));
            events.iter().for_each(|event| story.name(event));
            events.iter().for_each(|event| story.lead_up_to(event));
        }
        Cause::Choice {
            line,
            after,
            reading,
        } => {
            if side == Side::Failing {
                story.lines[*line].decides = true;
            }
            reading.iter().for_each(|event| story.name(event));
            if let Some(index) = after.as_ref().and_then(|event| trace.find(event)) {
                story.add(&trace.events[index], false, None);
            }
        }
        Cause::Select {
            draw,
            site,
            branches,
        } => {
            let place = site.map_or(String::new(), |site| format!(" at {site}"));
            let text = match branches {
                Some(branches) => format!(
                    "takes {}",
                    branch(&branches[usize::from(side == Side::Passing)])
                ),
                None => "picks a branch".into(),
            };
            let text = format!("{}'s select!{place} {text}", actor(draw, &trace.record));
            // Another branch comes to another hook, so only its number tells which draw it is.
            let is_it = |event: &&Event| event.key() == draw.key() && event.act == draw.act;
            if let Some(own) = trace.events.iter().find(is_it) {
                story.add(own, true, Some(text));
                story.wakes_before(own);
            }
        }
        Cause::HashOrder { draw, .. } => drop(story.cast.insert(draw.task)),
        Cause::Random(draw) => story.name(draw),
        Cause::Clock { readings, .. } => readings.iter().for_each(|event| story.name(event)),
    }
    let switches = trace
        .events
        .iter()
        .enumerate()
        .filter(|(_, event)| event.is(MarkKind::Switch));
    switches.for_each(|(index, _)| story.races_across(index));
    let mut all = Vec::from_iter(story.lines.into_iter().map(|line| (1, line)));
    all.extend(story.added);
    all.sort_by_key(|(place, line)| (line.at, line.marks, *place));
    (all.into_iter().map(|(_, line)| line).collect(), story.cast)
}

impl Story<'_> {
    /// `event` may be of either run, and this one may lack it.
    fn name(&mut self, event: &Event) {
        let trace = self.trace;
        self.cast.extend(
            trace
                .record
                .tasks
                .iter()
                .position(|task| task.key == event.key()),
        );
        if event.is_inferred && self.side == Side::Failing {
            self.add(event, true, None);
        }
        // The end of a timer has the id of its setting.
        if let Some(own) = trace.find(event).map(|index| &trace.events[index]) {
            self.add(own, !event.is(MarkKind::TimeUp) || !event.is_inferred, None);
        }
    }

    /// Shows what its task last waited for, and who else has used its object.
    fn lead_up_to(&mut self, event: &Event) {
        let events = &self.trace.events;
        let index = self.trace.find(event);
        let (before, after) = events.split_at(index.unwrap_or(events.len()));
        let is_a_wait = |other: &&Event| {
            other.key() == event.key()
                && matches!(other.act, Act::Mark(MarkKind::Wait | MarkKind::Timer(_)))
        };
        if let Some(wait) = before.iter().rfind(is_a_wait) {
            self.add(wait, false, None);
        }
        let Some((own, after)) = after.split_first() else {
            return;
        };
        let mut seen = vec![(own.task, own.site, own.act)];
        let mut is_another_use = |other: &&Event| {
            let act = if other.stack.is_direct() {
                other.act
            } else {
                own.act
            };
            let likeness = (other.task, other.site, act);
            let is_new = other.shares_with(own)
                && other.is_users()
                && !other.is_a_count()
                && !seen.contains(&likeness);
            seen.extend(is_new.then_some(likeness));
            is_new
        };
        let mut uses = Vec::from_iter(
            before
                .iter()
                .rev()
                .filter(&mut is_another_use)
                .take(USES_BEFORE),
        );
        let later = after.iter().filter(|other| other.task != own.task);
        uses.extend(later.filter(is_another_use).take(USES_AFTER));
        uses.into_iter()
            .for_each(|other| self.add(other, false, None));
    }

    /// Shows what a task had read or written as it was preempted, and another changed meanwhile.
    fn races_across(&mut self, switch: usize) {
        let (before, after) = self.trace.events.split_at(switch);
        let (task, step) = (after[0].task, after[0].step);
        let is_plain = |event: &&Event| !event.is_weak() && !event.is_a_detail();
        let turn = before
            .iter()
            .rev()
            .take_while(|event| (event.task, event.step) == (task, step));
        let gap = after[1..]
            .iter()
            .take_while(|event| event.task != task)
            .filter(is_plain);
        let races = turn
            .filter(is_plain)
            .filter_map(|own| Some([own, gap.clone().find(|other| other.conflicts_with(own))?]));
        races
            .take(USES_BEFORE)
            .flatten()
            .for_each(|event| self.add(event, false, None));
    }

    /// Shows the last wakes of its task, which are what made the branches of a `select!` ready.
    fn wakes_before(&mut self, draw: &Event) {
        let earlier = self
            .trace
            .events
            .iter()
            .rev()
            .filter(|event| event.marks < draw.marks);
        let wakes = earlier.filter(|event| event.is(MarkKind::Wake(draw.task)) && event.is_users());
        wakes
            .take(USES_BEFORE + 1)
            .for_each(|wake| self.add(wake, false, None));
    }

    /// `event` is of this run.
    fn add(&mut self, event: &Event, decides: bool, text: Option<String>) {
        let record = &self.trace.record;
        self.cast.insert(event.task);
        if let Some(line) = event.line.map(|line| &mut self.lines[line]) {
            line.decides |= decides;
            let place = format!(" at {}", event.site);
            if decides
                && event.serial.is_some()
                && line.stack.is_none()
                && !line.text.ends_with(&place)
            {
                line.text += &place;
            }
            return;
        }
        let place = if event.is_inferred { 0 } else { 2 };
        let is_known = self.trace.events.iter().any(|other| {
            other.marks < event.marks && other.shares_with(event) && self.has(2, other)
        });
        let text = text.unwrap_or_else(|| {
            let woken = match event.act {
                Act::Mark(MarkKind::Wake(task)) => {
                    format!(", which wakes {}", record.task_name(task))
                }
                _ => String::new(),
            };
            clause(event, self.trace, record, is_known) + &woken
        });
        let kind = match event.act {
            Act::Mark(MarkKind::Wait | MarkKind::Resume) => LineKind::Wait,
            Act::Mark(MarkKind::Timer(_) | MarkKind::TimeUp) => LineKind::Timer,
            Act::Mark(
                MarkKind::Select { .. }
                | MarkKind::Random(_)
                | MarkKind::Clock
                | MarkKind::WallClock,
            ) => LineKind::Value,
            _ => LineKind::Access,
        };
        if !self.has(place, event) {
            let line = Line {
                decides,
                marks: event.marks,
                ..Line::new(event.at, event.step, record, event.task, kind, text)
            };
            self.added.push((place, line));
        }
    }

    fn has(&self, place: u8, event: &Event) -> bool {
        (self.added.iter()).any(|(own, line)| (*own, line.marks) == (place, event.marks))
    }
}
