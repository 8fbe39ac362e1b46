//! Chooses what happens next while anything is ready or due.

use lastorders_os::Signal;

use super::World;
use super::turns::Pause;
use crate::kernel::Wakeup;
use crate::sched::{Body, Choices, Due, Script, Standing};
use crate::trace::{ActorId, Ending, Millis, MomentId, NodeId, NodeState, Role};

/// Work that must be done with the world unlocked.
pub(crate) enum Next {
    /// Tick the lane for one task, and then call `pause`.
    Poll(ActorId),
    /// Let the thread on which this actor waits go on.
    Resume(ActorId),
    /// Look at the lane, and then call `visited`.
    Visit(ActorId, Visit),
    Wake(Vec<Wakeup>),
    Fire(Vec<MomentId>),
    /// Call this signal's handler, if it has one.
    Deliver(Signal),
    /// Drop these lanes, with their tasks, and then call `closed`.
    Close(Vec<ActorId>, Option<NodeId>),
    /// Wait in real time for a thread outside the run.
    Linger,
    /// Run the final checks, take the record, and call `begin_teardown`.
    Finish(Ending),
    Done,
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

impl World {
    pub(crate) fn next(&mut self) -> Next {
        loop {
            if let Some(next) = self.catch_up().or_else(|| self.advance()) {
                return next;
            }
        }
    }

    /// Deals with all that the last piece of work left behind.
    fn catch_up(&mut self) -> Option<Next> {
        if !self.turns.outbox.is_empty() {
            self.turns.epoch += 1;
            return Some(Next::Wake(std::mem::take(&mut self.turns.outbox)));
        }
        while let Some(lane) = self.turns.woken_lanes.pop_front() {
            let has_tasks = self.lanes.get(lane).live_tasks > 0;
            if self.scheduler.actors[lane].standing == Standing::Idle
                && let Some(visit) = self.visit(lane, Visit::Woken { has_tasks })
            {
                return Some(visit);
            }
        }
        while let Some(lane) = self.turns.lanes_to_serve.pop_front() {
            self.lanes.get(lane).needs_service = true;
            if let Some(visit) = self.visit(lane, Visit::Serve) {
                return Some(visit);
            }
        }
        self.turns.by_moment = false;
        match self.turns.ended.take() {
            Some((lane, Pause::Polled)) => return Some(Next::Visit(lane, Visit::Polled)),
            Some((actor, pause)) => self.requeue(actor, pause),
            None => {}
        }
        if !self.turns.unblocked.is_empty() {
            self.queue_unblocked();
        }
        self.signals.delivered();
        if let Some(errand) = self.turns.errands.pop_front() {
            return Some(Next::Resume(errand));
        }
        let lanes = std::mem::take(&mut self.turns.lanes_to_close);
        (!lanes.is_empty()).then_some(Next::Close(lanes, None))
    }

    /// `None` means that the world has changed, and must be asked again.
    fn advance(&mut self) -> Option<Next> {
        match self.turns.teardown {
            Some(0) => return Some(Next::Done),
            Some(_) => {}
            None if self.turns.is_spoiled || self.test_is_over() => {
                return Some(Next::Finish(Ending::CutShort));
            }
            None if self.suspects_a_spin() => return self.relieve_spin(),
            None => {
                if let Some(next) = self.crash_a_node().or_else(|| self.signal_the_stop()) {
                    return Some(next);
                }
            }
        }
        let now = self.now();
        let mut rang = false;
        while self.lanes.alarms.peek().is_some_and(|at| at.0 <= now) {
            rang = self.lanes.alarms.pop().is_some();
        }
        if rang && !self.scheduler.stalled.is_empty() {
            // A stall holds a task, but not the timers that other tasks happen to keep in its lane.
            self.turns.lanes_to_serve.extend(&self.scheduler.stalled);
            return None;
        }
        if let Some((at, due)) = self.scheduler.agenda.pop_due(now) {
            return self.handle_due(at, due);
        }
        match self.scheduler.first_ready() {
            Some(_) => self.take_turn(),
            None => self.idle(),
        }
    }

    fn crash_a_node(&mut self) -> Option<Next> {
        let id = self.turns.crashes.pop()?;
        self.node_ended(id, NodeState::Crashed);
        // A server that had returned stays answerable for the tasks that outlived it.
        if self.record.nodes[id].role != Role::Server {
            self.record.nodes[id].state = NodeState::Crashed;
        }
        self.turns.crashed.push(id);
        self.turns.epoch += 1;
        Some(Next::Close(self.close_lanes(Some(id)), Some(id)))
    }

    pub(crate) fn closed(&mut self, node: NodeId) {
        self.in_kernel(|kernel, caller| kernel.close_all_of(caller, node));
    }

    fn handle_due(&mut self, at: Millis, due: Due) -> Option<Next> {
        match due {
            Due::Delivery(delivery) => {
                self.in_kernel(|kernel, caller| kernel.deliver(caller, delivery))
            }
            Due::Resume(turn) => self.scheduler.end_stall(turn),
            Due::Timer(id) if self.scheduler.actors[id].timer == Some(at) => {
                self.pacing.timer_fired(&mut self.record);
                let actor = &mut self.scheduler.actors[id];
                actor.timer = None;
                match actor.standing {
                    Standing::Blocked => self.unblock(id, true),
                    _ => return self.visit(id, Visit::Serve),
                }
            }
            Due::Timer(_) => {}
        }
        None
    }

    fn take_turn(&mut self) -> Option<Next> {
        let may_pick = self.scheduler.explores || self.pacing.has_picks;
        let is_first = !may_pick || self.scheduler.pick(&mut self.record);
        let id = self.scheduler.first_ready()?;
        let actor = &mut self.scheduler.actors[id];
        let is_crashed = self.turns.teardown.is_none() && self.turns.crashed.contains(&actor.node);
        let cannot_run = match actor.body {
            Body::Lane => !actor.is_seated && self.lanes.get(id).is_out,
            Body::Thread => !actor.is_seated || is_crashed && actor.interrupted_at.is_none(),
            Body::Errand | Body::Closed => true,
        };
        if cannot_run {
            actor.standing = Standing::Idle;
            self.lanes.get(id).was_missed = true;
            self.scheduler.agenda.pop_ready();
            return None;
        }
        let is_seated = actor.is_seated;
        if let Some(turns) = &mut self.turns.teardown {
            *turns -= 1;
        } else if !std::mem::replace(&mut actor.was_offered, true) {
            // Only once, or a replay could not tell which of two offers a moment took.
            let position = self.scheduler.step_of(id).position();
            if let Some(next) = self.land_moments(position, is_first) {
                return Some(next);
            }
        }
        self.scheduler.take_turn(&mut self.record);
        (self.turns.running, self.tasks.current) = (Some(id), self.scheduler.actors[id].task);
        if is_seated {
            return Some(Next::Resume(id));
        }
        self.lanes.get(id).is_out = true;
        Some(Next::Poll(id))
    }

    fn visit(&mut self, id: ActorId, visit: Visit) -> Option<Next> {
        let lane = self.lanes.get(id);
        lane.was_missed |= lane.is_out;
        if self.scheduler.actors[id].body != Body::Lane || lane.is_out {
            return None;
        }
        lane.is_out = true;
        lane.needs_service &= visit != Visit::Serve;
        // Whatever a timer's waker does happens on its lane's node.
        if self.record.tasks[self.tasks.current].node != self.scheduler.actors[id].node {
            self.tasks.current = self.record.nodes[self.scheduler.actors[id].node].root;
        }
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
        (lane.is_out, lane.timer_seen) = (false, self.turns.epoch);
        self.turns
            .lanes_to_serve
            .extend(lane.needs_service.then_some(id));
        let (has_work, actor) = (
            sleep == Some(0) && lane.live_tasks > 0,
            &mut self.scheduler.actors[id],
        );
        if self.turns.is_closed(actor.node) {
            (actor.body, actor.timer) = (Body::Closed, None);
            return self.turns.lanes_to_close.push(id);
        }
        self.turns.epoch += u64::from(was_ticked);
        match visit {
            Visit::Polled => actor.standing = Standing::Idle,
            Visit::Peek if actor.timer != sleep.map(|wait| now + wait) => actor.timer = None,
            _ => {}
        }
        if actor.standing == Standing::Idle {
            if has_work && (visit != Visit::Peek || was_missed) {
                self.signals.woke(actor.node);
                self.scheduler
                    .enqueue(&mut self.record, id, self.turns.by_moment && !was_ticked);
            } else if let Some(wait) = sleep {
                self.scheduler.set_timer(id, now + wait);
            }
        }
        if visit == Visit::Polled {
            if !has_work {
                // The poll came to a real wait before its preemption.
                self.record.cut_step(false);
            }
            self.count_step(id, has_work);
        }
    }

    /// When something is next due. Timers that have been cancelled do not count, and finding that
    /// out may take a visit first.
    pub(super) fn next_due(&mut self) -> Result<Option<Millis>, Next> {
        while let Some((at, Due::Timer(id))) = self.scheduler.agenda.first_due() {
            let actor = &mut self.scheduler.actors[id];
            let (is_expected, lane) = (actor.timer == Some(at), self.lanes.get(id));
            match actor.standing {
                Standing::Blocked if is_expected => break,
                Standing::Idle
                    if is_expected && (lane.timer_seen == self.turns.epoch || lane.is_out) =>
                {
                    break;
                }
                Standing::Idle if is_expected && actor.body == Body::Lane => {
                    lane.is_out = true;
                    return Err(Next::Visit(id, Visit::Peek));
                }
                _ => actor.timer.take_if(|_| is_expected),
            };
            self.scheduler.agenda.pop_due(at);
        }
        let alarm = self
            .lanes
            .alarms
            .peek()
            .filter(|_| !self.scheduler.stalled.is_empty());
        let due = self.scheduler.agenda.first_due().map(|(at, _)| at);
        Ok(due.map(|due| alarm.map_or(due, |alarm| alarm.0.min(due))))
    }

    /// From here on no choice is made. Returns the lanes to drop.
    pub(crate) fn begin_teardown(&mut self, turns: u32) -> Vec<ActorId> {
        self.turns.teardown = Some(turns);
        self.scheduler.choices = Choices::new(Box::<Script>::default(), Default::default());
        (self.scheduler.explores, self.scheduler.sharing.is_on) = (false, false);
        for id in 0..self.scheduler.actors.len() {
            if self.scheduler.actors[id].body == Body::Thread && self.scheduler.actors[id].is_seated
            {
                self.seat(id);
            }
        }
        self.close_lanes(None)
    }

    pub(crate) fn is_tearing_down(&self) -> bool {
        self.turns.teardown.is_some()
    }
}
