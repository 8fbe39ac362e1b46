//! Moves the clock when nothing is ready, and decides when a run is over.

use super::next::Phase;
use super::{Machine, Next, Pick};
use crate::trace::{CaveatKind, Ending, Key, Lifespan, Millis, NodeState, Proven, Role, Task};

/// A loop that awaits one moment after another must not keep a run going for ever.
const MAX_FORCED_MOMENTS: u32 = 1_000;
const MAX_REPRIEVES: u32 = 8;
/// Nor may a loop that starts one server after another. In deadlines since the stop.
const MAX_RESTART_DEADLINES: u64 = 10;
/// How far past its deadline a run goes for the timers of the scenario, or of a test.
pub(super) const OVERTIME: Millis = 86_400_000;
const OVERTIME_STEPS: u64 = 10_000;
const TEST_OVERTIME_STEPS: u64 = 100_000;

#[derive(Default)]
pub(super) struct Pacing {
    pub(super) proven: Proven,
    /// The step at which real services last had their last word.
    last_word_at: Option<u64>,
    /// When the last wait that is more than a tick is due to end.
    pub(super) long_waits_end: Millis,
    /// Wait in real time, once, for a thread outside the run.
    may_linger: bool,
    stopped_at: Option<Millis>,
    /// Deadlines count from no earlier than this, after a moment has been fired to meet one.
    extended_at: Millis,
    extensions: u32,
    moments_forced: u32,
    overtime_from: Option<u64>,
}

impl Pacing {
    pub(super) fn new(proven: Proven) -> Self {
        Self {
            proven,
            ..Self::default()
        }
    }

    /// The charged time of the stop.
    pub(super) fn stopped_at(&self) -> Option<Millis> {
        self.stopped_at
    }

    pub(super) fn stop(&mut self, charged: Millis) {
        self.stopped_at = Some(charged);
    }

    /// Deadlines count from this charged time on.
    fn extend(&mut self, charged: Millis) {
        self.extensions += 1;
        self.extended_at = charged;
    }
}

impl Machine {
    /// The run has woken a thread outside it, and should wait for that once it is idle.
    pub(crate) fn linger_when_idle(&mut self) {
        self.pacing.may_linger = true;
    }

    pub(super) fn has_outlived_its_root(&self) -> bool {
        self.record.policy.lifespan == Lifespan::UntilRootEnds
            && self.record.tasks[0].ended_at.is_some()
    }

    /// No actor is ready.
    pub(super) fn idle(&mut self) -> Option<Next> {
        let due = match self.next_due() {
            Ok(due) => due,
            Err(visit) => return Some(visit),
        };
        let now = self.now();
        if let Phase::Teardown(turns) = &mut self.phase {
            *turns = turns.saturating_sub(1);
            self.clock.advance_to(due.unwrap_or(now));
            return due.is_none().then_some(Next::Done);
        }
        if let Some(listen) = self.listen(due) {
            return Some(listen);
        }
        let mut landing = Millis::MAX;
        if !self.moments.is_empty() {
            match self.ask(now, due) {
                Pick::Land(moment, at) => return self.fire(moment, at.or(self.moments.position())),
                Pick::Wait(until) => landing = until.max(now + 1),
                Pick::Actor(_) => {}
            }
        }
        if let Some(next) = self.offer_signals(due) {
            return Some(next);
        }
        if std::mem::take(&mut self.pacing.may_linger) {
            return Some(Next::Linger);
        }
        let is_settled = !self.record.policy.has_stop()
            && self.record.tasks[0].ended_at.is_some()
            && self.clock.delayed_until().is_none();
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
        let mut deadline = now + self.charged_deadline().saturating_sub(self.clock.charged());
        if due > deadline && self.works_overtime(due) {
            deadline = due;
        }
        if self.clock.advance_to(due.min(deadline).min(landing)) > 0 {
            self.time_passed();
        }
        if due.min(landing) <= deadline {
            return None;
        }
        self.last_word().or_else(|| self.meet_deadline())
    }

    /// A reply that the lab has not waited long enough for must not make a hang.
    fn last_word(&mut self) -> Option<Next> {
        self.listened_at?;
        let would_hang = match self.record.policy.has_stop() {
            true => {
                self.pacing.stopped_at.is_some() && self.tasks.running_servers().next().is_some()
            }
            false => self.record.tasks[0].ended_at.is_none(),
        };
        let step = self.record.step_count;
        (would_hang && self.pacing.last_word_at.replace(step) != Some(step))
            .then_some(Next::Listen(None, true))
    }

    /// A real service has replied. If that was at the deadline, the delay is the lab's own.
    pub(crate) fn service_spoke(&mut self) {
        let is_late = self.clock.charged() >= self.charged_deadline();
        if is_late && self.pacing.extensions < MAX_REPRIEVES {
            self.pacing.extend(self.clock.charged());
        }
    }

    fn meet_deadline(&mut self) -> Option<Next> {
        if self.pacing.stopped_at.is_none() {
            self.record.met_horizon_at = Some(self.now());
        } else {
            // The code may be waiting for a moment, and the delay of that is the lab's own.
            self.pacing.extend(self.clock.charged());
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
        match self.tasks.running_servers().next() {
            Some((_, began)) => from.max(began) + self.rules.stop_within,
            None => {
                let patience = self.rules.horizon.max(self.rules.grace.unwrap_or(0));
                from.max(self.tasks.last_return()) + patience
            }
        }
    }

    /// Whether the run goes on to `due`, past its last deadline, for code that has to finish.
    fn works_overtime(&mut self, due: Millis) -> bool {
        let record = &self.record;
        let is_last_deadline =
            self.pacing.stopped_at.is_some() && self.tasks.running_servers().next().is_none();
        let is_awaited = |task: &Task| {
            let node = &record.nodes[task.node];
            let must_finish = node.must_finish || node.role == Role::Scenario;
            must_finish
                && node.state == NodeState::Running
                && task.ended_at.is_none()
                && (due..OVERTIME).contains(&task.timers.1)
        };
        let steps = match record.policy.has_stop() {
            false if due < OVERTIME => TEST_OVERTIME_STEPS,
            true if is_last_deadline && record.tasks.iter().any(is_awaited) => OVERTIME_STEPS,
            _ => return false,
        };
        record.step_count - *self.pacing.overtime_from.get_or_insert(record.step_count) < steps
    }

    fn restarts_never_end(&self) -> bool {
        let one = self.rules.horizon + self.rules.stop_within + self.rules.grace.unwrap_or(0);
        let limit = |stop: Millis| stop.max(self.pacing.extended_at) + MAX_RESTART_DEADLINES * one;
        let stopped_at = self.pacing.stopped_at;
        stopped_at.is_some_and(|stop| self.tasks.last_return() > limit(stop))
    }

    /// Fires the oldest waiting moment, and the stop last of all.
    pub(super) fn force_moment(&mut self, even_if_held: bool) -> Option<Next> {
        let other = self.moments.oldest();
        let other = other.filter(|_| self.pacing.moments_forced < MAX_FORCED_MOMENTS);
        let can_stop =
            self.moments.is_pending(Key::STOP) && (even_if_held || !self.moments.is_stop_held());
        let moment = other.or(can_stop.then_some(Key::STOP))?;
        self.pacing.moments_forced += 1;
        let next = self.fire(moment, None);
        // A plan could not tell a landing after this from one before it.
        self.moments.move_to(None);
        next
    }
}
