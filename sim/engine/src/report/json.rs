//! A finding in the form that `docs/reports.md` describes.

use lastorders_format::report;
use serde::Serialize;

use crate::trace::{Fault, Form, Line, Record, TaskId};

/// The JSON lists this many tasks, and the fault's own.
const TASKS_LISTED: usize = 2_000;

/// `culprits` are the tasks that a fault is about.
pub(super) fn run(record: &Record, events: &[Line], culprits: &[TaskId]) -> report::Run {
    let shown = &culprits[..culprits.len().min(TASKS_LISTED)];
    let tasks = record
        .tasks
        .iter()
        .enumerate()
        .filter(|(id, _)| *id < TASKS_LISTED || shown.contains(id));
    let tasks = tasks.map(|(id, task)| {
        let mut json = report::Task::default();
        json.id = id;
        json.node = task.node;
        json.parent = task.parent;
        json.site = task.site.to_string();
        json.blocking = task.form == Form::Closure;
        json.thread = matches!(task.form, Form::Thread(_));
        json.process = matches!(task.form, Form::Process(_));
        json.started_ms = task.started_at;
        json.ended_ms = task.ended_at;
        json.at_fault = shown.contains(&id);
        json
    });
    let nodes = record.nodes.iter().map(|node| {
        let mut json = report::Node::default();
        json.name = node.name.clone();
        json.role = variant_name(node.role);
        json.task = node.root;
        json
    });
    let events = events.iter().map(|event| {
        let mut json = report::Event::default();
        json.at_ms = event.at;
        json.step = event.step;
        json.node = event.node;
        json.task = Some(event.task);
        json.kind = variant_name(event.kind);
        json.text = event.text.clone();
        json.choice = event.choice;
        json.decides = event.decides;
        json.lasts_ms = event.lasts;
        json.target = event.target;
        json
    });
    let mut json = report::Run::default();
    json.ended_ms = record.ended_at;
    json.nodes = nodes.collect();
    json.tasks = tasks.collect();
    json.events = events.collect();
    json
}

pub(super) fn finding(
    fault: &Fault,
    record: &Record,
    events: &[Line],
    text: &str,
) -> report::Finding {
    let run = run(record, events, &fault.tasks);
    let mut json = report::Finding::default();
    json.kind = fault.id.kind.to_string();
    json.headline = fault.headline.clone();
    json.spins = fault.is_a_spin();
    json.site = fault.id.site.to_string();
    json.text = text.trim_end().to_owned();
    json.choices = record.plan.choices.len();
    json.inputs = record
        .inputs
        .iter()
        .map(|input| input.value.clone())
        .collect();
    json.ended_ms = run.ended_ms;
    json.nodes = run.nodes;
    json.tasks = run.tasks;
    json.events = run.events;
    json
}

fn variant_name(variant: impl Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}
