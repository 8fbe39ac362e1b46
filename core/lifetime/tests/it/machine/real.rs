//! Applies operations to real lifetimes, on a paused clock.

use std::collections::BTreeSet;
use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use lastorders_lifetime::{
    Cause, Disposal, Guard, Lifetime, Periods, Refused, Scope, Signal, Supervised, Work,
};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, yield_now};
use tokio_util::sync::CancellationToken;

use super::ops::{self, Body, Counts, Ending, Exit, LifeView, Op, View};
use crate::support::{OnDrop, fail};

pub(super) struct Real {
    lives: Vec<Life>,
    workers: Vec<(Signal, Option<Worker>)>,
    tasks: Arc<Mutex<BTreeSet<usize>>>,
    drains: bool,
}

struct Life {
    owner: Option<Lifetime>,
    scope: Scope,
    parent: Option<Scope>,
    is_read: bool,
    token: CancellationToken,
    hooks_added: usize,
    hooks_started: Arc<Mutex<Vec<usize>>>,
}

enum Worker {
    Task(oneshot::Sender<Exit>),
    Blocking(oneshot::Sender<Exit>, JoinHandle<Done>),
    Guard(Guard),
}

type Done = Result<(), &'static str>;

/// How a runner is started.
enum Start {
    Background(Scope),
    InFlight(Scope),
    Supervised(Supervised),
}

fn leave(exit: Option<Exit>) -> Done {
    match exit {
        Some(Exit::Fails) => return Err("on purpose"),
        Some(Exit::Panics) => fail(),
        Some(Exit::Returns) | None => {}
    }
    Ok(())
}

impl Worker {
    fn end(self, exit: Exit) {
        match self {
            Self::Task(end) => _ = end.send(exit),
            Self::Blocking(end, thread) => {
                end.send(exit).unwrap();
                // An await would let the paused clock move.
                while !thread.is_finished() {
                    std::thread::yield_now();
                }
            }
            Self::Guard(guard) => drop(guard),
        }
    }
}

fn periods(life: usize, drain: u64, grace: u64) -> Periods {
    let [drain, grace, cleanup] = ops::periods(life, drain, grace).map(Duration::from_millis);
    Periods::new().drain(drain).grace(grace).cleanup(cleanup)
}

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Lets the tasks run until they all wait, without moving the clock.
async fn settle() {
    for _ in 0..20 {
        yield_now().await;
    }
}

impl Life {
    fn new(owner: Lifetime, parent: Option<Scope>) -> Self {
        let (scope, token) = (owner.scope(), owner.token());
        Self {
            owner: Some(owner),
            scope,
            parent,
            is_read: false,
            token,
            hooks_added: 0,
            hooks_started: Arc::default(),
        }
    }

    fn hook(&mut self, ending: Ending) -> bool {
        let (number, started) = (self.hooks_added, self.hooks_started.clone());
        self.hooks_added += 1;
        let hook = async move {
            started.lock().unwrap().push(number);
            match ending {
                Ending::Returns => {}
                Ending::Panics => fail(),
                Ending::Overruns => pending().await,
            }
        };
        self.scope.on_dispose(hook).is_ok()
    }

    fn view(&self) -> LifeView {
        let why = |signal: Signal| {
            signal.reason().map(|it| match it.cause() {
                Cause::Vital { outcome, .. } => (ops::vital(outcome), it.levels_up()),
                cause => (cause, it.levels_up()),
            })
        };
        let mut report = None;
        let may_read = self.is_read || self.parent.as_ref().is_none_or(Scope::is_closed);
        if may_read
            && let Poll::Ready(Disposal::Complete(complete)) = poll_once(self.scope.disposed())
        {
            let counts = report.insert(Counts::new());
            for entry in complete.entries() {
                *counts.entry((entry.outcome, entry.work)).or_default() += entry.count;
            }
        }
        LifeView {
            stopping: why(self.scope.stopping()),
            cancelled: why(self.scope.cancelled()),
            token_cancelled: self.token.is_cancelled(),
            runners: self.scope.runners(),
            children: self.scope.children(),
            hooks_started: self.hooks_started.lock().unwrap().clone(),
            is_disposed: self.scope.is_disposed(),
            report,
        }
    }
}

impl Real {
    pub(super) fn new() -> Self {
        let root = Life::new(Lifetime::with_periods(periods(0, 2, 2)), None);
        Self {
            lives: vec![root],
            workers: Vec::new(),
            tasks: Arc::default(),
            drains: true,
        }
    }

    /// The faulty twin, which treats all tasks as background runners.
    pub(super) fn that_does_not_drain() -> Self {
        Self {
            drains: false,
            ..Self::new()
        }
    }

    fn life(&mut self, index: usize) -> &mut Life {
        let count = self.lives.len();
        &mut self.lives[index % count]
    }

    /// Says whether the operation was accepted.
    pub(super) async fn apply(&mut self, op: Op) -> bool {
        let mut accepted = true;
        match op {
            Op::Child { life, drain, grace } => {
                let periods = periods(self.lives.len(), drain, grace);
                let parent = self.life(life).scope.clone();
                let child = parent.child_with(periods);
                accepted = child
                    .map(|child| self.lives.push(Life::new(child, Some(parent))))
                    .is_ok();
            }
            Op::Spawn {
                life,
                in_flight,
                heeds,
            } => {
                let scope = self.life(life).scope.clone();
                let start = if in_flight && self.drains {
                    Start::InFlight(scope)
                } else {
                    Start::Background(scope)
                };
                accepted = self.spawn(start, Body::of_task(heeds)).is_ok();
            }
            Op::Supervise {
                life,
                work,
                vital,
                body,
            } => {
                let runner = self.life(life).scope.supervise();
                let runner = if vital { runner.vital() } else { runner };
                let runner = match work {
                    Work::InFlight => runner.in_flight(),
                    Work::Consumer => runner.consumer(),
                    _ => runner,
                };
                accepted = self.spawn(Start::Supervised(runner), body).is_ok();
            }
            Op::Helper { sponsor, body } => {
                accepted = sponsor
                    .checked_rem(self.workers.len())
                    .is_some_and(|sponsor| {
                        let helper = self.workers[sponsor].0.helper();
                        self.spawn(Start::Supervised(helper), body).is_ok()
                    });
            }
            Op::Guard(life) => {
                let guard = self.life(life).scope.guard();
                accepted = guard
                    .map(|guard| {
                        self.workers
                            .push((guard.signal(), Some(Worker::Guard(guard))))
                    })
                    .is_ok();
            }
            Op::Hook(life, ending) => accepted = self.life(life).hook(ending),
            Op::End { worker, exit } => {
                let worker = worker.checked_rem(self.workers.len());
                if let Some(worker) = worker.and_then(|id| self.workers[id].1.take()) {
                    worker.end(exit);
                }
            }
            Op::Close(life) => self.life(life).scope.close("close"),
            Op::Cancel(life) => self.life(life).scope.cancel("cancel"),
            Op::Dispose(life) => _ = poll_once(self.life(life).scope.dispose()),
            Op::DropOwner(life) => self.life(life).owner = None,
            Op::AwaitDeadline => unreachable!("only the reference knows the deadline"),
        }
        settle().await;
        if let Op::Dispose(life) = op {
            let life = self.life(life);
            life.is_read = poll_once(life.scope.disposed()).is_ready();
        }
        accepted
    }

    fn spawn(&mut self, start: Start, body: Body) -> Result<(), Refused> {
        let (id, tasks) = (self.workers.len(), self.tasks.clone());
        let (end, ended) = oneshot::channel();
        let (began, has_begun) = std::sync::mpsc::channel();
        let begin = move |signal: &Signal| {
            tasks.lock().unwrap().insert(id);
            began.send(signal.clone()).unwrap();
            OnDrop(move || _ = tasks.lock().unwrap().remove(&id))
        };
        let worker = match start {
            Start::Supervised(runner) if body == Body::Blocking => {
                let thread = runner.spawn_blocking(move |signal| {
                    let _witness = begin(&signal);
                    leave(ended.blocking_recv().ok())
                })?;
                Worker::Blocking(end, thread)
            }
            start => {
                let task = move |signal: Signal| {
                    let witness = begin(&signal);
                    async move {
                        let _witness = witness;
                        tokio::select! {
                            _ = signal, if body == Body::Heeds => Ok(()),
                            exit = ended => leave(exit.ok()),
                        }
                    }
                };
                match start {
                    Start::Background(scope) => scope.spawn(task),
                    Start::InFlight(scope) => scope.spawn_in_flight(task),
                    Start::Supervised(runner) => runner.spawn(task),
                }?;
                Worker::Task(end)
            }
        };
        self.workers.push((has_begun.recv().unwrap(), Some(worker)));
        Ok(())
    }

    pub(super) async fn wait(&self, millis: u64) {
        tokio::time::advance(Duration::from_millis(millis)).await;
        settle().await;
    }

    pub(super) fn view(&self) -> View {
        View {
            lives: self.lives.iter().map(Life::view).collect(),
            tasks: self.tasks.lock().unwrap().clone(),
        }
    }
}
