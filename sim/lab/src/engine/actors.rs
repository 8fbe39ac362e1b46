//! The things that take turns: lanes, and the threads of blocking closures.

use std::collections::VecDeque;

use tokio::runtime::Handle;

use super::agenda::ActorId;
use super::lanes::{EventLoop, LaneFactory};
use super::record::{NodeId, TaskId};
use crate::os::Block;
use crate::plan::{Decision, Key, Point};
use crate::rules::Millis;

/// A lane carries its `select!` seed from task to task, which upsets shrinking. So lanes are only
/// used again in runs large enough to need it.
const LANES_BEFORE_REUSE: usize = 32;

pub(super) struct Actor {
    /// The key of `task`.
    pub(super) key: Key,
    /// The task that it was made for.
    pub(super) task: TaskId,
    pub(super) node: NodeId,
    pub(super) turns: u32,
    /// Moments have had their chance to land before the coming turn.
    pub(super) offered: bool,
    /// It is ready, or stalled.
    pub(super) queued: bool,
    pub(super) timer: Option<Millis>,
    pub(super) live_tasks: u32,
    pub(super) body: Body,
}

pub(super) enum Body {
    /// The loop is out while it is being ticked.
    Lane(Handle, Option<Box<EventLoop>>),
    Thread(Option<Block>),
    Closed,
}

impl Actor {
    pub(super) fn point(&self, decision: Decision) -> Point {
        Point {
            decision,
            key: self.key,
            nth: self.turns,
        }
    }

    pub(super) fn event_loop(&mut self) -> Option<&mut EventLoop> {
        match &mut self.body {
            Body::Lane(_, event_loop) => event_loop.as_deref_mut(),
            _ => None,
        }
    }
}

/// Timers stay in the lane that made them, so a lane never serves two nodes: one may crash.
#[derive(Default)]
pub(super) struct NodeActors {
    /// The empty lane that is `Handle::current()`. It takes the timers, and any `Handle::spawn`.
    pub(super) home: Option<ActorId>,
    /// The empty lane that the next `tokio::spawn` goes to.
    pub(super) spare: Option<ActorId>,
    pub(super) finished: VecDeque<ActorId>,
    pub(super) frozen_until: Millis,
}

pub(super) struct Actors {
    pub(super) all: Vec<Actor>,
    pub(super) by_node: Vec<NodeActors>,
    factory: LaneFactory,
}

impl Actors {
    pub(super) fn new(factory: LaneFactory) -> Self {
        Self {
            all: Vec::with_capacity(16),
            by_node: Vec::new(),
            factory,
        }
    }

    pub(super) fn add(&mut self, node: NodeId, body: Body) -> ActorId {
        self.all.push(Actor {
            key: Key::SCENARIO,
            task: 0,
            node,
            turns: 0,
            offered: false,
            queued: false,
            timer: None,
            live_tasks: 0,
            body,
        });
        self.all.len() - 1
    }

    pub(super) fn home(&mut self, node: NodeId, seed: u64) -> Option<&Handle> {
        let lane = self.by_node[node].home;
        let lane = lane.unwrap_or_else(|| self.empty_lane(node, seed));
        self.by_node[node].home = Some(lane);
        self.handle(lane)
    }

    pub(super) fn spare(&mut self, node: NodeId, seed: u64) -> Option<&Handle> {
        let lane = self.by_node[node].spare;
        let lane = lane.unwrap_or_else(|| self.empty_lane(node, seed));
        self.by_node[node].spare = Some(lane);
        self.handle(lane)
    }

    fn handle(&self, lane: ActorId) -> Option<&Handle> {
        match &self.all[lane].body {
            Body::Lane(handle, _) => Some(handle),
            _ => None,
        }
    }

    fn empty_lane(&mut self, node: NodeId, seed: u64) -> ActorId {
        let own = &mut self.by_node[node];
        while own.finished.len() > LANES_BEFORE_REUSE {
            let lane = own.finished.pop_front();
            let unclaimed = lane != own.home && lane != own.spare;
            if let Some(lane) = lane.filter(|&lane| unclaimed && self.all[lane].live_tasks == 0) {
                return lane;
            }
        }
        let event_loop = Box::new(self.factory.build(self.all.len(), seed));
        let handle = event_loop.handle().clone();
        self.add(node, Body::Lane(handle, Some(event_loop)))
    }

    /// Notes that `task` now lives on `actor`. Returns whether it has to share.
    pub(super) fn occupy(&mut self, id: ActorId, task: TaskId, key: Key) -> bool {
        let actor = &mut self.all[id];
        actor.live_tasks += 1;
        if actor.live_tasks == 1 {
            (actor.key, actor.task, actor.turns) = (key, task, 0);
        }
        let own = &mut self.by_node[actor.node];
        own.home.take_if(|lane| *lane == id);
        own.spare.take_if(|lane| *lane == id);
        actor.live_tasks > 1
    }

    pub(super) fn vacate(&mut self, lane: ActorId) {
        let actor = &mut self.all[lane];
        actor.live_tasks -= 1;
        if actor.live_tasks == 0 {
            self.by_node[actor.node].finished.push_back(lane);
        }
    }

    /// Whether `tokio::time::pause` has set some lane's clock apart from the lab's.
    pub(super) fn has_a_paused_clock(&self) -> bool {
        let now = std::time::Instant::now();
        (0..self.all.len())
            .filter_map(|lane| self.handle(lane))
            .any(|lane| {
                let _entered = lane.enter();
                tokio::time::Instant::now().into_std() != now
            })
    }

    /// Closes the lanes of one node, or of all. Dropping the loops drops their tasks.
    pub(super) fn close_lanes(&mut self, node: Option<NodeId>) -> Vec<EventLoop> {
        let mut loops = Vec::with_capacity(self.all.len());
        for actor in &mut self.all {
            if let Body::Lane(_, event_loop) = &mut actor.body
                && node.is_none_or(|node| node == actor.node)
            {
                loops.extend(event_loop.take().map(|boxed| *boxed));
                (actor.body, actor.timer) = (Body::Closed, None);
            }
        }
        loops
    }
}
