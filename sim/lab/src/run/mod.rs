//! One run: its threads, its loop, its teardown and its watchdog.
//!
//! From the outside in: [`Setup::run`] starts a run and watches it; `carrier` is the loop;
//! `member` is one thread's part, which `host` and `observer` feed from libc and from tokio.

mod atomics;
mod calls;
mod carrier;
mod finish;
mod host;
mod latch;
mod member;
mod neighbours;
mod network;
mod nodes;
mod observer;
mod panics;
mod paused;
mod self_test;
mod setup;
mod state;
mod test;
mod waits;

pub(crate) use self::latch::{Latch, Waiter, waker_that};
pub(crate) use self::member::Member;
pub(crate) use self::self_test::{ensure_control, is_instrumented};
pub(crate) use self::setup::{Care, ScenarioFuture, Setup, Subject};
pub(crate) use self::state::Run;
pub(crate) use self::test::{Test, TestFuture, outcome_of};
