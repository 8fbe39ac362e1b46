//! The public handles.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::node::Node;
use super::runner::{self, Guard, Role};
use super::runtime::JoinHandle;
use super::signal::Signal;
use super::state::{Event, Phase};
use super::supervised::Supervised;
use super::{driver, inside};
use crate::hook::Hook;
use crate::periods::Periods;
use crate::reason::{Cause, Reason, Refused};
use crate::report::{Disposal, Work};

/// The owner of a set of runners. It has all the methods of [`Scope`].
///
/// # Dropping
///
/// Dropping an open lifetime cancels all its runners and its descendants' at once, aborts those
/// that remain after the grace period, and runs no hook. Consumers still stop last, and a parent
/// still waits for those runners.
/// A descendant whose own disposal had already begun is cancelled too, but keeps its hooks.
///
/// Once disposal has begun, here or in an ancestor, dropping the owner changes nothing: the drain
/// and the hooks take their course.
#[derive(Debug)]
#[must_use = "dropping a lifetime cancels everything in it"]
pub struct Lifetime {
    scope: Scope,
}

impl Lifetime {
    /// A root lifetime with the default [`Periods`].
    pub fn new() -> Self {
        Self::with_periods(Periods::new())
    }

    /// A root lifetime with the given periods.
    pub fn with_periods(periods: Periods) -> Self {
        Self {
            scope: Scope {
                node: Node::root(periods),
            },
        }
    }

    /// A handle to give to runners and other threads.
    pub fn scope(&self) -> Scope {
        self.scope.clone()
    }
}

impl Default for Lifetime {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Lifetime {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        &self.scope
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        // An ancestor's stop may still be on its way down.
        if !self.is_closed() {
            driver::advance(
                &self.node,
                Phase::Cancelled,
                Reason::own(Cause::Dropped),
                true,
            );
        }
    }
}

/// A shared handle to a [`Lifetime`]. Cloning is cheap, and dropping it does nothing.
///
/// Every method may be called from any thread, from a runner, or from a `Drop`.
#[derive(Clone)]
pub struct Scope {
    node: Arc<Node>,
}

impl Scope {
    /// Starts a background runner, whose signal fires as soon as disposal begins.
    ///
    /// `runner` is called at once if it is admitted, and never otherwise. Its task goes to the
    /// caller's runtime or, from a thread with none, to the one where the root lifetime was made.
    /// The `JoinHandle` may be dropped.
    ///
    /// # Panics
    ///
    /// As `tokio::spawn` does, if there is neither runtime.
    #[track_caller]
    pub fn spawn<F>(
        &self,
        runner: impl FnOnce(Signal) -> F,
    ) -> Result<JoinHandle<F::Output>, Refused>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        runner::spawn(&self.node, Role::of(Work::Background), runner, |_| None)
    }

    /// Like [`spawn`](Self::spawn), but the drain waits for this runner, and its signal fires only
    /// when the drain ends.
    #[track_caller]
    pub fn spawn_in_flight<F>(
        &self,
        runner: impl FnOnce(Signal) -> F,
    ) -> Result<JoinHandle<F::Output>, Refused>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        runner::spawn(&self.node, Role::of(Work::InFlight), runner, |_| None)
    }

    /// Describes a runner whose `Err` goes in the report. It can also be vital, blocking or a consumer.
    pub fn supervise(&self) -> Supervised {
        Supervised::new(self.node.clone())
    }

    /// Admits work in flight that is not a task.
    #[track_caller]
    pub fn guard(&self) -> Result<Guard, Refused> {
        Guard::admit(&self.node, Location::caller())
    }

    /// Adds a cleanup hook, to run once the runners and children have gone.
    ///
    /// Hooks run one at a time, last first, each for at most [`Periods::cleanup`].
    #[track_caller]
    pub fn on_dispose(
        &self,
        hook: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Refused> {
        let hook = Hook::new(hook, Location::caller());
        self.node.lock_open()?.state.hooks.push(hook);
        Ok(())
    }

    /// A nested lifetime with the same periods. It counts as work in flight until it is disposed.
    pub fn child(&self) -> Result<Lifetime, Refused> {
        self.child_with(self.periods())
    }

    /// A nested lifetime with periods of its own.
    pub fn child_with(&self, periods: Periods) -> Result<Lifetime, Refused> {
        self.node.child(periods).map(|node| Lifetime {
            scope: Self { node },
        })
    }

    /// Begins disposal, with [`Cause::Token`], when `token` is cancelled.
    ///
    /// A background runner does the watching, so admission closes shortly after `cancel` rather
    /// than during it. A token that is already cancelled closes the lifetime before this returns.
    #[track_caller]
    pub fn follow(&self, token: CancellationToken) -> Result<(), Refused> {
        if token.is_cancelled() {
            drop(self.node.lock_open()?);
            self.close(Cause::Token);
            return Ok(());
        }
        let scope = self.clone();
        self.spawn(|stop| async move {
            token.run_until_cancelled(stop).await;
            scope.close(Cause::Token);
        })?;
        Ok(())
    }

    /// Begins disposal without waiting for it. Does nothing if it has already begun.
    pub fn close(&self, cause: impl Into<Cause>) {
        driver::advance(
            &self.node,
            Phase::Stopping,
            Reason::own(cause.into()),
            false,
        );
    }

    /// Begins disposal with no drain, or cuts short a drain that is under way, here and in every
    /// descendant. Work in flight sees `cause`. The grace period and the hooks follow as usual.
    pub fn cancel(&self, cause: impl Into<Cause>) {
        driver::advance(
            &self.node,
            Phase::Cancelled,
            Reason::own(cause.into()),
            false,
        );
    }

    /// Begins disposal and waits for it to complete.
    ///
    /// From a runner or hook that disposal waits for, it returns [`Disposal::Started`] at once. It
    /// cannot tell that its caller holds a [`Guard`], which it will then wait for and abandon.
    ///
    /// The caller of a child's `dispose` answers for the failures in the report: a parent that is
    /// still open leaves them out of its own. To leave them to the parent, use [`ended`](Self::ended).
    ///
    /// # Cancel safety
    ///
    /// Disposal begins at the first poll, and goes on if this future is dropped.
    pub async fn dispose(&self) -> Disposal {
        self.close(Cause::Disposed);
        self.completion().await
    }

    /// Like [`dispose`](Self::dispose), but waits for something else to begin disposal.
    pub async fn disposed(&self) -> Disposal {
        self.stopping().await;
        self.completion().await
    }

    /// Like [`disposed`](Self::disposed), but takes no report, so that any failures reach the parent's.
    pub async fn ended(&self) {
        self.stopping().await;
        if !inside::is_inside(&self.node) {
            Signal::new(self.node.clone(), Event::Disposed).await;
        }
    }

    async fn completion(&self) -> Disposal {
        if inside::is_inside(&self.node) {
            return Disposal::Started;
        }
        Signal::new(self.node.clone(), Event::Disposed).await;
        Disposal::Complete(self.node.take_report())
    }

    /// The lifetime-wide stop, which fires as disposal begins. Background runners get this one.
    pub fn stopping(&self) -> Signal {
        Signal::new(self.node.clone(), Event::Stopping)
    }

    /// The signal that fires when the drain ends. Work in flight gets this one.
    pub fn cancelled(&self) -> Signal {
        Signal::new(self.node.clone(), Event::Cancelled)
    }

    /// A token that is cancelled as disposal begins: short for `stopping().token()`.
    pub fn token(&self) -> CancellationToken {
        self.stopping().token()
    }

    /// Whether disposal has begun, here or in an ancestor. To start work, skip this check and
    /// handle the refusal: the answer can change at any moment.
    pub fn is_closed(&self) -> bool {
        self.node.is_closed()
    }

    /// Whether disposal is complete.
    pub fn is_disposed(&self) -> bool {
        self.node.lock().state.phase == Phase::Disposed
    }

    /// How many tasks and guards are alive here, leaving out those of children.
    pub fn runners(&self) -> usize {
        self.node.lock().state.runners()
    }

    /// How many children are not yet disposed.
    pub fn children(&self) -> usize {
        self.node.lock().children.len()
    }

    /// The periods that this lifetime was given.
    pub fn periods(&self) -> Periods {
        self.node.periods
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let locked = self.node.lock();
        let (phase, runners) = (locked.state.phase, locked.state.runners());
        let children = locked.children.len();
        drop(locked);
        f.debug_struct("Scope")
            .field("phase", &phase)
            .field("runners", &runners)
            .field("children", &children)
            .finish()
    }
}
