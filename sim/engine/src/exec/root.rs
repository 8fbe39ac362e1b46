//! A first task that is a thread, as a test's is.

use std::any::Any;

use super::panics::message_of;
use super::thread::Thread;
use crate::trace::{Mishap, Panicked};

/// What std gives a thread, and so what libtest gives a test.
const DEFAULT_STACK_BYTES: usize = 2 << 20;
const OWN_FRAMES_BYTES: usize = 2 << 20;

/// The stack that libtest would give a test, with room for the lab's own frames.
pub fn test_stack_bytes() -> usize {
    let asked = lastorders_os::unhosted(|| std::env::var("RUST_MIN_STACK").ok()?.parse().ok());
    OWN_FRAMES_BYTES.saturating_add(asked.unwrap_or(DEFAULT_STACK_BYTES))
}

impl Thread {
    /// Starts the run's first task on a thread of its own.
    pub fn start_root(&self, name: Option<String>, main: impl FnOnce(&Self) + Send + 'static) {
        self.run.locked(|state| state.machine.expect_root(0));
        let mut builder = std::thread::Builder::new().stack_size(test_stack_bytes());
        if let Some(name) = name {
            builder = builder.name(name);
        }
        // A failure to start it has been reported through the host.
        let _ = builder.spawn(move || Self::current().map(|thread| main(&thread)));
    }

    /// The first task has failed, with no panic.
    pub fn root_failed(&self, error: String) {
        self.run.locked(|state| {
            state
                .machine
                .record_mut()
                .mishaps
                .push(Mishap::Error(0, error))
        });
    }

    /// The first task has ended in a panic, which is its failure unless `is_expected` accepts the message.
    pub fn root_panicked(&self, payload: &dyn Any, is_expected: impl FnOnce(&str) -> bool) {
        let heard = self.last_panic();
        self.forget_panics();
        // `resume_unwind` passes on a message that no hook hears again.
        let message = message_of(payload).map_or(heard.message.clone(), str::to_owned);
        if is_expected(&message) {
            return self.run.node_returned(0, Ok(()));
        }
        let panic = Panicked {
            site: heard.site.filter(|_| heard.message == message),
            message,
            stack: None,
        };
        self.run
            .locked(|state| state.machine.task_panicked(0, panic));
    }

    /// Every panic that this thread has had so far was caught.
    pub fn forget_panics(&self) {
        self.panics.borrow_mut().clear();
    }

    /// Runs `work`, and returns what it prints in place of showing it.
    pub fn capturing<R>(&self, work: impl FnOnce() -> R) -> (R, Vec<u8>) {
        self.flush_line();
        self.keeps_line.set(true);
        let result = work();
        self.keeps_line.set(false);
        (result, self.line.take())
    }

    /// Whether anything else is ready, stalled or in flight.
    pub fn is_anything_busy(&self) -> bool {
        self.run.locked(|state| state.machine.is_busy()) == Some(true)
    }
}
