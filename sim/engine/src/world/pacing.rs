//! Moves the clock when nothing is ready or tasks only spin, and decides when a run is over.

use super::{Next, World};
use crate::trace::{
    CaveatKind, Ending, Lifespan, Millis, NodeState, Position, Proven, Record, Role, STOP,
};

/// How many steps may pass at one instant before the lab suspects a busy wait. They take 1 ms.
const RELIEF_STEPS: u64 = 1_024;
/// So that many tasks, each doing a little, are not taken for a spin.
const SPIN_STEPS_PER_TASK: u64 = 64;
/// Past its limit, a spin gets this many jumps of the clock to show that it only waits for one.
const MAX_JUMPS: u32 = 2_048;
/// A loop that awaits one moment after another must not keep a run going for ever.
const MAX_FORCED_MOMENTS: u32 = 1_000;
const MAX_REPRIEVES: u32 = 8;
/// Nor may a loop that starts one server after another. In deadlines since the stop.
const MAX_RESTART_DEADLINES: u64 = 10;
/// How far past its deadline a run goes for the timers of the scenario, or of a test.
pub(super) const OVERTIME: Millis = 86_400_000;
const OVERTIME_STEPS: u64 = 10_000;
const TEST_OVERTIME_STEPS: u64 = 100_000;

/// Counts steps while nothing is idle.
#[derive(Default)]
struct Spin {
    steps: u64,
    since_relief: u64,
    yields_since_relief: u64,
    /// How much virtual time it has been given, and in how many jumps.
    time: Millis,
    jumps: u32,
}

#[derive(Default)]
pub(crate) struct Pacing {
    /// The plan may have picks in it.
    pub(crate) has_picks: bool,
    /// Wait in real time, once, for a thread outside the run.
    pub(crate) may_linger: bool,
    pub(crate) proven: Proven,
    pub(super) stopped_at: Option<Millis>,
    /// Deadlines count from no earlier than this, after a moment has been fired to meet one.
    extended_at: Millis,
    extensions: u32,
    moments_forced: u32,
    overtime_from: Option<u64>,
    spin: Spin,
}

impl Pacing {
    pub(super) fn count_step(&mut self, has_yielded: bool) {
        self.spin.steps += 1;
        self.spin.since_relief += 1;
        self.spin.yields_since_relief += u64::from(has_yielded);
    }

    pub(super) fn timer_fired(&self, record: &mut Record) {
        record.outspun_limit |= self.spin.time > 8;
    }
}

impl World {
    pub(super) fn test_is_over(&self) -> bool {
        self.record.policy.lifespan == Lifespan::UntilRootEnds
            && self.record.tasks[0].ended_at.is_some()
    }

    pub(super) fn idle(&mut self) -> Option<Next> {
        let due = match self.next_due() {
            Ok(due) => due,
            Err(visit) => return Some(visit),
        };
        let now = self.now();
        if self.is_tearing_down() {
            self.turns.teardown = self.turns.teardown.map(|turns| turns.saturating_sub(1));
            self.scheduler.advance_to(due.unwrap_or(now));
            return due.is_none().then_some(Next::Done);
        }
        let is_gap = due.is_some_and(|due| due > now);
        if let Some(next) = self
            .land_moments(Position::Idle(now), is_gap)
            .or_else(|| self.offer_signals(due))
        {
            return Some(next);
        }
        if std::mem::take(&mut self.pacing.may_linger) {
            return Some(Next::Linger);
        }
        let is_settled = !self.record.policy.has_stop()
            && self.record.tasks[0].ended_at.is_some()
            && self.scheduler.clock.delayed_until <= now;
        let Some(due) = due.filter(|_| !is_settled) else {
            return self
                .force_moment(true)
                .or_else(|| self.finish(Ending::Quiet));
        };
        if self.restarts_never_end() {
            self.record.caveat(CaveatKind::EndlessRestarts, 0, "");
            return Some(Next::Finish(Ending::CutShort));
        }
        if let Some(ending) = self.presumed_ending() {
            return Some(Next::Finish(ending));
        }
        let clock = &self.scheduler.clock;
        let deadline =
            now.max(clock.stalled_until) + self.charged_deadline().saturating_sub(clock.charged());
        let deadline = if due > deadline && self.works_overtime(due) {
            due
        } else {
            deadline
        };
        let landing = self
            .scheduler
            .moments
            .next_idle_trigger()
            .unwrap_or(Millis::MAX);
        let next = due.min(deadline).min(landing);
        if next > now {
            self.pacing.spin = Spin::default();
        }
        self.scheduler.advance_to(next);
        if due.min(landing) <= deadline {
            return None;
        }
        if self.pacing.stopped_at.is_none() {
            self.record.met_horizon_at = Some(self.now());
        } else {
            // The code may be waiting for a moment, and the delay of that is the lab's own.
            self.pacing.extensions += 1;
            self.pacing.extended_at = self.scheduler.clock.charged();
        }
        let forced = (self.pacing.extensions <= MAX_REPRIEVES).then(|| self.force_moment(true));
        forced.flatten().or_else(|| self.finish(Ending::Deadline))
    }

    fn finish(&mut self, ending: Ending) -> Option<Next> {
        if let Some(task) = self.blocker_of_others() {
            let advice = "Its lane holds a timer or socket of another task, which cannot fire while it blocks. \
                That follows Handle::spawn, or a sleep_until or Handle::current straight after a spawn. \
                Start the task with tokio::spawn, or move its blocking call into spawn_blocking.";
            self.escaped(
                task,
                "a blocked task may be holding up others",
                advice,
                None,
            );
        }
        Some(Next::Finish(ending))
    }

    fn charged_deadline(&self) -> Millis {
        let Some(stopped_at) = self.pacing.stopped_at else {
            return self.rules.horizon;
        };
        let from = stopped_at.max(self.pacing.extended_at);
        match self.tasks.running_servers.values().next() {
            Some(&began) => from.max(began) + self.rules.stop_within,
            None => {
                from.max(self.tasks.last_return)
                    + self.rules.horizon.max(self.rules.grace.unwrap_or(0))
            }
        }
    }

    /// Whether the run goes on to `due`, past its last deadline, for code that has to finish.
    fn works_overtime(&mut self, due: Millis) -> bool {
        let record = &self.record;
        let is_last_deadline =
            self.pacing.stopped_at.is_some() && self.tasks.running_servers.is_empty();
        let is_awaited = |task: &crate::trace::Task| {
            let node = &record.nodes[task.node];
            let must_finish = node.must_finish || node.role == Role::Scenario;
            must_finish
                && node.state == NodeState::Running
                && task.ended_at.is_none()
                && (due..OVERTIME).contains(&task.timers.1)
        };
        let steps = match !self.record.policy.has_stop() {
            true if due < OVERTIME => TEST_OVERTIME_STEPS,
            false if is_last_deadline && record.tasks.iter().any(is_awaited) => OVERTIME_STEPS,
            _ => return false,
        };
        record.step_count - *self.pacing.overtime_from.get_or_insert(record.step_count) < steps
    }

    fn restarts_never_end(&self) -> bool {
        let one = self.rules.horizon + self.rules.stop_within + self.rules.grace.unwrap_or(0);
        let limit = |stop: Millis| stop.max(self.pacing.extended_at) + MAX_RESTART_DEADLINES * one;
        self.pacing
            .stopped_at
            .is_some_and(|stop| self.tasks.last_return > limit(stop))
    }

    /// Fires the oldest waiting moment, and the stop last of all.
    fn force_moment(&mut self, even_if_held: bool) -> Option<Next> {
        let moments = &self.scheduler.moments;
        let other = moments
            .oldest()
            .filter(|_| self.pacing.moments_forced < MAX_FORCED_MOMENTS);
        let can_stop = self.pacing.stopped_at.is_none()
            && self.record.policy.has_stop()
            && (even_if_held || !moments.stop_held);
        let moment = other.or(can_stop.then_some(STOP))?;
        self.pacing.moments_forced += 1;
        Some(self.fire(vec![moment], None))
    }

    pub(super) fn suspects_a_spin(&self) -> bool {
        self.pacing.spin.since_relief
            >= RELIEF_STEPS.max(2 * self.scheduler.agenda.ready_count() as u64)
    }

    /// A busy wait for something that the lab is withholding is no fault of the code's.
    pub(super) fn relieve_spin(&mut self) -> Option<Next> {
        let due = match self.next_due() {
            Ok(due) => due.unwrap_or(Millis::MAX),
            Err(visit) => return Some(visit),
        };
        self.scheduler.agenda.forget_ranks();
        let (now, mode, spin) = (self.now(), self.mode(), &mut self.pacing.spin);
        let only_yields = spin.yields_since_relief == spin.since_relief;
        (spin.since_relief, spin.yields_since_relief) = (0, 0);
        let allowance = SPIN_STEPS_PER_TASK * self.tasks.peak as u64;
        let is_exhausted = spin.steps > self.rules.spin_limit.saturating_add(allowance);
        if !only_yields && !is_exhausted {
            return None;
        }
        if self.scheduler.clock.delayed_until > now {
            *spin = Spin::default();
            self.scheduler
                .advance_to(due.min(self.scheduler.clock.delayed_until));
            return None;
        }
        if let Some(next) = self.force_moment(is_exhausted) {
            self.pacing.spin.steps *= u64::from(!is_exhausted);
            return Some(next);
        }
        let spin = &mut self.pacing.spin;
        if is_exhausted && (spin.jumps >= MAX_JUMPS || spin.time > self.rules.horizon) {
            self.record.ends_search = Some("tasks spin".into());
            return Some(Next::Finish(Ending::Spin));
        }
        let jumps = is_exhausted || mode.impatient;
        let until = due
            .min(now + if jumps { spin.time.max(1) } else { 1 })
            .max(now);
        (spin.time, spin.jumps) = (
            spin.time + until - now,
            spin.jumps + u32::from(is_exhausted),
        );
        // No deadline is charged for it, as the cost of a poll is the lab's own guess.
        self.scheduler.clock.stall_until(until);
        self.scheduler.advance_to(until);
        self.offer_signals(Some(now))
    }
}
