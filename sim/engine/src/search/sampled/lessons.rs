//! What earlier runs teach later ones about the code: its inputs, its clock and its faults.

use crate::trace::{Millis, Proven, Record, Rules};

const BRIEF_TEST: Millis = 2_000;

#[derive(Default)]
pub(super) struct Lessons {
    /// Some run has drawn an input, so the plain run may be far shorter than others.
    pub(super) has_inputs: bool,
    /// The most steps that have come before the stop, in a run with no heartbeat.
    pub(super) longest_lead_up: u64,
    pub(super) pauses_clock: bool,
    pub(super) is_impatient: bool,
    /// The longest that a hunted test has taken to end, with its pauses left out.
    longest_test: Option<Millis>,
    /// It has ended after much work at one instant, as a stress test does.
    works_long: bool,
    pub(super) proven: Proven,
}

impl Lessons {
    pub(super) fn learn(&mut self, record: &Record, rules: &Rules) {
        self.has_inputs |= !record.inputs.is_empty();
        let lead_up = record.stop_step.filter(|_| record.met_horizon_at.is_none());
        self.longest_lead_up = self.longest_lead_up.max(lead_up.unwrap_or(0));
        self.pauses_clock |= record.pauses_clock;
        self.is_impatient |= record.outspun_limit;
        if record.plan.mode.hunted && record.tasks[0].ended_at.is_some() {
            self.longest_test = self.longest_test.max(Some(record.ended_at - record.paused));
            self.works_long |= record.was_long_busy;
        }
        self.proven.learn(record, rules);
    }

    pub(super) fn is_brief(&self) -> bool {
        !self.works_long && self.longest_test.is_some_and(|time| time <= BRIEF_TEST)
    }
}
