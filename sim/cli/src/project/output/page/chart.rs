//! Draws the lanes in SVG, beside a list that says what happens in each row.

use std::fmt::Write;

use super::layout::{Lane, Layout};
use super::markup::{escaped, time};
use crate::project::reports::{Event, Finding, Task};
use crate::project::text::counted;

/// style.css has the same two sizes.
const ROW_HEIGHT: f64 = 26.0;
const LANE_WIDTH: f64 = 76.0;

const KEY: &str = r#"<p class="key">
<span><svg><path class="life" d="M2 7h22"/></svg>task</span>
<span><svg><path class="survivor" d="M2 7h22"/></svg>alive after its server</span>
<span><svg><rect class="stall" x="1" y="2" width="24" height="10" rx="3"/></svg>stall</span>
<span><svg><path class="send" d="M1 7h23m-6-4l6 4-6 4"/></svg>message</span>
<span><svg><path class="stop" d="M0 7h26"/></svg>stop</span>
<span>Virtual time runs down, in order but not to scale.</span></p>"#;

fn x(column: usize) -> f64 {
    (column as f64 + 0.5) * LANE_WIDTH
}

fn y(row: f64) -> f64 {
    (row + 0.5) * ROW_HEIGHT
}

pub(super) fn render(finding: &Finding) -> String {
    let layout = Layout::new(finding);
    if layout.lanes.is_empty() {
        return String::new();
    }
    let mut shapes = String::new();
    for (column, lane) in layout.lanes.iter().enumerate() {
        shapes += &life(lane, x(column), layout.rows.len() - 1);
    }
    for (row, event) in finding.events.iter().enumerate() {
        shapes += &mark(&layout, event, row as f64).unwrap_or_default();
    }
    let width = layout.lanes.len() as f64 * LANE_WIDTH;
    let height = layout.rows.len() as f64 * ROW_HEIGHT;
    let (headings, rows) = (headings(&layout), rows(&layout));
    let undrawn =
        (finding.tasks.iter()).filter(|task| task.id != 0 && layout.column(task.id).is_none());
    let remark = match undrawn.count() as u64 {
        0 => String::new(),
        some => format!(
            r#"<p class="key">No lane for {}.</p>"#,
            counted(some, "more task")
        ),
    };
    format!(
        r#"<section class="chart" style="--lanes:{width}px">
<header><span class="time">time</span>{headings}</header>
<div class="run"><ol>{rows}</ol>
<svg width="{width}" height="{height}" aria-hidden="true">{shapes}</svg></div>
</section>{KEY}{remark}"#
    )
}

fn headings(layout: &Layout<'_>) -> String {
    let mut html = String::new();
    for lanes in layout.lanes.chunk_by(|a, b| a.task.node == b.task.node) {
        let node = layout.finding.nodes.get(lanes[0].task.node);
        let name = escaped(node.map_or("", |node| &node.name));
        let width = lanes.len() as f64 * LANE_WIDTH;
        let _ = write!(
            html,
            r#"<div style="width:{width}px"><b title="{name}">{name}</b>"#
        );
        for Lane { task, .. } in lanes {
            let class = if task.at_fault { "lane fault" } else { "lane" };
            let (name, site) = (name_of(task), escaped(&task.site));
            let _ = write!(
                html,
                r#"<span class="{class}" title="{site}">{name}</span>"#
            );
        }
        html += "</div>";
    }
    html
}

fn name_of(task: &Task) -> String {
    let noun = match (task.process, task.thread) {
        (true, _) => "process",
        (_, true) => "thread",
        _ => "task",
    };
    format!("{noun} {}", task.id)
}

pub(super) fn starts_with_a_name(text: &str) -> bool {
    let nouns = ["task ", "thread ", "process "];
    nouns.iter().any(|noun| text.starts_with(noun))
}

fn rows(layout: &Layout<'_>) -> String {
    let mut html = String::new();
    let mut before = None;
    for row in &layout.rows {
        let (class, at) = match before.replace(row.at_ms) == Some(row.at_ms) {
            true => ("", String::new()),
            false => ("later ", time(row.at_ms)),
        };
        let (kind, text) = match row.event {
            Some(event) => (escaped(&event.kind), caption(layout, event)),
            None => ("last".into(), last_caption(layout)),
        };
        let _ = writeln!(
            html,
            r#"<li class="{class}is-{kind}"><span class="time">{at}</span><p tabindex="0">{text}</p></li>"#
        );
    }
    html
}

fn caption(layout: &Layout<'_>, event: &Event) -> String {
    let sentence = subject(layout.finding, event).unwrap_or_default() + &event.text;
    let mut html = format!("<span>{}</span>", escaped(&sentence));
    let spawned = event.target.filter(|_| event.kind == "spawn");
    if let Some(task) = spawned.and_then(|id| layout.finding.task(id)) {
        let _ = write!(html, " <code>{}</code>", escaped(&task.site));
    }
    match (event.choice, layout.finding.choices) {
        (false, _) if event.decides => html + " <mark>the cause</mark>",
        (false, _) => html,
        (true, 1) => html + " <mark>the one choice that matters</mark>",
        (true, _) => html + " <mark>a choice that matters</mark>",
    }
}

/// Who did it, for the events whose text leaves that to the column of a printed report.
pub(super) fn subject(finding: &Finding, event: &Event) -> Option<String> {
    const BARE_VERBS: &str = "spawn send link return reached promise broken partition crash";
    let is_bare = BARE_VERBS.split(' ').any(|kind| kind == event.kind);
    let task = finding.task(
        event
            .task
            .filter(|_| is_bare && !starts_with_a_name(&event.text))?,
    )?;
    Some(match task.parent {
        Some(_) => name_of(task) + " ",
        None => format!("{} ", finding.nodes.get(task.node)?.name),
    })
}

fn last_caption(layout: &Layout<'_>) -> String {
    let mut alive = (layout.finding.culprits()).filter(|task| task.ended_ms.is_none());
    match (alive.next(), alive.count()) {
        (None, _) => "the run ends".into(),
        (Some(task), 0) => format!(
            "the run ends; <strong>{} is still alive</strong>",
            name_of(task)
        ),
        (_, more) => format!(
            "the run ends; <strong>{} tasks are still alive</strong>",
            more + 1
        ),
    }
}

fn life(lane: &Lane<'_>, x: f64, last_row: usize) -> String {
    let class = if lane.task.at_fault {
        "life fault"
    } else {
        "life"
    };
    // A spawned task's line starts where the curve from its parent ends.
    let top = y(lane.from) + lane.spawned.map_or(0.0, |_| ROW_HEIGHT / 2.0);
    let bottom = y(lane.to);
    let mut svg = format!(r#"<path class="{class}" d="M{x} {top}V{bottom}"/>"#);
    if let Some(row) = lane.survives_from {
        let top = y(row as f64).max(top);
        let _ = write!(svg, r#"<path class="survivor" d="M{x} {top}V{bottom}"/>"#);
    }
    let ending = match lane.task.ended_ms {
        None if lane.to == last_row as f64 => "m-6-3l6 7 6-7",
        _ => "m-6 0h12",
    };
    svg + &format!(r#"<path class="{class}" d="M{x} {bottom}{ending}"/>"#)
}

/// What an event draws, if its task has a lane.
fn mark(layout: &Layout<'_>, event: &Event, row: f64) -> Option<String> {
    let at = y(row);
    if event.kind == "stop" {
        let width = layout.lanes.len() as f64 * LANE_WIDTH;
        return Some(format!(r#"<path class="stop" d="M0 {at}H{width}"/>"#));
    }
    let column = layout.column(event.task?)?;
    let here = x(column);
    let dot = |class: &str| format!(r#"<circle class="{class}" cx="{here}" cy="{at}" r="4"/>"#);
    let bar = |(first, last): (usize, usize)| {
        let until = event.at_ms.saturating_add(event.lasts_ms.unwrap_or(0));
        let bottom = y(layout.rows_before(until) - 0.5).max(at + 9.0);
        let (left, top) = (x(first) - 7.0, at - 7.0);
        let (width, height) = (x(last) - x(first) + 14.0, bottom - top);
        format!(
            r#"<rect class="stall" x="{left}" y="{top}" width="{width}" height="{height}" rx="3"/>"#
        )
    };
    Some(match event.kind.as_str() {
        "spawn" => {
            let child = event.target.and_then(|task| layout.column(task));
            let curve = child.map(|child| {
                let is_culprit = layout.lanes[child].task.at_fault;
                let class = if is_culprit { "spawn fault" } else { "spawn" };
                let (there, drop) = (x(child), ROW_HEIGHT / 2.0);
                let turn = drop.copysign(there - here);
                let bend = there - turn;
                format!(r#"<path class="{class}" d="M{here} {at}H{bend}q{turn} 0 {turn} {drop}"/>"#)
            });
            curve.unwrap_or_default() + &dot("dot")
        }
        "send" => {
            // The lab knows the node that a message goes to, but not which task will read it.
            let reader = event.target.and_then(|node| layout.columns(node));
            let there = reader.map(|(first, _)| x(first)).filter(|x| *x != here);
            let arrow = there.map(|there| {
                let back = 6f64.copysign(here - there);
                let (tip, forth) = (there + back, -back);
                format!(
                    r#"<path class="send" d="M{here} {at}H{tip}m{back}-4l{forth} 4 {back} 4"/>"#
                )
            });
            arrow.unwrap_or_default() + &dot("dot sent")
        }
        "stall" => bar((column, column)),
        "freeze" => bar(layout.columns(event.node)?),
        "end" | "return" => return None,
        "panic" | "crash" | "broken" => {
            format!(r#"<path class="cross" d="M{here} {at}m-6-6l12 12m0-12l-12 12"/>"#)
        }
        _ if event.choice || event.decides => dot("stall"),
        _ => dot("dot minor"),
    })
}
