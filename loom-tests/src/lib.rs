//! A harness for loom models, and `lastorders-lifetime` built on loom's threads and locks.
//!
//! Write a model as a plain function. Give it to [`Model::check`] with the real code, and to
//! [`Model::catches`] with a faulty twin, each in a `#[test]` of its own.

mod harness;
pub mod runtime;
pub mod sync;

pub use harness::{Model, reached};
pub use runtime::block_on;

// The production source. It finds `crate::sync` and `crate::runtime` above instead of its own.
#[path = "../../core/lifetime/src/driver.rs"]
mod driver;
#[path = "../../core/lifetime/src/hook.rs"]
mod hook;
#[path = "../../core/lifetime/src/inside.rs"]
mod inside;
#[path = "../../core/lifetime/src/node.rs"]
mod node;
#[path = "../../core/lifetime/src/periods.rs"]
mod periods;
#[path = "../../core/lifetime/src/reason.rs"]
mod reason;
#[path = "../../core/lifetime/src/report.rs"]
mod report;
#[path = "../../core/lifetime/src/runner.rs"]
mod runner;
#[path = "../../core/lifetime/src/scope.rs"]
mod scope;
#[path = "../../core/lifetime/src/signal.rs"]
mod signal;
#[path = "../../core/lifetime/src/state.rs"]
mod state;

pub use periods::Periods;
pub use reason::{Cause, MAX_DEPTH, Reason, Refused};
pub use report::{Disposal, Entry, Outcome, Report, Work};
pub use runner::Guard;
pub use scope::{Lifetime, Scope};
pub use signal::Signal;
