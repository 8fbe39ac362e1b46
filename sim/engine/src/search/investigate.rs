//! From a suspect to a proven case: confirm it, shrink it, and replay it in detail.

use std::sync::Arc;

use lastorders_format::text::time;

use super::shrink::{Shrunk, shrink};
use super::{Suspect, Workers};
use crate::exec::Options;
use crate::trace::{CaveatKind, Fault, FaultId, Kind, Millis, Proven, Record, Step};

const CONFIRMING_REPLAYS: u64 = 12;
const CONFIRMING_STEPS: u64 = 50_000;

pub(crate) struct Case {
    pub(crate) fault: Fault,
    pub(crate) record: Arc<Record>,
    pub(crate) choices_before: usize,
}

impl Case {
    pub(crate) fn new(fault: Fault, record: Arc<Record>) -> Self {
        Self {
            fault,
            choices_before: record.plan.choices.len(),
            record,
        }
    }
}

/// One case, or two if the fault is real but its runs do not repeat.
pub(crate) fn investigate(
    workers: &Workers,
    id: &FaultId,
    suspect: &Suspect,
    may_shrink: bool,
    max_stall: Option<Millis>,
) -> Result<Vec<Case>, String> {
    let mut cases = Vec::new();
    for (number, witness) in &suspect.witnesses {
        let Some(fault) = witness.fault(id).cloned() else {
            continue;
        };
        if id.kind == Kind::Uncontrolled || witness.is_detailed {
            return Ok(vec![Case::new(fault, witness.clone())]);
        }
        if id.kind == Kind::Hang
            && let Some(shared) = workers.with_outsiders(witness)?
            && shared.fault(id).is_none()
        {
            return Ok(vec![unconfirmed(&fault, witness, Arc::new(shared))]);
        }
        let replay = Arc::new(workers.replay(
            &witness.plan,
            Options {
                is_patient: true,
                ..Options::default()
            },
        )?);
        if replay.fault(id).is_some() {
            return prove(workers, fault, replay, may_shrink, max_stall);
        }
        cases = vec![unconfirmed(&fault, witness, replay)];
        // In a shared process, the first run can differ innocently: it initialises lazy statics.
        if *number != 1 || witness.plan.mode.isolated {
            break;
        }
    }
    Ok(cases)
}

fn prove(
    workers: &Workers,
    fault: Fault,
    failing: Arc<Record>,
    may_shrink: bool,
    max_stall: Option<Millis>,
) -> Result<Vec<Case>, String> {
    let (id, choices_before) = (&fault.id, failing.plan.choices.len());
    let Shrunk {
        record,
        needs_entropy,
    } = match may_shrink {
        true => shrink(workers, id, failing, max_stall)?,
        false => Shrunk {
            record: failing,
            needs_entropy: false,
        },
    };
    let mut fault = record.fault(id).cloned().unwrap_or(fault.clone());
    let detailed = Arc::new(workers.replay_in_detail(&record.plan)?);
    let mut cases = Vec::new();
    if let Some(same) = detailed.fault(id) {
        fault = same.clone();
        let mut case = Case {
            choices_before,
            ..Case::new(fault.clone(), detailed.clone())
        };
        if needs_entropy {
            let fact =
                "It also depends on this seed's select! branches, hash order or random numbers.";
            case.fault = case.fault.fact("chance", fact);
        }
        cases.push(case);
    }
    if cases.is_empty() || detailed.digest != record.digest {
        cases.push(unconfirmed(&fault, &record, detailed));
    } else if may_shrink && record.ends_search.is_none() {
        // A failure that comes and goes could have passed the shrinker and one replay by luck.
        let affordable = CONFIRMING_STEPS / record.step_count.max(1);
        let options = Options {
            proven: Proven::by(&record, id.kind, &workers.setup.rules).unwrap_or_default(),
            ..Options::default()
        };
        let again = (0..affordable.clamp(1, CONFIRMING_REPLAYS))
            .map(|_| workers.replay(&record.plan, options.clone()));
        for replay in again {
            let replay = replay?;
            if replay.fault(id).is_none() {
                return Ok(vec![unconfirmed(&fault, &record, Arc::new(replay))]);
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
        .find(|fault| fault.id.kind == Kind::Uncontrolled)
    {
        return Case::new(escape.clone(), replay.clone());
    }
    let summary = format!("{} ({})", fault.headline, fault.id.site);
    if replay
        .caveats
        .iter()
        .any(|caveat| caveat.kind == CaveatKind::Stranger)
    {
        let finding = Fault::new(
            Kind::Uncontrolled,
            fault.id.site,
            "the verdict depends on a real thread from outside the run".into(),
        )
        .fact("unproven", summary)
        .fact(
            "advice",
            "The lab orders only the threads that a run starts. Start this one in the scenario.",
        );
        return Case::new(finding, original.clone());
    }
    let source = match original.plan.mode.isolated {
        true => "a file, the environment, a process id, or an order taken from addresses",
        false => {
            "state that outlives a run: a static, a OnceLock, a file, a counter that the scenario \
                  captures, or an order taken from addresses or tokio's task ids"
        }
    };
    let finding = Fault::new(
        Kind::Nondeterministic,
        fault.id.site,
        "a replay of a failing run takes another course".into(),
    )
    .fact("first", summary)
    .fact("differs", first_difference(original, &replay))
    .fact("likely", source);
    Case::new(finding, original.clone())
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
    let turn = |step: &Step| (step.position(), step.at);
    let longest = original.steps.len().max(replay.steps.len());
    match (0..longest).find(|&index| steps(index).0.map(turn) != steps(index).1.map(turn)) {
        Some(index) => format!(
            "at step {}, where the first run {}\nand the replay {}",
            index + 1,
            describe(original, steps(index).0),
            describe(replay, steps(index).1),
        ),
        None => "in no step: the same tasks ran at the same times, to another result".into(),
    }
}
