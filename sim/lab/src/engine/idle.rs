//! Moves the clock when nothing is ready, and decides when a run is over.

use super::moments::STOP;
use super::record::CaveatKind;
use super::schedule::Next;
use super::world::{Spin, World};
use crate::plan::Position;
use crate::rules::Millis;

/// How many steps may pass at one instant before the lab suspects a busy wait.
const RELIEF_STEPS: u64 = 1_024;
/// So that many tasks, each doing a little, are not taken for a spin.
const SPIN_STEPS_PER_TASK: u64 = 64;
/// A loop that awaits one moment after another must not keep a run going for ever.
const MAX_FORCED_MOMENTS: u32 = 1_000;
const MAX_REPRIEVES: u32 = 8;
/// Nor may a loop that starts one server after another. In deadlines since the stop.
const MAX_RESTART_DEADLINES: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// Nothing can wake.
    Quiet,
    /// The horizon has passed, or a server's time to stop.
    Deadline,
    Spin,
    /// There is nothing more to judge than the faults that are known already.
    CutShort,
}

impl World {
    pub(super) fn idle(&mut self) -> Result<Next, Ending> {
        if let Some(next) = self.land_moments(Position::Idle(self.now)) {
            return Ok(next);
        }
        let Some(due) = self.next_due() else {
            return self.force_moment(true).ok_or(Ending::Quiet);
        };
        if self.restarts_never_end() {
            self.caveat(CaveatKind::EndlessRestarts, 0);
            return Err(Ending::CutShort);
        }
        let left = self.charged_deadline().saturating_sub(self.charged());
        let deadline = self.now.max(self.stalled_until) + left;
        let landing = self.moments.next_idle_trigger().unwrap_or(Millis::MAX);
        self.advance_to(due.min(deadline).min(landing));
        if due.min(landing) <= deadline {
            return Ok(Next::Again);
        }
        if self.stopped_at.is_none() {
            self.record.met_horizon_at = Some(self.now);
        } else {
            // The code may be waiting for a moment, and the delay of that is the lab's own.
            self.reprieves += 1;
            self.reprieved_at = self.charged();
            if self.reprieves > MAX_REPRIEVES {
                return Err(Ending::Deadline);
            }
        }
        self.force_moment(true).ok_or(Ending::Deadline)
    }

    fn charged_deadline(&self) -> Millis {
        let Some(stopped_at) = self.stopped_at else {
            return self.rules.horizon;
        };
        let from = stopped_at.max(self.reprieved_at);
        match self.running_servers.values().next() {
            Some(&began) => from.max(began) + self.rules.stop_within,
            None => from.max(self.last_return) + self.rules.horizon.max(self.grace()),
        }
    }

    fn grace(&self) -> Millis {
        self.rules.grace.unwrap_or(0)
    }

    fn restarts_never_end(&self) -> bool {
        let one = self.rules.horizon + self.rules.stop_within + self.grace();
        let limit = |stop: Millis| stop.max(self.reprieved_at) + MAX_RESTART_DEADLINES * one;
        self.stopped_at
            .is_some_and(|stop| self.last_return > limit(stop))
    }

    /// Fires the oldest waiting moment, and the stop last of all.
    fn force_moment(&mut self, even_if_held: bool) -> Option<Next> {
        let other = self.moments.oldest();
        let other = other.filter(|_| self.moments_forced < MAX_FORCED_MOMENTS);
        let can_stop = self.stopped_at.is_none() && (even_if_held || !self.moments.stop_held);
        let moment = other.or(can_stop.then_some(STOP))?;
        self.moments_forced += 1;
        Some(self.fire(vec![moment], None))
    }

    /// A busy wait for something that the lab is withholding is no fault of the code's.
    pub(super) fn relieve_spin(&mut self) -> Result<Option<Next>, Ending> {
        if self.spin.since_relief < RELIEF_STEPS.max(2 * self.agenda.ready_count() as u64) {
            return Ok(None);
        }
        self.agenda.forget_ranks();
        let only_yields = self.spin.yields_since_relief == self.spin.since_relief;
        (self.spin.since_relief, self.spin.yields_since_relief) = (0, 0);
        let allowance = SPIN_STEPS_PER_TASK * self.peak_tasks as u64;
        let exhausted = self.spin.steps > self.rules.spin_limit.saturating_add(allowance);
        if !only_yields && !exhausted {
            return Ok(None);
        }
        if self.delayed_until > self.now {
            let due = self.next_due().unwrap_or(Millis::MAX);
            self.advance_to(due.min(self.delayed_until));
            return Ok(Some(Next::Again));
        }
        match self.force_moment(exhausted) {
            Some(next) if exhausted => {
                self.spin = Spin::default();
                Ok(Some(next))
            }
            None if exhausted => Err(Ending::Spin),
            next => Ok(next),
        }
    }
}
