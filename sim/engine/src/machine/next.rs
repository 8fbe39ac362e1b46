//! Says what is to be done next: first the chores that the last turn left, and then a pick.

use std::collections::VecDeque;

use lastorders_os::Signal;

use super::actors::{Actor, Body, Standing};
use super::agenda::Due;
use super::busy::Busy;
use super::chooser::Chooser;
use super::queue::EAGER_YIELDS;
use super::strategy::{Offer, Pick};
use super::{Machine, Pause, Script, Visit};
use crate::trace::{
    ActorId, Delays, Ending, Millis, MomentId, NodeId, Object, Operation, Position, Record, Rival,
    Step, Who, fold,
};

/// Work that must be done with the machine unlocked, or by the kernel.
pub(crate) enum Next {
    /// Poll the lane's task, and then call `pause`.
    Poll(ActorId),
    /// Let the thread on which this actor waits go on.
    Resume(ActorId),
    /// Look at the lane, and then call `visited`.
    Visit(ActorId, Visit),
    /// Something that the kernel sent has arrived.
    Arrive(u64),
    Fire(MomentId),
    /// Call this signal's handler, if it has one.
    Deliver(Signal),
    /// A child has sent the run's own process this signal, or has ended.
    Raise(Signal),
    /// Hear what real services have said, before the clock moves on to this time. With `true`, the
    /// run would end.
    Listen(Option<Millis>, bool),
    /// Drop these lanes with their tasks, and close the sockets of the node that has crashed.
    Close(Vec<ActorId>, Option<NodeId>),
    /// Wait in real time for a thread outside the run.
    Linger,
    /// Run the final checks, take the record, and call `begin_teardown`.
    Finish(Ending),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// The rest of the run would prove nothing.
    Spoiled,
    /// The run has been judged, and its threads get this many more turns to finish.
    Teardown(u32),
}

/// What the last piece of work has left to be done before the next pick.
#[derive(Default)]
pub(super) struct Chores {
    pub(super) woken_lanes: VecDeque<ActorId>,
    pub(super) lanes_to_serve: VecDeque<ActorId>,
    pub(super) lanes_to_close: Vec<ActorId>,
    /// It is requeued after those that it woke, so that a yield goes last.
    pub(super) ended: Option<(ActorId, Pause)>,
    pub(super) unblocked: Vec<ActorId>,
    pub(super) errands: VecDeque<ActorId>,
    pub(super) yielded_errands: Vec<ActorId>,
    pub(super) crashes: Vec<NodeId>,
    pub(super) raised: VecDeque<Signal>,
    /// The lanes now being woken were woken by a moment.
    pub(super) by_moment: bool,
    /// Goes up whenever code under test may have run.
    pub(super) epoch: u64,
}

impl Chores {
    pub(super) fn begin_moment(&mut self) {
        self.epoch += 1;
        self.by_moment = true;
    }
}

impl Machine {
    pub(crate) fn next(&mut self) -> Next {
        loop {
            if let Some(next) = self.do_chores().or_else(|| self.advance()) {
                return next;
            }
        }
    }

    /// Wakers are about to be called, outside any turn.
    pub(crate) fn runs_wakers(&mut self) {
        self.chores.epoch += 1;
    }

    fn do_chores(&mut self) -> Option<Next> {
        if let Some(visit) = self.visit_a_woken_lane() {
            return Some(visit);
        }
        self.chores.by_moment = false;
        match self.chores.ended.take() {
            Some((lane, Pause::Polled)) => return Some(Next::Visit(lane, Visit::Polled)),
            Some((actor, pause)) => self.requeue(actor, pause),
            None => {}
        }
        if !self.chores.unblocked.is_empty() {
            self.queue_unblocked();
        }
        self.signals.delivered();
        if let Some(errand) = self.chores.errands.pop_front() {
            return Some(Next::Resume(errand));
        }
        if let Some(signal) = self.chores.raised.pop_front() {
            self.chores.epoch += 1;
            return Some(Next::Raise(signal));
        }
        let lanes = std::mem::take(&mut self.chores.lanes_to_close);
        (!lanes.is_empty()).then_some(Next::Close(lanes, None))
    }

    /// `None` means that the machine has changed, and must be asked again.
    fn advance(&mut self) -> Option<Next> {
        match self.phase {
            Phase::Teardown(0) => return Some(Next::Done),
            Phase::Teardown(_) => {}
            Phase::Spoiled => return Some(Next::Finish(Ending::CutShort)),
            Phase::Running if self.has_outlived_its_root() => {
                return Some(Next::Finish(Ending::CutShort));
            }
            Phase::Running if self.busy.suspects_a_spin(self.queue.len()) => {
                return self.relieve_spin();
            }
            Phase::Running => {
                if let Some(next) = self.crash_a_node().or_else(|| self.signal_the_stop()) {
                    return Some(next);
                }
            }
        }
        let now = self.now();
        if self.lanes.alarms_ring(now) && self.queue.len() > 0 {
            // A stall holds a task, but not the timers that other tasks happen to keep in its lane.
            let is_stalled = |&lane: &ActorId| self.lanes.may_have_timers(lane, now);
            let stalled = Vec::from_iter(self.queue.actors().filter(is_stalled));
            self.chores.lanes_to_serve.extend(stalled);
            return None;
        }
        match self.agenda.pop_due(now) {
            Some((_, Due::Delivery(delivery))) => Some(Next::Arrive(delivery)),
            Some((at, Due::Timer(actor))) => self.ring(actor, at),
            None => self.pick(),
        }
    }

    fn ring(&mut self, id: ActorId, at: Millis) -> Option<Next> {
        self.actors[id].timer.take_if(|timer| *timer == at)?;
        self.busy.timer_fired(&mut self.record);
        if self.actors[id].standing == Standing::Blocked {
            self.unblock(id, true);
            return None;
        }
        self.visit(id, Visit::Serve)
    }

    /// A busy wait must not hurry the clock past those who have work to do.
    pub(super) fn has_work(&self) -> bool {
        let is_enabled = |id, actor: &Actor| self.tasks.lets_run(id, actor);
        self.queue.has_work(&self.actors, self.now(), is_enabled)
    }

    fn pick(&mut self) -> Option<Next> {
        let is_enabled = |id, actor: &Actor| self.tasks.lets_run(id, actor);
        self.queue
            .list(&self.actors, self.chooser.reorders(), is_enabled);
        if self.queue.listed().is_empty() {
            return self.idle();
        }
        // A turn that can never be taken is no choice.
        let is_void = |ready| self.cannot_run(self.queue.actor_of(ready));
        if let Some(void) = self.queue.listed().iter().position(is_void) {
            let id = self.queue.actor_of(&self.queue.listed()[void]);
            self.queue.take(void, &self.actors, &mut self.record.plan);
            self.actors[id].standing = Standing::Idle;
            self.lanes.miss(id);
            return None;
        }
        let now = self.now();
        if let Some(starved) = self.queue.starved(now) {
            return Some(self.take_turn(starved));
        }
        let delays = self.chooser.delays();
        let budget = Millis::from(self.budget_left());
        let latest = self.queue.latest(delays.stall).min(now + budget);
        match self.ask(latest, None) {
            Pick::Actor(index) => {
                self.queue.pass_over_others(index, now);
                Some(self.take_turn(index))
            }
            Pick::Land(moment, at) => self.fire(moment, at.or(self.moments.position())),
            Pick::Wait(until) => {
                // Timers that turn out to be cancelled only make a wait stop on its way.
                let due = self.agenda.first().map(|(at, _)| at);
                let stops = due.into_iter().chain(self.lanes.next_alarm());
                let until = stops.fold(until, Millis::min).max(now + 1);
                self.queue.stall_to(until);
                if let Some(listen) = self.listen(Some(until)) {
                    return Some(listen);
                }
                self.clock.stall_to(until);
                self.time_passed();
                None
            }
        }
    }

    /// The clock must not run ahead of a reply that is on its way.
    pub(super) fn listen(&mut self, due: Option<Millis>) -> Option<Next> {
        let step = self.record.step_count;
        let listened_at = self.listened_at.as_mut().filter(|at| **at != step)?;
        *listened_at = step;
        let is_last = due.is_none() && self.moments.is_empty();
        (!self.is_tearing_down()).then_some(Next::Listen(due, is_last))
    }

    /// Puts the listed actors, and all else that could happen, to the strategy.
    pub(super) fn ask(&mut self, latest: Millis, due: Option<Millis>) -> Pick {
        let offer = Offer {
            now: self.clock.now(),
            ready: self.queue.listed(),
            latest,
            due,
            position: self.moments.position(),
            turns: self.tracer.turns(),
            moments: self.tasks.mid_poll().is_none().then_some(&self.moments),
            actors: &self.actors,
        };
        self.chooser.pick(&offer)
    }

    /// Call when the clock has moved on.
    pub(super) fn time_passed(&mut self) {
        self.busy = Busy::default();
        self.begin_instant();
    }

    pub(super) fn begin_instant(&mut self) {
        let mut rivals = self.rivals();
        rivals.retain(|rival| matches!(rival.who, Who::Moment(_)));
        self.tracer.begin_turn(Who::Clock, rivals);
        self.touch(Object::Clock, Operation::Write);
        self.moments.move_to(Some(Position::At(self.now())));
    }

    /// Who could have the next turn, for the trace.
    pub(super) fn rivals(&self) -> Vec<Rival> {
        if !self.tracer.is_on() {
            return Vec::new();
        }
        let actors = self
            .queue
            .listed()
            .iter()
            .enumerate()
            .map(|(index, ready)| Rival {
                who: Who::Actor(ready.key),
                preempts: index > 0 && ready.yields >= EAGER_YIELDS,
            });
        let can_land = self.tasks.mid_poll().is_none() && self.moments.position().is_some();
        let moments = self
            .moments
            .landable()
            .filter(|_| can_land)
            .map(|key| Rival {
                who: Who::Moment(key),
                preempts: false,
            });
        actors.chain(moments).collect()
    }

    fn cannot_run(&self, id: ActorId) -> bool {
        let actor = &self.actors[id];
        let is_crashed = !self.is_tearing_down() && self.tasks.has_crashed(actor.node);
        match actor.body {
            Body::Lane => !actor.has_thread && self.lanes.is_out(id),
            Body::Thread => !actor.has_thread || is_crashed && actor.interrupted_at.is_none(),
            Body::Errand | Body::Closed => true,
        }
    }

    /// How soon anything else could happen, for an actor that has left the queue.
    fn lead(&self) -> Option<Millis> {
        if self.queue.len() > 0 || self.moments.landable().next().is_some() {
            return Some(0);
        }
        let now = self.now();
        self.actors.sleepers(now).next().map(|(at, _)| at - now)
    }

    /// Gives the turn to the listed actor at `index`.
    fn take_turn(&mut self, index: usize) -> Next {
        let id = self.queue.actor_of(&self.queue.listed()[index]);
        let Actor {
            key,
            turns: nth,
            task,
            has_thread,
            ..
        } = self.actors[id];
        self.tracer.begin_turn(Who::Actor(key), self.rivals());
        self.touch(Object::Actor(id), Operation::Acquire);
        self.tracer.runs_code();
        self.queue.take(index, &self.actors, &mut self.record.plan);
        self.moments.move_to(Some(Position::After { key, nth }));
        if let Phase::Teardown(turns) = &mut self.phase {
            *turns -= 1;
        }
        let lead = self.lead();
        let (at, record) = (self.clock.now(), &mut self.record);
        self.chooser.lead_up(record);
        record.step_count += 1;
        record.digest = fold(record.digest, u64::from(key.0) ^ at << 28);
        if record.steps.len() < Record::MAX_STEPS {
            record.steps.push(Step {
                key,
                nth,
                task,
                at,
                slept: self.actors[id].slept(at),
                lead,
                activity: 0,
                tasks: record.tasks.len(),
            });
        }
        self.actors.begin_turn(id);
        self.tasks.begin_turn(id, task);
        if has_thread {
            return Next::Resume(id);
        }
        self.lanes.lend(id);
        Next::Poll(id)
    }

    /// From here on no choice is made. Returns the lanes to drop.
    pub(crate) fn begin_teardown(&mut self, turns: u32) -> Vec<ActorId> {
        self.phase = Phase::Teardown(turns + self.actors.len() as u32);
        self.chooser = Chooser::new(Box::<Script>::default(), Delays::default());
        self.queue.release_all();
        self.tasks.end_poll();
        for id in 0..self.actors.len() {
            self.actors[id].stranded_by = None;
            if self.actors[id].body == Body::Thread && self.actors[id].has_thread {
                self.give_thread(id);
            }
        }
        self.close_lanes(None)
    }

    pub(crate) fn is_tearing_down(&self) -> bool {
        matches!(self.phase, Phase::Teardown(_))
    }

    pub(crate) fn is_spoiled(&self) -> bool {
        self.phase == Phase::Spoiled
    }

    pub(super) fn spoil(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Spoiled;
        }
    }

    /// Whether anything is ready, stalled or in flight.
    pub(crate) fn is_busy(&self) -> bool {
        self.queue.len() > 0 || self.clock.delayed_until().is_some()
    }
}
