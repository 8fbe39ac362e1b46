//! Runners whose results the lifetime looks at.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::node::Node;
use super::runner::{self, Role};
use super::runtime::JoinHandle;
use super::signal::Signal;
use super::state::RunnerId;
use crate::reason::Refused;
use crate::report::Work;

/// Describes a runner that returns a `Result`, from [`supervise`](crate::Scope::supervise) or
/// [`helper`](crate::Signal::helper). Its `Err` is reported as [`Failed`](crate::Outcome::Failed),
/// whenever it comes, and also goes to its `JoinHandle`.
///
/// From `supervise` it is a background runner, unless it is made something else here.
///
/// ```
/// use lastorders_lifetime::{Cause, Lifetime, Outcome};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let service = Lifetime::new();
/// service.supervise().vital().spawn(|_stop| async { Err::<(), _>("the lease was lost") })?;
///
/// let cause = service.stopping().await.cause();
/// assert!(matches!(cause, Cause::Vital { outcome: Outcome::Failed, .. }));
/// let disposal = service.disposed().await;
/// assert!(disposal.report().unwrap().to_string().ends_with("the lease was lost"));
/// # Ok(()) }
/// ```
#[must_use = "nothing starts until `spawn` or `spawn_blocking` is called"]
pub struct Supervised {
    node: Arc<Node>,
    role: Role,
}

impl Supervised {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            role: Role::of(Work::Background),
        }
    }

    pub(crate) fn helper(node: Arc<Node>, sponsor: Option<RunnerId>) -> Self {
        Self {
            node,
            role: Role {
                sponsor,
                ..Role::of(Work::InFlight)
            },
        }
    }

    /// If it ends while the lifetime is open, in any way at all, that closes the lifetime with
    /// [`Cause::Vital`](crate::Cause::Vital), and the report is not clean. A parent stays open,
    /// and reports the error, panic or early return itself unless somebody takes the child's report.
    pub fn vital(mut self) -> Self {
        self.role.vital = true;
        self
    }

    /// The drain waits for it, as for [`spawn_in_flight`](crate::Scope::spawn_in_flight).
    pub fn in_flight(mut self) -> Self {
        self.role.work = Work::InFlight;
        self
    }

    /// It stops after whatever may feed it: its signal fires once every other kind of runner, every
    /// guard and every child is gone. It then has [`Periods::cleanup`](crate::Periods::cleanup).
    ///
    /// The consumers of one lifetime are told together. To stop one before another, put it in a child.
    pub fn consumer(mut self) -> Self {
        self.role.work = Work::Consumer;
        self.role.sponsor = None;
        self
    }

    /// Starts it as a task, as [`Scope::spawn`](crate::Scope::spawn) does.
    #[track_caller]
    pub fn spawn<F, T, E>(
        self,
        runner: impl FnOnce(Signal) -> F,
    ) -> Result<JoinHandle<Result<T, E>>, Refused>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: Display + Send + 'static,
    {
        runner::spawn(&self.node, self.role, runner, error_of)
    }

    /// Starts it on tokio's blocking pool, where it should poll [`Signal::is_set`].
    ///
    /// Once it has begun it cannot be aborted, so disposal waits until it returns, past any period.
    #[track_caller]
    pub fn spawn_blocking<T, E>(
        self,
        runner: impl FnOnce(Signal) -> Result<T, E> + Send + 'static,
    ) -> Result<JoinHandle<Result<T, E>>, Refused>
    where
        T: Send + 'static,
        E: Display + Send + 'static,
    {
        runner::spawn_blocking(&self.node, self.role, runner, error_of)
    }
}

/// The alternate form, in which anyhow and eyre give an error's causes too.
fn error_of<T, E: Display>(result: &Result<T, E>) -> Option<String> {
    result.as_ref().err().map(|error| format!("{error:#}"))
}

impl fmt::Debug for Supervised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervised")
            .field("work", &self.role.work)
            .field("vital", &self.role.vital)
            .finish_non_exhaustive()
    }
}
