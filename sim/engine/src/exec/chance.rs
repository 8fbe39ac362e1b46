//! What a run leaves to chance: `select!`s, random words, the time of day and a front end's own
//! draws. An experiment varies each of these alone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lastorders_os::Clock;

use super::run::Run;
use super::thread::Thread;
use crate::trace::{MarkKind, Start, Variation, fold};

impl Run {
    /// The seed of whatever the front end draws itself.
    pub fn entropy(&self) -> u64 {
        match self.variation {
            Variation::Seed(seed) => seed,
            _ => self.entropy,
        }
    }

    /// The front end would depart from its runtime's order here. Returns whether it may.
    pub fn reorders(&self) -> bool {
        let count = self.locked(|state| {
            let record = state.machine.record_mut();
            record.reorderings = record.reorderings.saturating_add(1);
            record.reorderings
        });
        !matches!(self.variation, Variation::InOrder { from } if count > Some(from))
    }
}

impl Thread {
    pub(super) fn draw_random(&self, bytes: &mut [u8]) {
        self.mark(MarkKind::Random(self.run.random_words.load(Relaxed)));
        for chunk in bytes.chunks_mut(8) {
            let index = self.run.random_words.fetch_add(1, Relaxed);
            let seed = match self.run.variation {
                Variation::Random { from, seed } if index >= from => seed,
                _ => self.run.entropy,
            };
            chunk.copy_from_slice(&fold(seed, index).to_le_bytes()[..chunk.len()]);
        }
    }

    /// The code reads `clock`. Returns how far an experiment has set it ahead.
    pub(super) fn reads_clock(&self, clock: Clock) -> Duration {
        self.mark(match clock {
            Clock::Monotonic => MarkKind::Clock,
            Clock::Wall => MarkKind::WallClock,
        });
        match (clock, self.run.variation) {
            (Clock::Wall, Variation::Later(by)) => Duration::from_millis(by),
            _ => Duration::ZERO,
        }
    }

    /// The branch from which a `select!` starts, for a runtime that asks. It follows from the task
    /// and not from its thread's hash keys, so that an experiment can tell those two apart.
    pub fn select_start(&self, branches: u32) -> u32 {
        let fixed = self.fixed_start().map(|start| start.branch);
        let draw = self.count_select(true).unwrap_or(0);
        fixed.unwrap_or((draw >> 32) as u32) % branches.max(1)
    }

    /// For a runtime that does not ask: the start that an experiment wants of the current task's
    /// next `select!`. Only a detailed run is such an experiment.
    pub fn fixed_start(&self) -> Option<Start> {
        let Variation::Select { task, from, start } = self.run.variation else {
            return None;
        };
        self.run.locked(|state| {
            let current = state.machine.current();
            let made = state.evidence.selects.get(&current).copied().unwrap_or(0);
            (state.machine.record().tasks[current].key == task && made >= from).then_some(start)
        })?
    }

    /// Such a runtime has drawn a start since the last call. Only a detailed run needs to know.
    pub fn selected(&self) {
        self.count_select(false);
    }

    /// Returns a random word for this `select!`.
    fn count_select(&self, is_exact: bool) -> Option<u64> {
        let (key, nth) = self.run.locked(|state| {
            let task = state.machine.current();
            let made = state.evidence.selects.entry(task).or_default();
            let nth = std::mem::replace(made, made.wrapping_add(1));
            (state.machine.record().tasks[task].key, nth)
        })?;
        self.mark(MarkKind::Select { nth, is_exact });
        Some(fold(fold(self.run.entropy, key.0.into()), nth.into()))
    }
}
