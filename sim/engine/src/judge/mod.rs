//! From a record to faults. It is pure: it reads the record and the rules, and nothing else.
//!
//! A new kind of finding is a variant of `Kind`, and a function here that [`faults`] calls.

mod caveats;
mod hangs;
mod mishaps;
mod promises;
mod survivors;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::mishaps::has_reportable_panic;
use crate::trace::{
    Ending, Fault, Form, Mishap, NodeState, Panics, Record, Role, Rules, Stack, StackId,
};

pub(crate) type Stacks = BTreeMap<StackId, Stack>;

/// Fills in the record's faults, its caveats, and the sites of its threads.
pub(crate) fn judge(record: &mut Record, rules: &Rules, stacks: &Stacks) {
    for task in &mut record.tasks {
        if let Form::Thread(stack) = task.form
            && let Some(site) = stacks.get(&stack).and_then(|stack| stack.cause()?.site)
        {
            task.site = site.within(&rules.workspace);
        }
    }
    record.faults = faults(record, rules, stacks);
    caveats::add(record);
}

pub(crate) fn faults(record: &Record, rules: &Rules, stacks: &Stacks) -> Vec<Fault> {
    if let Some(escape) = mishaps::escape(record, rules, stacks) {
        return vec![escape];
    }
    let mut faults = mishaps::panics(record, rules, stacks);
    if let Some(hang) = hangs::hang(record, rules) {
        return hangs::alone(hang, faults, rules);
    }
    if record.ending != Ending::CutShort {
        let blames_a_panic = has_reportable_panic(&faults, rules);
        faults.extend(survivors::survivors(record, rules));
        if record.ending != Ending::KnownLeak {
            faults.extend(promises::broken(record, blames_a_panic));
            faults.extend(hangs::unfinished(record).filter(|_| !blames_a_panic));
        }
    }
    faults
}

/// Whether the run ended in a state that the user's own checks can speak to.
pub(crate) fn has_settled(record: &Record) -> bool {
    let is_running =
        |node: &crate::trace::Node| node.role == Role::Server && node.state == NodeState::Running;
    matches!(record.ending, Ending::Quiet | Ending::Deadline)
        && !record.nodes.iter().any(is_running)
}

/// The stacks that a verdict on this record turns on.
pub(crate) fn stacks_needed(record: &Record, rules: &Rules) -> Vec<StackId> {
    let threads = record
        .tasks
        .iter()
        .enumerate()
        .filter_map(|(id, task)| match task.form {
            Form::Thread(stack)
                if survivors::offence(record, rules, id).is_some()
                    || task.panicked && record.policy.panics == Panics::Anyones =>
            {
                Some(stack)
            }
            _ => None,
        });
    let calls = record.mishaps.iter().filter_map(|mishap| match mishap {
        Mishap::Escape { stack, .. } => *stack,
        Mishap::Panic(_, panic) if record.policy.panics == Panics::Anyones => panic.stack,
        _ => None,
    });
    threads.chain(calls).collect()
}
