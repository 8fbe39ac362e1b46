//! The faulty twins: a small lifetime that is sound, until one fault is switched on.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use lastorders_lifetime::loom::{AbortHandle, spawn};
use loom::sync::atomic::{AtomicUsize, Ordering};
use loom::sync::{Mutex, MutexGuard};

use super::subject::{Job, Life, Subject};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    None,
    /// As tokio-util's pair behaves: `close` lets `wait` return, but turns nobody away.
    TokenWithTracker,
    /// Disposal clears out the runners that it finds, and only then closes the door.
    SweepThenRegister,
    /// Admission tests the door under one hold of the lock, and goes in under another.
    CheckThenRegister,
    /// A task's abort handle is stored without asking whether the aborts have been sent.
    LateAbortHandle,
    /// `if already_disposing { return }`.
    SecondDisposerReturns,
    /// Only the first disposer does the work, so the others depend on it.
    FirstDisposerDrives,
    /// A waiter tests its condition, unlocks, and then leaves its waker.
    CheckThenWait,
    /// A child knows of its parent's stop only when told.
    ChildAsksOnlyItself,
    /// A runner's exit is not a release.
    RelaxedExit,
    /// Disposal does not ask who is calling.
    WaitsForItself,
}

pub(super) fn twin(fault: Fault) -> Life {
    Recipe::new(fault, false, None)
}

/// One that aborts its tasks as soon as it closes.
pub(super) fn twin_in_a_hurry(fault: Fault) -> Life {
    Recipe::new(fault, true, None)
}

loom::thread_local!(static IN_RUNNER: Cell<bool> = Cell::new(false));

struct Recipe {
    fault: Fault,
    aborts: bool,
    parent: Option<Arc<Recipe>>,
    runners: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stopping: bool,
    swept: bool,
    cleaning: bool,
    disposed: bool,
    tasks: Vec<AbortHandle>,
    children: Vec<Life>,
    hooks: Vec<Job>,
    waiters: Vec<Waker>,
}

impl Recipe {
    fn new(fault: Fault, aborts: bool, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            fault,
            aborts,
            parent,
            runners: AtomicUsize::new(0),
            state: Mutex::default(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn lock_open(&self) -> Option<MutexGuard<'_, State>> {
        let asks_parent = self.fault != Fault::ChildAsksOnlyItself;
        if asks_parent
            && self
                .parent
                .as_ref()
                .is_some_and(|parent| parent.lock().stopping)
        {
            return None;
        }
        let state = self.lock();
        match self.fault {
            Fault::TokenWithTracker => Some(state),
            Fault::SweepThenRegister => (!state.swept).then_some(state),
            _ if state.stopping => None,
            Fault::CheckThenRegister => {
                drop(state);
                Some(self.lock())
            }
            _ => Some(state),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let (result, waiters) = (change(&mut state), mem::take(&mut state.waiters));
        drop(state);
        waiters.into_iter().for_each(Waker::wake);
        result
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        poll_fn(|cx| {
            let mut state = self.lock();
            if done(&state) {
                return Poll::Ready(());
            }
            if self.fault == Fault::CheckThenWait {
                drop(state);
                state = self.lock();
            }
            state.waiters.push(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    async fn run_disposal(&self) -> bool {
        let (second, children, tasks) = self.change(|state| {
            let second = mem::replace(&mut state.stopping, true);
            (second, state.children.clone(), mem::take(&mut state.tasks))
        });
        tasks.iter().for_each(AbortHandle::abort);
        match self.fault {
            Fault::SecondDisposerReturns if second => return true,
            Fault::FirstDisposerDrives if second => self.until(|state| state.disposed).await,
            Fault::WaitsForItself => {}
            _ if IN_RUNNER.with(Cell::get) => return false,
            _ => {}
        }
        for child in children {
            child.dispose().await;
        }
        self.until(|_| self.runners.load(Ordering::Acquire) == 0)
            .await;
        let (cleaning, hooks) = self.change(|state| {
            state.swept = true;
            state.children.clear();
            (
                mem::replace(&mut state.cleaning, true),
                mem::take(&mut state.hooks),
            )
        });
        if !cleaning {
            for hook in hooks.into_iter().rev() {
                hook.await;
            }
            self.change(|state| state.disposed = true);
        }
        self.until(|state| state.disposed).await;
        true
    }
}

struct Guard(Arc<Recipe>);

impl Drop for Guard {
    fn drop(&mut self) {
        let relaxed = self.0.fault == Fault::RelaxedExit;
        self.0.runners.fetch_sub(
            1,
            if relaxed {
                Ordering::Relaxed
            } else {
                Ordering::Release
            },
        );
        self.0.change(|_| ());
    }
}

impl Subject for Recipe {
    fn guard(self: Arc<Self>) -> Option<Box<dyn Send>> {
        let _open = self.lock_open()?;
        self.runners.fetch_add(1, Ordering::Relaxed);
        Some(Box::new(Guard(self.clone())))
    }

    fn stopping(self: Arc<Self>) -> Job {
        Box::pin(async move { self.until(|state| state.stopping).await })
    }

    fn dispose(self: Arc<Self>) -> Job<bool> {
        Box::pin(async move { self.run_disposal().await })
    }

    fn spawn(self: Arc<Self>, runner: Job) -> bool {
        let Some(guard) = self.clone().guard() else {
            return false;
        };
        let runner_then_guard = (runner, guard);
        let task = spawn(async move {
            let mut both = runner_then_guard;
            IN_RUNNER.with(|flag| flag.set(true));
            both.0.as_mut().await;
        });
        if self.aborts {
            let mut state = self.lock();
            if state.stopping && self.fault != Fault::LateAbortHandle {
                task.abort();
            }
            state.tasks.push(task.abort_handle());
        }
        true
    }

    fn child(self: Arc<Self>) -> Option<Life> {
        let child = Self::new(self.fault, self.aborts, Some(self.clone()));
        self.lock_open()?.children.push(child.clone());
        Some(child)
    }

    fn on_dispose(&self, hook: Job) -> bool {
        self.lock_open()
            .map(|mut state| state.hooks.push(hook))
            .is_some()
    }
}
