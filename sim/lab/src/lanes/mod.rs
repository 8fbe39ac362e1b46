//! All that leans on tokio's internals: lanes, spans, the coop budget and its thread-local context.
//!
//! tokio promises little of this, so `self_test` proves each by its effect, once in each process.

mod budget;
mod entered;
#[cfg_attr(not(tokio_unstable), path = "no_event_loops.rs")]
mod event_loops;
mod meaning;
mod nodes;
mod observer;
mod paused;
mod program;
mod select;
mod select_watch;
mod self_test;
mod spans;
mod subscriber;
mod test;

pub(crate) use self::nodes::start_node;
pub(crate) use self::program::{ScenarioFuture, Subject, Tokio};
pub(crate) use self::self_test::ensure_control;
pub(crate) use self::test::{Test, TestFuture, outcome_of};
