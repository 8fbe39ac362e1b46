//! From a suspect to a proven case: confirm it, shrink it, and replay it in detail.

use std::sync::Arc;

use super::shrink::{Shrunk, shrink};
use super::tally::Suspect;
use crate::engine::THREAD_ADVICE;
use crate::engine::record::{CaveatKind, Fault, FaultId, Record, Step, Watch};
use crate::engine::supervisor::{Bench, Care};
use crate::kind::Kind;
use crate::text::time;

/// A report describes this many of a fault's tasks.
pub(crate) const TASKS_SHOWN: usize = 12;

const CONFIRMING_REPLAYS: u64 = 12;
const CONFIRMING_STEPS: u64 = 50_000;

pub(crate) struct Case {
    pub(crate) fault: Fault,
    pub(crate) record: Arc<Record>,
    pub(crate) choices_before: usize,
}

impl Case {
    fn new(fault: Fault, record: Arc<Record>) -> Self {
        Self {
            fault,
            choices_before: record.plan.choices.len(),
            record,
        }
    }
}

/// One case, or two if the fault is real but its runs do not repeat.
pub(crate) fn investigate(
    bench: &Bench,
    id: &FaultId,
    suspect: &Suspect,
    may_shrink: bool,
) -> Result<Vec<Case>, String> {
    let mut cases = Vec::new();
    for (number, witness) in &suspect.witnesses {
        let Some(fault) = witness.fault(id).cloned() else {
            continue;
        };
        if id.kind == Kind::Uncontrolled {
            return Ok(vec![Case::new(fault, witness.clone())]);
        }
        let replay = Arc::new(bench.replay(&witness.plan, Care::Patient)?);
        if replay.fault(id).is_some() {
            return prove(bench, fault, replay, may_shrink);
        }
        cases = vec![unconfirmed(&fault, witness, replay)];
        // Only the first run can differ for an innocent reason: it initialises lazy statics.
        if *number != 1 {
            break;
        }
    }
    Ok(cases)
}

fn prove(
    bench: &Bench,
    fault: Fault,
    failing: Arc<Record>,
    may_shrink: bool,
) -> Result<Vec<Case>, String> {
    let id = &fault.id;
    let choices_before = failing.plan.choices.len();
    let thread_may_matter = failing.has_caveat(CaveatKind::ThreadStillRunning);
    let Shrunk {
        record,
        needs_entropy,
    } = match may_shrink && !thread_may_matter {
        true => shrink(bench, id, failing)?,
        false => Shrunk {
            record: failing,
            needs_entropy: false,
        },
    };
    let mut fault = record.fault(id).cloned().unwrap_or(fault.clone());
    let watched = fault.tasks.iter().copied().take(TASKS_SHOWN).collect();
    let care = Care::Detailed(watched, fault.waiting_at.unwrap_or(0));
    let detailed = Arc::new(bench.replay(&record.plan, care)?);
    let mut cases = Vec::new();
    if let Some(same) = detailed.fault(id) {
        fault = same.clone();
        let could_be_woken = |(_, watch): &(_, Watch)| watch.live_wakers > 0;
        if thread_may_matter && (id.kind != Kind::Leak || detailed.waits.iter().any(could_be_woken))
        {
            return Ok(vec![depends_on_a_thread(&fault, detailed)]);
        }
        let mut case = Case::new(fault.clone(), detailed.clone());
        case.choices_before = choices_before;
        if needs_entropy {
            let fact = "It also takes this seed's select! branches, hash order or random numbers.";
            case.fault = case.fault.fact("chance", fact);
        }
        cases.push(case);
    }
    if cases.is_empty() || detailed.digest != record.digest {
        cases.push(unconfirmed(&fault, &record, detailed));
    } else if may_shrink && record.ends_search.is_none() {
        // A failure that comes and goes could have passed the shrinker and one replay by luck.
        let affordable = CONFIRMING_STEPS / record.step_count.max(1);
        for _ in 0..affordable.clamp(1, CONFIRMING_REPLAYS) {
            let again = Arc::new(bench.replay(&record.plan, Care::Fast)?);
            if again.fault(id).is_none() {
                return Ok(vec![unconfirmed(&fault, &record, again)]);
            }
        }
    }
    Ok(cases)
}

/// `replay` should have repeated `original`, and did not.
fn unconfirmed(fault: &Fault, original: &Arc<Record>, replay: Arc<Record>) -> Case {
    if let Some(escape) = replay
        .faults
        .iter()
        .find(|f| f.id.kind == Kind::Uncontrolled)
    {
        return Case::new(escape.clone(), replay.clone());
    }
    if original.has_caveat(CaveatKind::Thread) {
        return depends_on_a_thread(fault, original.clone());
    }
    let source = match original.has_caveat(CaveatKind::Socket) {
        true => "the real socket that the run opens",
        false => {
            "state that outlives a run: a static, a OnceLock, a file, a counter that the\n\
                  scenario captures, or an order taken from addresses or tokio's task ids"
        }
    };
    let headline = "a replay of a failing run takes another course".into();
    let finding = Fault::new(Kind::Nondeterministic, fault.id.site, headline)
        .fact("first", summary(fault))
        .fact("differs", first_difference(original, &replay))
        .fact("likely", source);
    Case::new(finding, original.clone())
}

fn depends_on_a_thread(fault: &Fault, record: Arc<Record>) -> Case {
    let starter = record.caveats.iter().find(|c| c.kind == CaveatKind::Thread);
    let site = starter.map_or(fault.id.site, |caveat| caveat.site);
    let finding = Fault::new(
        Kind::Uncontrolled,
        site,
        "the verdict depends on a real thread".into(),
    )
    .fact("thread", format!("started by the task from {site}"))
    .fact("unproven", summary(fault))
    .fact("advice", THREAD_ADVICE);
    Case::new(finding, record)
}

fn summary(fault: &Fault) -> String {
    format!("{} ({})", fault.headline, fault.id.site)
}

fn first_difference(original: &Record, replay: &Record) -> String {
    let describe = |record: &Record, step: Option<&Step>| match step {
        Some(step) => {
            let (who, site) = (record.task_name(step.task), record.tasks[step.task].site);
            format!("polled {who} ({site}) at {}", time(step.at))
        }
        None => "had ended".into(),
    };
    let steps = |index| (original.steps.get(index), replay.steps.get(index));
    let longest = original.steps.len().max(replay.steps.len());
    match (0..longest).find(|&index| steps(index).0 != steps(index).1) {
        Some(index) => format!(
            "at step {}, where the first run {}\nand the replay {}",
            index + 1,
            describe(original, steps(index).0),
            describe(replay, steps(index).1),
        ),
        None => "in no step: the same tasks ran at the same times, to another result".into(),
    }
}
