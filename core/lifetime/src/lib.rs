//! A lifetime for tokio tasks: no runner outlives disposal.
//!
//! A `CancellationToken` with a `TaskTracker` has a hole: a closed tracker still admits tasks, so
//! one can start after the wait has returned. A [`Lifetime`] decides admission and closing under
//! one lock, so each runner is either refused, or cancelled and awaited.
//!
//! ```
//! use std::time::Duration;
//! use lastorders_lifetime::{Lifetime, Outcome, Periods};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Lifetime::with_periods(Periods::new().drain(Duration::from_secs(10)));
//! server.on_dispose(async { println!("flushed") })?;
//!
//! // Background work is told to stop as soon as disposal begins.
//! server.spawn(|stop| async move { println!("heartbeat ends: {}", stop.await) })?;
//!
//! // Work in flight has the drain period to finish.
//! let session = server.child()?;
//! let reply = session.spawn_in_flight(|cancelled| async move {
//!     tokio::select! {
//!         () = tokio::time::sleep(Duration::from_secs(2)) => Ok("done"),
//!         reason = cancelled => Err(reason),
//!     }
//! })?;
//!
//! let disposal = server.dispose().await;
//! assert_eq!(disposal.report().unwrap().count(Outcome::Cancelled), 1);
//! assert_eq!(reply.await?, Ok("done"));
//! assert!(session.spawn(|_| async {}).is_err());
//! # Ok(()) }
//! ```
//!
//! [`Scope::supervise`] starts runners whose errors are reported, and which may be vital, blocking
//! or the consumers of a queue. [`Signal::helper`] lets work in flight start more during the drain.
//!
//! # The steps of disposal
//!
//! | Step | What happens | It lasts until |
//! |---|---|---|
//! | Stop | Admission closes. [`Scope::stopping`] fires, which cancels background runners. | |
//! | Drain | Runners in flight, guards and children carry on, and may start helpers. | none is left, [`Periods::drain`] has passed, or [`Scope::cancel`] is called |
//! | Grace | [`Scope::cancelled`] fires, which cancels the work in flight. | only consumers are left, or [`Periods::grace`] has passed |
//! | Abort | Tasks but consumers are aborted, and guards are abandoned. | their futures are dropped and every child is disposed |
//! | Wind-down | Consumers are cancelled, and aborted after [`Periods::cleanup`]. | their futures are dropped |
//! | Cleanup | Hooks run, last first. | each has ended or used up [`Periods::cleanup`] |
//!
//! To *cancel* a runner is to fire its [`Signal`]; to *abort* it is to drop its future.
//!
//! # Invariants
//!
//! The tests and models cite these by number.
//!
//! - **L1. Admission is atomic with closing.** Work is either refused, and then never called or
//!   polled, or is cancelled and awaited. Once a lifetime is closed, it and its descendants refuse
//!   everything but helpers (L15).
//! - **L2. The steps come in order.** The stop is signalled first. Work in flight is not cancelled
//!   before the drain ends, and nothing is aborted before the grace period ends.
//! - **L3. No runner outlives disposal.** Disposal completes only when every runner's future has
//!   been dropped, and everything that the runners wrote is then visible to the disposer.
//! - **L4. No wake-up is lost.** A signal that fires wakes all who wait on it, and disposal moves
//!   on as soon as the last runner leaves.
//! - **L5. Disposal does not depend on its callers.** It may be repeated, awaited by many, or
//!   dropped part-way. It happens once, and all who wait get the same report.
//! - **L6. Disposal never waits for its caller.** From a runner or hook of the lifetime or of a
//!   descendant, it returns [`Disposal::Started`].
//! - **L7. Dropping an open lifetime cancels everything in it and runs no hook.**
//! - **L8. Lifetimes nest.** Each step of a parent's disposal, up to the abort, reaches its
//!   descendants, with the reason. A parent completes after its children, and a finished child
//!   leaves nothing in it but unread failures (L17).
//! - **L9. Hooks run exactly once**, last first, after the runners and children, even if one of
//!   them panics or overruns.
//! - **L10. The report is complete.** It counts, by site, all the work that was alive when
//!   disposal began. A guard still held after the grace period is abandoned.
//! - **L11. Tokens agree with signals.** A token is cancelled when its signal fires, and a
//!   followed token closes the lifetime.
//! - **L12. An open lifetime has all its vital runners.** One that ends closes it before leaving,
//!   and is both the cause and in the report, unless something else closed it first.
//! - **L13. No error is lost.** Each `Err` from a supervised runner is in its lifetime's report,
//!   whether it came before disposal or during it.
//! - **L14. Blocking work is covered.** Disposal completes only when each blocking runner has
//!   returned, or has been dropped without being called.
//! - **L15. Helpers join the drain, and cannot make it endless.** Work in flight may start one until
//!   the drain ends, and it is then drained, cancelled and awaited like its sponsor. It moves no
//!   deadline, and a sponsor and its helpers start at most [`MAX_HELPERS`] during the drain.
//! - **L16. Consumers stop last.** A consumer is not cancelled while any other kind of runner, or a
//!   child, is left. It is gone before the first hook runs.
//! - **L17. A failure that nobody was given reaches the parent.** When a child completes under an
//!   open parent, its errors, panics and vital runners that quit go in the parent's report, once.
//!   They stay out only if a caller is given the child's report while the parent is still open.
//!
//! # Limits
//!
//! - Abort takes effect at an `.await`. A blocking runner that ignores its signal holds disposal
//!   up, as does a task or hook that blocks its thread.
//! - The runtime needs its timer enabled. A disposal that has to wait runs as one task, which ends
//!   as it completes. If that task cannot run, because its runtime has shut down, the runners are
//!   aborted at once and the hooks are reported as [`Outcome::Skipped`].
//! - A runner's output belongs to its `JoinHandle`, and may be dropped after disposal completes.
//! - Tasks started with plain `tokio::spawn` are not covered, even from inside a runner.
//! - Lifetimes nest up to [`MAX_DEPTH`] deep.

// `loom` compiles these again with its own `sync` and `runtime`, so they name each other by `super`.
mod driver;
mod hook;
mod inside;
#[cfg(feature = "loom")]
pub mod loom;
mod node;
mod periods;
mod reason;
mod report;
mod runner;
mod runtime;
mod scope;
mod signal;
mod state;
mod supervised;
mod sync;
#[cfg(test)]
mod tests;

pub use periods::Periods;
pub use reason::{Cause, MAX_DEPTH, MAX_HELPERS, Reason, Refused};
pub use report::{Disposal, Entry, Outcome, Report, Work};
pub use runner::Guard;
pub use scope::{Lifetime, Scope};
pub use signal::Signal;
pub use supervised::Supervised;
