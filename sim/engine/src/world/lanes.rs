//! Which lane each task goes to. The lanes themselves are tokio's, and are kept elsewhere.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::World;
use crate::sched::{Body, Standing};
use crate::trace::{ActorId, CaveatKind, Form, Millis, NodeId, TaskId, fold};

/// A lane carries its `select!` seed from task to task, which upsets shrinking. So lanes are only
/// used again in runs large enough to need it.
const LANES_BEFORE_REUSE: usize = 32;
/// No run lasts until a timer this far off, such as that of a `Sleep` that stands for "never".
const FAR_OFF: Millis = 86_400_000;

/// What an empty lane is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The empty lane that is `Handle::current()`. It takes timers, sockets and any `Handle::spawn`.
    Home,
    /// The empty lane that the next `tokio::spawn` goes to.
    Spare,
}

pub(crate) struct LaneOrder {
    pub(crate) lane: ActorId,
    /// The seed to build it with, if it is new.
    pub(crate) seed: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub(super) live_tasks: u32,
    /// Some thread has it, to poll or to visit.
    pub(super) is_out: bool,
    /// Its I/O driver has events to hand out.
    pub(super) needs_service: bool,
    /// It was woken while a visit was held up.
    pub(super) was_missed: bool,
    /// When its timer was last seen to be real, in calls of `next`.
    pub(super) timer_seen: u64,
    latest_timer: Millis,
}

/// Timers stay in the lane that made them, so a lane never serves two nodes: one may crash.
#[derive(Default)]
struct NodeLanes {
    empty: [Option<ActorId>; 2],
    finished: VecDeque<ActorId>,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// By actor.
    all: Vec<Lane>,
    by_node: Vec<NodeLanes>,
    /// Stalled lanes hide their timers, so these deadlines say when to tick them.
    pub(super) alarms: BinaryHeap<Reverse<Millis>>,
}

impl Lanes {
    pub(super) fn get(&mut self, lane: ActorId) -> &mut Lane {
        if lane >= self.all.len() {
            self.all.resize(lane + 1, Lane::default());
        }
        &mut self.all[lane]
    }

    fn of(&mut self, node: NodeId) -> &mut NodeLanes {
        self.by_node
            .resize_with(self.by_node.len().max(node + 1), NodeLanes::default);
        &mut self.by_node[node]
    }

    pub(super) fn timer_set(&mut self, lane: ActorId, deadline: Millis) {
        self.alarms.push(Reverse(deadline));
        if deadline < FAR_OFF {
            self.get(lane).latest_timer = deadline.max(self.get(lane).latest_timer);
        }
    }
}

impl World {
    /// An empty lane on the node of `task`, unless that node's lanes have been closed.
    pub(crate) fn lane_for(&mut self, task: TaskId, purpose: Purpose) -> Option<LaneOrder> {
        let task = &self.record.tasks[task];
        // The `select!` seed follows the task's ancestry, and so survives a new schedule.
        let seed = fold(
            self.record.plan.entropy,
            task.key.child(task.offspring).0.into(),
        );
        let (node, mut seed) = (
            task.node,
            Some(if purpose == Purpose::Home {
                !seed
            } else {
                seed
            }),
        );
        let known = self.lanes.of(node).empty[purpose as usize].or_else(|| self.used_lane(node));
        seed.take_if(|_| known.is_some());
        if known.is_none() && self.turns.is_closed(node) {
            return None;
        }
        let lane = known.unwrap_or_else(|| self.scheduler.add(node, Body::Lane));
        self.lanes.of(node).empty[purpose as usize] = Some(lane);
        (self.scheduler.actors[lane].body == Body::Lane).then_some(LaneOrder { lane, seed })
    }

    fn used_lane(&mut self, node: NodeId) -> Option<ActorId> {
        while self.lanes.of(node).finished.len() > LANES_BEFORE_REUSE {
            let lane = self.lanes.of(node).finished.pop_front()?;
            if !self.lanes.of(node).empty.contains(&Some(lane))
                && self.lanes.get(lane).live_tasks == 0
            {
                return Some(lane);
            }
        }
        None
    }

    /// Notes that `task` now lives on `lane`.
    pub(crate) fn occupy(&mut self, lane: ActorId, task: TaskId) {
        self.record.tasks[task].form = Form::Task;
        self.tasks.actors[task] = Some(lane);
        self.lanes.get(lane).live_tasks += 1;
        let actor = &mut self.scheduler.actors[lane];
        let empty = &mut self.lanes.of(actor.node).empty;
        *empty = empty.map(|empty| empty.filter(|&id| id != lane));
        if self.lanes.get(lane).live_tasks == 1 {
            (actor.key, actor.task, actor.turns) = (self.record.tasks[task].key, task, 0);
        } else {
            self.record.caveat(CaveatKind::SharedLane, task, "");
        }
    }

    pub(crate) fn vacate(&mut self, lane: ActorId) {
        self.lanes.get(lane).live_tasks -= 1;
        if self.lanes.get(lane).live_tasks == 0 {
            self.lanes
                .of(self.scheduler.actors[lane].node)
                .finished
                .push_back(lane);
        }
    }

    /// Closes the lanes of one node, or of all. One that is out is closed when it comes back.
    pub(super) fn close_lanes(&mut self, node: Option<NodeId>) -> Vec<ActorId> {
        let mut closed = Vec::new();
        for (id, actor) in self.scheduler.actors.iter_mut().enumerate() {
            if actor.body == Body::Lane
                && node.is_none_or(|node| node == actor.node)
                && !self.lanes.get(id).is_out
            {
                (actor.body, actor.timer) = (Body::Closed, None);
                closed.push(id);
            }
        }
        closed
    }

    /// A blocked task whose lane holds timers or sockets that could not be served meanwhile.
    pub(super) fn blocker_of_others(&mut self) -> Option<TaskId> {
        let mut blocked = self
            .scheduler
            .actors
            .iter()
            .enumerate()
            .filter(|(_, actor)| actor.body == Body::Lane && actor.standing == Standing::Blocked);
        let (lanes, turns) = (&mut self.lanes, &self.turns);
        let holds = |&(id, _): &(ActorId, _)| {
            lanes.get(id).needs_service || lanes.get(id).latest_timer > turns.blocked_since(id)
        };
        blocked.find(holds).map(|(_, actor)| actor.task)
    }
}
