//! One run, from the first poll to the verdict. `docs/engine.md` explains the method.
//!
//! From the bottom up: [`record`] is what a run leaves behind; `world` is its state, which
//! `schedule` steps and `judge` reads; [`run`] shares that state with the code under test;
//! `hooks`, `host`, `subscriber` and `panics` feed it; `driver` loops; [`supervisor`] watches.

mod actors;
mod agenda;
mod baton;
pub(crate) mod choices;
mod driver;
mod hooks;
mod host;
mod idle;
mod judge;
#[cfg_attr(not(tokio_unstable), path = "no_lanes.rs")]
mod lanes;
mod moments;
mod panics;
mod population;
pub(crate) mod record;
pub(crate) mod run;
mod schedule;
pub(crate) mod signal;
pub(crate) mod subscriber;
pub(crate) mod supervisor;
mod tokio_spans;
mod waits;
pub(crate) mod world;

pub(crate) use driver::THREAD_ADVICE;
