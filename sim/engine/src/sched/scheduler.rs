//! The actors, and the order of their turns.

use super::agenda::{Agenda, Due, Turn};
use super::choices::{Choices, Chooser};
use super::clock::Clock;
use super::moments::Moments;
use super::sharing::Sharing;
use crate::trace::{
    ActorId, Choice, Decision, Delays, Fork, Key, Millis, NodeId, Point, Record, Step, TaskId, fold,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Lane,
    Thread,
    /// A thread at work for the lab itself. It goes ahead of all others, and takes no step.
    Errand,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// A lane with nothing to poll.
    Idle,
    /// Ready, or stalled.
    Queued,
    Running,
    /// Waiting in a call, on a thread of its own.
    Blocked,
}

pub(crate) struct Actor {
    pub(crate) body: Body,
    pub(crate) standing: Standing,
    /// The task that it was made for, and that task's key.
    pub(crate) task: TaskId,
    pub(crate) key: Key,
    pub(crate) node: NodeId,
    pub(crate) turns: u32,
    /// A thread holds it part-way through its work: always so for a thread that has started.
    pub(crate) is_seated: bool,
    /// When its lane's next timer is due, or its call times out.
    pub(crate) timer: Option<Millis>,
    pub(crate) timed_out: bool,
    /// The step in which it first lost a turn, if it has not come to a real wait since.
    pub(crate) interrupted_at: Option<u64>,
    /// Moments have had their chance to land before the coming turn.
    pub(crate) was_offered: bool,
    /// It is queued only because it yielded.
    pub(crate) has_yielded: bool,
}

impl Actor {
    pub(crate) fn point(&self, decision: Decision) -> Point {
        let (key, nth) = (self.key, self.turns);
        Point { decision, key, nth }
    }
}

pub(crate) struct Scheduler {
    pub(crate) clock: Clock,
    pub(crate) actors: Vec<Actor>,
    pub(crate) agenda: Agenda,
    pub(crate) moments: Moments,
    pub(crate) choices: Choices,
    pub(crate) sharing: Sharing,
    /// The record is to list every other way that the run could have gone.
    pub(crate) explores: bool,
    pub(crate) stalled: Vec<ActorId>,
    frozen_until: Vec<Millis>,
    last_rank: u32,
    /// How many picks and wakes have had more than one way to go.
    contests: u32,
    /// How many choices the record's lead-up covers.
    choices_led_up_to: usize,
}

impl Scheduler {
    pub(crate) fn new(chooser: Box<dyn Chooser>, delays: Delays) -> Self {
        Self {
            clock: Clock::default(),
            actors: Vec::with_capacity(16),
            agenda: Agenda::default(),
            moments: Moments::default(),
            choices: Choices::new(chooser, delays),
            sharing: Sharing::default(),
            explores: false,
            stalled: Vec::new(),
            frozen_until: Vec::new(),
            last_rank: 0,
            contests: 0,
            choices_led_up_to: 0,
        }
    }

    pub(crate) fn add(&mut self, node: NodeId, body: Body) -> ActorId {
        self.frozen_until
            .resize(self.frozen_until.len().max(node + 1), 0);
        self.actors.push(Actor {
            body,
            standing: Standing::Idle,
            task: 0,
            key: Key::SCENARIO,
            node,
            turns: 0,
            is_seated: false,
            timer: None,
            timed_out: false,
            interrupted_at: None,
            was_offered: false,
            has_yielded: false,
        });
        self.actors.len() - 1
    }

    /// Whether anything is ready, stalled or in flight.
    pub(crate) fn is_busy(&self) -> bool {
        self.agenda.ready_count() > 0 || self.clock.delayed_until > self.clock.now
    }

    pub(crate) fn advance_to(&mut self, at: Millis) {
        if at > self.clock.now {
            self.clock.advance_to(at);
            self.last_rank = 0;
        }
    }

    pub(crate) fn decide(
        &mut self,
        record: &mut Record,
        task: TaskId,
        point: Point,
        hint: u32,
    ) -> u32 {
        self.choices
            .decide(record, self.clock.now, task, point, hint)
    }

    /// Chooses one of `ways`, each of which may count as a preemption. The plain run takes way 0.
    pub(crate) fn choose(
        &mut self,
        record: &mut Record,
        task: TaskId,
        decision: Decision,
        ways: &[bool],
    ) -> usize {
        if ways.len() < 2 {
            return 0;
        }
        let point = Point {
            decision,
            key: Key::STOP,
            nth: self.contests,
        };
        self.contests += 1;
        let others = (1..).zip(&ways[1..]);
        self.fork(record, None, || {
            others
                .map(|(amount, &preempts)| (Choice::Depart { point, amount }, preempts))
                .collect()
        });
        self.decide(record, task, point, ways.len() as u32) as usize
    }

    /// Notes other ways that the run could go from here.
    pub(crate) fn fork(
        &self,
        record: &mut Record,
        checkpoint: Option<u32>,
        ways: impl FnOnce() -> Vec<(Choice, bool)>,
    ) {
        if self.explores {
            let (ways, made) = (ways(), record.plan.choices.len());
            // A pick is the one fork whose state leaves nothing out: nobody is part-way into a turn.
            let is_pick = matches!(ways.first(), Some((Choice::Depart { point, .. }, _)) if point.decision == Decision::Pick);
            let state = (is_pick && record.plan.mode.instrumented)
                .then(|| fold(self.sharing.state(), self.clock.now));
            record.forks.push(Fork {
                made,
                state,
                checkpoint,
                ways,
            });
        }
    }

    /// Wakes the actor at `at`, unless it is due sooner.
    pub(crate) fn set_timer(&mut self, actor: ActorId, at: Millis) {
        let timer = &mut self.actors[actor].timer;
        if timer.is_none_or(|earlier| at < earlier) {
            *timer = Some(at);
            self.agenda.schedule(at, Due::Timer(actor));
        }
    }

    /// Hands `delivery` back to the kernel at `at`.
    pub(crate) fn deliver_at(&mut self, at: Millis, delivery: u64) {
        self.clock.delayed_until = self.clock.delayed_until.max(at);
        self.agenda.schedule(at, Due::Delivery(delivery));
    }

    /// Queues an actor, with whatever hold or stall the search gives it.
    pub(crate) fn enqueue(&mut self, record: &mut Record, id: ActorId, by_moment: bool) {
        let (task, node, now) = (self.actors[id].task, self.actors[id].node, self.clock.now);
        let [hold, stall, freeze] =
            [Decision::Hold, Decision::Stall, Decision::Freeze].map(|decision| {
                self.decide(
                    record,
                    task,
                    self.actors[id].point(decision),
                    self.last_rank,
                )
            });
        let turn = self.turn(id, hold, !by_moment);
        let (resume, thaw) = (now + u64::from(stall), now + u64::from(freeze));
        self.clock.stall_until(resume.max(thaw));
        self.frozen_until[node] = thaw.max(self.frozen_until[node]);
        if stall > 0 {
            self.stalled.push(id);
            self.agenda.schedule(resume, Due::Resume(turn));
        } else {
            self.agenda.make_ready(turn);
        }
    }

    /// Queues an actor with no choice made: in its turn, or else behind all who are held.
    pub(crate) fn enqueue_plainly(&mut self, id: ActorId, goes_last: bool) {
        let turn = self.turn(id, if goes_last { u32::MAX } else { 0 }, true);
        self.agenda.make_ready(turn);
    }

    fn turn(&mut self, actor: ActorId, rank: u32, ordinary: bool) -> Turn {
        let queued = &mut self.actors[actor];
        (queued.standing, queued.was_offered) = (Standing::Queued, false);
        Turn {
            rank,
            ordinary,
            arrival: self.agenda.arrival(),
            actor,
        }
    }

    pub(crate) fn end_stall(&mut self, turn: Turn) {
        self.stalled.retain(|&actor| actor != turn.actor);
        self.agenda.make_ready(turn);
    }

    /// Puts the ready actor that the search picks at the front. Returns whether it was there.
    pub(crate) fn pick(&mut self, record: &mut Record) -> bool {
        let ready = self.agenda.ready_in_order();
        let preempts: Vec<_> = ready
            .iter()
            .map(|turn| self.actors[turn.actor].has_yielded)
            .collect();
        let passed_over = ready
            .first()
            .map_or(0, |first| self.actors[first.actor].task);
        let picked = self.choose(record, passed_over, Decision::Pick, &preempts);
        if picked > 0 {
            self.agenda.bring_forward(ready[picked].actor);
        }
        picked == 0
    }

    /// The actor that is next, once those of frozen nodes have been put off.
    pub(crate) fn first_ready(&mut self) -> Option<ActorId> {
        loop {
            let turn = self.agenda.first_ready()?;
            let frozen_until = self.frozen_until[self.actors[turn.actor].node];
            if frozen_until <= self.clock.now {
                return Some(turn.actor);
            }
            self.agenda.pop_ready();
            self.agenda.schedule(frozen_until, Due::Resume(turn));
        }
    }

    pub(crate) fn step_of(&self, id: ActorId) -> Step {
        let Actor {
            key,
            turns: nth,
            task,
            ..
        } = self.actors[id];
        Step {
            key,
            nth,
            task,
            at: self.clock.now,
            deeds: 0,
            choices: 0,
            is_cut: false,
        }
    }

    /// Gives the turn to the actor that is next.
    pub(crate) fn take_turn(&mut self, record: &mut Record) {
        let Some(turn) = self.agenda.pop_ready() else {
            return;
        };
        let step = self.step_of(turn.actor);
        let actor = &mut self.actors[turn.actor];
        (actor.standing, actor.has_yielded) = (Standing::Running, false);
        if turn.rank < u32::MAX {
            self.last_rank = turn.rank;
        }
        if std::mem::replace(&mut self.choices_led_up_to, record.plan.choices.len())
            < record.plan.choices.len()
        {
            record.lead_up = fold(record.digest, record.tasks.len() as u64);
        }
        record.step_count += 1;
        record.digest = fold(record.digest, u64::from(step.key.0) ^ step.at << 28);
        if record.steps.len() < Record::MAX_STEPS {
            let choices = record.plan.choices.len() as u32;
            record.steps.push(Step { choices, ..step });
        }
        self.sharing.begin_turn(step.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sched::Script;
    use crate::trace::{Plan, Rules};

    /// Three ready actors, in the order of their turns, each with the time of it.
    fn order(decision: Decision, key: u32, amount: u32) -> Vec<(u32, Millis)> {
        let point = Point {
            decision,
            key: Key(key),
            nth: 0,
        };
        let plan = Plan::default().with_choices(vec![Choice::Depart { point, amount }]);
        let mut scheduler = Scheduler::new(
            Box::new(Script::new(&plan)),
            Rules::default().policy(plan.mode).delays,
        );
        let mut record = Record::default();
        for key in 1..=3 {
            let actor = scheduler.add(0, Body::Thread);
            scheduler.actors[actor].key = Key(key);
            scheduler.enqueue(&mut record, actor, false);
        }
        while record.steps.len() < 3 {
            scheduler.pick(&mut record);
            if scheduler.first_ready().is_some() {
                scheduler.take_turn(&mut record);
            } else if let Some((at, Due::Resume(turn))) = scheduler.agenda.pop_due(Millis::MAX) {
                scheduler.advance_to(at);
                scheduler.end_stall(turn);
            }
        }
        record
            .steps
            .iter()
            .map(|step| (step.key.0, step.at))
            .collect()
    }

    #[test]
    fn each_decision_changes_the_order_in_its_own_way() {
        assert_eq!(order(Decision::Hold, 9, 1), [(1, 0), (2, 0), (3, 0)]);
        assert_eq!(order(Decision::Hold, 1, 1), [(2, 0), (3, 0), (1, 0)]);
        assert_eq!(order(Decision::Pick, 0, 2), [(3, 0), (1, 0), (2, 0)]);
        assert_eq!(order(Decision::Stall, 2, 7), [(1, 0), (3, 0), (2, 7)]);
    }

    #[test]
    fn the_profile_bounds_every_delay() {
        assert_eq!(order(Decision::Stall, 3, 5_000)[2], (3, 100));
        assert_eq!(order(Decision::Freeze, 1, 50)[0], (1, 0));
    }
}
