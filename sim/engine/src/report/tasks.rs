//! The lines of a report that say where each task came from, and what it is waiting for.

use lastorders_format::text::{counted, time};

use super::text::write_fact;
use crate::trace::{Ending, Fault, Form, Line, LineKind, Record, TaskId, Waits};

const MISSED_SIGNAL: &str =
    "its signal has come already: a ctrl_c() that is made anew in a loop misses an earlier one";

/// Returns the tasks that it has described.
pub(super) fn write_culprits(
    text: &mut String,
    fault: &Fault,
    record: &Record,
    sites: &[(TaskId, Vec<String>)],
) -> Vec<TaskId> {
    let (mut described, mut likenesses) = (Vec::new(), Vec::new());
    for &id in fault.tasks.iter().take(Fault::TASKS_SHOWN) {
        let sites = sites
            .iter()
            .find(|(task, _)| *task == id)
            .map(|(_, sites)| sites);
        // A hundred connections stuck in one place are one fact.
        let likeness = (record.tasks[id].site, sites);
        if likenesses.contains(&likeness) {
            continue;
        }
        let mut lines = vec![birth(record, id)];
        if let (Some(step), Some(sites), Some(waits)) =
            (fault.waiting_at, sites, record.waits.get(&id))
        {
            lines.extend(waiting(record, fault, id, step, sites, waits));
            let is_on_a_stream = sites
                .iter()
                .any(|site| site.contains(" on a socket") || site.contains(" on a pipe"));
            let is_telling = |line: &&String| is_on_a_stream || line.contains(" pipe");
            lines.extend(waits.sockets.iter().filter(is_telling).cloned());
            let was_signalled = |event: &Line| (event.kind, event.task) == (LineKind::Signal, id);
            if sites.iter().any(|site| site.contains(" on a signal"))
                && record.timeline.iter().any(was_signalled)
            {
                lines.push(MISSED_SIGNAL.into());
            }
        }
        write_fact(text, &label(record, id), &lines.join("\n"));
        described.push(id);
        likenesses.push(likeness);
    }
    let others = (fault.tasks.len() - described.len()) as u64;
    if others > 0 {
        write_fact(text, "and", &counted(others, "more task"));
    }
    described
}

/// Introduces tasks that only the timeline names.
pub(super) fn write_others(text: &mut String, record: &Record, tasks: &[TaskId]) {
    tasks
        .iter()
        .for_each(|&id| write_fact(text, &label(record, id), &birth(record, id)));
}

fn label(record: &Record, id: TaskId) -> String {
    format!("{} {id}", record.tasks[id].form.noun())
}

fn birth(record: &Record, id: TaskId) -> String {
    let task = &record.tasks[id];
    let Some(parent) = task.parent else {
        return format!("is {}, from {}", record.task_name(id), task.site);
    };
    let how = if task.form == Form::Closure {
        " with spawn_blocking"
    } else {
        ""
    };
    let name = task
        .name
        .as_ref()
        .map(|name| format!(" as {name:?}"))
        .unwrap_or_default();
    let (by, from) = (record.task_name(parent), record.tasks[parent].site);
    format!("spawned at  {}{how}{name}, by {by} ({from})", task.site)
}

fn waiting(
    record: &Record,
    fault: &Fault,
    id: TaskId,
    step: u64,
    sites: &[String],
    waits: &Waits,
) -> Vec<String> {
    let at_each = |verb: &str| Vec::from_iter(sites.iter().map(|site| format!("{verb}  {site}")));
    if fault.is_a_spin() {
        return at_each("spins at  ");
    }
    let ended_at = record.tasks[id].ended_at;
    let turns = |from: u64| {
        record
            .steps
            .iter()
            .take(step as usize)
            .skip(from as usize)
            .filter(|turn| turn.task == id)
            .count()
    };
    let has_started = turns(0) > 0 || record.tasks[id].form == Form::Guest;
    let mut lines = match (sites, waits.live_wakers > 0 || waits.is_blocked) {
        ([], true) => vec!["waiting".to_owned()],
        _ if waits.is_blocked && record.tasks[id].form == Form::Task && id > 0 => {
            at_each("blocked at")
        }
        (_, true) => at_each("waiting at"),
        _ if ended_at.is_some() && !has_started => {
            vec!["not started when its server returned".to_owned()]
        }
        _ if ended_at.is_some() => {
            vec!["woken, but not yet run when its server returned".to_owned()]
        }
        (sites, false) => {
            let last = sites
                .first()
                .map(|site| format!("; it last waited at {site}"));
            return vec![format!(
                "waiting with no waker, so nothing can wake it{}",
                last.unwrap_or_default()
            )];
        }
    };
    if let Some(last) = lines.last_mut() {
        *last += &waits
            .waits_for
            .map(|other| format!(", for {}", record.task_name(other)))
            .unwrap_or_default();
        *last += &match ended_at {
            Some(at) => format!("; it ends at {}", time(at)),
            None if record.ending == Ending::Quiet => {
                ", and no timer or live task can wake it".to_owned()
            }
            None => format!(", and still alive at {}", time(record.ended_at)),
        };
    }
    let since_the_stop = record
        .stop_step
        .filter(|_| ended_at.is_none() && record.ending != Ending::Quiet)
        .map_or(0, turns);
    lines.extend((since_the_stop > 2).then(|| {
        format!(
            "it has run {} since the stop",
            counted(since_the_stop as u64, "time")
        )
    }));
    lines
}
