//! Turns tokio's hooks into what the engine hears, and steers each spawn to an empty lane.

use std::cell::{Cell, RefCell};

use lastorders_engine::{
    ActorId, Millis, PollOptions, Purpose, Site, Spawn, SpawnKind, TaskId, Thread,
};
use rustc_hash::FxHashMap;
use tokio::runtime::Handle;
use tokio::task::Id;
use tracing::Dispatch;
use tracing::dispatcher::{self, DefaultGuard};

use super::budget::{awaits_made, preempt_at};
use super::entered::Entered;
use super::event_loops::LaneFactory;
use super::select::Draws;
use super::select_watch::Selects;
use super::self_test::context;
use super::subscriber::UserSpans;

/// What the lab keeps for one run.
#[derive(Default)]
pub(super) struct Shared {
    /// By lane.
    handles: Vec<Option<Handle>>,
    /// Out while a lane is being built.
    factory: Option<Box<LaneFactory>>,
    tasks: FxHashMap<Id, (TaskId, ActorId)>,
    pub(super) spans: UserSpans,
    /// tokio's clock is paused.
    pub(super) is_paused: bool,
}

impl Shared {
    pub(super) fn handles(&self) -> impl Iterator<Item = &Handle> {
        self.handles.iter().flatten()
    }
}

/// What the lab keeps for one thread.
#[derive(Default)]
pub(super) struct Local {
    subscribed: Cell<Option<DefaultGuard>>,
    pub(super) entered: RefCell<Entered>,
    /// A spawn is on its way to a spare lane, and the thread could lose its turn before that.
    redirected: Cell<Option<bool>>,
    has_just_spawned: Cell<bool>,
    /// This poll has called `block_on`, which tokio allows only within `block_in_place`.
    has_left_its_worker: Cell<bool>,
    draws: Cell<Option<Draws>>,
    pub(super) selects: Selects,
}

impl Local {
    pub(super) fn subscribed_to(dispatch: &Dispatch) -> Self {
        Self {
            subscribed: Cell::new(Some(dispatcher::set_default(dispatch))),
            ..Self::default()
        }
    }
}

/// One thread of a run, as tokio's hooks see it.
#[derive(Clone, Copy)]
pub(super) struct Observer<'a> {
    pub(super) thread: &'a Thread,
    pub(super) local: &'a Local,
}

/// Calls `news` if the calling thread is running code under test.
pub(super) fn observe<R>(news: impl FnOnce(Observer<'_>) -> R) -> Option<R> {
    Thread::current().map(|thread| news(Observer::of(&thread)))
}

/// As `observe`, for the run with this serial only.
pub(super) fn observe_in<R>(serial: u8, news: impl FnOnce(Observer<'_>) -> R) -> Option<R> {
    observe(|own| (own.thread.run().serial() == serial).then(|| news(own)))?
}

impl<'a> Observer<'a> {
    pub(super) fn of(thread: &'a Thread) -> Self {
        let local = thread.program().expect("the lab made this thread's state");
        Self { thread, local }
    }

    pub(super) fn shared<R>(self, work: impl FnOnce(&mut Shared) -> R) -> Option<R> {
        self.thread.run().with_program(|shared, _| work(shared))
    }

    pub(super) fn unsubscribe(self) {
        self.local.subscribed.take();
    }

    /// An empty lane on the node of `task`, which is built if need be.
    pub(super) fn lane(self, task: TaskId, purpose: Purpose) -> Option<(ActorId, Handle)> {
        let run = self.thread.run();
        let lane = self.thread.empty_lane(task, purpose, |lane, seed| {
            let factory = self.shared(|shared| shared.factory.take()).flatten();
            let mut factory = factory.unwrap_or_else(|| Box::new(LaneFactory::new(run.serial())));
            let built = factory.build(lane, seed, run.outside_waker(lane));
            let handle = built.0.handle().clone();
            self.shared(|shared| {
                shared.factory = Some(factory);
                if shared.handles.len() <= lane {
                    shared.handles.resize(lane + 1, None);
                }
                shared.handles[lane] = Some(handle);
            });
            Box::new(built)
        })?;
        Some((lane, self.shared(|shared| shared.handles[lane].clone())??))
    }

    pub(super) fn end_redirect(self) {
        if self.local.redirected.get().is_none()
            && let Ok(mut entered) = self.local.entered.try_borrow_mut()
        {
            entered.end_redirect();
        }
    }

    /// Makes the home lane of `task` current.
    pub(super) fn go_home(self, task: TaskId) {
        if let Some((lane, home)) = self.lane(task, Purpose::Home) {
            self.local.entered.borrow_mut().enter(lane, home);
        }
    }

    /// tokio is about to look up the runtime to spawn on.
    pub(super) fn spawning(self, spawn: Spawn) -> Option<TaskId> {
        lastorders_os::unhosted(|| {
            let (current, is_a_root) = self.thread.current_task()?;
            let is_in_a_poll = self.local.entered.borrow().lane().is_some();
            if spawn.kind == SpawnKind::Task
                && !is_a_root
                && is_in_a_poll
                && let Some((lane, spare)) = self.lane(current, Purpose::Spare)
                && self.local.entered.borrow_mut().redirect(lane, spare)
            {
                // Until the task is on it, another spawn would be given the same lane.
                let may_switch = self.thread.set_may_switch(false);
                self.local.redirected.set(Some(may_switch));
            }
            self.thread.spawning(spawn)
        })
    }

    pub(super) fn spawned(self, lane: ActorId, id: Id, site: Site) {
        if let Some(task) = self.thread.spawned_on(lane, site) {
            self.shared(|shared| shared.tasks.insert(id, (task, lane)));
        }
        self.local.has_just_spawned.set(true);
        if let Some(may_switch) = self.local.redirected.get() {
            self.thread.set_may_switch(may_switch);
        }
    }

    /// The lane has a task to poll, or a new earliest timer. Not called again until it is ticked.
    pub(super) fn woken(self, lane: ActorId) {
        let has_spawned = self.local.has_just_spawned.take();
        self.thread.lane_woken(lane, has_spawned);
        if has_spawned {
            self.local.redirected.set(None);
        }
    }

    pub(super) fn before_poll(self, id: Id) {
        let known = self.shared(|shared| shared.tasks.get(&id).map(|&(task, _)| task));
        let Some((task, choices)) = self.thread.begin_poll(known.flatten()) else {
            return;
        };
        // This is the lab's own work, though it comes inside the poll.
        lastorders_os::unhosted(|| self.go_home(task));
        if let Some(context) = context() {
            context.allow_blocking();
            let draws = Draws::begin(&context, choices.skips);
            self.local
                .draws
                .set(Some(draws).filter(|_| choices.lists_options));
        }
        if choices.yields_at > 0 {
            preempt_at(choices.yields_at);
        }
    }

    pub(super) fn after_poll(self) {
        self.thread.end_poll(|| {
            Some(PollOptions {
                skips: self.local.draws.take()?.other_orders(&context()?),
                awaits: awaits_made(),
            })
        });
        self.local.redirected.set(None);
        self.local.has_just_spawned.set(false);
        self.local.has_left_its_worker.set(false);
        self.local.entered.borrow_mut().leave();
    }

    pub(super) fn terminated(self, id: Id) {
        if let Some((task, lane)) = self.shared(|shared| shared.tasks.remove(&id)).flatten() {
            self.thread.left_lane(task, lane);
        }
    }

    pub(super) fn entered(self, task: TaskId) {
        self.thread.task_entered(task);
        self.watch_selects();
    }

    pub(super) fn exited(self, task: TaskId) {
        self.stop_watching_selects();
        if self.thread.task_exited(task) {
            self.look_for_a_pause();
        }
    }

    /// `block_on` has been called.
    pub(super) fn blocking_on(self) {
        let is_in_a_poll = self.thread.is_carrier() && self.thread.may_switch();
        if let Some(context) = context().filter(|_| is_in_a_poll) {
            context.detach();
            self.local.has_left_its_worker.set(true);
        }
    }

    pub(super) fn holds_a_worker(self) -> bool {
        !self.local.has_left_its_worker.get()
            && context().is_some_and(|context| context.is_in_a_runtime())
    }

    pub(super) fn timer_set(self, duration: Millis) {
        let entered = self.local.entered.try_borrow().ok();
        let lane = entered.and_then(|entered| entered.lane());
        self.thread.timer_set(lane, duration);
    }
}
