use std::fmt::{self, Write};
use std::path::Path;

use lastorders_format::report;
use lastorders_format::text::{clipped, counted, grouped, printable, time};
use lastorders_format::token::{self, Token};

use super::text::{WIDTH, width, wrapped, write_fact};
use super::{Identity, json, tasks, timeline, wait_sites};
use crate::search::Case;
use crate::trace::{Choice, Decision, Fault, Kind, Record, Role, Symbols};

/// One distinct fault. Its `Display` form is the report.
#[derive(Clone)]
pub struct Finding(pub(super) report::Finding, Kind);

/// What every finding of one search has in common.
pub(crate) struct Context<'a> {
    pub(crate) identity: &'a Identity,
    pub(crate) workspace: &'a Path,
    pub(crate) symbols: &'a Symbols,
    /// The command that runs the test.
    pub(crate) command: &'a str,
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

pub(crate) fn token_for(identity: &Identity, record: &Record, kind: Option<Kind>) -> Token {
    Token {
        version: token::VERSION,
        scenario: identity.code,
        digest: record.digest as u16,
        finding: kind.map_or(0, |kind| kind as u8 + 1),
        lead_up: record.lead_up as u16,
        plan: record.plan.clone(),
        company: Default::default(),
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
        Self(
            json::finding(fault, &Record::default(), &[], &text),
            fault.id.kind,
        )
    }

    pub(crate) fn new(case: &Case, origin: &Origin, context: &Context<'_>) -> Self {
        let Case { fault, record, .. } = case;
        let mut text = heading(case, origin);
        let waits = record
            .waits
            .iter()
            .filter(|(task, _)| fault.tasks.contains(task));
        let sites: Vec<_> = waits
            .map(|(&task, waits)| (task, wait_sites::of(waits, record, context)))
            .collect();
        let events = timeline::worded(record, context);
        let (table, named) =
            timeline::render(&events, record, fault, matches!(origin, Origin::Replay));
        let described = tasks::write_culprits(&mut text, fault, record, &sites);
        write_facts(&mut text, fault);
        super::losses::write(&mut text, record, context);
        let stall = longest_stall(record);
        if let Some(stall) = stall.filter(|_| record.nodes[0].role == Role::Test) {
            write_fact(
                &mut text,
                "stall",
                &format!("It fails if the machine pauses for {}.", time(stall)),
            );
        }
        for input in record.inputs.iter().take(Fault::TASKS_SHOWN) {
            write_fact(
                &mut text,
                "input",
                &format!("{} at {}", clipped(&input.value, 400), input.site),
            );
        }
        if !table.is_empty() {
            let _ = write!(text, "\n{table}");
        }
        let others = Vec::from_iter(named.into_iter().filter(|task| !described.contains(task)));
        text += if others.is_empty() { "" } else { "\n" };
        tasks::write_others(&mut text, record, &others);
        let token = token_for(context.identity, record, Some(fault.id.kind)).to_string();
        let replay = match record.plan.mode {
            mode if mode.hunted || mode.instrumented => format!("lastorders replay {token}"),
            _ => format!("LASTORDERS_REPLAY={token} {}", context.command),
        };
        let _ = write!(text, "\n  replay:  {replay}");

        let mut data = json::finding(fault, record, &events, &text);
        (data.token, data.replay, data.failing_runs, data.stall_ms) =
            (Some(token), Some(replay), 1, stall);
        if let Origin::Search {
            first_run,
            failing_runs,
            ..
        } = *origin
        {
            (data.first_run, data.failing_runs) = (Some(first_run), failing_runs);
        }
        for (id, sites) in sites {
            if let Some(task) = data.tasks.iter_mut().find(|task| task.id == id) {
                task.waiting_at = sites;
            }
        }
        Self(data, fault.id.kind)
    }
}

fn longest_stall(record: &Record) -> Option<u64> {
    let stall = |choice: &Choice| match *choice {
        Choice::Depart { point, amount }
            if matches!(point.decision, Decision::Stall | Decision::Freeze) =>
        {
            Some(amount.into())
        }
        _ => None,
    };
    record.plan.choices.iter().filter_map(stall).max()
}

fn heading(case: &Case, origin: &Origin) -> String {
    let (heading, provenance) = (
        format!(
            "{}: {}",
            case.fault.id.kind,
            printable(&case.fault.headline)
        ),
        provenance(case, origin),
    );
    match WIDTH
        .checked_sub(width(&provenance) + 2)
        .filter(|&room| room >= width(&heading))
    {
        Some(room) => format!("{heading:<0$}  {provenance}\n\n", room.min(50)),
        None => format!(
            "{}\n  {}\n\n",
            wrapped(&heading, WIDTH).join("\n"),
            provenance
        ),
    }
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
        (_, after)
            if matches!(origin, Origin::Search { .. }) && !case.record.timeline.is_empty() =>
        {
            format!("{found}; shrunk to {}", counted(after, "choice"))
        }
        (_, after) => format!("{found}; {}", counted(after, "choice")),
    }
}

fn write_facts(text: &mut String, fault: &Fault) {
    for (label, fact) in &fault.facts {
        write_fact(text, label, fact);
    }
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
