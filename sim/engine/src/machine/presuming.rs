//! Ends a run early when earlier runs have shown what the rest of it would be.

use super::Machine;
use super::pacing::OVERTIME;
use crate::trace::{Ending, Millis, Role, Task};

/// A task from the site of a proven leak is taken for another after this many steps of nothing else.
const PRESUMING_STEPS: usize = 8;
/// A test is taken for hung this many steps past twice its usual length.
const HANGING_STEPS: u64 = 256;
/// A test that has set fewer timers than this may be in a backoff, and not in a loop.
const POLLING_TIMERS: u32 = 32;

/// A test that is usually brief is hung if it still only ticks after this long, and this many steps.
const BRIEF_HORIZON: Millis = 12_000;
const BRIEF_STEPS: u64 = 2_000;
/// A wait that is this long is no tick, and that time counts from its end.
const TICK: Millis = 1_000;

impl Machine {
    /// Ten minutes of a fast ticker take longer to simulate than a hunt has for the whole test.
    fn has_ticked_too_long(&self) -> bool {
        self.record.plan.mode.brief
            && self.clock.charged() >= BRIEF_HORIZON
            && self.now() >= self.pacing.long_waits_end + BRIEF_HORIZON
            && self.record.step_count >= BRIEF_STEPS
            && self.record.tasks[0].ended_at.is_none()
    }

    /// A timer has been set, or a wait with a timeout has begun.
    pub(super) fn expect_a_wait(&mut self, length: Millis) {
        if (TICK..OVERTIME).contains(&length) {
            self.pacing.long_waits_end = self.pacing.long_waits_end.max(self.now() + length);
        }
    }

    pub(super) fn presumed_ending(&self) -> Option<Ending> {
        if self.has_ticked_too_long() {
            return Some(Ending::Deadline);
        }
        let leak = self.only_known_leaks_run().then_some(Ending::KnownLeak);
        leak.or_else(|| self.hangs_as_known().then_some(Ending::KnownHang))
    }

    /// Whether every server has returned, and all that still runs is a leak that has been proven.
    fn only_known_leaks_run(&self) -> bool {
        let (known, record) = (&self.pacing.proven.leaks, &self.record);
        if known.is_empty() || self.tasks.running_servers().next().is_some() {
            return false;
        }
        let is_known = |task: &Task| known.contains(&task.site);
        // Until the stop, anyone else may be waiting for it.
        let matters = |task: &&Task| {
            let is_the_servers = record.nodes[task.node].role == Role::Server;
            task.ended_at.is_none() && (is_the_servers || self.pacing.stopped_at().is_none())
        };
        let mut recent = record.steps.iter().rev().take(PRESUMING_STEPS);
        record.steps.len() >= PRESUMING_STEPS
            && recent.all(|step| is_known(&record.tasks[step.task]))
            && record.tasks.iter().filter(matters).all(is_known)
    }

    /// Whether the test is far past its usual length, with no timer but those of a proven hang.
    fn hangs_as_known(&self) -> bool {
        let (proven, record) = (&self.pacing.proven, &self.record);
        let Some(tickers) = &proven.hang else {
            return false;
        };
        let test = &record.tasks[0];
        let has_timer = |task: &Task| {
            task.ended_at.is_none() && (self.now()..OVERTIME).contains(&task.timers.1)
        };
        let mut timed = record.tasks.iter().filter(|task| has_timer(task));
        test.ended_at.is_none()
            && record.step_count > 2 * proven.longest_test + HANGING_STEPS
            && (!has_timer(test) || test.timers.0 >= POLLING_TIMERS)
            && timed.all(|task| tickers.contains(&task.site))
    }
}
