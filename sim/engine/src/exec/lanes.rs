//! What a runtime tells a run of its lanes.

use lastorders_os::hosted;

use super::program::Lane;
use super::run::{Outsider, Run};
use super::thread::Thread;
use crate::machine::{LaneOrder, Purpose, Spot};
use crate::trace::{ActorId, Executor, Form, Site, Switching, TaskId};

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
            .locked(|state| state.machine.lane_for(task, purpose))??;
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
            let machine = &mut state.machine;
            if machine.is_closed(lane) {
                return None;
            }
            let task = self.announced.take().unwrap_or_else(|| {
                let task = machine.spawn(site, Form::Task, false);
                let advice = "The lab steers tasks through tokio's tracing spans. Set your subscriber \
                    globally or before the search starts, and its events will still reach it.";
                if self.run.policy.executor == Executor::Lanes {
                    machine.escaped(task, "another tracing subscriber hid a spawn from the lab", advice, None);
                }
                task
            });
            machine.occupy(lane, task);
            Some(task)
        })?
    }

    /// The lane has a task to poll, or a new earliest timer.
    pub fn lane_woken(&self, lane: ActorId, is_by_a_spawn: bool) {
        self.run.locked(|state| state.machine.lane_woken(lane));
        self.checkpoint(match is_by_a_spawn {
            true => Spot::Spawn,
            false => Spot::Wake,
        });
    }

    /// The lane that this thread ticks is about to poll `task`, or else the task that it was made for.
    pub fn begin_poll(&self, task: Option<TaskId>) -> Option<(TaskId, PollChoices)> {
        let lane = self.actor.get();
        let begun = self.run.locked(|state| {
            let machine = &mut state.machine;
            let task = task.unwrap_or(machine.current());
            machine.act_as(task);
            let [(skips, selects), (yields_at, awaits)] = machine.begin_poll(lane);
            // With atomic operations in view, a switch can fall wherever a yield could.
            let switches =
                self.run.policy.switching == Switching::Anywhere && self.run.is_instrumented;
            let may_yield =
                self.run.policy.executor == Executor::Lanes && !switches && yields_at == 0;
            self.poll_forks.set([selects, awaits.filter(|_| may_yield)]);
            let choices = PollChoices {
                skips,
                yields_at,
                lists_options: self.run.is_tracing,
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
        self.leave_loop();
        let [Some(selects), awaits] = self.poll_forks.take() else {
            return;
        };
        let options = options();
        self.run.locked(|state| {
            let machine = &mut state.machine;
            self.notice_unseen_writes(machine);
            self.watched.borrow_mut().clear();
            let Some(options) = options else { return };
            match options.skips {
                Some(skips) => machine.set_ways(selects, skips),
                None => {
                    let why =
                        "one poll makes over four random choices, too many to try every order";
                    machine.record_mut().ends_search = Some(why.into());
                }
            }
            if let Some(awaits) = awaits {
                machine.set_ways(awaits, (1..=options.awaits).collect());
            }
        });
    }

    /// The runtime is done with a task that was on `lane`.
    pub fn left_lane(&self, task: TaskId, lane: ActorId) {
        self.run.locked(|state| {
            state.machine.vacate(lane);
            state.machine.task_ended(task);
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
