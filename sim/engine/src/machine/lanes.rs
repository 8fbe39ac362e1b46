//! Which lane each task goes to, and what is known of each. The lanes themselves are a runtime's.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::actors::{Body, Standing};
use super::agenda::Due;
use super::queue::Arrival;
use super::{Activity, Machine, Next};
use crate::trace::{
    ActorId, CaveatKind, Decision, Form, Millis, NodeId, Object, Operation, Switching, TaskId, fold,
};

/// A lane carries its `select!` seed from task to task, which upsets shrinking. So lanes are only
/// used again in runs large enough to need it.
const LANES_BEFORE_REUSE: usize = 32;
/// No run lasts until a timer this far off, such as that of a `Sleep` that stands for "never".
const FAR_OFF: Millis = 86_400_000;

/// What an empty lane is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To be the current runtime. It takes timers, sockets and any spawn through a handle.
    Home,
    /// To take the next spawn.
    Spare,
}

/// Why a lane is looked at without a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    /// Tick its drivers, unless it has a task that is ready.
    Woken {
        /// Some task lives on it.
        has_tasks: bool,
    },
    /// Tick its drivers, for a timer or a socket.
    Serve,
    /// Only ask whether its timer still stands.
    Peek,
    /// Only ask what is left after its poll.
    Polled,
}

pub(crate) struct LaneOrder {
    pub(crate) lane: ActorId,
    /// The seed to build it with, if it is new.
    pub(crate) seed: Option<u64>,
}

#[derive(Clone, Default)]
struct Lane {
    live_tasks: u32,
    /// Some thread has it, to poll or to visit.
    is_out: bool,
    /// Its I/O driver has events to hand out.
    needs_service: bool,
    /// It was woken while a visit was held up.
    was_missed: bool,
    /// The epoch in which its timer was last seen to be real.
    timer_seen: u64,
    latest_timer: Millis,
    /// The lane in the LIFO slot of the worker that this one's poll holds.
    stranded: Option<ActorId>,
}

/// Timers stay in the lane that made them, so a lane never serves two nodes: one may crash.
#[derive(Default)]
struct NodeLanes {
    empty: [Option<ActorId>; 2],
    finished: VecDeque<ActorId>,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// By actor.
    all: Vec<Lane>,
    by_node: Vec<NodeLanes>,
    /// A queued lane hides its timers, so these deadlines say when to tick it.
    alarms: BinaryHeap<Reverse<Millis>>,
}

impl Lanes {
    fn get(&mut self, lane: ActorId) -> &mut Lane {
        if lane >= self.all.len() {
            self.all.resize(lane + 1, Lane::default());
        }
        &mut self.all[lane]
    }

    fn of(&mut self, node: NodeId) -> &mut NodeLanes {
        if node >= self.by_node.len() {
            self.by_node.resize_with(node + 1, NodeLanes::default);
        }
        &mut self.by_node[node]
    }

    fn used(&mut self, node: NodeId) -> Option<ActorId> {
        while self.of(node).finished.len() > LANES_BEFORE_REUSE {
            let lane = self.of(node).finished.pop_front()?;
            if !self.of(node).empty.contains(&Some(lane)) && self.get(lane).live_tasks == 0 {
                return Some(lane);
            }
        }
        None
    }

    pub(super) fn is_out(&self, lane: ActorId) -> bool {
        self.all.get(lane).is_some_and(|lane| lane.is_out)
    }

    pub(super) fn lend(&mut self, lane: ActorId) {
        self.get(lane).is_out = true;
    }

    pub(super) fn miss(&mut self, lane: ActorId) {
        self.get(lane).was_missed = true;
    }

    pub(super) fn may_have_timers(&self, lane: ActorId, now: Millis) -> bool {
        self.all
            .get(lane)
            .is_some_and(|lane| lane.latest_timer >= now)
    }

    pub(super) fn next_alarm(&self) -> Option<Millis> {
        self.alarms.peek().map(|alarm| alarm.0)
    }

    /// Whether any deadline has come since the last call.
    pub(super) fn alarms_ring(&mut self, now: Millis) -> bool {
        let before = self.alarms.len();
        while self.next_alarm().is_some_and(|at| at <= now) {
            self.alarms.pop();
        }
        self.alarms.len() < before
    }
}

impl Machine {
    /// An empty lane on the node of `task`, unless that node's lanes have been closed.
    pub(crate) fn lane_for(&mut self, task: TaskId, purpose: Purpose) -> Option<LaneOrder> {
        let task = &self.record.tasks[task];
        let node = task.node;
        // The `select!` seed follows the task's ancestry, and so survives a new schedule.
        let seed = fold(
            self.record.plan.entropy,
            task.key.child(task.offspring).0.into(),
        );
        let seed = if purpose == Purpose::Home {
            !seed
        } else {
            seed
        };
        let known = self.lanes.of(node).empty[purpose as usize].or_else(|| self.lanes.used(node));
        if known.is_none() && self.has_closed(node) {
            return None;
        }
        let lane = known.unwrap_or_else(|| self.actors.add(node, Body::Lane));
        self.lanes.of(node).empty[purpose as usize] = Some(lane);
        let seed = known.is_none().then_some(seed);
        (self.actors[lane].body == Body::Lane).then_some(LaneOrder { lane, seed })
    }

    fn has_closed(&self, node: NodeId) -> bool {
        self.is_tearing_down() || self.tasks.has_crashed(node)
    }

    /// Notes that `task` now lives on `lane`.
    pub(crate) fn occupy(&mut self, lane: ActorId, task: TaskId) {
        self.record.tasks[task].form = Form::Task;
        self.lanes.get(lane).live_tasks += 1;
        for empty in &mut self.lanes.of(self.actors[lane].node).empty {
            empty.take_if(|empty| *empty == lane);
        }
        self.touch(Object::Actor(lane), Operation::Release);
        if self.lanes.get(lane).live_tasks == 1 {
            self.assign(lane, task);
        } else {
            self.tasks.place(task, lane);
            self.record.caveat(CaveatKind::SharedLane, task, "");
        }
    }

    pub(crate) fn vacate(&mut self, lane: ActorId) {
        self.lanes.get(lane).live_tasks -= 1;
        if self.lanes.get(lane).live_tasks == 0 {
            self.lanes
                .of(self.actors[lane].node)
                .finished
                .push_back(lane);
        }
    }

    /// A lane has a task to poll, or a new earliest timer.
    pub(crate) fn lane_woken(&mut self, lane: ActorId) {
        self.touch(Object::Actor(lane), Operation::Release);
        self.chores.woken_lanes.push_back(lane);
    }

    /// A lane's I/O driver has events to hand out.
    pub(crate) fn serve_lane(&mut self, lane: ActorId) {
        self.chores.lanes_to_serve.push_back(lane);
    }

    /// The current task has set a timer, on `lane` if on any.
    pub(crate) fn timer_set(&mut self, lane: Option<ActorId>, duration: Millis) {
        // Only its order of size, as a stall changes what is left of an interval.
        self.did(Activity::Timer, duration.leading_zeros().into());
        self.expect_a_wait(duration);
        let (deadline, task) = (self.now().saturating_add(duration), self.current());
        let timers = &mut self.record.tasks[task].timers;
        *timers = (timers.0.saturating_add(1), deadline);
        if let Some(actor) = self.actors.running() {
            self.actors.expect_timer(actor, deadline);
        }
        if let Some(lane) = lane.filter(|_| deadline < FAR_OFF) {
            self.lanes.alarms.push(Reverse(deadline));
            let latest = &mut self.lanes.get(lane).latest_timer;
            *latest = deadline.max(*latest);
        }
    }

    /// How the poll of `lane` that is about to start departs from the plain run: its skips and the
    /// await at which it yields. Each comes with its fork in the trace.
    pub(crate) fn begin_poll(&mut self, lane: ActorId) -> [(u32, Option<usize>); 2] {
        [Decision::Select, Decision::Preempt].map(|decision| {
            let point = self.actors[lane].point(decision);
            let fork = self
                .tracer
                .fork(point, Vec::new(), decision == Decision::Preempt);
            (self.decide(point, 0), fork)
        })
    }

    /// The other amounts that a fork of `begin_poll` could have had.
    pub(crate) fn set_ways(&mut self, fork: usize, ways: Vec<u32>) {
        self.tracer.set_ways(fork, ways);
    }

    /// The task of `lane` is about to block the worker that polls it. A multi-thread runtime keeps
    /// the task that it woke last in that worker's LIFO slot, from which no other worker steals.
    pub(crate) fn block_worker(&mut self, lane: ActorId) {
        let task = self.actors[lane].task;
        // A node's own task stands for `block_on`, which is on no worker.
        let is_on_a_worker = self.record.tasks[task].parent.is_some();
        if self.record.policy.switching != Switching::Anywhere || !is_on_a_worker {
            return;
        }
        let is_a_task = |&&woken: &&ActorId| {
            let actor = &self.actors[woken];
            let has_tasks = self
                .lanes
                .all
                .get(woken)
                .is_some_and(|lane| lane.live_tasks > 0);
            let is_spawned = self.record.tasks[actor.task].parent.is_some();
            has_tasks
                && is_spawned
                && actor.standing == Standing::Idle
                && actor.node == self.actors[lane].node
        };
        let Some(&woken) = self.chores.woken_lanes.iter().rfind(is_a_task) else {
            return;
        };
        let point = self.actors[lane].point(Decision::Strand);
        self.tracer.fork(point, vec![1], false);
        let (now, its_task) = (self.now(), self.actors[woken].task);
        if self
            .chooser
            .decide(&mut self.record, now, its_task, point, 2)
            > 0
        {
            self.free_the_lifo_slot(lane);
            self.actors[woken].stranded_by = Some(lane);
            self.lanes.get(lane).stranded = Some(woken);
        }
    }

    pub(super) fn free_the_lifo_slot(&mut self, lane: ActorId) {
        if let Some(stranded) = self.lanes.get(lane).stranded.take() {
            self.touch(Object::Actor(stranded), Operation::Release);
            self.actors[stranded].stranded_by = None;
        }
    }

    pub(super) fn visit_a_woken_lane(&mut self) -> Option<Next> {
        while let Some(lane) = self.chores.woken_lanes.pop_front() {
            let has_tasks = self.lanes.get(lane).live_tasks > 0;
            if self.actors[lane].standing == Standing::Idle
                && let Some(visit) = self.visit(lane, Visit::Woken { has_tasks })
            {
                return Some(visit);
            }
        }
        while let Some(lane) = self.chores.lanes_to_serve.pop_front() {
            self.lanes.get(lane).needs_service = true;
            if let Some(visit) = self.visit(lane, Visit::Serve) {
                return Some(visit);
            }
        }
        None
    }

    pub(super) fn visit(&mut self, id: ActorId, visit: Visit) -> Option<Next> {
        let lane = self.lanes.get(id);
        lane.was_missed |= lane.is_out;
        if self.actors[id].body != Body::Lane || lane.is_out {
            return None;
        }
        lane.is_out = true;
        lane.needs_service &= visit != Visit::Serve;
        // Whatever a timer's waker does happens on its lane's node.
        self.act_for_node_of(id);
        Some(Next::Visit(id, visit))
    }

    /// `sleep` is how long the lane has nothing to do, if it ever has.
    pub(crate) fn visited(
        &mut self,
        id: ActorId,
        visit: Visit,
        sleep: Option<Millis>,
        was_ticked: bool,
    ) {
        let (now, lane) = (self.now(), self.lanes.get(id));
        let was_missed = std::mem::take(&mut lane.was_missed);
        lane.is_out = false;
        lane.timer_seen = self.chores.epoch;
        if lane.needs_service {
            self.chores.lanes_to_serve.push_back(id);
        }
        let has_work = sleep == Some(0) && lane.live_tasks > 0;
        if self.has_closed(self.actors[id].node) {
            self.actors.close(id);
            return self.chores.lanes_to_close.push(id);
        }
        self.chores.epoch += u64::from(was_ticked);
        let (actor, due) = (&mut self.actors[id], sleep.map(|wait| now + wait));
        match visit {
            Visit::Polled => {
                actor.standing = Standing::Idle;
                self.actors.put_to_sleep(id, now);
                self.end_step(id, has_work);
            }
            Visit::Peek if actor.timer != due => actor.timer = None,
            _ => {}
        }
        if self.actors[id].standing != Standing::Idle {
            return;
        }
        if has_work && (visit != Visit::Peek || was_missed) {
            self.signals.woke(self.actors[id].node);
            let arrival = match self.chores.by_moment && !was_ticked {
                true => Arrival::WokenByMoment,
                false => Arrival::Woken,
            };
            self.enqueue(id, arrival);
        } else if let Some(due) = due {
            self.set_timer(id, due);
        }
    }

    /// When something is next due. Timers that have been cancelled do not count, and finding that
    /// out may take a visit first.
    pub(super) fn next_due(&mut self) -> Result<Option<Millis>, Next> {
        while let Some((at, Due::Timer(id))) = self.agenda.first() {
            let actor = &mut self.actors[id];
            let (is_expected, lane) = (actor.timer == Some(at), self.lanes.get(id));
            let is_known = lane.timer_seen == self.chores.epoch || lane.is_out;
            match actor.standing {
                Standing::Blocked if is_expected => break,
                Standing::Idle if is_expected && is_known => break,
                Standing::Idle if is_expected && actor.body == Body::Lane => {
                    lane.is_out = true;
                    return Err(Next::Visit(id, Visit::Peek));
                }
                _ => actor.timer.take_if(|_| is_expected),
            };
            self.agenda.pop_due(at);
        }
        let due = self.agenda.first().map(|(at, _)| at);
        let alarm = self.lanes.next_alarm().filter(|_| self.queue.len() > 0);
        Ok(due.into_iter().chain(alarm).min())
    }

    /// Closes the lanes of one node, or of all. One that is out is closed when it comes back.
    pub(super) fn close_lanes(&mut self, node: Option<NodeId>) -> Vec<ActorId> {
        let is_to_close = |&id: &ActorId| {
            let actor = &self.actors[id];
            actor.body == Body::Lane
                && node.is_none_or(|node| node == actor.node)
                && !self.lanes.is_out(id)
        };
        let lanes = Vec::from_iter((0..self.actors.len()).filter(is_to_close));
        for &lane in &lanes {
            self.actors.close(lane);
        }
        lanes
    }

    /// A blocked task whose lane holds timers or sockets that could not be served meanwhile.
    pub(super) fn blocker_of_others(&self) -> Option<TaskId> {
        let lanes = self.actors.iter().zip(&self.lanes.all);
        let mut blocked = lanes.filter(|((_, actor), _)| {
            actor.body == Body::Lane
                && actor.standing == Standing::Blocked
                && !self.tasks.has_crashed(actor.node)
        });
        let found = blocked
            .find(|((_, actor), lane)| lane.needs_service || lane.latest_timer > actor.paused_at.0);
        found.map(|((_, actor), _)| actor.task)
    }
}
