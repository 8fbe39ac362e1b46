//! Busy waits: a run that is never idle still gets its moments and its time, until it is a hang.

use super::{Machine, Next, Spin};
use crate::trace::{Ending, Millis, Record};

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

/// Counts steps while nothing is idle.
#[derive(Default)]
pub(super) struct Busy {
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

/// What the steps since the last relief were like.
struct Stretch {
    only_yields: bool,
    may_be_working: bool,
}

impl Busy {
    pub(super) fn count_step(&mut self, has_yielded: bool) {
        self.steps += 1;
        self.since_relief += 1;
        self.has_waited |= std::mem::replace(&mut self.is_waiting, !has_yielded);
    }

    /// The step that has just been counted was a stretch of a loop.
    pub(super) fn count_spin(&mut self, spin: Spin) {
        let operations = u64::from(spin.operations);
        self.is_waiting = false;
        if spin.is_proven {
            self.steps += operations;
            self.since_relief += operations;
        } else {
            self.operations += operations;
            self.since_relief += operations / OPERATIONS_PER_STEP;
            self.may_be_working = true;
        }
    }

    pub(super) fn count_acquire(&mut self) {
        self.has_acquired = true;
    }

    pub(super) fn timer_fired(&self, record: &mut Record) {
        record.outspun_limit |= self.time > 8;
    }

    pub(super) fn suspects_a_spin(&self, ready: usize) -> bool {
        let steps = if self.jumps > 0 {
            STEPS_PER_JUMP
        } else {
            RELIEF_STEPS
        };
        self.since_relief >= steps.max(2 * ready as u64)
    }

    /// Ends the stretch since the last relief.
    fn relieve(&mut self, may_be_long: bool) -> Stretch {
        let only_yields = !std::mem::take(&mut self.has_waited) && !self.is_waiting;
        let may_be_working = std::mem::take(&mut self.may_be_working);
        let shows_work = std::mem::take(&mut self.has_acquired) || may_be_working || !only_yields;
        if may_be_long && shows_work {
            let recent = self.steps - self.steps_at_relief;
            self.steps = self.steps_at_relief + recent.div_ceil(WORKERS_DISCOUNT);
        }
        self.reliefs += 1;
        self.since_relief = 0;
        self.steps_at_relief = self.steps;
        Stretch {
            only_yields,
            may_be_working,
        }
    }
}

impl Machine {
    /// A busy wait for something that the lab is withholding is no fault of the code's. So it gets
    /// the end of a delay, then a moment, and then time.
    pub(super) fn relieve_spin(&mut self) -> Option<Next> {
        let due = match self.next_due() {
            Ok(due) => due.unwrap_or(Millis::MAX),
            Err(visit) => return Some(visit),
        };
        if let Some(listen) = self.listen(Some(self.now() + 1)) {
            return Some(listen);
        }
        self.queue.starve_no_longer();
        let may_be_long = self.record.policy.spin_limit_is_fixed && !self.record.plan.mode.brief;
        let stretch = self.busy.relieve(may_be_long);
        self.record.was_long_busy |= self.busy.reliefs > BRIEF_RELIEFS;
        let allowance = SPIN_STEPS_PER_TASK * self.tasks.peak() as u64;
        let limit = self.rules.spin_limit.saturating_add(allowance);
        let loops = UNPROVEN_SPINS * if may_be_long { WORKERS_LOOPS } else { 1 };
        if self.busy.operations / loops > limit {
            self.give_up_on_a_loop();
            return None;
        }
        let is_exhausted = self.busy.steps > limit;
        if !stretch.only_yields && !is_exhausted {
            return None;
        }
        let stalled_until = self.queue.stalled_until(self.now());
        if let Some(until) = (self.clock.delayed_until().into_iter().chain(stalled_until)).min() {
            self.clock.spin_to(due.min(until));
            self.time_passed();
            return None;
        }
        if !stretch.may_be_working
            && let Some(next) = self.force_moment(is_exhausted)
        {
            if is_exhausted {
                self.busy.steps = 0;
                self.busy.steps_at_relief = 0;
            }
            return Some(next);
        }
        if is_exhausted && (self.busy.jumps >= MAX_JUMPS || self.busy.time > self.rules.horizon) {
            self.record.ends_search = Some("tasks spin".into());
            return Some(Next::Finish(Ending::Spin));
        }
        self.busy.jumps += u32::from(is_exhausted);
        let jumps = is_exhausted || self.record.plan.mode.impatient && !stretch.may_be_working;
        self.give_time(due, jumps)
    }

    fn give_up_on_a_loop(&mut self) {
        let mut advice = String::from("Look for a loop with no await or yield.");
        if !self.record.policy.spin_limit_is_fixed {
            advice += " If its work is finite, raise spin_limit.";
        }
        let who = self.record.task_name(self.current());
        let headline = format!("{who} loops for too long to follow");
        self.escaped(self.current(), &headline, &advice, None);
        self.record.ends_search = Some("a run loops for too long".into());
    }

    /// Moves the clock on by 1 ms, or with `jumps` by all that the spin has had so far. It stops at
    /// `due`, and never jumps past those who have work to do.
    fn give_time(&mut self, due: Millis, jumps: bool) -> Option<Next> {
        let is_beside_work = self.queue.has_a_busy_wait() && self.has_work();
        let stride = match jumps && !is_beside_work {
            true => self.busy.time.max(1),
            false => 1,
        };
        let now = self.now();
        let until = due.min(now + stride).max(now);
        self.busy.time += until - now;
        self.clock.spin_to(until);
        if until > now {
            self.begin_instant();
        }
        self.offer_signals(Some(now))
    }
}
