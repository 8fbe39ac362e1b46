use std::fmt::{self, Write};
use std::path::Path;

use lastorders_format::report;
use serde::Serialize;

use super::{timeline, wait_sites};
use crate::engine::record::{Fault, Record, TaskId};
use crate::identity::Identity;
use crate::kind::Kind;
use crate::search::investigate::{Case, TASKS_SHOWN};
use crate::text::{clipped, counted, grouped, printable, time};
use crate::token::Token;

const MESSAGE_LINES: usize = 40;
const LINE_WIDTH: usize = 2_000;
/// The JSON lists this many tasks, and the fault's own.
const TASKS_LISTED: usize = 2_000;

/// One distinct fault. Its `Display` form is the report.
#[derive(Clone)]
pub struct Finding(pub(super) report::Finding, Kind);

/// What every finding of one search has in common.
pub(crate) struct Context<'a> {
    pub(crate) identity: &'a Identity,
    pub(crate) workspace: &'a Path,
    /// The command that runs the test.
    pub(crate) command: String,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Search {
        first_run: u64,
        failing_runs: u64,
        runs: u64,
    },
    /// A saved case, and its file and line.
    Saved(String),
    Replay,
}

pub(crate) fn token_for(identity: &Identity, record: &Record) -> Token {
    Token {
        scenario: identity.code,
        digest: record.digest as u16,
        plan: record.plan.clone(),
    }
}

impl Finding {
    /// The kind of fault.
    pub fn kind(&self) -> Kind {
        self.1
    }

    /// The value of `LASTORDERS_REPLAY` that repeats the failing run, if there is such a run.
    pub fn token(&self) -> Option<&str> {
        self.0.token.as_deref()
    }

    /// The number of the first run that failed this way, from 1, if a search found it.
    pub fn first_run(&self) -> Option<u64> {
        self.0.first_run
    }

    /// How many runs failed this way.
    pub fn failing_runs(&self) -> u64 {
        self.0.failing_runs
    }

    /// How many departures from the plain run the shrunk failure needs.
    pub fn choices(&self) -> usize {
        self.0.choices
    }

    /// A finding about the whole search, with no run of its own.
    pub(crate) fn without_a_run(fault: &Fault) -> Self {
        let mut text = format!("{}: {}\n\n", fault.id.kind, printable(&fault.headline));
        write_facts(&mut text, fault);
        Self(json_form(fault, &Record::default(), &text), fault.id.kind)
    }

    pub(crate) fn new(case: &Case, origin: &Origin, context: &Context<'_>) -> Self {
        let Case { fault, record, .. } = case;
        let heading = format!("{}: {}", fault.id.kind, printable(&fault.headline));
        let mut text = format!("{heading:<50}  {}\n\n", provenance(case, origin));
        let waits = record.waits.iter();
        let waits: Vec<_> = waits
            .map(|(task, w)| (*task, wait_sites::of(w, context.workspace)))
            .collect();
        write_tasks(&mut text, fault, record, &waits);
        write_facts(&mut text, fault);
        for input in record.inputs.iter().take(TASKS_SHOWN) {
            write_fact(
                &mut text,
                "input",
                &format!("{} at {}", clipped(&input.value, 400), input.site),
            );
        }
        let table = timeline::render(record, fault, matches!(origin, Origin::Replay));
        if !table.is_empty() {
            let _ = write!(text, "\n{table}");
        }
        let token = token_for(context.identity, record).to_string();
        let replay = format!("LASTORDERS_REPLAY={token} {}", context.command);
        let _ = write!(text, "\n  replay:  {replay}");

        let mut data = json_form(fault, record, &text);
        (data.token, data.replay, data.failing_runs) = (Some(token), Some(replay), 1);
        if let Origin::Search {
            first_run,
            failing_runs,
            ..
        } = *origin
        {
            (data.first_run, data.failing_runs) = (Some(first_run), failing_runs);
        }
        for (id, sites) in waits {
            if let Some(task) = data.tasks.iter_mut().find(|task| task.id == id) {
                task.waiting_at = sites;
            }
        }
        Self(data, fault.id.kind)
    }
}

fn json_form(fault: &Fault, record: &Record, text: &str) -> report::Finding {
    let shown = &fault.tasks[..fault.tasks.len().min(TASKS_LISTED)];
    let tasks = record.tasks.iter().enumerate();
    let tasks = tasks.filter(|(id, _)| *id < TASKS_LISTED || shown.contains(id));
    let tasks = tasks.map(|(id, task)| {
        let mut json = report::Task::default();
        json.id = id;
        json.node = task.node;
        json.parent = task.parent;
        json.site = task.site.to_string();
        json.blocking = task.blocking;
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
    let events = record.events.iter().map(|event| {
        let mut json = report::Event::default();
        json.at_ms = event.at;
        json.step = event.step;
        json.node = event.node;
        json.task = event.task;
        json.kind = variant_name(event.kind);
        json.text = event.text.clone();
        json.choice = event.choice;
        json.lasts_ms = event.lasts;
        json.target = event.target;
        json
    });
    let mut json = report::Finding::default();
    json.kind = fault.id.kind.to_string();
    json.headline = fault.headline.clone();
    json.site = fault.id.site.to_string();
    json.text = text.trim_end().to_owned();
    json.choices = record.plan.choices.len();
    json.inputs = record.inputs.iter().map(|i| i.value.clone()).collect();
    json.ended_ms = record.ended_at;
    json.nodes = nodes.collect();
    json.tasks = tasks.collect();
    json.events = events.collect();
    json
}

fn variant_name(variant: impl Serialize) -> String {
    let name = serde_json::json!(variant);
    name.as_str().unwrap_or_default().to_owned()
}

fn provenance(case: &Case, origin: &Origin) -> String {
    let found = match origin {
        Origin::Search {
            first_run,
            failing_runs,
            runs,
        } => {
            let (first, failing) = (grouped(*first_run), grouped(*failing_runs));
            format!(
                "found in run {first}; {failing} of {}",
                counted(*runs, "run")
            )
        }
        Origin::Saved(place) => format!("saved case {place}"),
        Origin::Replay => "replayed".into(),
    };
    match (
        case.choices_before as u64,
        case.record.plan.choices.len() as u64,
    ) {
        (_, 0) => format!("{found}; needs no choice"),
        (before, after) if before > after => {
            format!(
                "{found}; shrunk from {} to {after}",
                counted(before, "choice")
            )
        }
        (_, after) if matches!(origin, Origin::Search { .. }) && !case.record.events.is_empty() => {
            format!("{found}; shrunk to {}", counted(after, "choice"))
        }
        (_, after) => format!("{found}; {}", counted(after, "choice")),
    }
}

fn write_fact(text: &mut String, label: &str, fact: &str) {
    let mut labels = std::iter::once(label);
    let lines = fact.lines().chain(fact.is_empty().then_some(""));
    for line in lines.take(MESSAGE_LINES) {
        let (label, line) = (labels.next().unwrap_or(""), clipped(line, LINE_WIDTH));
        let _ = writeln!(text, "  {label:<8} {}", printable(&line));
    }
}

fn write_facts(text: &mut String, fault: &Fault) {
    for (label, fact) in &fault.facts {
        write_fact(text, label, fact);
    }
}

fn write_tasks(text: &mut String, fault: &Fault, record: &Record, waits: &[(TaskId, Vec<String>)]) {
    let mut described = Vec::new();
    for &id in fault.tasks.iter().take(TASKS_SHOWN) {
        let sites = waits
            .iter()
            .find(|(task, _)| *task == id)
            .map(|(_, sites)| sites);
        // A hundred connections stuck in one place are one fact.
        let likeness = (record.tasks[id].site, sites);
        if described.contains(&likeness) {
            continue;
        }
        described.push(likeness);
        let mut lines = vec![birth(record, id)];
        if let (Some(step), Some(sites)) = (fault.waiting_at, sites) {
            lines.extend(waiting(record, fault, id, step, sites));
        }
        write_fact(text, &format!("task {id}"), &lines.join("\n"));
    }
    let others = (fault.tasks.len() - described.len()) as u64;
    if others > 0 {
        write_fact(text, "and", &counted(others, "more task"));
    }
}

fn birth(record: &Record, id: TaskId) -> String {
    let task = &record.tasks[id];
    let Some(parent) = task.parent else {
        return format!("is {}, from {}", record.task_name(id), task.site);
    };
    let how = if task.blocking {
        " with spawn_blocking"
    } else {
        ""
    };
    let (by, from) = (record.task_name(parent), record.tasks[parent].site);
    format!("spawned at  {}{how}, by {by} ({from})", task.site)
}

fn waiting(record: &Record, fault: &Fault, id: TaskId, step: u64, sites: &[String]) -> Vec<String> {
    if fault.id.tag == "spin" {
        return sites
            .iter()
            .map(|site| format!("spins at    {site}"))
            .collect();
    }
    let watch = record.waits.iter().find(|(task, _)| *task == id);
    let has_wakers = watch.is_some_and(|(_, watch)| watch.live_wakers > 0);
    let ended_at = record.tasks[id].ended_at;
    let mut polls = record.steps.iter().take(step as usize);
    let mut lines = match (sites, has_wakers) {
        ([], true) => vec!["waiting".to_owned()],
        (sites, true) => sites
            .iter()
            .map(|site| format!("waiting at  {site}"))
            .collect(),
        _ if ended_at.is_some() && !polls.any(|poll| poll.task == id) => {
            vec!["not started when its server returned".to_owned()]
        }
        _ if ended_at.is_some() => {
            vec!["woken, but not yet run when its server returned".to_owned()]
        }
        (sites, false) => {
            let last = sites
                .first()
                .map(|site| format!("; it last waited at {site}"));
            let last = last.unwrap_or_default();
            return vec![format!(
                "waiting with no waker, so nothing can wake it{last}"
            )];
        }
    };
    if let Some(last) = lines.last_mut() {
        *last += &match ended_at {
            Some(at) => format!("; it ends at {}", time(at)),
            None if record.quiet => ", and no timer or live task can wake it".to_owned(),
            None => format!(", and still alive at {}", time(record.ended_at)),
        };
    }
    lines
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// The report, so that a failed assertion on findings shows something that a person can read.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{self}")
    }
}
