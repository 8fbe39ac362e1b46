//! How turns end, and how blocked actors come back.

use std::collections::VecDeque;

use super::World;
use crate::kernel::{Sleeper, Wakeup};
use crate::sched::{Body, Standing};
use crate::trace::{ActorId, Executor, Millis, NodeId};

/// After this many yields in a row, a thread is spinning, and goes behind everyone else.
const PATIENT_YIELDS: u32 = 8;

/// Why an actor gives up its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// A lane's poll has returned.
    Polled,
    Yielded,
    /// The search has taken the turn away at a checkpoint.
    Switched,
    Blocked {
        timeout: Option<Millis>,
        on_a_lock: bool,
    },
    Finished,
}

#[derive(Clone, Default)]
struct Wait {
    address: Option<usize>,
    /// When it began, and how many waits had begun before it.
    since: (Millis, u64),
    yields: u32,
}

#[derive(Default)]
pub(crate) struct Turns {
    /// The actor whose turn it is.
    pub(crate) running: Option<ActorId>,
    /// The rest of the run would prove nothing.
    pub(crate) is_spoiled: bool,
    /// Wakers for whoever holds the lock to wake or drop, once it has let go.
    pub(crate) outbox: Vec<Wakeup>,
    pub(super) woken_lanes: VecDeque<ActorId>,
    pub(super) lanes_to_serve: VecDeque<ActorId>,
    /// The lanes now being woken were woken by a moment.
    pub(super) by_moment: bool,
    /// It is requeued after those that it woke, so that a yield goes last.
    pub(super) ended: Option<(ActorId, Pause)>,
    pub(super) unblocked: Vec<ActorId>,
    pub(super) errands: VecDeque<ActorId>,
    pub(super) crashes: Vec<NodeId>,
    pub(super) crashed: Vec<NodeId>,
    pub(super) lanes_to_close: Vec<ActorId>,
    /// Once the run has been judged, how many more turns its threads get to finish.
    pub(super) teardown: Option<u32>,
    /// Goes up whenever code under test may have run.
    pub(super) epoch: u64,
    yielded_errands: Vec<ActorId>,
    /// By actor.
    waits: Vec<Wait>,
    waits_begun: u64,
}

impl Turns {
    pub(super) fn is_closed(&self, node: NodeId) -> bool {
        self.teardown.is_some() || self.crashed.contains(&node)
    }

    fn wait(&mut self, actor: ActorId) -> &mut Wait {
        self.waits
            .resize(self.waits.len().max(actor + 1), Wait::default());
        &mut self.waits[actor]
    }

    pub(super) fn blocked_since(&self, actor: ActorId) -> Millis {
        self.waits.get(actor).map_or(0, |wait| wait.since.0)
    }
}

impl World {
    /// An actor for a thread that works for the lab itself.
    pub(crate) fn add_errand(&mut self, is_waiting: bool) -> ActorId {
        let id = self.scheduler.add(0, Body::Errand);
        self.turns.errands.extend(is_waiting.then_some(id));
        id
    }

    /// For an actor whose thread could not be started.
    pub(crate) fn abandon_actor(&mut self, id: ActorId) {
        self.scheduler.actors[id].body = Body::Closed;
        self.turns.errands.retain(|&errand| errand != id);
    }

    /// A pool thread has taken the closure of `actor`, which can now have its turn.
    pub(crate) fn seat(&mut self, actor: ActorId) {
        self.scheduler.actors[actor].is_seated = true;
        if self.scheduler.actors[actor].standing == Standing::Idle {
            self.scheduler.enqueue_plainly(actor, false);
        }
    }

    /// A lane has a task to poll, or a new earliest timer.
    pub(crate) fn lane_woken(&mut self, lane: ActorId) {
        self.turns.woken_lanes.push_back(lane);
    }

    pub(crate) fn sleeper(&self, actor: ActorId) -> Sleeper {
        Sleeper {
            actor,
            turn: self.scheduler.actors[actor].turns,
        }
    }

    pub(crate) fn wait_on(&mut self, address: usize, actor: ActorId) {
        self.touch_word(address);
        self.kernel.futexes.wait(address, actor);
        self.turns.wait(actor).address = Some(address);
    }

    pub(crate) fn wake(&mut self, address: usize, count: u32) -> u32 {
        self.touch_word(address);
        let woken = self.in_kernel(|kernel, caller| kernel.futexes.wake(caller, address, count));
        self.turns.unblocked.extend(&woken);
        woken.len() as u32
    }

    /// A thread outside the run has woken some word. A needless wake harms no waiter.
    pub(crate) fn wake_everyone(&mut self) {
        self.turns
            .unblocked
            .extend(self.kernel.futexes.wake_everyone());
    }

    pub(super) fn take_in_wakeups(&mut self) {
        for wakeup in self.kernel.wakeups.drain(..) {
            match wakeup {
                Wakeup::Sleeper(Sleeper { actor, turn }) => {
                    let is_current = self.scheduler.actors[actor].turns == turn.wrapping_add(1);
                    self.turns.unblocked.extend(is_current.then_some(actor));
                }
                Wakeup::Lane(lane) => self.turns.lanes_to_serve.push_back(lane),
                Wakeup::Wake(_) | Wakeup::Discard(_) => self.turns.outbox.push(wakeup),
            }
        }
    }

    /// Ends the turn of `id`, or holds up its errand.
    pub(crate) fn pause(&mut self, id: ActorId, pause: Pause) {
        let (now, step) = (self.now(), self.record.step_count);
        let is_parallel = self.mode().parallel || self.record.policy.executor != Executor::Lanes;
        self.turns.epoch += 1;
        self.turns.waits_begun += 1;
        self.turns.wait(id).since = (now, self.turns.waits_begun);
        let actor = &mut self.scheduler.actors[id];
        (actor.turns, actor.timed_out) = (actor.turns.wrapping_add(1), false);
        actor.is_seated = !matches!(pause, Pause::Polled | Pause::Finished);
        if actor.is_seated {
            actor.timer = None;
        }
        if actor.body == Body::Errand {
            actor.standing = Standing::Blocked;
            return match pause {
                Pause::Blocked { timeout, .. } => timeout
                    .into_iter()
                    .for_each(|wait| self.scheduler.set_timer(id, now + wait)),
                Pause::Finished | Pause::Polled => actor.body = Body::Closed,
                Pause::Yielded | Pause::Switched => {
                    self.turns.yielded_errands.push(id);
                    self.scheduler.set_timer(id, now + 1);
                }
            };
        }
        if pause == Pause::Finished {
            let task = actor.task;
            self.task_ended(task);
        }
        let interrupted_at = &mut self.scheduler.actors[id].interrupted_at;
        *interrupted_at = match pause {
            Pause::Switched
            | Pause::Yielded
            | Pause::Blocked {
                on_a_lock: true, ..
            } if is_parallel => interrupted_at.or(Some(step)),
            _ => None,
        };
        if pause != Pause::Switched {
            self.scheduler.sharing.private(1);
        }
        (self.turns.running, self.turns.ended) = (None, Some((id, pause)));
    }

    /// The second half of `pause`, for all but a lane whose poll has returned.
    pub(super) fn requeue(&mut self, id: ActorId, pause: Pause) {
        let yields = &mut self.turns.wait(id).yields;
        *yields = if pause == Pause::Yielded {
            *yields + 1
        } else {
            0
        };
        let is_spinning = *yields > PATIENT_YIELDS;
        match pause {
            Pause::Yielded if is_spinning || self.scheduler.explores => {
                self.scheduler.enqueue_plainly(id, true)
            }
            Pause::Yielded | Pause::Switched => self.scheduler.enqueue(&mut self.record, id, false),
            Pause::Blocked { timeout, .. } => {
                self.scheduler.actors[id].standing = Standing::Blocked;
                timeout.into_iter().for_each(|wait| {
                    self.scheduler
                        .set_timer(id, self.scheduler.clock.now + wait)
                });
            }
            Pause::Finished | Pause::Polled => self.scheduler.actors[id].body = Body::Closed,
        }
        self.count_step(id, pause == Pause::Yielded);
    }

    pub(super) fn count_step(&mut self, id: ActorId, has_yielded: bool) {
        self.scheduler.actors[id].has_yielded = has_yielded;
        self.pacing.count_step(has_yielded);
        self.turns.unblocked.append(&mut self.turns.yielded_errands);
    }

    /// Queues the actors that have been woken, in the order in which they blocked.
    pub(super) fn queue_unblocked(&mut self) {
        let mut unblocked = std::mem::take(&mut self.turns.unblocked);
        unblocked.sort_by_key(|&actor| self.turns.waits[actor].since.1);
        unblocked
            .into_iter()
            .for_each(|actor| self.unblock(actor, false));
    }

    pub(super) fn unblock(&mut self, id: ActorId, timed_out: bool) {
        let actor = &mut self.scheduler.actors[id];
        if actor.standing != Standing::Blocked {
            return;
        }
        (actor.timer, actor.timed_out) = (None, timed_out);
        let (body, node) = (actor.body, actor.node);
        if let Some(address) = self.turns.wait(id).address.take().filter(|_| timed_out) {
            self.kernel.futexes.leave(address, id);
        }
        self.signals.woke(node);
        match body {
            Body::Errand => {
                self.scheduler.actors[id].standing = Standing::Running;
                self.turns.errands.push_back(id);
            }
            // A task's short blocking wait takes just the time that it asked for.
            Body::Lane if timed_out => self.scheduler.enqueue_plainly(id, false),
            Body::Lane | Body::Thread => self.scheduler.enqueue(&mut self.record, id, false),
            Body::Closed => {}
        }
    }

    /// Whether some actor is part-way through its work, and so could hold a lock.
    pub(crate) fn has_other_seats(&self, own: ActorId) -> bool {
        let mut actors = self.scheduler.actors.iter().enumerate().rev();
        actors.any(|(id, actor)| {
            id != own && actor.is_seated && matches!(actor.body, Body::Lane | Body::Thread)
        })
    }
}
