//! Moves the clock when nothing is ready or tasks only spin, and decides when a run is over.

use super::next::Phase;
use super::{Machine, Next, Pick, Spin};
use crate::trace::{
    CaveatKind, Ending, Key, Lifespan, Millis, NodeState, Proven, Record, Role, Task,
};

/// How many steps may pass at one instant before the lab suspects a busy wait. They take 1 ms.
const RELIEF_STEPS: u64 = 1_024;
/// This many operations of a loop that may yet be doing work take as long as one step.
const OPERATIONS_PER_STEP: u64 = 16;
/// Such a loop is given up on at this many times the spin limit.
const UNPROVEN_SPINS: u64 = 64;
/// A hunted test has no setting for the spin limit. So while it shows signs of work, its steps
/// count this many times less, unless its other runs have been brief.
const WORKERS_DISCOUNT: u64 = 64;
/// And a loop of its own may go on this many times longer.
const WORKERS_LOOPS: u64 = 16;
/// A run that needs more reliefs than this in a row is not brief, however little time it takes.
const BRIEF_RELIEFS: u32 = 16;
/// So that many tasks, each doing a little, are not taken for a spin.
const SPIN_STEPS_PER_TASK: u64 = 64;
/// Past its limit, a spin gets this many jumps of the clock to show that it only waits for one.
const MAX_JUMPS: u32 = 2_048;
/// Between those jumps it takes only this many steps.
const STEPS_PER_JUMP: u64 = 64;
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
struct Busy {
    steps: u64,
    /// How many of those had been counted at the last relief.
    steps_at_relief: u64,
    /// Operations of loops that are not known to be waits.
    operations: u64,
    since_relief: u64,
    reliefs: u32,
    /// Since the last relief: some step came to a real wait, and some loop may be doing work.
    has_waited: bool,
    may_be_working: bool,
    /// Since the last relief, some task has asked for a lock or for room in a channel.
    has_acquired: bool,
    /// The step that is being counted did not yield.
    is_waiting: bool,
    /// How much virtual time it has been given, and in how many jumps.
    time: Millis,
    jumps: u32,
}

impl Busy {
    fn discount_since_relief(&mut self) {
        let recent = self.steps - self.steps_at_relief;
        self.steps = self.steps_at_relief + recent.div_ceil(WORKERS_DISCOUNT);
    }
}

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
    busy: Busy,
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

    pub(super) fn count_step(&mut self, has_yielded: bool) {
        let busy = &mut self.busy;
        busy.steps += 1;
        busy.since_relief += 1;
        busy.has_waited |= std::mem::replace(&mut busy.is_waiting, !has_yielded);
    }

    /// The step that has just been counted was a stretch of a loop.
    pub(super) fn count_spin(&mut self, spin: Spin) {
        let (busy, operations) = (&mut self.busy, u64::from(spin.operations));
        busy.is_waiting = false;
        if spin.is_proven {
            busy.steps += operations;
            busy.since_relief += operations;
        } else {
            busy.operations += operations;
            busy.since_relief += operations / OPERATIONS_PER_STEP;
            busy.may_be_working = true;
        }
    }

    pub(super) fn count_acquire(&mut self) {
        self.busy.has_acquired = true;
    }

    pub(super) fn timer_fired(&self, record: &mut Record) {
        record.outspun_limit |= self.busy.time > 8;
    }

    pub(super) fn time_passed(&mut self) {
        self.busy = Busy::default();
    }

    pub(super) fn suspects_a_spin(&self, ready: usize) -> bool {
        let steps = if self.busy.jumps > 0 {
            STEPS_PER_JUMP
        } else {
            RELIEF_STEPS
        };
        self.busy.since_relief >= steps.max(2 * ready as u64)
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
    fn force_moment(&mut self, even_if_held: bool) -> Option<Next> {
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

    /// A busy wait for something that the lab is withholding is no fault of the code's.
    pub(super) fn relieve_spin(&mut self) -> Option<Next> {
        let due = match self.next_due() {
            Ok(due) => due.unwrap_or(Millis::MAX),
            Err(visit) => return Some(visit),
        };
        if let Some(listen) = self.listen(Some(self.now() + 1)) {
            return Some(listen);
        }
        self.queue.starve_no_longer();
        let (now, busy) = (self.now(), &mut self.pacing.busy);
        let only_yields = !std::mem::take(&mut busy.has_waited) && !busy.is_waiting;
        let may_be_working = std::mem::take(&mut busy.may_be_working);
        let shows_work = std::mem::take(&mut busy.has_acquired) || may_be_working || !only_yields;
        let mode = self.record.plan.mode;
        let may_be_long = mode.hunted && !mode.brief;
        if may_be_long && shows_work {
            busy.discount_since_relief();
        }
        busy.reliefs += 1;
        self.record.was_long_busy |= busy.reliefs > BRIEF_RELIEFS;
        busy.since_relief = 0;
        busy.steps_at_relief = busy.steps;
        let allowance = SPIN_STEPS_PER_TASK * self.tasks.peak() as u64;
        let limit = self.rules.spin_limit.saturating_add(allowance);
        let is_exhausted = busy.steps > limit;
        let loops = UNPROVEN_SPINS * if may_be_long { WORKERS_LOOPS } else { 1 };
        if busy.operations / loops > limit {
            let mut advice = String::from("Look for a loop with no await or yield.");
            if !mode.hunted {
                advice += " If its work is finite, raise spin_limit.";
            }
            let headline = format!(
                "{} loops for too long to follow",
                self.record.task_name(self.current())
            );
            self.escaped(self.current(), &headline, &advice, None);
            self.record.ends_search = Some("a run loops for too long".into());
            return None;
        }
        if !only_yields && !is_exhausted {
            return None;
        }
        let delays = self
            .clock
            .delayed_until()
            .into_iter()
            .chain(self.queue.stalled_until(now));
        if let Some(until) = delays.min() {
            self.clock.spin_to(due.min(until));
            self.time_passed();
            return None;
        }
        if !may_be_working && let Some(next) = self.force_moment(is_exhausted) {
            if is_exhausted {
                self.pacing.busy.steps = 0;
                self.pacing.busy.steps_at_relief = 0;
            }
            return Some(next);
        }
        let is_beside_work = self.queue.has_a_busy_wait() && self.has_work();
        let busy = &mut self.pacing.busy;
        if is_exhausted && (busy.jumps >= MAX_JUMPS || busy.time > self.rules.horizon) {
            self.record.ends_search = Some("tasks spin".into());
            return Some(Next::Finish(Ending::Spin));
        }
        let jumps = is_exhausted || self.record.plan.mode.impatient && !may_be_working;
        let stride = if jumps && !is_beside_work {
            busy.time.max(1)
        } else {
            1
        };
        let until = due.min(now + stride).max(now);
        busy.time += until - now;
        busy.jumps += u32::from(is_exhausted);
        self.clock.spin_to(until);
        if until > now {
            self.begin_instant();
        }
        self.offer_signals(Some(now))
    }
}
