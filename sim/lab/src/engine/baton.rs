//! Lets `spawn_blocking` closures run one at a time, and only when the lab says so.
//!
//! A closure holds the baton until it ends or would block. The lab's thread waits meanwhile.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::record::TaskId;
use crate::os::{Block, unhosted};
use crate::sync::lock;

/// Why a closure gave the baton back.
#[derive(Clone, Copy)]
pub(super) enum Pause {
    Blocked(Block),
    Yielded,
    Finished,
}

#[derive(Default)]
struct State {
    /// Threads that have been started, but have yet to take a closure from their pool's queue.
    unsettled: usize,
    gate_open: bool,
    holder: Option<TaskId>,
    pause: Option<Pause>,
}

#[derive(Default)]
pub(super) struct Baton {
    state: Mutex<State>,
    lab: Condvar,
    threads: Condvar,
}

fn wait_until<'a>(
    changed: &Condvar,
    state: MutexGuard<'a, State>,
    done: impl Fn(&State) -> bool,
) -> MutexGuard<'a, State> {
    changed
        .wait_while(state, |state| !done(state))
        .unwrap_or_else(PoisonError::into_inner)
}

impl Baton {
    pub(super) fn expect_thread(&self) {
        unhosted(|| lock(&self.state).unsettled += 1);
    }

    /// New threads wait out the step that started them, so an `abort` in that step always wins.
    pub(super) fn wait_at_gate(&self) {
        drop(wait_until(&self.threads, lock(&self.state), |state| {
            state.gate_open
        }));
    }

    pub(super) fn settled(&self) {
        lock(&self.state).unsettled -= 1;
        self.lab.notify_one();
    }

    /// Lets each new thread take its closure, and returns once all have.
    pub(super) fn settle_all(&self) {
        unhosted(|| {
            let mut state = lock(&self.state);
            state.gate_open = true;
            self.threads.notify_all();
            wait_until(&self.lab, state, |state| state.unsettled == 0).gate_open = false;
        });
    }

    pub(super) fn lend(&self, task: TaskId) -> Pause {
        unhosted(|| {
            let mut state = lock(&self.state);
            state.holder = Some(task);
            self.threads.notify_all();
            let mut state = wait_until(&self.lab, state, |state| state.pause.is_some());
            state.pause.take().unwrap_or(Pause::Finished)
        })
    }

    pub(super) fn give_back(&self, pause: Pause) {
        let mut state = lock(&self.state);
        (state.holder, state.pause) = (None, Some(pause));
        self.lab.notify_one();
    }

    pub(super) fn wait_for_turn(&self, task: TaskId) {
        drop(wait_until(&self.threads, lock(&self.state), |state| {
            state.holder == Some(task)
        }));
    }
}
