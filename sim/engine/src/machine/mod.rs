//! Actors and the clock: who is enabled, and what is to be done next.
//!
//! The machine runs no foreign code (E2 in `docs/engine.md`). [`Machine::next`] says what is to be
//! done, and whoever does it reports back, with the run's lock released in between.

mod actors;
mod agenda;
mod busy;
mod chooser;
mod clock;
mod contention;
mod futex;
mod lanes;
mod moments;
mod next;
mod pacing;
mod presuming;
mod queue;
mod script;
mod signals;
mod strategy;
mod tasks;
#[cfg(test)]
mod tests;
mod tracer;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::actors::Actors;
use self::agenda::{Agenda, Due};
use self::busy::Busy;
use self::chooser::Chooser;
use self::clock::Clock;
use self::futex::Futexes;
pub(crate) use self::lanes::LaneOrder;
use self::lanes::Lanes;
pub use self::lanes::{Purpose, Visit};
use self::moments::Moments;
pub(crate) use self::next::Next;
use self::next::{Chores, Phase};
use self::pacing::Pacing;
use self::queue::Queue;
pub(crate) use self::script::Script;
use self::signals::Signals;
pub(crate) use self::strategy::{Checkpoint, Offer, Pick, Ready, Spot, Strategy};
use self::tasks::Tasks;
use self::tracer::Tracer;
pub(crate) use self::tracer::Tracing;
pub(crate) use self::turns::{Pause, Sleeper, Spin};
use crate::trace::{
    Access, CaveatKind, Decision, Fate, Key, Line, LineKind, Millis, Mishap, Network, Object,
    Operation, Owed, Plan, Point, Proven, Record, Rules, Site, StackId, TaskId, fold,
};

/// What tells one turn of a task from another, so that the search can tell routine from news.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Spawn,
    Timer,
    Call,
    Label,
    End,
}

/// What a run keeps track of, besides running.
#[derive(Default)]
pub(crate) struct Tracking {
    pub(crate) timeline: bool,
    pub(crate) tracing: Tracing,
    /// The run ends early if one of these is all that is left.
    pub(crate) proven: Proven,
    /// The most that it is delayed in all, if that is less than its profile allows.
    pub(crate) max_stall: Option<Millis>,
}

pub(crate) struct Machine {
    clock: Clock,
    agenda: Agenda,
    actors: Actors,
    queue: Queue,
    tasks: Tasks,
    lanes: Lanes,
    futexes: Futexes,
    moments: Moments,
    signals: Signals,
    chores: Chores,
    pacing: Pacing,
    busy: Busy,
    phase: Phase,
    chooser: Chooser,
    tracer: Tracer,
    promises: BTreeMap<u64, Owed>,
    /// The step at which real services were last listened to, once there are any.
    listened_at: Option<u64>,
    record: Record,
    rules: Arc<Rules>,
}

impl Machine {
    /// Only the seeds of `plan` are used. Its choices are the strategy's to make.
    pub(crate) fn new(
        rules: Arc<Rules>,
        plan: &Plan,
        strategy: Box<dyn Strategy>,
        tracking: Tracking,
    ) -> Self {
        let policy = rules.policy(plan.mode).within(tracking.max_stall);
        let mut machine = Self {
            clock: Clock::default(),
            agenda: Agenda::default(),
            actors: Actors::default(),
            queue: Queue::default(),
            tasks: Tasks::default(),
            lanes: Lanes::default(),
            futexes: Futexes::default(),
            moments: Moments::new(!rules.stop_after.is_empty()),
            signals: Signals::default(),
            chores: Chores::default(),
            pacing: Pacing::new(tracking.proven),
            busy: Busy::default(),
            phase: Phase::Running,
            chooser: Chooser::new(strategy, policy.delays),
            tracer: Tracer::new(tracking.tracing, plan.mode.instrumented),
            promises: BTreeMap::new(),
            listened_at: None,
            record: Record {
                plan: plan.with_choices(Vec::new()),
                policy,
                is_detailed: tracking.timeline,
                steps: Vec::with_capacity(64),
                ..Record::default()
            },
            rules,
        };
        if policy.has_stop() {
            machine.add_moment(Key::STOP, "");
        }
        machine
    }

    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    pub(crate) fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }

    /// Adds to the timeline of a detailed run, in the column of `task`.
    pub(crate) fn log(
        &mut self,
        task: TaskId,
        kind: LineKind,
        text: impl FnOnce(&Record) -> String,
    ) -> Option<&mut Line> {
        self.record.log(self.clock.now(), task, kind, text)
    }

    /// The same, for the current task.
    pub(crate) fn note(
        &mut self,
        kind: LineKind,
        text: impl FnOnce() -> String,
    ) -> Option<&mut Line> {
        self.log(self.current(), kind, |_| text())
    }

    /// The same, with the task named unless its column names it.
    pub(crate) fn tell(
        &mut self,
        kind: LineKind,
        text: impl FnOnce() -> String,
    ) -> Option<&mut Line> {
        let task = self.current();
        self.log(task, kind, |record| match record.tasks[task].parent {
            Some(_) => format!("{} {}", record.task_name(task), text()),
            None => text(),
        })
    }

    pub(crate) fn caveat(&mut self, kind: CaveatKind, about: impl ToString) {
        self.record.caveat(kind, self.current(), &about.to_string());
    }

    /// Notes something that the current turn has done. `detail` tells it from others of its kind.
    pub(crate) fn did(&mut self, activity: Activity, detail: u64) {
        let bits = fold(activity as u64, detail);
        if self.actors.running().is_some()
            && let Some(step) = self.record.steps.last_mut()
        {
            step.activity |= 1 << (bits % 64) | 1 << (bits >> 58);
        }
    }

    /// Adds to the trace of the current turn.
    pub(crate) fn touch(&mut self, object: Object, operation: Operation) {
        let access = Access { object, operation };
        self.tracer.access(access, None);
        if self.record.is_detailed {
            let (task, step) = (self.current(), self.record.step_count);
            self.record.marks.touch(task, step, access);
        }
    }

    /// Whether anything will read what is [touched](Self::touch).
    pub(crate) fn is_tracing(&self) -> bool {
        self.tracer.is_on() || self.record.is_detailed
    }

    /// Asks whether to depart from the plain run here, on behalf of the current task. `size` is
    /// that of a transfer.
    pub(crate) fn decide(&mut self, point: Point, size: u32) -> u32 {
        let (now, task) = (self.now(), self.current());
        if point.decision != Decision::Latency {
            return self
                .chooser
                .decide(&mut self.record, now, task, point, size);
        }
        // Linux delivers on loopback before `send` returns, so only a pause can make that late.
        let is_a_pause = self.record.policy.network == Network::Loopback;
        let left = if is_a_pause {
            self.budget_left()
        } else {
            u32::MAX
        };
        let latency = self
            .chooser
            .decide(&mut self.record, now, task, point, left);
        if is_a_pause {
            self.clock.pause_for(latency);
        }
        latency
    }

    /// For how much longer the run may be paused.
    fn budget_left(&self) -> u32 {
        Millis::from(self.chooser.delays().budget).saturating_sub(self.clock.paused()) as u32
    }

    /// As `decide`. A proof tries each of `ways` too.
    pub(crate) fn choose(&mut self, point: Point, size: u32, ways: Vec<u32>) -> u32 {
        self.tracer.fork(point, ways, false);
        self.decide(point, size)
    }

    /// As `deliver_at`, for a timer of the code's own, and so no delay of the lab's.
    pub(crate) fn ring_at(&mut self, at: Millis, delivery: u64) {
        if let Some(actor) = self.actors.running() {
            self.actors.expect_timer(actor, at);
        }
        self.agenda.schedule(at, Due::Delivery(delivery));
    }

    /// Real services are to be listened to before the clock next moves.
    pub(crate) fn listen_to_services(&mut self) {
        self.listened_at = Some(u64::MAX);
    }

    /// Hands `delivery` back to the kernel at `at`.
    pub(crate) fn deliver_at(&mut self, at: Millis, delivery: u64) {
        self.clock.delay_until(at);
        self.agenda.schedule(at, Due::Delivery(delivery));
    }

    /// Moves the clock on, with no turn taken.
    pub(crate) fn advance_to(&mut self, at: Millis) {
        self.clock.advance_to(at);
    }

    /// Ends the run with no verdict but this one.
    pub(crate) fn escaped(
        &mut self,
        task: TaskId,
        headline: &str,
        advice: &str,
        stack: Option<StackId>,
    ) {
        if self.phase != Phase::Spoiled {
            self.overrule(task, headline, advice, stack);
        }
    }

    /// As `escaped`, even if the run was spoiled already.
    pub(crate) fn overrule(
        &mut self,
        task: TaskId,
        headline: &str,
        advice: &str,
        stack: Option<StackId>,
    ) {
        self.record.mishaps.push(Mishap::Escape {
            task,
            headline: headline.to_owned(),
            advice: advice.to_owned(),
            stack,
        });
        self.spoil();
    }

    pub(crate) fn promise(&mut self, label: &str, site: Site) -> u64 {
        self.note(LineKind::Promise, || format!("promises {label:?}"));
        let last = self.promises.last_key_value();
        let number = last.map_or(0, |(last, _)| last + 1);
        let owed = Owed {
            label: label.to_owned(),
            site,
            task: self.current(),
            fate: Fate::Held,
        };
        self.promises.insert(number, owed);
        number
    }

    /// The promise is no longer owed, for the reason that `verb` gives.
    pub(crate) fn settle_promise(&mut self, number: u64, verb: &str) {
        if let Some(Owed { label, .. }) = self.promises.remove(&number) {
            self.note(LineKind::Promise, || format!("{verb} {label:?}"));
        }
    }

    pub(crate) fn break_promise(&mut self, number: u64, fate: Fate) {
        if let Some(owed) = self.promises.get_mut(&number) {
            owed.fate = fate;
            let label = owed.label.clone();
            self.note(LineKind::Broken, || format!("drops {label:?}"));
        }
    }

    /// Hands over the record. What is left is enough to tear the run down with.
    pub(crate) fn take_record(&mut self) -> Record {
        self.record.left_some_ready = self.queue.len() > 0;
        self.queue.record_all(&self.actors, &mut self.record.plan);
        let remains = Record {
            tasks: self.record.tasks.clone(),
            nodes: self.record.nodes.clone(),
            policy: self.record.policy,
            ..Record::default()
        };
        let mut record = std::mem::replace(&mut self.record, remains);
        record.ended_at = self.now();
        record.paused = self.clock.paused();
        record
            .owed
            .extend(std::mem::take(&mut self.promises).into_values());
        std::mem::take(&mut self.tracer).finish(&mut record);
        if record.inputs.is_empty() {
            record.plan.input_seed = 0;
        }
        record
    }
}
