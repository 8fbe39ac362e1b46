//! The timeline of a report: the few events that tell the story, in a column for each node.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::engine::record::{Event, EventKind, Fault, NodeId, Record, Role};
use crate::text::{clipped, counted, printable, time};

const SHORT_ROWS: usize = 12;
const FULL_ROWS: usize = 200;
const MAX_COLUMNS: usize = 4;
const CELL_WIDTH: usize = 44;
/// A log line or an error may run past its column.
const LONG_CELL_WIDTH: usize = 160;

/// How much the story needs `event`: 0 is essential, and `None` is noise.
fn rank(event: &Event, record: &Record, fault: &Fault, is_full: bool) -> Option<u8> {
    let culprits = &fault.tasks[..fault.tasks.len().min(3)];
    let is_culprit = |task| culprits.contains(&task);
    let is_parent = |task| {
        culprits
            .iter()
            .any(|&c| record.tasks[c].parent == Some(task))
    };
    let subject = match event.kind {
        EventKind::Spawn => event.target,
        _ => event.task,
    };
    match event.kind {
        EventKind::Stop | EventKind::Crash | EventKind::Panic => Some(0),
        EventKind::Return if record.nodes[event.node].role != Role::Client => Some(0),
        EventKind::Spawn | EventKind::End if subject.is_some_and(is_culprit) => Some(0),
        _ if event.choice => Some(1),
        EventKind::Spawn if subject.is_some_and(is_parent) => Some(1),
        EventKind::Moment | EventKind::Partition | EventKind::Broken => Some(2),
        EventKind::Promise if subject.is_some_and(is_culprit) => Some(2),
        EventKind::Spawn | EventKind::End => is_full.then_some(4),
        EventKind::Link => Some(4),
        _ => Some(3),
    }
}

/// The events to show, in order. Among equals, those nearest the essential ones win.
fn select<'a>(record: &'a Record, fault: &Fault, is_full: bool) -> Vec<&'a Event> {
    let mut seen = BTreeSet::new();
    let ranks = record.events.iter().map(|event| {
        let rank = rank(event, record, fault, is_full);
        // A heartbeat would fill a short timeline with one line.
        let is_repeat = !is_full && rank > Some(2) && !seen.insert((event.node, &event.text));
        rank.filter(|_| !is_repeat)
    });
    let mut ranked: Vec<(u8, usize)> = ranks.zip(0..).filter_map(|(r, i)| Some((r?, i))).collect();
    let anchors: Vec<usize> = ranked
        .iter()
        .filter(|(r, _)| *r <= 1)
        .map(|&(_, i)| i)
        .take(32)
        .collect();
    ranked.sort_by_cached_key(|&(rank, index)| {
        (
            rank,
            anchors.iter().map(|anchor| anchor.abs_diff(index)).min(),
        )
    });
    ranked.truncate(if is_full {
        FULL_ROWS
    } else {
        SHORT_ROWS.max(anchors.len())
    });
    ranked.sort_by_key(|&(_, index)| index);
    ranked
        .iter()
        .map(|&(_, index)| &record.events[index])
        .collect()
}

pub(super) fn render(record: &Record, fault: &Fault, is_full: bool) -> String {
    let events = select(record, fault, is_full);
    if events.is_empty() {
        return String::new();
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
                .position(|&h| h == host(node))?
                .saturating_sub(shared),
        )
    };
    let name = |node: NodeId| printable(&clipped(&record.nodes[node].name, CELL_WIDTH));
    let mut headings: Vec<String> = hosts[shared..].iter().map(|&host| name(host)).collect();
    if shared > 0 {
        headings[0] = "others".into();
    }

    let mut widths: Vec<usize> = headings.iter().map(|h| h.chars().count()).collect();
    let mut cells = Vec::new();
    for event in &events {
        let own = column(event.node).unwrap_or(0);
        let is_long = matches!(
            event.kind,
            EventKind::Log | EventKind::Note | EventKind::Return
        );
        let width = if is_long { LONG_CELL_WIDTH } else { CELL_WIDTH };
        let mut text = clipped(&printable(&event.text), width);
        if shared > 0 && own == 0 {
            text = format!("{}: {text}", name(event.node));
        }
        match event
            .target
            .filter(|_| event.kind == EventKind::Send)
            .and_then(column)
        {
            Some(other) if other > own => text += "  -->",
            Some(other) if other < own => text.insert_str(0, "<--  "),
            _ => {}
        }
        let length = text.chars().count();
        widths[own] = widths[own].max(if is_long {
            length.min(CELL_WIDTH)
        } else {
            length
        });
        cells.push((own, text));
    }

    let mut table = String::new();
    let mut row = |time: &str, cell: &dyn Fn(usize) -> String, remark: &str| {
        let mut line = format!("  {time:>9}");
        for (index, &width) in widths.iter().enumerate() {
            let _ = write!(line, "   {:width$}", cell(index));
        }
        line += remark;
        let _ = writeln!(table, "{}", line.trim_end());
    };
    row("time", &|index| headings[index].clone(), "");
    for (event, (own, text)) in events.iter().zip(cells) {
        let remark = match (event.choice, record.plan.choices.len()) {
            (false, _) => "",
            (true, 1) => "   <- the one choice that matters",
            (true, _) => "   <- a choice that matters",
        };
        let cell = |index| {
            if index == own {
                text.clone()
            } else {
                String::new()
            }
        };
        row(&time(event.at), &cell, remark);
    }
    let hidden = (record.events.len() - events.len()) as u64;
    if is_full && hidden > 0 {
        let _ = writeln!(table, "  {:>9}   and {}", "", counted(hidden, "more event"));
    }
    table
}
