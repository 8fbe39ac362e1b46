//! The same source, built on [loom](https://docs.rs/loom)'s locks and threads, for use inside `loom::model`.
//!
//! loom cannot see into the types at the crate's root, so a model that uses them gets a wrong
//! verdict. The `loom` feature adds this module and changes nothing else.
//!
//! - Each runner is a loom thread, and so is a disposal that has to wait. loom allows four beside
//!   the model's own.
//! - There is no clock. A period of zero runs out at once, and any other never does.
//! - A [`JoinHandle`] is joined, not awaited.
//! - loom still cannot see into a `CancellationToken`, so wait on a [`Signal`].

#![allow(clippy::duplicate_mod, reason = "the second build is the point")]

#[path = "../driver.rs"]
mod driver;
#[path = "../inside.rs"]
mod inside;
#[path = "../node.rs"]
mod node;
#[path = "../runner.rs"]
mod runner;
mod runtime;
#[path = "../scope.rs"]
mod scope;
#[path = "../signal.rs"]
mod signal;
#[path = "../state.rs"]
mod state;
#[path = "../supervised.rs"]
mod supervised;

mod sync {
    pub(crate) use loom::sync::atomic::AtomicU8;
    pub(crate) use loom::sync::{Mutex, MutexGuard};
    pub(crate) use loom::thread_local;
}

pub use runner::Guard;
pub use runtime::{AbortHandle, JoinHandle, block_on, spawn};
pub use scope::{Lifetime, Scope};
pub use signal::Signal;
pub use supervised::Supervised;
