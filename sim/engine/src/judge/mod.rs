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

pub(crate) use self::mishaps::has_reportable_panic;
use crate::trace::{Ending, Fault, Form, NodeState, Panics, Record, Role, Rules, Symbols};

/// Fills in the record's faults, its caveats, and the sites of its threads.
pub(crate) fn judge(record: &mut Record, rules: &Rules, symbols: &Symbols) {
    for id in 0..record.tasks.len() {
        let task = &record.tasks[id];
        // Debug info is slow to load, so a search that finds nothing should not need it.
        let is_wanted = record.is_detailed
            || record.ending == Ending::Spin
            || task.panicked && record.policy.panics == Panics::Anyones
            || survivors::offence(record, rules, id).is_some();
        if let (Form::Thread(stack) | Form::Process(stack), true) = (task.form, is_wanted)
            && let Some(site) = symbols
                .stack(record, stack)
                .cause()
                .and_then(|frame| frame.site)
        {
            record.tasks[id].site = site.within(&rules.workspace);
        }
    }
    record.faults = faults(record, rules, Some(symbols));
    caveats::add(record);
}

/// With no `symbols`, a panic on a bare thread is taken to have been caught.
pub(crate) fn faults(record: &Record, rules: &Rules, symbols: Option<&Symbols>) -> Vec<Fault> {
    if let Some(escape) = mishaps::escape(record, rules, symbols) {
        return vec![escape];
    }
    let mut faults = mishaps::panics(record, rules, symbols);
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
