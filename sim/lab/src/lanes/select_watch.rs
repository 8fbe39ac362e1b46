//! Sees and steers `select!`s in a detailed run, for the explanation of a finding.
//!
//! The macro has no hook. But it draws from its thread's generator, so each hook that there is
//! looks whether that has moved, and an experiment sets it to give the start that it wants.

use std::cell::Cell;

use lastorders_engine::Start;
use lastorders_os::{TokioContext, unhosted};
use tokio::macros::support::thread_rng_n;

use super::observer::Observer;
use super::self_test::context;

/// A stretch of this many draws has one start six times in a row, even of six branches.
const DRAWS_SEARCHED: u32 = 1 << 17;

type State = [u8; 8];

/// What one thread knows of its generator.
#[derive(Default)]
pub(super) struct Selects {
    /// As it was last seen, while a task is being polled.
    seen: Cell<Option<State>>,
    /// As it was before an experiment set it. Other tasks on the thread must not notice.
    displaced: Cell<Option<State>>,
    /// The state that gives the experiment's start. A run has only one of those.
    steered: Cell<Option<State>>,
}

impl Observer<'_> {
    /// For a future that is no task, and so has no span. `poll` may panic.
    pub(super) fn watching_selects<R>(self, poll: impl FnOnce() -> R) -> R {
        struct Watching<'a>(Observer<'a>);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                self.0.stop_watching_selects();
            }
        }
        self.watch_selects();
        let _watching = Watching(self);
        poll()
    }

    /// A task's code is about to run.
    pub(super) fn watch_selects(self) {
        self.with_generator(|context| self.steer(context));
    }

    /// That code has come to a hook.
    pub(super) fn notice_selects(self) {
        if let Some(seen) = self.local.selects.seen.get() {
            self.with_generator(|context| {
                if context.random() != seen {
                    self.thread.selected();
                    self.steer(context);
                }
            });
        }
    }

    /// It has returned.
    pub(super) fn stop_watching_selects(self) {
        self.notice_selects();
        self.local.selects.seen.set(None);
        if let Some(state) = self.local.selects.displaced.take() {
            self.with_generator(|context| _ = context.replace_random(state));
        }
    }

    /// An instrumented build must show the same atomic operations in a detailed run as in any other.
    fn with_generator(self, work: impl FnOnce(&TokioContext)) {
        if self.thread.run().is_detailed() {
            unhosted(|| context().as_ref().map(work));
        }
    }

    fn steer(self, context: &TokioContext) {
        let Selects {
            seen,
            displaced,
            steered,
        } = &self.local.selects;
        if let Some(start) = self.thread.fixed_start() {
            displaced.set(displaced.get().or(Some(context.random())));
            let state = steered.get().unwrap_or_else(|| state_for(start, context));
            steered.set(Some(state));
            context.replace_random(state);
        }
        seen.set(Some(context.random()));
    }
}

/// The state from which the most draws in a row give `start`.
fn state_for(start: Start, context: &TokioContext) -> State {
    // A thread that has never drawn would seed its generator afresh at the first draw.
    thread_rng_n(1);
    context.replace_random(*b"any seed");
    let mut stretch = (0, context.random());
    let mut longest = stretch;
    for _ in 0..DRAWS_SEARCHED {
        if thread_rng_n(start.branches) == start.branch {
            stretch.0 += 1;
            longest = longest.max(stretch);
        } else {
            stretch = (0, context.random());
        }
    }
    longest.1
}
