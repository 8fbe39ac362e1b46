//! What a front end needs to host a program that has its own `main` and its own std.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::run::Run;
use super::thread::{Starting, Thread};
use crate::trace::{Form, Panicked, Site};

impl Run {
    /// Moves the clock on a little, for work that is never done in no time.
    pub fn spend(&self, nanos: u64) {
        self.drift.fetch_add(nanos, Relaxed);
    }

    /// Whether the front end should reorder tasks that their runtime would keep in order.
    pub fn is_in_any_order(&self) -> bool {
        self.policy.any_order
    }
}

impl Thread {
    /// Starts a thread that is no task, such as a test harness's. It goes first whenever it can,
    /// so it adds no choice to the run, and no report names it.
    pub fn start_errand(&self, main: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.starting.set(Starting::PoolThread);
        let builder = std::thread::Builder::new().stack_size(super::test_stack_bytes());
        builder.spawn(main).map(drop)
    }

    /// This thread, which a harness has started, runs the test that is written at `site`.
    pub fn runs_test(&self, name: &str, site: Site) {
        self.run.locked(|state| {
            let task = state.machine.current();
            let task = &mut state.machine.record_mut().tasks[task];
            task.name = Some(name.to_owned());
            task.site = site;
            // No record has this stack, so the harness's line does not replace the test's.
            task.form = Form::Thread(0);
        });
    }

    /// The current task has panicked, in a std whose hook the engine cannot set.
    pub fn panicked(&self, site: Option<Site>, message: String) {
        let panic = Panicked {
            site,
            message,
            stack: None,
        };
        self.run.locked(|state| {
            let task = state.machine.current();
            state.machine.task_panicked(task, panic);
        });
    }
}
