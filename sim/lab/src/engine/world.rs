//! The state of a run. No code under test ever runs while it is locked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use rustc_hash::{FxHashMap, FxHashSet};

use super::actors::Actors;
use super::agenda::{ActorId, Agenda, Due};
use super::choices::{Choices, Chooser};
use super::lanes::LaneFactory;
pub(crate) use super::moments::MomentId;
use super::moments::{Moments, Pending, STOP};
use super::record::{Caveat, CaveatKind, Event, EventKind, NodeId, Record, TaskId, Window};
use super::signal::Signal;
use crate::plan::{Decision, Key, Plan, Point};
use crate::rules::{Millis, Rules};
use crate::site::Site;
use crate::text;

/// Past this many, the middle of a timeline is dropped.
const MAX_EVENTS: usize = 20_000;

pub(crate) struct Owed {
    pub(crate) label: String,
    pub(crate) site: Site,
    pub(crate) task: TaskId,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Held,
    Dropped(Millis),
    DroppedByPanic,
}

pub(crate) type Check = Box<dyn FnOnce() + Send>;

/// Counts steps while the clock stands still.
#[derive(Default)]
pub(super) struct Spin {
    pub(super) steps: u64,
    pub(super) since_relief: u64,
    pub(super) yields_since_relief: u64,
}

pub(crate) struct World {
    pub(crate) record: Record,
    /// The task on whose behalf code is running. Between polls, the last one polled.
    pub(crate) current: TaskId,
    pub(crate) now: Millis,
    pub(crate) promises: BTreeMap<u64, Owed>,
    pub(crate) promises_made: u64,
    pub(crate) at_end: Vec<(Site, Check)>,
    /// Run after every task has been dropped.
    pub(crate) cleanups: Vec<fn()>,
    /// Things that must not be dropped before the run is over.
    pub(crate) kept: Vec<Box<dyn Send>>,
    /// The plan's shrink paths for drawn inputs.
    pub(crate) given: Plan,
    /// Pairs of hosts that cannot reach each other, lower first.
    pub(crate) partitions: BTreeSet<(NodeId, NodeId)>,
    pub(crate) waiting_for_heal: Vec<Waker>,
    pub(crate) hosts: FxHashMap<String, NodeId>,
    pub(crate) detailed: bool,

    pub(super) rules: Arc<Rules>,
    /// `now`, for readers that cannot take the lock.
    pub(super) clock: Arc<AtomicU64>,
    pub(super) choices: Choices,
    pub(super) actors: Actors,
    pub(super) agenda: Agenda,
    pub(super) moments: Moments,
    pub(super) keys: FxHashSet<Key>,
    pub(super) by_tokio_id: FxHashMap<tokio::task::Id, (TaskId, ActorId)>,
    pub(super) peak_tasks: usize,
    /// A node's own task, between its creation and its spawn.
    pub(super) next_root: Option<TaskId>,
    /// tokio has announced the spawn in progress, at this site if it is a blocking one.
    pub(super) announced: Option<Option<Site>>,
    pub(super) local_tasks: BTreeMap<u64, TaskId>,
    pub(super) unsettled_threads: bool,
    pub(super) blocked_threads: Vec<ActorId>,
    pub(super) crashes: Vec<NodeId>,
    pub(super) polling: ActorId,
    pub(super) last_rank: u32,
    pub(super) spin: Spin,

    /// Stalled lanes hide their timers, so these deadlines say when to tick them.
    pub(super) alarms: BinaryHeap<Reverse<Millis>>,
    pub(super) stalled_lanes: Vec<ActorId>,
    pub(super) stalled_until: Millis,
    pub(super) delayed_until: Millis,
    stalled_total: Millis,

    /// Each running server, and the charged time at which it began.
    pub(super) running_servers: BTreeMap<NodeId, Millis>,
    pub(super) stopped_at: Option<Millis>,
    /// The charged time of the last server's return.
    pub(super) last_return: Millis,
    /// Deadlines count from no earlier than this, after a moment has been fired to meet one.
    pub(super) reprieved_at: Millis,
    pub(super) reprieves: u32,
    pub(super) moments_forced: u32,
    /// The rest of the run would prove nothing.
    pub(super) is_spoiled: bool,
}

impl World {
    pub(super) fn new(
        rules: Arc<Rules>,
        given: Plan,
        chooser: Box<dyn Chooser>,
        factory: LaneFactory,
        clock: Arc<AtomicU64>,
    ) -> Self {
        let mut moments = Moments::default();
        moments.stop_held = !rules.stop_after.is_empty();
        Self {
            record: Record {
                steps: Vec::with_capacity(64),
                tasks: Vec::with_capacity(8),
                ..Record::default()
            },
            current: 0,
            now: 0,
            promises: BTreeMap::new(),
            promises_made: 0,
            at_end: Vec::new(),
            cleanups: Vec::new(),
            kept: Vec::new(),
            given,
            partitions: BTreeSet::new(),
            waiting_for_heal: Vec::new(),
            hosts: FxHashMap::default(),
            detailed: false,
            clock,
            choices: Choices::new(chooser, rules.profile),
            actors: Actors::new(factory),
            agenda: Agenda::default(),
            moments,
            keys: [Key::STOP, Key::SCENARIO].into_iter().collect(),
            by_tokio_id: FxHashMap::default(),
            peak_tasks: 0,
            next_root: None,
            announced: None,
            local_tasks: BTreeMap::new(),
            unsettled_threads: false,
            blocked_threads: Vec::new(),
            crashes: Vec::new(),
            polling: 0,
            last_rank: 0,
            spin: Spin::default(),
            alarms: BinaryHeap::new(),
            stalled_lanes: Vec::new(),
            stalled_until: 0,
            delayed_until: 0,
            stalled_total: 0,
            running_servers: BTreeMap::new(),
            stopped_at: None,
            last_return: 0,
            reprieved_at: 0,
            reprieves: 0,
            moments_forced: 0,
            is_spoiled: false,
            rules,
        }
    }

    /// The time, less every stretch in which an injected stall was in force.
    pub(super) fn charged(&self) -> Millis {
        self.now - self.stalled_total
    }

    pub(super) fn advance_to(&mut self, at: Millis) {
        if at > self.now {
            self.stalled_total += at.min(self.stalled_until).saturating_sub(self.now);
            (self.now, self.last_rank, self.spin) = (at, 0, Spin::default());
            self.clock.store(at, Ordering::Relaxed);
        }
    }

    pub(crate) fn current_node(&self) -> NodeId {
        self.record.tasks[self.current].node
    }

    pub(crate) fn host_of(&self, node: NodeId) -> NodeId {
        self.record.nodes[node].host
    }

    /// A key for the next thing that the current task creates.
    pub(crate) fn fresh_key(&mut self) -> Key {
        let task = &mut self.record.tasks[self.current];
        loop {
            let key = task.key.child(task.offspring);
            task.offspring += 1;
            if self.keys.insert(key) {
                return key;
            }
        }
    }

    /// Adds to the timeline of a detailed run, in the column of `task`.
    pub(crate) fn log(
        &mut self,
        task: TaskId,
        kind: EventKind,
        text: impl FnOnce(&Record) -> String,
    ) -> Option<&mut Event> {
        if !self.detailed {
            return None;
        }
        let event = Event {
            at: self.now,
            step: self.record.step_count,
            node: self.record.tasks[task].node,
            task: Some(task),
            kind,
            text: text(&self.record),
            choice: false,
            lasts: None,
            target: None,
        };
        let events = &mut self.record.events;
        if events.len() == MAX_EVENTS {
            let (middle, mut index) = (MAX_EVENTS / 4..MAX_EVENTS * 3 / 4, 0..);
            events.retain(|event| {
                !(index.next().is_some_and(|at| middle.contains(&at)) && event.kind.is_routine())
            });
        }
        events.push(event);
        events.last_mut()
    }

    /// Asks whether to depart from the plain run here, on behalf of `task`.
    pub(crate) fn pull(&mut self, task: TaskId, point: Point, hint: u32) -> u32 {
        let amount = self.choices.pull(point, hint);
        if amount > 0 && self.detailed {
            let who = self.record.task_name(task);
            let time = text::time(amount.into());
            let (kind, text) = match point.decision {
                Decision::Hold => (EventKind::Hold, format!("{who} lets others go first")),
                Decision::Stall => (EventKind::Stall, format!("{who} stalls for {time}")),
                Decision::Freeze => (EventKind::Freeze, format!("the node freezes for {time}")),
                Decision::Preempt => (EventKind::Preempt, format!("{who} yields at an await")),
                Decision::Latency => (EventKind::Latency, format!("delivery takes {time}")),
                Decision::Short => (EventKind::Short, format!("moves {amount} of {hint} bytes")),
            };
            if let Some(event) = self.log(task, kind, |_| text) {
                event.choice = true;
                let timed = matches!(
                    point.decision,
                    Decision::Stall | Decision::Freeze | Decision::Latency
                );
                event.lasts = timed.then_some(amount.into());
            }
        }
        amount
    }

    /// Wakes `waker` when bytes in flight arrive.
    pub(crate) fn deliver_at(&mut self, at: Millis, waker: Waker) {
        self.delayed_until = self.delayed_until.max(at);
        self.agenda.schedule(at, Due::Wake(waker));
    }

    pub(super) fn caveat(&mut self, kind: CaveatKind, task: TaskId) {
        let site = self.record.tasks[task].site;
        let caveat = Caveat { kind, site };
        if !self.record.caveats.contains(&caveat) {
            self.record.caveats.push(caveat);
        }
    }

    pub(crate) fn add_moment(&mut self, key: Key, label: &str, signal: Arc<Signal>) -> MomentId {
        let (id, step) = (self.record.windows.len(), self.record.step_count);
        self.record.windows.push(Window {
            moment: key,
            from: step,
            to: u64::MAX,
        });
        let moment = Pending {
            label: label.to_owned(),
            owner: self.current,
            signal,
            trigger: self.choices.chooser.trigger(key, step, self.now),
        };
        self.moments.add(id, moment);
        id
    }

    pub(crate) fn withdraw_moment(&mut self, id: MomentId) {
        if self.moments.remove(id).is_some() {
            self.record.windows[id].to = self.record.step_count;
        }
    }

    pub(crate) fn reach(&mut self, label: &str) {
        self.log(self.current, EventKind::Reached, |_| {
            format!("reaches {label:?}")
        });
        let reached = &mut self.record.reached;
        let Err(index) = reached.binary_search_by(|known| known.as_str().cmp(label)) else {
            return;
        };
        reached.insert(index, label.to_owned());
        let awaited = &self.rules.stop_after;
        if self.moments.stop_held && awaited.iter().all(|label| reached.contains(label)) {
            self.moments.stop_held = false;
            self.record.windows[STOP].from = self.record.step_count;
        }
    }
}
