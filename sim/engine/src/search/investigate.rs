//! From a suspect to a proven case: confirm it, shrink it, and replay it in detail.

use std::sync::Arc;

use lastorders_format::text::time;

use super::shrink::shrink;
use super::{Budget, Suspect, Workers};
use crate::exec::Options;
use crate::trace::{CaveatKind, Ending, Fault, FaultId, Kind, Proven, Record, Step};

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

/// One case, or two if the fault is real but its runs do not repeat. With no `budget`, nothing is
/// shrunk.
pub(crate) fn investigate(
    workers: &Workers,
    id: &FaultId,
    suspect: &Suspect,
    budget: Option<Budget>,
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
        // A ticker makes very long runs. The witness was one, and only the last replay is another.
        let proven = Proven::by(witness, id.kind, &workers.setup.rules).unwrap_or_default();
        let options = Options {
            is_patient: true,
            proven: proven.clone(),
            ..Options::default()
        };
        // A run that spins is too costly to repeat but once, which will be in detail.
        let replay = match witness.ends_search {
            Some(_) => witness.clone(),
            None => Arc::new(workers.replay(&witness.plan, options)?),
        };
        if replay.fault(id).is_some() {
            let inquiry = Inquiry {
                workers,
                fault,
                proven,
                budget,
            };
            return inquiry.prove(replay, suspect.unpaused.clone());
        }
        cases = vec![unconfirmed(&fault, witness, replay)];
        // In a shared process, the first run can differ innocently: it initialises lazy statics.
        if *number != 1 || witness.plan.mode.isolated {
            break;
        }
    }
    Ok(cases)
}

/// A fault that one replay has repeated.
struct Inquiry<'a> {
    workers: &'a Workers,
    fault: Fault,
    proven: Proven,
    budget: Option<Budget>,
}

impl Inquiry<'_> {
    fn prove(
        self,
        failing: Arc<Record>,
        unpaused: Option<Arc<Record>>,
    ) -> Result<Vec<Case>, String> {
        let (workers, id) = (self.workers, &self.fault.id);
        let mut choices_before = failing.plan.choices.len();
        let mut record = failing.clone();
        if let Some(budget) = self.budget {
            record = shrink(workers, budget, id, record, &self.proven)?;
            if let Some(unpaused) = unpaused.filter(|_| record.paused > 0) {
                choices_before = unpaused.plan.choices.len();
                record = shrink(workers, budget, id, unpaused, &self.proven)?;
            }
        }
        let detailed = Arc::new(workers.replay_in_detail(&record.plan)?);
        let is_presumed = matches!(record.ending, Ending::KnownLeak | Ending::KnownHang);
        let Some(fault) = detailed.fault(id).cloned() else {
            if !is_presumed {
                return Ok(vec![unconfirmed(&self.fault, &record, detailed)]);
            }
            // Shrinking has been misled by what it presumed.
            let whole = Arc::new(workers.replay(&failing.plan, Options::default())?);
            if whole.fault(id).is_none() {
                return Ok(vec![unconfirmed(&self.fault, &failing, whole)]);
            }
            let proven = Proven::default();
            return Self { proven, ..self }.prove(whole, None);
        };
        let case = Case {
            choices_before,
            ..Case::new(fault.clone(), detailed.clone())
        };
        let is_the_same = match is_presumed {
            true => (record.steps.iter().zip(&detailed.steps)).all(|(a, b)| a.turn() == b.turn()),
            false => detailed.digest == record.digest,
        };
        if !is_the_same {
            return Ok(vec![case, unconfirmed(&fault, &record, detailed)]);
        }
        Ok(vec![match self.passing_replay(&record)? {
            Some(replay) => unconfirmed(&fault, &record, Arc::new(replay)),
            None => case,
        }])
    }

    /// A failure that comes and goes could have passed the shrinker and one replay by luck.
    fn passing_replay(&self, record: &Record) -> Result<Option<Record>, String> {
        if self.budget.is_none() || record.ends_search.is_some() {
            return Ok(None);
        }
        let options = Options {
            proven: self.proven.clone(),
            ..Options::default()
        };
        for _ in 0..(CONFIRMING_STEPS / record.step_count.max(1)).clamp(1, CONFIRMING_REPLAYS) {
            let replay = self.workers.replay(&record.plan, options.clone())?;
            if replay.fault(&self.fault.id).is_none() {
                return Ok(Some(replay));
            }
        }
        Ok(None)
    }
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
    let longest = original.steps.len().max(replay.steps.len());
    match (0..longest)
        .find(|&index| steps(index).0.map(Step::turn) != steps(index).1.map(Step::turn))
    {
        Some(index) => format!(
            "at step {}, where the first run {}\nand the replay {}",
            index + 1,
            describe(original, steps(index).0),
            describe(replay, steps(index).1),
        ),
        None => "in no step: the same tasks ran at the same times, to another result".into(),
    }
}
