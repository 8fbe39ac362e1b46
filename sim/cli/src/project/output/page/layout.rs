//! Which lane and row everything takes. Time runs down the page.
//!
//! Each event has a row of its own, since a race is a matter of order within one instant and a
//! run may then idle for minutes. So the axis is in order but not to scale.

use std::collections::BTreeSet;

use crate::project::reports::{Event, Finding, Task};

const MAX_LANES: usize = 40;

pub(super) struct Row<'a> {
    pub(super) at_ms: u64,
    /// The last row has none: it is the end of the run.
    pub(super) event: Option<&'a Event>,
}

pub(super) struct Lane<'a> {
    pub(super) task: &'a Task,
    /// The row of its spawn, if that was recorded.
    pub(super) spawned: Option<usize>,
    /// In rows. A half is between two events.
    pub(super) from: f64,
    pub(super) to: f64,
    /// The row at which its server returned without it.
    pub(super) survives_from: Option<usize>,
}

pub(super) struct Layout<'a> {
    pub(super) finding: &'a Finding,
    pub(super) rows: Vec<Row<'a>>,
    pub(super) lanes: Vec<Lane<'a>>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(finding: &'a Finding) -> Self {
        let events = finding.events.iter().map(|e| (e.at_ms, Some(e)));
        let rows = events.chain([(finding.ended_ms, None)]);
        let mut layout = Self {
            finding,
            rows: rows.map(|(at_ms, event)| Row { at_ms, event }).collect(),
            lanes: Vec::new(),
        };
        let lanes = chosen_tasks(finding).into_iter().map(|t| layout.lane(t));
        layout.lanes = lanes.collect();
        layout
    }

    fn lane(&self, task: &'a Task) -> Lane<'a> {
        let row_of = |test: &dyn Fn(&Event) -> bool| self.finding.events.iter().position(test);
        let spawned = row_of(&|e| e.kind == "spawn" && e.target == Some(task.id));
        let ended = row_of(&|e| match e.kind.as_str() {
            "end" | "return" | "panic" => e.task == Some(task.id),
            "crash" => e.node == task.node,
            _ => false,
        });
        let last = self.rows.len() - 1;
        let from = spawned.map_or(self.rows_before(task.started_ms) - 0.5, |row| row as f64);
        let to = match (ended, task.ended_ms) {
            (_, None) => last as f64,
            (Some(row), _) => row as f64,
            (None, Some(at)) => (self.rows_before(at.saturating_add(1)) - 0.5).min(last as f64),
        };
        let is_server = (self.finding.nodes.get(task.node)).is_some_and(|n| n.role == "server");
        let returned = row_of(&|e| e.kind == "return" && e.node == task.node);
        Lane {
            task,
            spawned,
            from,
            to: to.max(from),
            survives_from: returned.filter(|&row| is_server && task.at_fault && to > row as f64),
        }
    }

    /// How many rows are earlier than `millis`.
    pub(super) fn rows_before(&self, millis: u64) -> f64 {
        self.rows.partition_point(|row| row.at_ms < millis) as f64
    }

    pub(super) fn column(&self, task: usize) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.task.id == task)
    }

    /// The first and the last column of a node.
    pub(super) fn columns(&self, node: usize) -> Option<(usize, usize)> {
        let is_its = |lane: &Lane<'_>| lane.task.node == node;
        let first = self.lanes.iter().position(is_its)?;
        Some((first, self.lanes.iter().rposition(is_its)?))
    }
}

/// The tasks that tell the story, grouped by node, with servers on the right.
fn chosen_tasks(finding: &Finding) -> Vec<&Task> {
    let actors = |only_choices: bool| {
        let events = finding.events.iter();
        let events = events.filter(move |event| event.choice || !only_choices);
        let events = events.filter(|event| event.kind != "stop");
        events.filter_map(|event| finding.task(event.task?))
    };
    let role = |task: &Task| finding.nodes.get(task.node).map(|node| node.role.as_str());
    // A scenario that only starts the nodes would be an empty lane.
    let cast = (finding.tasks.iter()).filter(|task| role(task) != Some("scenario"));
    let by_need = (finding.culprits().take(MAX_LANES / 4))
        .flat_map(|task| finding.lineage(task).take(4))
        .chain(actors(true))
        .chain(cast.clone().filter(|task| task.parent.is_none()))
        .chain(finding.culprits())
        .chain(actors(false))
        .chain(cast);
    let mut seen = BTreeSet::new();
    let mut tasks = Vec::from_iter(by_need.filter(|task| seen.insert(task.id)).take(MAX_LANES));
    tasks.sort_by_key(|task| (role(task) == Some("server"), task.node, task.id));
    tasks
}
