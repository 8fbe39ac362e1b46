use std::fmt::{self, Write};
use std::path::Path;
use std::time::Duration;

use lastorders_format::report;
use lastorders_format::text::{clipped, counted, grouped, printable, time};
use lastorders_format::token::{self, History, Odds, Token};

use super::story::{Side, told};
use super::text::{WIDTH, width, wrapped, write_fact};
use super::{Identity, cause, json, tasks, timeline, wait_sites};
use crate::explain::Explanation;
use crate::search::Case;
use crate::trace::{Fault, Form, Kind, Record, Role, Symbols, TaskId};

/// A passing run's timeline goes on for this many events after the last that the cause names.
const PASSING_AFTERMATH: usize = 200;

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
        history: History::default(),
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

    /// What decides between its run and the nearest that passes, by source lines alone. There is
    /// none if no run near it passes.
    pub fn cause(&self) -> Option<&str> {
        self.0.cause.as_deref()
    }

    /// The least that its run must be paused in all, if it must be.
    pub fn stall(&self) -> Option<Duration> {
        self.0.stall_ms.map(Duration::from_millis)
    }

    /// It was found by way of `token`, whose search is the last to have counted how often.
    pub(crate) fn inherit(&mut self, token: &Token) {
        self.0
            .amend_token(|own| own.history.odds = token.history.odds);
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

    pub(crate) fn new(
        case: &Case,
        explanation: Option<&Explanation>,
        origin: &Origin,
        context: &Context<'_>,
    ) -> Self {
        let (fault, record) = (&without_idle_workers(case, context), &case.record);
        let mut text = heading(case, explanation, origin);
        let waits = record
            .waits
            .iter()
            .filter(|(task, _)| fault.tasks.contains(task));
        let sites: Vec<_> = waits
            .map(|(&task, waits)| (task, wait_sites::of(waits, record, context)))
            .collect();
        let mut story = (timeline::worded(record, context), Default::default());
        if let Some(Explanation { failing, main, .. }) = explanation {
            story = told(story.0, failing, &main.cause, Side::Failing);
        }
        let (events, involved) = story;
        let is_full = matches!(origin, Origin::Replay);
        let (table, named) = timeline::render(&events, record, fault, involved, is_full);
        let described = tasks::write_culprits(&mut text, fault, record, &sites);
        write_facts(&mut text, fault);
        super::losses::write(&mut text, record, context);
        let stall = Some(record.paused).filter(|&stall| stall > 0);
        if record.nodes[0].role == Role::Test && explanation.is_some() || stall.is_some() {
            let needs = stall.map_or("It needs no pause.".into(), |stall| {
                format!("It fails if the machine pauses for {} in all.", time(stall))
            });
            write_fact(&mut text, "stall", &needs);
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
        let mut token = token_for(context.identity, record, Some(fault.id.kind));
        token.history.symptom = fault.symptom();
        if let Origin::Search {
            failing_runs, runs, ..
        } = *origin
        {
            token.history.odds = Some(Odds { failing_runs, runs });
        }
        let token = token.to_string();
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
        if let Some(explanation) = explanation {
            add_explanation(&mut data, explanation, context);
        }
        Self(data, fault.id.kind)
    }
}

/// A hang is about all that is alive, but a runtime's own threads only wait for work.
fn without_idle_workers(case: &Case, context: &Context<'_>) -> Fault {
    let (mut fault, record) = (case.fault.clone(), &case.record);
    let is_idle = |task: &TaskId| {
        let stack = record.waits.get(task).and_then(|waits| waits.stacks.last());
        let is_a_thread = *task > 0 && matches!(record.tasks[*task].form, Form::Thread(_));
        is_a_thread
            && stack.is_some_and(|&id| {
                wait_sites::is_a_runtimes_own(&context.symbols.stack(record, id))
            })
    };
    if fault.id.kind == Kind::Hang {
        fault.tasks.retain(|task| !is_idle(task));
    }
    fault
}

fn add_explanation(data: &mut report::Finding, explanation: &Explanation, context: &Context<'_>) {
    let (main, record) = (&explanation.main, &explanation.main.passing.record);
    let (mut events, _) = told(
        timeline::worded(record, context),
        &main.passing,
        &main.cause,
        Side::Passing,
    );
    let last = events.iter().rposition(|event| event.decides).unwrap_or(0);
    events.truncate(last + PASSING_AFTERMATH);
    data.cause = Some(cause::key(explanation));
    data.passing = Some(json::run(record, &events, &[]));
    data.breakpoint = main.parting.as_ref().and_then(|event| event.serial);
}

/// It ends with an empty line. The cause comes straight after the headline, however long that is.
fn heading(case: &Case, explanation: Option<&Explanation>, origin: &Origin) -> String {
    let headline = format!(
        "{}: {}",
        case.fault.id.kind,
        printable(&case.fault.headline)
    );
    let provenance = provenance(case, origin);
    let mut cause = String::new();
    if let Some(explanation) = explanation {
        cause::write(&mut cause, explanation);
    }
    let room = WIDTH.checked_sub(width(&provenance) + 2);
    match room.filter(|&room| room >= width(&headline)) {
        Some(room) => format!("{headline:<0$}  {provenance}\n{cause}\n", room.min(50)),
        None => format!(
            "{}\n{cause}  {provenance}\n\n",
            wrapped(&headline, WIDTH).join("\n")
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
