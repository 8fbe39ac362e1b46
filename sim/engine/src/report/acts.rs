//! One event of an explanation, in words.

use lastorders_format::text::{clipped, time};

use super::text::width;
use super::wait_sites::primitive;
use crate::explain::{Act, Event, Trace};
use crate::trace::{Frame, LineKind, MarkKind, Record, Site};

/// What fits after a label and a conjunction.
pub(super) const CLAUSE_WIDTH: usize = 82;
const SHORTEST_PREDICATE: usize = 22;

/// What its task is called in `record`. Tasks are numbered as they come, so runs may differ.
pub(super) fn actor(event: &Event, record: &Record) -> String {
    let task = record.tasks.iter().position(|task| task.key == event.key());
    task.map_or("a new task".into(), |task| record.task_name(task))
}

/// `site`, without its file if that is the file of `known`.
pub(super) fn beside(site: Site, known: Site) -> String {
    match site.file == known.file {
        true => format!("line {}", site.line),
        false => site.to_string(),
    }
}

/// A whole clause about an event of `trace`, with its task named as in `record`. An atomic that
/// `is_known` has just been spoken of.
pub(super) fn clause(event: &Event, trace: &Trace, record: &Record, is_known: bool) -> String {
    let (actor, site) = (actor(event, record), event.site);
    match event.act {
        Act::Line(LineKind::Stop) => "the stop comes".into(),
        Act::Line(LineKind::End) => format!("{actor}, from {site}, ends"),
        Act::Line(LineKind::Return) => format!("{actor}, from {site}, returns"),
        Act::Mark(MarkKind::TimeUp) => format!("{actor}'s timer at {site} runs out"),
        Act::Mark(MarkKind::Resume) if event.line.is_none() => {
            let is_its_own = |other: &&Event| other.key() == event.key();
            let first = trace.events.iter().find(is_its_own);
            match first.is_some_and(|first| first.id == event.id) && trace.record.marks.from == 0 {
                true => format!("{actor} starts at {site}"),
                false => format!("{actor} goes on from {site}"),
            }
        }
        _ => {
            // A cause has two lines, and its places matter more than its words.
            let room = CLAUSE_WIDTH.saturating_sub(width(&format!("{actor}  at {site}")));
            let predicate = predicate(event, trace, record, is_known);
            format!(
                "{actor} {} at {site}",
                clipped(&predicate, room.max(SHORTEST_PREDICATE))
            )
        }
    }
}

/// What it does, with no subject and no place.
pub(super) fn predicate(event: &Event, trace: &Trace, record: &Record, is_known: bool) -> String {
    let name_of = |task: usize| {
        let key = trace.record.tasks[task].key;
        let own = record.tasks.iter().position(|task| task.key == key);
        own.map_or("a task".into(), |task| record.task_name(task))
    };
    let on = primitive(&event.stack).map_or(String::new(), |name| format!(" on {name}"));
    if let Some(line) = event.line.map(|line| &trace.record.timeline[line]) {
        let own = trace.record.task_name(line.task);
        return match (line.kind, line.target) {
            (LineKind::Spawn, Some(child)) => format!("spawns {}", name_of(child)),
            (LineKind::Panic, _) => "panics".into(),
            (LineKind::Crash, _) => "crashes".into(),
            (LineKind::Moment, _) => format!("comes to {:?}", line.text),
            _ => line
                .text
                .strip_prefix(&own)
                .unwrap_or(&line.text)
                .trim_start()
                .into(),
        };
    }
    let Act::Mark(kind) = event.act else {
        return "acts".into();
    };
    match (kind, event.stack.plumbing().last()) {
        (MarkKind::Wait, _) => format!("waits{on}"),
        (MarkKind::Timer(length), _) => format!("sets a timer for {}", time(length)),
        (MarkKind::Moment { is_the_stop: true }, _) => "sees the stop".into(),
        (MarkKind::Moment { .. }, _) => "sees its moment come".into(),
        (MarkKind::Clock | MarkKind::WallClock, _) => "reads the clock".into(),
        (MarkKind::Random(_), _) => "draws a random value".into(),
        (MarkKind::Select { .. }, _) => "begins a select!".into(),
        (MarkKind::Switch, _) => "is preempted".into(),
        (MarkKind::Resume | MarkKind::TimeUp, _) => "goes on".into(),
        (MarkKind::Spawn, _) => "spawns a task".into(),
        (MarkKind::Atomic { writes }, call) if call.is_none_or(is_an_atomics) => {
            let verb = if writes { "writes" } else { "reads" };
            format!("{verb} {} atomic", if is_known { "that" } else { "an" })
        }
        _ if event.is_a_count() => "clones or drops an Arc".into(),
        _ => call(event),
    }
}

fn is_an_atomics(frame: &Frame) -> bool {
    frame.is_in("core", &["sync", "atomic"])
}

/// The function that the code has called.
fn call(event: &Event) -> String {
    let name = event
        .stack
        .plumbing()
        .last()
        .map(Frame::name)
        .unwrap_or_default();
    match (&*name, primitive(&event.stack)) {
        ("drop_in_place" | "drop", what) => format!("drops {}", what.unwrap_or("a value")),
        ("" | "poll", what) => format!("awaits {}", what.unwrap_or("a future")),
        (_, Some(what)) => format!("calls {name} on {what}"),
        (_, None) => format!("calls {name}"),
    }
}
