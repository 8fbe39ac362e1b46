//! Makes one run from a plan: its threads, its loop, its teardown and its watchdog.
//!
//! From the outside in: [`Setup::run`] starts a run and watches it, and `carrier` is the loop.
//! `thread` is one thread's part. `host` feeds it from libc, and `tasks` and `lanes` from a runtime.

mod atomics;
mod calls;
mod carrier;
mod census;
mod chance;
mod date;
mod disk;
mod evidence;
mod finish;
mod host;
mod hosting;
mod lanes;
mod latch;
mod loops;
mod marks;
mod neighbours;
mod network;
mod panics;
mod program;
mod root;
mod run;
mod scenario;
mod setup;
mod tasks;
mod thread;
mod unseen;
mod workers;

pub use self::census::{Census, census};
pub use self::lanes::{PollChoices, PollOptions};
pub use self::latch::{Latch, Waiter, waker_that};
pub use self::panics::message_of;
pub use self::program::{Lane, Program, Seen};
pub use self::root::test_stack_bytes;
pub use self::run::Run;
pub use self::scenario::Promised;
pub(crate) use self::setup::{Options, Setup};
pub use self::tasks::{Spawn, SpawnKind, WakerUse};
pub use self::thread::Thread;
pub(crate) use self::workers::{MAX_WORKERS, Pool, SERVER_VARIABLE, serve_parent};
