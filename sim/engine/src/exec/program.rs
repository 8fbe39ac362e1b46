//! The seam between the engine and a front end, which knows the code's runtime.

use std::any::Any;
use std::time::Duration;

use super::Thread;
use crate::machine::Visit;
use crate::trace::{Frame, Meaning};

/// What is searched. One value serves every run, so what it must remember goes in the states that
/// it makes for each run and each thread.
pub trait Program: Send + Sync + 'static {
    /// Starts the first task, on a lane or with [`Thread::start_root`].
    fn start(&self, thread: &Thread);

    /// What [`Run::with_program`](super::Run::with_program) lends.
    fn run_state(&self) -> Box<dyn Any + Send> {
        Box::new(())
    }

    /// What [`Thread::program`] lends. It is made on its own thread.
    fn thread_state(&self) -> Box<dyn Any> {
        Box::new(())
    }

    /// The thread is no longer the run's, though it may live on.
    fn thread_leaves(&self, _: &Thread) {}

    /// The code is about to read the clock or make a system call.
    fn before_call(&self, _: &Thread) {}

    /// Runs `work`, which is the code's own, where it can find a runtime.
    fn within_runtime(&self, _: &Thread, work: &mut dyn FnMut()) {
        work();
    }

    /// The run is about to be judged, so this is the last chance to say that it escaped.
    fn audit(&self, _: &Thread) {}

    /// Whether the task that the thread is polling would keep a worker of a real runtime to itself
    /// if it blocked now.
    fn holds_a_worker(&self, _: &Thread) -> bool {
        false
    }

    /// What the atomic operation that these calls lead to is for, if it is the runtime's own. They
    /// are innermost first. `has_guests` says that some tasks of the run are on no lane.
    fn meaning(&self, _: &[Frame], _has_guests: bool) -> Option<Meaning> {
        None
    }

    /// Takes and releases each process-wide lock that a run may need. A forked process does this
    /// first, to find out whether it has inherited one shut.
    fn take_locks(&self) {}
}

/// An event loop that holds one task, so that the engine chooses a task by choosing a lane.
pub trait Lane: Send {
    /// Polls one task.
    fn poll(&mut self);
    /// Looks at it with no poll.
    fn visit(&mut self, why: Visit) -> Seen;
    /// Drops it, and its tasks with it.
    fn close(self: Box<Self>);
}

/// What a visit to a lane has shown.
#[derive(Clone, Copy)]
pub struct Seen {
    /// For how long it has nothing to do, if it ever has anything.
    pub sleep: Option<Duration>,
    /// Its timers and sockets were served.
    pub was_ticked: bool,
}
