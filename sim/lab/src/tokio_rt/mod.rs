//! All that leans on tokio's internals: lanes, spans, the coop budget and its thread-local context.
//!
//! tokio promises little of this, so `run::self_test` checks it once in each process.

mod budget;
mod entered;
#[cfg_attr(not(tokio_unstable), path = "no_lanes.rs")]
mod lanes;
mod observer;
mod select;
mod spans;
mod subscriber;

pub(crate) use lastorders_os::TokioContext as Context;

pub(crate) use self::budget::{awaits_made, preempt_at};
pub(crate) use self::entered::Entered;
pub(crate) use self::lanes::{EventLoop, LaneFactory, seed_runtime};
pub(crate) use self::observer::{Observer, Outsider, Spawn, SpawnKind, UserSpans, WakerUse};
pub(crate) use self::select::{Draws, skip_draws};
pub(crate) use self::subscriber::for_search;
