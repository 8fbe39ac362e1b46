//! How a run answers tokio's hooks, spans and events.

use std::rc::Rc;

use lastorders_os::unhosted;
use tokio::task::Id;

use super::member::{Member, Starting};
use crate::model::{
    ActorId, CaveatKind, Choice, Decision, EventKind, Form, Millis, Site, TaskId, fold,
};
use crate::sched::{Body, Checkpoint};
use crate::tokio_rt::{
    Draws, Observer, Spawn, SpawnKind, UserSpans, WakerUse, awaits_made, preempt_at, skip_draws,
};
use crate::world::{Pause, Purpose};

/// What a thread remembers from the start of a poll to its end.
#[derive(Clone, Copy, Default)]
pub(super) struct PollState {
    /// A spawn is on its way to a spare lane, and `may_switch` was this before.
    redirected: Option<bool>,
    has_just_spawned: bool,
    /// In an exhaustive search: the first of this poll's two forks, and what was chosen at each.
    forks: Option<(usize, Draws, [u32; 2], [crate::model::Point; 2])>,
}

impl Member {
    fn update_poll<R>(&self, change: impl FnOnce(&mut PollState) -> R) -> R {
        let mut poll = self.poll.get();
        let result = change(&mut poll);
        self.poll.set(poll);
        result
    }

    pub(super) fn end_redirect(&self) {
        if !self.run.mode.first_release
            && self.poll.get().redirected.is_none()
            && let Ok(mut entered) = self.entered.try_borrow_mut()
        {
            entered.end_redirect();
        }
    }

    /// Makes the home lane of `task` current.
    pub(super) fn go_home(&self, task: TaskId) {
        if let Some((lane, home)) = self.lane(task, Purpose::Home) {
            self.entered.borrow_mut().enter(lane, home);
            self.pause_lane();
        }
    }

    /// A pool thread is about to run or drop the closure `task`, so from now on it is that actor.
    fn become_closure(&self, closure: ActorId) {
        let before = self.actor.replace(closure);
        self.run.locked(|state| {
            state.world.pause(before, Pause::Finished);
            state.world.seat(closure);
            state.slot(closure).seat = Some(self.gate.clone());
        });
        self.pass_turn(Some(closure));
        if self.resumed(closure, None).is_none() {
            self.park_for_ever();
        }
    }

    /// Fills in the forks of a poll, now that it is known what the poll did.
    fn list_other_polls(&self) -> Option<()> {
        let (first, draws, chosen, points) = self.poll.get().forks?;
        let orders = if chosen[0] == 0 {
            draws.other_orders(&self.run.context?)
        } else {
            Some(Vec::new())
        };
        // With atomic operations in view, a switch can fall wherever a yield could.
        let yields = chosen[1] == 0 && !(self.run.mode.parallel && self.run.mode.instrumented);
        let awaits = if yields { awaits_made() } else { 0 };
        self.run.locked(|state| {
            let record = &mut state.world.record;
            if orders.is_none() {
                record.ends_search = Some(
                    "one poll makes over four random choices, too many to try every order".into(),
                );
            }
            let way = |index: usize, amount| {
                (
                    Choice::Depart {
                        point: points[index],
                        amount,
                    },
                    index == 1,
                )
            };
            let forks = record.forks.get_mut(first..first + 2)?;
            forks[0].ways = orders
                .into_iter()
                .flatten()
                .map(|skip| way(0, skip))
                .collect();
            forks[1].ways = (1..=awaits).map(|nth| way(1, nth)).collect();
            Some(())
        })?
    }
}

impl Observer for Member {
    fn current() -> Option<Rc<Self>> {
        Self::get()
    }

    fn serial(&self) -> u8 {
        self.run.serial
    }

    fn is_detailed(&self) -> bool {
        self.run.is_detailed
    }

    fn spawning(&self, Spawn { kind, site, name }: Spawn) -> Option<TaskId> {
        unhosted(|| {
            let (current, root) = self.run.locked(|state| {
                (
                    state.world.tasks.current,
                    state.world.tasks.next_root.take(),
                )
            })?;
            let is_in_a_poll = self.entered.borrow().lane().is_some();
            if kind == SpawnKind::Task
                && root.is_none()
                && is_in_a_poll
                && let Some((lane, spare)) = self.lane(current, Purpose::Spare)
                && self.entered.borrow_mut().redirect(lane, spare)
            {
                // Until the task is on it, another spawn would be given the same lane.
                self.update_poll(|poll| poll.redirected = Some(self.may_switch.replace(false)));
            }
            let task = self.run.locked(|state| {
                let world = &mut state.world;
                if kind == SpawnKind::Local && !self.run.is_test {
                    world.record.caveat(CaveatKind::LocalSet, current, "");
                }
                let task = root.unwrap_or_else(|| {
                    world.add_child(site, Form::Guest, kind == SpawnKind::Local)
                });
                world.record.tasks[task].name = name;
                task
            });
            self.announced.set(task);
            task
        })
    }

    fn spawned(&self, lane: ActorId, id: Id, site: Site) {
        self.run.locked(|state| {
            let world = &mut state.world;
            if world.scheduler.actors[lane].body != Body::Lane {
                return;
            }
            let task = self.announced.take().unwrap_or_else(|| {
                let task = world.add_child(site, Form::Task, false);
                let advice = "The lab steers tasks through tokio's tracing spans. Set your subscriber \
                    globally or before the search starts, and its events will still reach it.";
                if !self.run.is_test {
                    world.escaped(task, "another tracing subscriber hid a spawn from the lab", advice, None);
                }
                task
            });
            state.by_tokio_id.insert(id, (task, lane));
            world.occupy(lane, task);
        });
        self.update_poll(|poll| {
            poll.has_just_spawned = true;
            poll.redirected
                .inspect(|&may_switch| self.may_switch.set(may_switch));
        });
    }

    fn pool_thread_needed(&self) {
        self.starting.set(Starting::PoolThread);
        self.run.locked(|state| {
            let world = &mut state.world;
            match self.announced.take() {
                Some(task) => {
                    world.record.tasks[task].form = Form::Closure;
                    world.add_thread(task);
                }
                // Its span went to another subscriber, so it is a thread like any other.
                None => self.starting.set(Starting::Nothing),
            }
        });
    }

    fn woken(&self, lane: ActorId) {
        self.run.locked(|state| state.world.lane_woken(lane));
        let has_spawned = self.update_poll(|poll| std::mem::take(&mut poll.has_just_spawned));
        self.checkpoint(if has_spawned {
            Checkpoint::SPAWN
        } else {
            Checkpoint::WAKE
        });
        self.update_poll(|poll| poll.redirected.take_if(|_| has_spawned));
    }

    fn before_poll(&self, id: Id) {
        let (run, lane) = (&self.run, self.actor.get());
        let task = run.locked(|state| {
            let current = &mut state.world.tasks.current;
            *current = state
                .by_tokio_id
                .get(&id)
                .map_or(*current, |&(task, _)| task);
            *current
        });
        let Some(task) = task else { return };
        self.go_home(task);
        run.context.inspect(|context| context.allow_blocking());
        let draws = run
            .context
            .filter(|_| run.explores)
            .map(|context| Draws::begin(&context));
        let chosen = run.locked(|state| {
            let world = &mut state.world;
            let first = world.record.forks.len();
            let points = [Decision::Select, Decision::Preempt]
                .map(|decision| world.scheduler.actors[lane].point(decision));
            let chosen = points.map(|point| {
                world.scheduler.fork(&mut world.record, None, Vec::new);
                world.scheduler.decide(&mut world.record, task, point, 0)
            });
            world.record.cut_step(chosen[1] > 0);
            if let Some(draws) = draws {
                world.scheduler.sharing.private(fold(
                    u64::from_ne_bytes(draws.0),
                    u64::from(chosen[0]) << 8 | u64::from(chosen[1]),
                ));
                self.update_poll(|poll| poll.forks = Some((first, draws, chosen, points)));
            }
            chosen
        });
        let [skip, nth] = chosen.unwrap_or_default();
        skip_draws(skip);
        if nth > 0 {
            preempt_at(nth);
        }
        self.is_tracked.set(true);
    }

    fn after_poll(&self) {
        self.is_tracked.set(false);
        self.list_other_polls();
        self.poll.take();
        self.resume_lanes();
        self.entered.borrow_mut().leave();
        self.announced.set(None);
    }

    fn terminated(&self, id: Id) {
        self.run.locked(|state| {
            if let Some((task, lane)) = state.by_tokio_id.remove(&id) {
                state.world.vacate(lane);
                state.world.task_ended(task);
            }
        });
    }

    fn entered(&self, task: TaskId) {
        let seen = self.run.locked(|state| {
            let world = &mut state.world;
            let (form, before) = (world.record.tasks.get(task)?.form, world.tasks.current);
            if form == Form::Guest {
                world.tasks.current = task;
                world.record.digest =
                    fold(world.record.digest, world.record.tasks[task].key.0.into());
            }
            Some((form, before, world.tasks.actors[task]))
        });
        let Some((form, before, actor)) = seen.flatten() else {
            return;
        };
        let before = match actor {
            Some(closure)
                if form == Form::Closure && closure != self.actor.get() && !self.is_carrier =>
            {
                self.become_closure(closure);
                task
            }
            _ => before,
        };
        let is_own_turn = actor == Some(self.actor.get());
        self.spans.borrow_mut().push((
            before,
            self.may_switch
                .replace(self.may_switch.get() || is_own_turn),
            std::thread::panicking(),
        ));
        if form == Form::Guest && !self.is_carrier {
            self.checkpoint(Checkpoint::POLL);
        }
    }

    fn exited(&self, task: TaskId) {
        let Some((before, may_switch, was_unwinding)) = self.spans.borrow_mut().pop() else {
            return;
        };
        self.may_switch.set(may_switch);
        self.flush_line();
        let is_unwinding = std::thread::panicking();
        self.run.locked(|state| {
            let world = &mut state.world;
            let is_guest = world.record.tasks[task].form == Form::Guest;
            // A panic that the code catches never unwinds this far.
            if is_unwinding
                && (world.tasks.actors[task] == Some(self.actor.get())
                    || is_guest && !was_unwinding && !self.panics.borrow().is_empty())
            {
                world.task_panicked(
                    task,
                    crate::model::Panicked {
                        stack: None,
                        ..self.last_panic()
                    },
                );
            }
            if is_guest {
                world.tasks.current = before;
            }
        });
        // A task that is dropped by a panic of the test's own has no part in it.
        if !self.is_carrier && !was_unwinding {
            self.panics.borrow_mut().clear();
            self.look_for_a_pause();
        }
    }

    fn closed(&self, task: TaskId) {
        self.run.locked(|state| {
            (task < state.world.record.tasks.len()).then(|| state.world.task_ended(task))
        });
    }

    fn blocking_on(&self) {
        if let Some(context) = self
            .run
            .context
            .filter(|_| self.is_carrier && self.may_switch.get())
        {
            context.detach();
        }
    }

    fn acquiring(&self) {
        self.checkpoint(Checkpoint::ACQUIRE);
    }

    fn timer_set(&self, duration: Millis) {
        let lane = self
            .entered
            .try_borrow()
            .ok()
            .and_then(|entered| entered.lane());
        // A closure's timers go to the lane that it was spawned from, which is not known here.
        let lane = lane.or((!self.run.is_test).then(|| self.actor.get()));
        self.run
            .locked(|state| state.world.timer_set(lane, duration));
    }

    fn waker_used(&self, task: TaskId, how: WakerUse) {
        self.note_waker(task, how);
    }

    fn with_spans<R>(&self, work: impl FnOnce(&mut UserSpans, TaskId) -> R) -> Option<R> {
        self.run
            .locked(|state| work(&mut state.spans, state.world.tasks.current))
    }

    fn logged(&self, line: String) {
        self.run.locked(|state| {
            let task = state.world.tasks.current;
            state.world.log(task, EventKind::Log, |_| line);
        });
    }

    fn quietly(&self, work: impl FnOnce()) {
        let before = self.is_quiet.replace(true);
        work();
        self.is_quiet.set(before);
    }
}
