//! Panics, errors, deaths and escapes.

use crate::trace::{Fault, Kind, Mishap, Panicked, Panics, Record, Rules, Symbols, TaskId};

/// A message with one of these only passes on an earlier panic.
const ECHOES: [&str; 6] = [
    "JoinError",
    "Poison",
    "RecvError",
    "SendError",
    "panicked",
    "Any { .. }",
];

pub(super) fn escape(record: &Record, rules: &Rules, symbols: Option<&Symbols>) -> Option<Fault> {
    record.mishaps.iter().find_map(|mishap| {
        let Mishap::Escape {
            task,
            headline,
            advice,
            stack,
        } = mishap
        else {
            return None;
        };
        let frames = stack
            .zip(symbols)
            .map(|(stack, symbols)| symbols.stack(record, stack));
        let users = frames.as_ref().and_then(|stack| {
            stack
                .0
                .iter()
                .find(|frame| frame.is_users())
                .or(stack.cause())
        });
        let site = users
            .and_then(|frame| frame.site)
            .map(|site| site.within(&rules.workspace));
        let fault = Fault::new(
            Kind::Uncontrolled,
            site.unwrap_or(record.tasks[*task].site),
            headline.clone(),
        );
        let fault = site
            .into_iter()
            .fold(fault, |fault, site| fault.fact("at", site.to_string()));
        Some(fault.about([*task]).fact("advice", advice))
    })
}

pub(crate) fn has_reportable_panic(faults: &[Fault], rules: &Rules) -> bool {
    faults.iter().any(|fault| {
        fault.id.kind == Kind::Panic && !rules.allows(Kind::Panic, Some(fault.id.site))
    })
}

pub(super) fn panics(record: &Record, rules: &Rules, symbols: Option<&Symbols>) -> Vec<Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    // A panic is recorded once it has unwound, and another task can meet its poison before that.
    let is_poisoned = |mishap: &&Mishap| matches!(mishap, Mishap::Panic(_, panic) if panic.message.contains("PoisonError"));
    let mut mishaps = Vec::from_iter(&record.mishaps);
    mishaps.sort_by_key(is_poisoned);
    for mishap in mishaps {
        let (fault, message) = match mishap {
            // As under `#[tokio::test]`, a test fails only by its own panic.
            Mishap::Panic(task, _) if record.policy.panics == Panics::Roots && *task != 0 => {
                continue;
            }
            Mishap::Panic(
                _,
                Panicked {
                    stack: Some(stack), ..
                },
            ) if symbols.is_none_or(|symbols| symbols.stack(record, *stack).catches_panics()) => {
                continue;
            }
            Mishap::Panic(_, Panicked { site: None, .. })
                if has_reportable_panic(&faults, rules) =>
            {
                continue;
            }
            Mishap::Panic(task, panic) => (panic_of(record, *task, panic), &panic.message),
            Mishap::Error(task, error) => {
                let headline = format!("{} returns an error", record.task_name(*task));
                (
                    Fault::new(Kind::Panic, record.tasks[*task].site, headline).about([*task]),
                    error,
                )
            }
            Mishap::Check(added_at, panic) => {
                let site = panic.site.unwrap_or(*added_at);
                let fault = Fault::new(Kind::Panic, site, "an at_end check fails".into());
                (fault.fact("at", site.to_string()), &panic.message)
            }
            Mishap::Death(task, how, panics) => return vec![death(record, *task, how, panics)],
            Mishap::Escape { .. } => continue,
        };
        let is_echo = ECHOES.iter().any(|word| message.contains(word))
            && has_reportable_panic(&faults, rules);
        if !is_echo && faults.iter().all(|earlier| earlier.id != fault.id) {
            faults.push(fault.fact("message", message));
        }
    }
    if record.policy.panics == Panics::Roots {
        faults = faults
            .into_iter()
            .map(|fault| with_earlier_panics(fault, record))
            .collect();
    }
    faults
}

/// A spawned task's panic fails no test, but is the likeliest cause when one does fail.
pub(super) fn with_earlier_panics(fault: Fault, record: &Record) -> Fault {
    let earlier = record.mishaps.iter().filter_map(|mishap| match mishap {
        Mishap::Panic(
            task @ 1..,
            Panicked {
                site: Some(site),
                message,
                ..
            },
        ) => Some(format!(
            "{} panics at {site}: {message}",
            record.task_name(*task)
        )),
        _ => None,
    });
    earlier
        .take(3)
        .fold(fault, |fault, line| fault.fact("earlier", line))
}

fn subject(record: &Record, task: TaskId) -> String {
    let root = record.nodes[record.tasks[task].node].root;
    match root == task {
        true => record.task_name(task),
        false => format!(
            "a {} of {}",
            record.tasks[task].form.noun(),
            record.task_name(root)
        ),
    }
}

fn panic_of(record: &Record, task: TaskId, panic: &Panicked) -> Fault {
    let site = panic.site.unwrap_or(record.tasks[task].site);
    let fault = Fault::new(
        Kind::Panic,
        site,
        format!("{} panics", subject(record, task)),
    )
    .about([task]);
    panic
        .site
        .into_iter()
        .fold(fault, |fault, site| fault.fact("at", site.to_string()))
}

fn death(record: &Record, task: TaskId, how: &str, panics: &[Panicked]) -> Fault {
    let headline = format!("{} {how}", subject(record, task));
    let Some((first, later)) = panics.split_first() else {
        let mut fault = Fault::new(Kind::Panic, record.tasks[task].site, headline).about([task]);
        fault.id.tag = how.to_owned();
        return fault;
    };
    let fault = Fault {
        headline,
        ..panic_of(record, task, first).fact("message", &first.message)
    };
    later.iter().fold(fault, |fault, panic| {
        let site = panic.site.map(|site| site.to_string()).unwrap_or_default();
        fault.fact("then", format!("{site}: {}", panic.message))
    })
}
