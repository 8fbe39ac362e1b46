//! What a proof says of itself.

use lastorders_format::text::counted;

use super::Session;
use crate::search::Tally;
use crate::trace::{Executor, Switching};

/// Why a proof that was cut short fails, if this search was one.
pub(super) fn unfinished(tally: &Tally) -> Option<String> {
    let (left, why) = tally.branches_left.zip(tally.cut_short.as_ref())?;
    Some(format!(
        "the proof did not finish, because {why}. It tried {}, and {} still open. \
         Lower the bound on preemptions, shrink the scenario, or allow more runs or time",
        counted(tally.runs, "schedule"),
        match left {
            1 => "1 branch was".to_owned(),
            _ => format!("{left} branches were"),
        },
    ))
}

impl Session<'_> {
    /// What a finished proof covers, what it assumes, and what it could not see.
    pub(super) fn claim(&self, tally: &Tally) -> String {
        let bound = self.budget.exhaustive.map_or(0, |bound| bound.preemptions);
        let mode = self.workers.mode;
        let policy = self.workers.setup.rules.policy(mode);
        let anywhere = match mode.instrumented {
            true => "at any atomic operation",
            false => "at awaits, spawns, wakes and system calls",
        };
        let places = match policy.switching {
            _ if policy.executor != Executor::Lanes => format!("between threads, {anywhere}"),
            Switching::Anywhere => anywhere.to_owned(),
            _ => format!("at awaits, and between threads {anywhere}"),
        };
        let others = match policy.executor {
            Executor::Lanes => {
                "every landing of the stop, and every start of a task's select! of up to 6 branches"
            }
            _ => "and one order of each select!",
        };
        let unseen = [
            (
                !mode.instrumented,
                "atomic operations and std's locks, as this build is not instrumented",
            ),
            (
                mode.instrumented,
                "atomic operations in C, or in std's precompiled code, though it switches on both sides of a call",
            ),
            (
                mode.instrumented && !self.sight.extrema,
                "fetch_max and fetch_min, as this build lacks the atomic-expand pass",
            ),
            (
                tally.has_guests,
                "the order of tasks and select! branches on a LocalSet or the code's own runtime",
            ),
            (
                true,
                "environment variables, the memory of a child process, and the state of a real service",
            ),
        ];
        let unseen = Vec::from_iter(
            unseen
                .iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, what)| *what),
        );
        format!(
            "{}, with up to {} {places}, {others}. It assumes sequential consistency and no injected delay, \
             with this seed's inputs and hash order. It could not see: {}",
            counted(tally.runs, "schedule"),
            counted(bound.into(), "preemption"),
            unseen.join("; "),
        )
    }
}
