//! Lanes and threads: what takes turns.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use crate::trace::{ActorId, Decision, Key, Millis, NodeId, Point, TaskId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Body {
    Lane,
    Thread,
    /// A thread at work for the lab itself. It goes ahead of all others, and takes no step.
    Errand,
    #[default]
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    /// A lane with nothing to poll.
    #[default]
    Idle,
    Queued,
    Running,
    /// Waiting in a call, on a thread of its own.
    Blocked,
}

pub(super) struct Actor {
    pub(super) body: Body,
    pub(super) standing: Standing,
    /// The task that it was made for, and that task's key.
    pub(super) task: TaskId,
    pub(super) key: Key,
    pub(super) node: NodeId,
    pub(super) turns: u32,
    /// A thread holds it part-way through its work: always so for a thread that has started.
    pub(super) has_thread: bool,
    /// When its lane's next timer is due, or its call times out.
    pub(super) timer: Option<Millis>,
    pub(super) timed_out: bool,
    /// The step in which it first lost a turn, if it has not come to a real wait since.
    pub(super) interrupted_at: Option<u64>,
    /// How many turns in a row it has ended by yielding.
    pub(super) yields: u32,
    /// The futex that it waits on.
    pub(super) address: Option<usize>,
    /// When its last turn ended, and how many turns had ended before.
    pub(super) paused_at: (Millis, u64),
    /// It is in the LIFO slot of this lane, whose poll must end before it can run.
    pub(super) stranded_by: Option<ActorId>,
    /// When its own task next expects a timer, whichever lane keeps that.
    alarm: Option<Millis>,
    alarm_is_new: bool,
}

impl Actor {
    /// For how long it has slept, if its own timer has come since its last turn.
    pub(super) fn slept(&self, now: Millis) -> Millis {
        // A lane that is used again may still have the alarm of its last task.
        let rang = self.alarm.filter(|&at| at <= now && self.turns > 0);
        rang.map_or(0, |at| at.saturating_sub(self.paused_at.0))
    }

    pub(super) fn point(&self, decision: Decision) -> Point {
        Point {
            decision,
            key: self.key,
            nth: self.turns,
        }
    }
}

#[derive(Default)]
pub(super) struct Actors {
    all: Vec<Actor>,
    running: Option<ActorId>,
    /// Those that wait and expect a timer, soonest first.
    sleepers: BTreeSet<(Millis, ActorId)>,
    live_threads: usize,
}

impl Actors {
    pub(super) fn add(&mut self, node: NodeId, body: Body) -> ActorId {
        self.live_threads += usize::from(body == Body::Thread);
        self.all.push(Actor {
            body,
            standing: Standing::Idle,
            task: 0,
            key: Key::SCENARIO,
            node,
            turns: 0,
            has_thread: false,
            timer: None,
            timed_out: false,
            interrupted_at: None,
            yields: 0,
            address: None,
            paused_at: (0, 0),
            stranded_by: None,
            alarm: None,
            alarm_is_new: false,
        });
        self.all.len() - 1
    }

    pub(super) fn close(&mut self, id: ActorId) {
        self.live_threads -= usize::from(self[id].body == Body::Thread);
        self[id].body = Body::Closed;
        self[id].timer = None;
        self.rouse(id);
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (ActorId, &Actor)> {
        self.all.iter().enumerate()
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn live_threads(&self) -> usize {
        self.live_threads
    }

    /// The actor whose turn it is.
    pub(super) fn running(&self) -> Option<ActorId> {
        self.running
    }

    pub(super) fn begin_turn(&mut self, id: ActorId) {
        self.running = Some(id);
        self[id].standing = Standing::Running;
        self[id].alarm_is_new = false;
    }

    pub(super) fn end_turn(&mut self) {
        self.running = None;
    }

    /// The actor expects a timer at `at`. Of those that one turn sets, the soonest counts.
    pub(super) fn expect_timer(&mut self, id: ActorId, at: Millis) {
        let actor = &mut self[id];
        let sooner = actor.alarm.filter(|_| actor.alarm_is_new);
        actor.alarm = Some(sooner.map_or(at, |sooner| sooner.min(at)));
        actor.alarm_is_new = true;
    }

    /// The actor has begun to wait.
    pub(super) fn put_to_sleep(&mut self, id: ActorId, now: Millis) {
        if let Some(at) = self[id].alarm.filter(|&at| at > now) {
            self.sleepers.insert((at, id));
        }
    }

    pub(super) fn rouse(&mut self, id: ActorId) {
        if let Some(at) = self[id].alarm {
            self.sleepers.remove(&(at, id));
        }
    }

    /// Those that expect a timer after `now`, soonest first.
    pub(super) fn sleepers(&self, now: Millis) -> impl Iterator<Item = (Millis, &Actor)> {
        let later = self.sleepers.range((now + 1, 0)..);
        later.map(|&(at, id)| (at, &self[id]))
    }
}

impl Index<ActorId> for Actors {
    type Output = Actor;

    fn index(&self, id: ActorId) -> &Actor {
        &self.all[id]
    }
}

impl IndexMut<ActorId> for Actors {
    fn index_mut(&mut self, id: ActorId) -> &mut Actor {
        &mut self.all[id]
    }
}
