//! The timeline of a report: the few events that tell the story, in a column for each node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use lastorders_format::text::{clipped, counted, printable, time};

use super::Context;
use super::text::{WIDTH, width, wrapped};
use super::wait_sites::{lines_of, primitive};
use crate::trace::{Fault, Line, LineKind, NodeId, Record, Role, TaskId};

const SHORT_ROWS: usize = 12;
/// So few more are shown rather than counted.
const SPARE_ROWS: usize = 6;
/// A heartbeat would fill a short timeline with one line, so it shows this many of each.
const REPEATS_SHOWN: u32 = 2;
const FULL_ROWS: usize = 200;
/// A short timeline also has this many of the run's prints and logs.
const OUTPUT_ROWS: usize = 40;
const MAX_COLUMNS: usize = 4;
const CELL_WIDTH: usize = 44;
/// A log line or an error wraps, up to this length.
const LONG_CELL_WIDTH: usize = 400;
/// The time, and the space on each side of it.
const MARGIN: usize = 14;

/// The run's events, each with the place or the writer that its line needs.
pub(super) fn worded(record: &Record, context: &Context<'_>) -> Vec<Line> {
    let sends = record
        .timeline
        .iter()
        .filter(|event| event.kind == LineKind::Send);
    let senders = BTreeSet::from_iter(sends.map(|event| (event.node, event.task)));
    let word = |event: &Line| {
        let mut text = event.text.clone();
        let is_root = record.nodes[event.node].root == event.task;
        let mut own_senders = senders.range((event.node, 0)..(event.node + 1, 0));
        // A test has both ends of its sockets in one column.
        let is_test = record.nodes[event.node].role == Role::Test;
        let is_ambiguous = match event.kind {
            // A line about a pipe names its task already.
            LineKind::Send if event.stream.is_none() => false,
            LineKind::Send => is_test || own_senders.nth(1).is_some(),
            kind => is_test && kind == LineKind::Link,
        };
        if is_ambiguous && !is_root {
            text = format!("{} {text}", record.task_name(event.task));
        }
        if let Some(stack) = &event.stack.map(|id| context.symbols.stack(record, id)) {
            if matches!(primitive(stack), Some("a Mutex" | "an RwLock")) {
                text = text.replace("an atomic operation", "a lock");
            }
            text += &lines_of(stack, "", context.workspace)
                .map(|lines| format!(" at {lines}"))
                .unwrap_or_default();
        }
        if is_output(event) && !is_root {
            text = format!("{}: {text}", record.task_name(event.task));
        }
        Line {
            text,
            ..event.clone()
        }
    };
    record.timeline.iter().map(word).collect()
}

fn is_output(event: &Line) -> bool {
    matches!(event.kind, LineKind::Log | LineKind::Print)
}

fn subject(event: &Line) -> TaskId {
    event
        .target
        .filter(|_| event.kind == LineKind::Spawn)
        .unwrap_or(event.task)
}

/// How much the story needs `event`: 0 is essential, and `None` is noise.
fn rank(
    event: &Line,
    record: &Record,
    culprits: &[TaskId],
    cast: &BTreeSet<TaskId>,
    is_full: bool,
) -> Option<u8> {
    let is_culprit = culprits.contains(&subject(event));
    match event.kind {
        _ if event.decides => Some(0),
        LineKind::Stop | LineKind::Signal | LineKind::Crash | LineKind::Panic => Some(0),
        LineKind::Return if record.nodes[event.node].role != Role::Client => Some(0),
        LineKind::Spawn | LineKind::End if is_culprit => Some(0),
        _ if event.choice => Some(1),
        LineKind::Access
        | LineKind::Wait
        | LineKind::Timer
        | LineKind::Value
        | LineKind::Backlog => Some(1),
        LineKind::Spawn
            if culprits
                .iter()
                .any(|&task| record.tasks[task].parent == Some(subject(event))) =>
        {
            Some(1)
        }
        LineKind::Moment | LineKind::Partition | LineKind::Broken => Some(2),
        LineKind::Promise if is_culprit => Some(2),
        LineKind::Spawn | LineKind::End if cast.contains(&subject(event)) => Some(2),
        LineKind::Spawn | LineKind::End => {
            (is_full || record.tasks.len() <= SHORT_ROWS / 2).then_some(5)
        }
        LineKind::Link => Some(4),
        _ => Some(3),
    }
}

/// Whether `event` is routine, and by and for tasks that have no part in the cause.
fn is_beside_the_point(event: &Line, record: &Record, involved: &BTreeSet<TaskId>) -> bool {
    let is_the_codes_word =
        is_output(event) || matches!(event.kind, LineKind::Note | LineKind::Reached);
    let reader = event
        .target
        .filter(|&node| event.kind == LineKind::Send && node != event.node);
    let takes_part =
        |&task: &TaskId| task == subject(event) || Some(record.tasks[task].node) == reader;
    !is_the_codes_word && !involved.iter().any(takes_part)
}

/// The events to show, in order, and how many others tell something. Among equals, those nearest the essential ones win.
fn select<'a>(
    events: &'a [Line],
    record: &Record,
    fault: &Fault,
    mut involved: BTreeSet<TaskId>,
    is_full: bool,
) -> (Vec<&'a Line>, usize) {
    let culprits = &fault.tasks[..fault.tasks.len().min(3)];
    let cast: BTreeSet<_> = events
        .iter()
        .filter(|event| event.choice || event.kind == LineKind::Broken)
        .map(|event| event.task)
        .collect();
    let has_a_cause = !involved.is_empty();
    involved.extend(culprits.iter().chain(&cast));
    let (mut seen, mut telling) = (BTreeMap::new(), 0);
    let ranks = events.iter().map(|event| {
        let rank = rank(event, record, culprits, &cast, is_full);
        telling += usize::from(is_full || rank.is_some());
        let times = seen
            .entry((record.nodes[event.node].host, &event.text))
            .or_insert(0);
        *times += 1;
        let is_repeat = !is_full && rank > Some(2) && !is_output(event) && *times > REPEATS_SHOWN;
        let is_needless = has_a_cause
            && !is_full
            && rank > Some(2)
            && is_beside_the_point(event, record, &involved);
        rank.filter(|_| !is_repeat && !is_needless)
    });
    let mut ranked: Vec<(u8, usize)> = ranks
        .zip(0..)
        .filter_map(|(rank, index)| Some((rank?, index)))
        .collect();
    let anchors: Vec<usize> = ranked
        .iter()
        .filter(|(rank, _)| *rank <= 1)
        .map(|&(_, index)| index)
        .take(32)
        .collect();
    ranked.sort_by_cached_key(|&(rank, index)| {
        (
            rank,
            anchors.iter().map(|anchor| anchor.abs_diff(index)).min(),
        )
    });
    let mut room = if is_full {
        [FULL_ROWS; 2]
    } else if ranked.len() <= SHORT_ROWS + SPARE_ROWS {
        [ranked.len(); 2]
    } else {
        [SHORT_ROWS.max(anchors.len()), OUTPUT_ROWS]
    };
    ranked.retain(|&(_, index)| {
        let room = &mut room[usize::from(is_output(&events[index]))];
        std::mem::replace(room, room.saturating_sub(1)) > 0
    });
    ranked.sort_by_key(|&(_, index)| index);
    let shown = Vec::from_iter(ranked.iter().map(|&(_, index)| &events[index]));
    (shown, telling - ranked.len())
}

/// The table, and the tasks that it names. `involved` are those of the cause, if that is known.
pub(super) fn render(
    all: &[Line],
    record: &Record,
    fault: &Fault,
    involved: BTreeSet<TaskId>,
    is_full: bool,
) -> (String, BTreeSet<TaskId>) {
    let (events, hidden) = select(all, record, fault, involved, is_full);
    if events.is_empty() {
        return Default::default();
    }
    // A restarted node shares its predecessor's column. Servers go on the right.
    let host = |node: NodeId| record.nodes[node].host;
    let mut hosts: Vec<NodeId> = events.iter().map(|event| host(event.node)).collect();
    hosts.sort_by_key(|&host| (record.nodes[host].role == Role::Server, host));
    hosts.dedup();
    let shared = hosts.len().saturating_sub(MAX_COLUMNS);
    let column = |node| {
        Some(
            hosts
                .iter()
                .position(|&own| own == host(node))?
                .saturating_sub(shared),
        )
    };
    let last = hosts.len() - shared - 1;
    let widest = CELL_WIDTH.min((WIDTH - MARGIN - CELL_WIDTH) / last.max(1) - 3);
    let name = |node: NodeId| clipped(&printable(&record.nodes[node].name), widest);
    let mut headings: Vec<String> = hosts[shared..].iter().map(|&host| name(host)).collect();
    if shared > 0 {
        headings[0] = "others".into();
    }

    let mut widths: Vec<usize> = headings.iter().map(|heading| width(heading)).collect();
    let mut cells = Vec::new();
    let likeness = |event: &Line| (host(event.node), event.choice, event.decides);
    for repeats in events.chunk_by(|a, b| likeness(a) == likeness(b) && a.text == b.text) {
        let (event, own) = (repeats[0], column(repeats[0].node).unwrap_or(0));
        let mut text = clipped(
            &printable(&event.text),
            if event.kind == LineKind::Send && !event.decides {
                CELL_WIDTH
            } else {
                LONG_CELL_WIDTH
            },
        );
        if shared > 0 && own == 0 {
            text = format!("{}: {text}", name(event.node));
        }
        if repeats.len() > 1 {
            let _ = write!(text, " ({})", counted(repeats.len() as u64, "time"));
        }
        match event
            .target
            .filter(|_| event.kind == LineKind::Send)
            .and_then(column)
        {
            Some(other) if other > own => text += "  -->",
            Some(other) if other < own => text.insert_str(0, "<--  "),
            _ => {}
        }
        widths[own] =
            widths[own].max(width(&text).min(if own == last { CELL_WIDTH } else { widest }));
        cells.push((event, own, text));
    }

    let indent = |column: usize| {
        MARGIN
            + widths[..column]
                .iter()
                .map(|width| width + 3)
                .sum::<usize>()
    };
    let headings = headings
        .iter()
        .zip(&widths)
        .fold(String::new(), |line, (heading, &width)| {
            line + &format!("   {heading:width$}")
        });
    let mut table = format!("  {:>9}{}\n", "time", headings.trim_end());
    let remark = if record.plan.choices.len() == 1 {
        "<- the one choice that matters"
    } else {
        "<- a choice that matters"
    };
    let remarks_at = indent(last + 1).min(WIDTH - width(remark));
    for (event, own, text) in cells {
        let room = WIDTH - indent(own);
        // A library may log a whole structure. A replay has the rest.
        let mut lines = match event.kind == LineKind::Log && !is_full {
            true => vec![clipped(&text, room)],
            false => wrapped(&text, room),
        };
        lines
            .iter_mut()
            .for_each(|line| line.insert_str(0, &" ".repeat(indent(own))));
        lines[0].replace_range(..MARGIN - 3, &format!("  {:>9}", time(event.at)));
        if event.choice || event.decides {
            let remark = if event.choice { remark } else { "<- the cause" };
            let line = lines
                .pop_if(|line| width(line) + 2 + width(remark) <= WIDTH)
                .unwrap_or_default();
            lines.push(format!("{line:<0$}  {remark}", remarks_at - 2));
        }
        table.extend(lines.iter().flat_map(|line| [line.trim_end(), "\n"]));
    }
    if hidden > 0 {
        let more = counted(hidden as u64, "more event");
        let hint = if is_full {
            ""
        } else {
            ", which a replay shows"
        };
        let _ = writeln!(table, "{:MARGIN$}and {more}{hint}", "");
    }
    let names = |event: &&Line| {
        [event.task, subject(event)]
            .into_iter()
            .filter(|&task| event.text.contains(&record.task_name(task)))
            .collect::<Vec<_>>()
    };
    (
        table,
        events
            .iter()
            .flat_map(names)
            .filter(|&task| record.tasks[task].parent.is_some())
            .collect(),
    )
}
