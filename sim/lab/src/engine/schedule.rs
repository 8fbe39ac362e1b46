//! Chooses what happens next while anything is ready or due.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Waker;

use super::actors::Body;
use super::agenda::{ActorId, Due, Turn};
use super::baton::Pause;
use super::lanes::EventLoop;
use super::moments::{MomentId, STOP};
use super::record::{EventKind, NodeState, Record, Role, Step, TaskId};
use super::signal::Signal;
use super::world::World;
use crate::plan::{Choice, Decision, Position};
use crate::rng::fold;
use crate::rules::{Millis, millis};

/// Work for the driver, which must be done with the world unlocked.
pub(super) enum Next {
    Poll(Box<EventLoop>),
    Resume(TaskId),
    Wake(Waker),
    Fire(Vec<Arc<Signal>>),
    Crash(Vec<EventLoop>),
    SettleThreads,
    /// Wait in real time for a real thread.
    Linger,
    /// The world changed: ask again.
    Again,
    /// Nothing is ready or due at this time.
    Idle,
}

impl World {
    /// Finds out why a lane asked for attention.
    pub(super) fn lane_woken(&mut self, lane: ActorId, by_moment: bool) {
        let actor = &mut self.actors.all[lane];
        let (queued, has_tasks) = (actor.queued, actor.live_tasks > 0);
        let Some(event_loop) = actor.event_loop().filter(|_| !queued) else {
            return;
        };
        if has_tasks && event_loop.next_sleep().is_some_and(|wait| wait.is_zero()) {
            return self.enqueue(lane, by_moment);
        }
        // Only a timer. The tick makes the lane report its next wake too.
        event_loop.tick(0);
        self.refresh(lane);
    }

    /// Queues a lane that has work, or notes its next timer.
    fn refresh(&mut self, lane: ActorId) {
        let actor = &mut self.actors.all[lane];
        let wait = actor.event_loop().and_then(|lane| lane.next_sleep());
        let Some(wait) = wait.filter(|_| !actor.queued) else {
            return;
        };
        if wait.is_zero() && actor.live_tasks > 0 {
            self.enqueue(lane, false);
        } else {
            self.set_timer(lane, self.now + millis(wait));
        }
    }

    fn set_timer(&mut self, actor: ActorId, at: Millis) {
        let timer = &mut self.actors.all[actor].timer;
        if timer.is_none_or(|earlier| at < earlier) {
            *timer = Some(at);
            self.agenda.schedule(at, Due::Timer(actor));
        }
    }

    pub(super) fn enqueue(&mut self, id: ActorId, by_moment: bool) {
        let actor = &mut self.actors.all[id];
        (actor.queued, actor.offered) = (true, false);
        let (task, node) = (actor.task, actor.node);
        let [hold, stall, freeze] =
            [Decision::Hold, Decision::Stall, Decision::Freeze].map(|decision| {
                let point = self.actors.all[id].point(decision);
                self.pull(task, point, self.last_rank)
            });
        let turn = Turn {
            rank: hold,
            ordinary: !by_moment,
            arrival: self.agenda.arrival(),
            actor: id,
        };
        let (resume, thaw) = (self.now + u64::from(stall), self.now + u64::from(freeze));
        self.stalled_until = self.stalled_until.max(resume).max(thaw);
        self.delayed_until = self.delayed_until.max(self.stalled_until);
        let frozen_until = &mut self.actors.by_node[node].frozen_until;
        *frozen_until = thaw.max(*frozen_until);
        if stall > 0 {
            self.stalled_lanes.push(id);
            self.agenda.schedule(resume, Due::Resume(turn));
        } else {
            self.agenda.make_ready(turn);
        }
    }

    pub(super) fn next(&mut self) -> Next {
        if self.unsettled_threads {
            self.unsettled_threads = false;
            return Next::SettleThreads;
        }
        if let Some(node) = self.crashes.pop() {
            self.mark_crashed(node);
            return Next::Crash(self.actors.close_lanes(Some(node)));
        }
        self.wake_blocked_threads();
        if let Some(next) = self.ring_alarms().or_else(|| self.handle_due()) {
            return next;
        }
        match self.agenda.first_ready() {
            Some(turn) => self.take_turn(turn),
            None => Next::Idle,
        }
    }

    fn wake_blocked_threads(&mut self) {
        let mut index = 0;
        while let Some(&id) = self.blocked_threads.get(index) {
            match self.actors.all[id].body {
                Body::Thread(Some(block)) if block.word.is_some_and(|word| word.has_changed()) => {
                    self.unblock(id);
                }
                _ => index += 1,
            }
        }
    }

    fn unblock(&mut self, thread: ActorId) {
        self.blocked_threads.retain(|&blocked| blocked != thread);
        self.actors.all[thread].timer = None;
        self.enqueue(thread, false);
    }

    /// A stall holds a task, but not the timers that other tasks happen to keep in its lane.
    fn ring_alarms(&mut self) -> Option<Next> {
        let mut rang = false;
        while self.alarms.peek().is_some_and(|at| at.0 <= self.now) {
            self.alarms.pop();
            rang = true;
        }
        if !rang || self.stalled_lanes.is_empty() {
            return None;
        }
        for &lane in &self.stalled_lanes {
            if let Some(event_loop) = self.actors.all[lane].event_loop() {
                event_loop.tick(0);
            }
        }
        Some(Next::Again)
    }

    fn handle_due(&mut self) -> Option<Next> {
        let (at, due) = self.agenda.pop_due(self.now)?;
        match due {
            Due::Wake(waker) => return Some(Next::Wake(waker)),
            Due::Resume(turn) => {
                self.stalled_lanes.retain(|&lane| lane != turn.actor);
                self.agenda.make_ready(turn);
            }
            Due::Timer(id) if self.actors.all[id].timer == Some(at) => {
                let actor = &mut self.actors.all[id];
                actor.timer = None;
                match actor.event_loop() {
                    Some(event_loop) => {
                        event_loop.tick(0);
                        self.refresh(id);
                    }
                    None => self.unblock(id),
                }
            }
            Due::Timer(_) => {}
        }
        Some(Next::Again)
    }

    /// When something is next due. Timers that have been cancelled do not count.
    pub(super) fn next_due(&mut self) -> Option<Millis> {
        let due = loop {
            let (at, &Due::Timer(id)) = self.agenda.first_due()? else {
                break self.agenda.first_due()?.0;
            };
            let actor = &mut self.actors.all[id];
            let (expected, queued) = (actor.timer == Some(at), actor.queued);
            let actual = match actor.event_loop() {
                Some(lane) if expected => lane.next_sleep().map(|wait| self.now + millis(wait)),
                _ => expected.then_some(at),
            };
            if actual == Some(at) && !queued {
                break at;
            }
            self.agenda.pop_due(at);
            if expected {
                self.actors.all[id].timer = None;
                if let Some(actual) = actual.filter(|_| !queued) {
                    self.set_timer(id, actual);
                }
            }
        };
        let alarm = self
            .alarms
            .peek()
            .filter(|_| !self.stalled_lanes.is_empty());
        Some(alarm.map_or(due, |&Reverse(alarm)| alarm.min(due)))
    }

    fn take_turn(&mut self, turn: Turn) -> Next {
        let actor = &mut self.actors.all[turn.actor];
        let frozen_until = self.actors.by_node[actor.node].frozen_until;
        let crashed = self.record.nodes[actor.node].state == NodeState::Crashed;
        if crashed || matches!(actor.body, Body::Closed) {
            self.agenda.pop_ready();
            return Next::Again;
        }
        if frozen_until > self.now {
            self.agenda.pop_ready();
            self.agenda.schedule(frozen_until, Due::Resume(turn));
            return Next::Again;
        }
        let step = Step {
            key: actor.key,
            nth: actor.turns,
            task: actor.task,
            at: self.now,
        };
        // Only once, or a replay could not tell which of two offers a moment took.
        if !std::mem::replace(&mut actor.offered, true)
            && let Some(next) = self.land_moments(step.position())
        {
            return next;
        }
        self.agenda.pop_ready();
        (self.polling, self.current, self.last_rank) = (turn.actor, step.task, turn.rank);
        let record = &mut self.record;
        record.step_count += 1;
        record.digest = fold(record.digest, u64::from(step.key.0) ^ step.at << 28);
        if record.steps.len() < Record::MAX_STEPS {
            record.steps.push(step);
        }
        match &mut self.actors.all[turn.actor].body {
            Body::Lane(_, event_loop) => event_loop.take().map_or(Next::Again, Next::Poll),
            _ => Next::Resume(step.task),
        }
    }

    /// Call after the lanes that the poll woke have been queued, so that a yield goes last.
    pub(super) fn polled(&mut self, returned: Box<EventLoop>) {
        if let Body::Lane(_, event_loop) = &mut self.actors.all[self.polling].body {
            *event_loop = Some(returned);
        }
        self.end_turn(|world, lane| world.refresh(lane));
    }

    pub(super) fn paused(&mut self, pause: Pause) {
        self.end_turn(|world, id| match pause {
            Pause::Yielded => world.enqueue(id, false),
            Pause::Blocked(block) => {
                world.actors.all[id].body = Body::Thread(Some(block));
                world.blocked_threads.push(id);
                if let Some(timeout) = block.timeout {
                    world.set_timer(id, world.now + millis(timeout));
                }
            }
            Pause::Finished => {
                world.actors.all[id].body = Body::Closed;
                world.task_ended(world.actors.all[id].task);
            }
        });
    }

    fn end_turn(&mut self, requeue: impl FnOnce(&mut Self, ActorId)) {
        let actor = &mut self.actors.all[self.polling];
        actor.turns += 1;
        actor.queued = false;
        if let Body::Thread(block) = &mut actor.body {
            *block = None;
        }
        requeue(self, self.polling);
        self.spin.steps += 1;
        self.spin.since_relief += 1;
        self.spin.yields_since_relief += u64::from(self.actors.all[self.polling].queued);
    }

    pub(super) fn land_moments(&mut self, at: Position) -> Option<Next> {
        let due = self.moments.due(at, self.record.step_count);
        (!due.is_empty()).then(|| self.fire(due, Some(at)))
    }

    /// `chosen` is where the moments were landed, unless they waited as in the plain run.
    pub(super) fn fire(&mut self, moments: Vec<MomentId>, chosen: Option<Position>) -> Next {
        let mut signals = Vec::new();
        for id in moments {
            let Some(moment) = self.moments.remove(id) else {
                continue;
            };
            let window = &mut self.record.windows[id];
            window.to = self.record.step_count;
            if let Some(at) = chosen {
                let moment = window.moment;
                self.choices.made.push(Choice::Land { moment, at });
            }
            let event = if id == STOP {
                if self.moments.stop_held {
                    window.from = window.to;
                }
                (self.stopped_at, self.moments.stop_held) = (Some(self.charged()), false);
                let mut nodes = self.record.nodes.iter();
                let server = nodes.find(|node| node.role == Role::Server);
                let column = server.map_or(0, |server| server.root);
                self.log(column, EventKind::Stop, |_| "STOP".into())
            } else {
                self.current = moment.owner;
                self.log(moment.owner, EventKind::Moment, |_| moment.label)
            };
            if let Some(event) = event {
                event.choice = chosen.is_some();
            }
            signals.push(moment.signal);
        }
        Next::Fire(signals)
    }
}
