//! What a runtime tells a run of its lanes.

use lastorders_os::hosted;

use super::program::Lane;
use super::run::{Outsider, Run};
use super::thread::Thread;
use crate::sched::{Body, Checkpoint};
use crate::trace::{ActorId, Choice, Decision, Executor, Form, Point, Site, TaskId};
use crate::world::{LaneOrder, Purpose};

/// How the poll that is about to start departs from the plain run.
#[derive(Clone, Copy, Default)]
pub struct PollChoices {
    /// How many of its thread's random numbers to skip, which moves where each `select!` starts.
    pub skips: u32,
    /// The await at which it must yield, from 1. 0 is none.
    pub yields_at: u32,
    /// The search wants its [`PollOptions`].
    pub lists_options: bool,
}

/// The other ways that a poll could have gone.
pub struct PollOptions {
    /// The skips that between them start its `select!`s at every branch, unless they are too many.
    pub skips: Option<Vec<u32>>,
    /// How many awaits it went through.
    pub awaits: u32,
}

/// The first of a poll's two forks, what was chosen at each, and where.
pub(super) type PollForks = (usize, [u32; 2], [Point; 2]);

impl Thread {
    /// An empty lane on the node of `task`. If it has to be a new one, `build` gets its number and
    /// the seed for its random numbers.
    pub fn empty_lane(
        &self,
        task: TaskId,
        purpose: Purpose,
        build: impl FnOnce(ActorId, u64) -> Box<dyn Lane>,
    ) -> Option<ActorId> {
        let LaneOrder { lane, seed } = self
            .run
            .locked(|state| state.world.lane_for(task, purpose))??;
        let Some(seed) = seed else {
            return Some(lane);
        };
        let was_tracked = self.is_tracked.replace(false);
        self.building.set(Some(lane));
        let built = self.uninterrupted(|| hosted(|| build(lane, seed)));
        self.building.set(None);
        self.is_tracked.set(was_tracked);
        self.run
            .locked(|state| state.slot(lane).lane = Some(built))?;
        Some(lane)
    }

    /// The task that is being spawned has been put on `lane`.
    pub fn spawned_on(&self, lane: ActorId, site: Site) -> Option<TaskId> {
        self.run.locked(|state| {
            let world = &mut state.world;
            if world.scheduler.actors[lane].body != Body::Lane {
                return None;
            }
            let task = self.announced.take().unwrap_or_else(|| {
                let task = world.add_child(site, Form::Task, false);
                let advice = "The lab steers tasks through tokio's tracing spans. Set your subscriber \
                    globally or before the search starts, and its events will still reach it.";
                if self.run.policy.executor == Executor::Lanes {
                    world.escaped(task, "another tracing subscriber hid a spawn from the lab", advice, None);
                }
                task
            });
            world.occupy(lane, task);
            Some(task)
        })?
    }

    /// The lane has a task to poll, or a new earliest timer.
    pub fn lane_woken(&self, lane: ActorId, is_by_a_spawn: bool) {
        self.run.locked(|state| state.world.lane_woken(lane));
        self.checkpoint(match is_by_a_spawn {
            true => Checkpoint::SPAWN,
            false => Checkpoint::WAKE,
        });
    }

    /// The lane that this thread ticks is about to poll `task`, or else the task that it was made for.
    pub fn begin_poll(&self, task: Option<TaskId>) -> Option<(TaskId, PollChoices)> {
        let lane = self.actor.get();
        let begun = self.run.locked(|state| {
            let world = &mut state.world;
            let task = task.unwrap_or(world.tasks.current);
            world.tasks.current = task;
            let first = world.record.forks.len();
            let points = [Decision::Select, Decision::Preempt]
                .map(|decision| world.scheduler.actors[lane].point(decision));
            let chosen = points.map(|point| {
                world.scheduler.fork(&mut world.record, None, Vec::new);
                world.scheduler.decide(&mut world.record, task, point, 0)
            });
            world.record.cut_step(chosen[1] > 0);
            self.poll_forks.set(Some((first, chosen, points)));
            let choices = PollChoices {
                skips: chosen[0],
                yields_at: chosen[1],
                lists_options: self.run.explores,
            };
            (task, choices)
        });
        self.is_tracked.set(true);
        begun
    }

    /// The poll has returned. `options` is called if its choices asked for that.
    pub fn end_poll(&self, options: impl FnOnce() -> Option<PollOptions>) {
        self.is_tracked.set(false);
        self.announced.set(None);
        let forks = self.poll_forks.take().filter(|_| self.run.explores);
        let Some(((first, chosen, points), options)) =
            forks.and_then(|forks| Some((forks, options()?)))
        else {
            return;
        };
        let skips = if chosen[0] == 0 {
            options.skips
        } else {
            Some(Vec::new())
        };
        // With atomic operations in view, a switch can fall wherever a yield could.
        let yields = chosen[1] == 0 && !(self.run.mode.parallel && self.run.mode.instrumented);
        let awaits = if yields { options.awaits } else { 0 };
        self.run.locked(|state| {
            let record = &mut state.world.record;
            if skips.is_none() {
                record.ends_search = Some(
                    "one poll makes over four random choices, too many to try every order".into(),
                );
            }
            let way = |index: usize, amount| {
                let point = points[index];
                (Choice::Depart { point, amount }, index == 1)
            };
            if let Some(forks) = record.forks.get_mut(first..first + 2) {
                forks[0].ways = skips
                    .into_iter()
                    .flatten()
                    .map(|skip| way(0, skip))
                    .collect();
                forks[1].ways = (1..=awaits).map(|nth| way(1, nth)).collect();
            }
        });
    }

    /// The runtime is done with a task that was on `lane`.
    pub fn left_lane(&self, task: TaskId, lane: ActorId) {
        self.run.locked(|state| {
            state.world.vacate(lane);
            state.world.task_ended(task);
        });
    }
}

impl Run {
    /// What to call when a thread that is not this run's wakes `lane`.
    pub fn outside_waker(&self, lane: ActorId) -> impl Fn() + Send + Sync + use<> {
        let woken = self.woken_from_outside.clone();
        move || {
            woken.get_or_init(|| Outsider {
                lane,
                is_another_run: Thread::current().is_some(),
            });
        }
    }
}
