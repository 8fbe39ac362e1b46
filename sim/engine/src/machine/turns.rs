//! How turns end, and how blocked actors come back.

use super::actors::{Body, Standing};
use super::agenda::Due;
use super::queue::{Arrival, Delay};
use super::{Machine, Spot};
use crate::trace::{
    ActorId, Decision, Executor, LineKind, Millis, Object, Operation, Place, Switching, TaskId,
};

/// After this many yields in a row, a thread is in a busy wait.
const PATIENT_YIELDS: u32 = 8;

/// Why an actor gives up its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// A lane's poll has returned.
    Polled,
    Yielded,
    /// The search has taken the turn away.
    Switched(Spot),
    /// It keeps doing the same thing, with no wait.
    Spinning(Spin),
    Blocked {
        timeout: Option<Millis>,
        on_a_lock: bool,
    },
    Finished,
}

/// A stretch of a loop that may be a busy wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spin {
    /// How many operations it has made since it last gave way.
    pub(crate) operations: u32,
    /// It came round to the very same state, so only another actor or the clock can end it.
    pub(crate) is_proven: bool,
    /// It has gone on for so long that other tasks must get a turn, even in the middle of its poll.
    pub(crate) is_long: bool,
}

/// One wait of one actor. It is stale once that actor has had another turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sleeper {
    pub(crate) actor: ActorId,
    turn: u32,
}

impl Machine {
    /// An actor for a thread that works for the lab itself.
    pub(crate) fn add_errand(&mut self, is_waiting: bool) -> ActorId {
        let id = self.actors.add(0, Body::Errand);
        self.chores.errands.extend(is_waiting.then_some(id));
        id
    }

    /// Gives `task` a thread's actor, and queues it.
    pub(crate) fn add_thread(&mut self, task: TaskId) -> ActorId {
        let id = self.actors.add(self.record.tasks[task].node, Body::Thread);
        self.assign(id, task);
        self.touch(Object::Actor(id), Operation::Release);
        self.enqueue(id, Arrival::Woken);
        id
    }

    /// For an actor whose thread could not be started.
    pub(crate) fn abandon_actor(&mut self, id: ActorId) {
        self.actors.close(id);
        self.chores.errands.retain(|&errand| errand != id);
    }

    /// A thread is now waiting for the turn of `id`.
    pub(crate) fn give_thread(&mut self, id: ActorId) {
        let actor = &mut self.actors[id];
        actor.has_thread = true;
        if actor.standing == Standing::Idle && actor.body == Body::Thread {
            self.enqueue(id, Arrival::Woken);
        }
    }

    /// The task of a thread that is the code's own, and not an errand.
    pub(crate) fn task_of_thread(&self, id: ActorId) -> Option<TaskId> {
        (self.actors[id].body == Body::Thread).then_some(self.actors[id].task)
    }

    pub(crate) fn task_of(&self, id: ActorId) -> TaskId {
        self.actors[id].task
    }

    pub(crate) fn is_closed(&self, id: ActorId) -> bool {
        self.actors[id].body == Body::Closed
    }

    /// Whether the last wait of `id` ended because its time was up.
    pub(crate) fn timed_out(&self, id: ActorId) -> bool {
        self.actors[id].timed_out
    }

    /// Whether some other actor is part-way through its work, and so could hold a lock.
    pub(crate) fn has_company(&self, own: ActorId) -> bool {
        self.actors.iter().rev().any(|(id, actor)| {
            id != own && actor.has_thread && matches!(actor.body, Body::Lane | Body::Thread)
        })
    }

    /// Whether `actor` loses its turn here (E4). `place` is that of an atomic operation.
    pub(crate) fn switches_at(&mut self, actor: ActorId, spot: Spot, place: Option<Place>) -> bool {
        if spot == Spot::Acquire {
            self.busy.count_acquire();
        }
        let policy = &self.record.policy;
        let is_polled = self.actors[actor].body == Body::Lane;
        let can_matter = match policy.switching {
            Switching::Anywhere => true,
            Switching::AtAwaits if spot == Spot::Acquire => true,
            // Nodes stand for processes, which meet in files whatever their runtimes are.
            _ if spot == Spot::File && self.actors[actor].node > 0 => true,
            _ => !is_polled || self.actors.live_threads() > 0,
        };
        if !can_matter || self.is_tearing_down() {
            return false;
        }
        // Tasks from one spawn site share their other checkpoints, as they do those of atomics.
        let site = || self.record.tasks[self.current()].site.digest();
        let place = place.unwrap_or_else(site);
        let checkpoint = self.tracer.checkpoint(spot, place);
        let point = self.actors[actor].point(Decision::Switch);
        let switches = self.chooser.switches(&mut self.record, point, checkpoint);
        if !switches {
            self.tracer.passed(point, checkpoint.mark);
        }
        switches
    }

    /// The current turn has made an atomic operation, by way of these calls.
    pub(crate) fn accessed(&mut self, access: &lastorders_os::Access, place: Place, calls: &[u32]) {
        self.tracer.atomic(access, place, calls);
    }

    pub(crate) fn sleeper(&self, actor: ActorId) -> Sleeper {
        let turn = self.actors[actor].turns;
        Sleeper { actor, turn }
    }

    pub(crate) fn rouse(&mut self, Sleeper { actor, turn }: Sleeper) {
        if self.actors[actor].turns == turn.wrapping_add(1) {
            self.woke(actor);
        }
    }

    /// Cuts short whatever a child's thread is waiting for.
    pub(crate) fn interrupt(&mut self, task: TaskId) {
        let actor = self
            .actor_of(task)
            .filter(|&actor| self.actors[actor].standing == Standing::Blocked);
        if let Some(actor) = actor {
            if let Some(address) = self.actors[actor].address.take() {
                self.futexes.leave(address, actor);
            }
            self.woke(actor);
        }
    }

    fn woke(&mut self, actor: ActorId) {
        self.touch(Object::Actor(actor), Operation::Release);
        self.chores.unblocked.push(actor);
    }

    pub(crate) fn wait_on(&mut self, address: usize, actor: ActorId) {
        self.touch(Object::Memory(address, 0), Operation::Write);
        self.futexes.wait(address, actor);
        self.actors[actor].address = Some(address);
    }

    /// Wakes up to `count` waiters. If that leaves some behind, the search chooses which.
    pub(crate) fn wake(&mut self, address: usize, count: u32) -> u32 {
        self.touch(Object::Memory(address, 0), Operation::Write);
        let waiters = self.futexes.count(address) as u32;
        if waiters <= count {
            for actor in self.futexes.take_all(address) {
                self.woke(actor);
            }
            return waiters;
        }
        for left in (waiters - count + 1..=waiters).rev() {
            let point = self.chooser.next_contest();
            self.tracer.fork(point, (1..left).collect(), false);
            let nth = self.decide(point, left);
            let Some(actor) = self.futexes.take(address, nth as usize) else {
                break;
            };
            self.woke(actor);
            if count == 1 {
                let (waker, woken) = (self.current(), self.actors[actor].task);
                self.log(waker, LineKind::Wake, |record| {
                    let (waker, woken) = (record.task_name(waker), record.task_name(woken));
                    format!("of {waiters} waiters, {waker} wakes only {woken}")
                });
            }
        }
        count
    }

    /// A thread outside the run has woken some word. A needless wake harms no waiter.
    pub(crate) fn wake_everyone(&mut self) {
        self.chores.unblocked.extend(self.futexes.take_everyone());
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.futexes.waiters().next().is_some()
    }

    /// Notes each task that waits on a futex in the middle of its poll.
    pub(crate) fn mark_wedged_tasks(&mut self) {
        for actor in self.futexes.waiters().map(|id| &self.actors[id]) {
            let task = &mut self.record.tasks[actor.task];
            task.is_wedged |= actor.body == Body::Lane && task.form == crate::trace::Form::Task;
        }
    }

    /// Wakes the actor at `at`, unless it is due sooner.
    pub(super) fn set_timer(&mut self, actor: ActorId, at: Millis) {
        let timer = &mut self.actors[actor].timer;
        if timer.is_none_or(|earlier| at < earlier) {
            *timer = Some(at);
            self.agenda.schedule(at, Due::Timer(actor));
        }
    }

    /// Ends the turn of `id`, or holds up its errand.
    pub(crate) fn pause(&mut self, id: ActorId, pause: Pause) {
        let now = self.now();
        self.chores.epoch += 1;
        let actor = &mut self.actors[id];
        actor.paused_at = (now, self.chores.epoch);
        actor.turns = actor.turns.wrapping_add(1);
        actor.timed_out = false;
        actor.has_thread = !matches!(pause, Pause::Polled | Pause::Finished);
        if actor.has_thread {
            actor.timer = None;
        }
        if actor.body == Body::Errand {
            return self.pause_errand(id, pause);
        }
        if pause == Pause::Finished {
            self.task_ended(self.actors[id].task);
        }
        let policy = &self.record.policy;
        let is_parallel =
            policy.switching == Switching::Anywhere || policy.executor != Executor::Lanes;
        let is_await =
            pause == Pause::Switched(Spot::Acquire) && policy.switching == Switching::AtAwaits;
        let keeps_others_out = match pause {
            Pause::Switched(_) => !is_await,
            Pause::Spinning(spin) => !spin.is_proven && !spin.is_long,
            _ => false,
        };
        if keeps_others_out
            && policy.switching != Switching::Anywhere
            && self.actors[id].body == Body::Lane
        {
            match self.actors[id].node {
                node @ 1.. if pause == Pause::Switched(Spot::File) => {
                    self.tasks.interrupt_at_a_file(id, node)
                }
                _ => self.tasks.interrupt_poll(id),
            }
        }
        let actor = &mut self.actors[id];
        let since_first = actor.interrupted_at.or(Some(self.record.step_count));
        actor.interrupted_at = match pause {
            Pause::Switched(_) | Pause::Spinning(_) if !is_await => since_first,
            Pause::Yielded
            | Pause::Blocked {
                on_a_lock: true, ..
            } if is_parallel => since_first,
            Pause::Blocked {
                on_a_lock: true, ..
            } => actor.interrupted_at,
            _ => None,
        };
        if pause == Pause::Polled {
            self.free_the_lifo_slot(id);
        }
        self.actors.end_turn();
        self.tracer.end_turn();
        self.chores.ended = Some((id, pause));
    }

    fn pause_errand(&mut self, id: ActorId, pause: Pause) {
        self.actors[id].standing = Standing::Blocked;
        match pause {
            Pause::Blocked { timeout: None, .. } => {}
            Pause::Blocked {
                timeout: Some(wait),
                ..
            } => self.set_timer(id, self.now() + wait),
            Pause::Finished | Pause::Polled => self.actors.close(id),
            Pause::Yielded | Pause::Switched(_) | Pause::Spinning(_) => {
                self.chores.yielded_errands.push(id);
                self.set_timer(id, self.now() + 1);
            }
        }
    }

    /// The second half of `pause`, for all but a lane whose poll has returned.
    pub(super) fn requeue(&mut self, id: ActorId, pause: Pause) {
        self.end_step(id, pause == Pause::Yielded);
        match pause {
            Pause::Spinning(spin) => {
                let is_beside_work = spin.is_proven && self.has_work();
                let operations = if is_beside_work { 0 } else { spin.operations };
                self.busy.count_spin(Spin { operations, ..spin });
                self.enqueue(id, Arrival::Spinning);
            }
            Pause::Yielded if self.actors[id].yields > PATIENT_YIELDS => {
                self.enqueue(id, Arrival::Spinning);
            }
            Pause::Yielded | Pause::Switched(_) => self.enqueue(id, Arrival::Woken),
            Pause::Blocked { timeout, .. } => {
                let now = self.now();
                self.actors[id].standing = Standing::Blocked;
                if let Some(wait) = timeout {
                    self.set_timer(id, now + wait);
                    self.actors.expect_timer(id, now + wait);
                    self.expect_a_wait(wait);
                }
                self.actors.put_to_sleep(id, now);
            }
            Pause::Finished | Pause::Polled => self.actors.close(id),
        }
    }

    pub(super) fn end_step(&mut self, id: ActorId, has_yielded: bool) {
        let yields = &mut self.actors[id].yields;
        *yields = if has_yielded {
            yields.saturating_add(1)
        } else {
            0
        };
        self.busy.count_step(has_yielded);
        self.chores
            .unblocked
            .append(&mut self.chores.yielded_errands);
    }

    /// Queues an actor, with whatever delay the strategy gives it at once.
    pub(super) fn enqueue(&mut self, id: ActorId, arrival: Arrival) {
        let (now, actor) = (self.now(), &self.actors[id]);
        let budget = self.budget_left();
        let [rank, stall, freeze] =
            [Decision::Hold, Decision::Stall, Decision::Freeze].map(|decision| {
                let point = actor.point(decision);
                self.chooser
                    .decide(&mut self.record, now, actor.task, point, budget)
            });
        self.clock.pause_for(stall.max(freeze));
        if freeze > 0 {
            self.queue.freeze(actor.node, now + u64::from(freeze));
        }
        self.actors[id].standing = Standing::Queued;
        self.actors.rouse(id);
        self.queue.push(id, arrival, now, Delay { rank, stall });
    }

    /// Queues the actors that have been woken, in the order in which they blocked.
    pub(super) fn queue_unblocked(&mut self) {
        let mut unblocked = std::mem::take(&mut self.chores.unblocked);
        unblocked.sort_by_key(|&actor| self.actors[actor].paused_at.1);
        for actor in unblocked {
            self.unblock(actor, false);
        }
    }

    pub(super) fn unblock(&mut self, id: ActorId, timed_out: bool) {
        let actor = &mut self.actors[id];
        if actor.standing != Standing::Blocked {
            return;
        }
        actor.timer = None;
        actor.timed_out = timed_out;
        if let Some(address) = actor.address.take().filter(|_| timed_out) {
            self.futexes.leave(address, id);
        }
        self.signals.woke(actor.node);
        match actor.body {
            Body::Errand => {
                actor.standing = Standing::Running;
                self.chores.errands.push_back(id);
            }
            Body::Lane | Body::Thread => self.enqueue(id, Arrival::Woken),
            Body::Closed => {}
        }
    }
}
