//! Admitted work: tasks, blocking closures and guards.

use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, thread};

use pin_project_lite::pin_project;

use super::node::Node;
use super::runtime::JoinHandle;
use super::signal::Signal;
use super::state::{Event, Phase, RunnerId};
use super::{driver, inside};
use crate::reason::{Cause, Reason, Refused};
use crate::report::{Outcome, Site, Work};

/// What a runner is to its lifetime.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) work: Work,
    pub(crate) vital: bool,
    /// The runner that it helps.
    pub(crate) sponsor: Option<RunnerId>,
}

impl Role {
    pub(crate) fn of(work: Work) -> Self {
        Self {
            work,
            vital: false,
            sponsor: None,
        }
    }
}

/// A runner's place in its lifetime, given up on drop.
struct Ticket {
    /// Empty only while lent to [`inside::enter`].
    node: Option<Arc<Node>>,
    id: RunnerId,
    /// What to report if the ticket is dropped now.
    outcome: Outcome,
    /// The runner's site, if its end closes the lifetime.
    vital: Option<Site>,
}

impl Ticket {
    fn admit(node: &Arc<Node>, role: Role, site: Site, outcome: Outcome) -> Result<Self, Refused> {
        Ok(Self {
            id: node.admit(role.work, site, role.sponsor)?,
            node: Some(node.clone()),
            outcome,
            vital: role.vital.then_some(site),
        })
    }

    fn node(&self) -> &Arc<Node> {
        self.node
            .as_ref()
            .expect("the node is lent only during a poll")
    }

    fn signal(&self, work: Work) -> Signal {
        Signal::new(self.node().clone(), Event::cancelling(work)).given_to(Some(self.id))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut outcome = if thread::panicking() {
            Outcome::Panicked
        } else {
            self.outcome
        };
        // Closed before the release, so that disposal waits for this outcome and reports it (L12).
        if let Some(site) = self.vital
            && !self.node().is_closed()
        {
            if outcome == Outcome::Finished {
                outcome = Outcome::Quit;
            }
            let reason = Reason::own(Cause::Vital { outcome, site });
            driver::advance(self.node(), Phase::Stopping, reason, false);
        }
        self.node().release(self.id, outcome);
    }
}

pin_project! {
    /// Fields drop in order, so the future is gone before its ticket is given up (L3).
    struct Task<F, J> {
        #[pin]
        future: F,
        error_of: J,
        ticket: Ticket,
    }
}

impl<F: Future, J: Fn(&F::Output) -> Option<String>> Future for Task<F, J> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let ticket = this.ticket;
        ticket.outcome = Outcome::Panicked;
        let poll = inside::enter(&mut ticket.node, || this.future.poll(cx));
        ticket.outcome = match &poll {
            Poll::Pending => Outcome::Aborted,
            Poll::Ready(output) => match (this.error_of)(output) {
                None => Outcome::Finished,
                Some(error) => {
                    ticket.node().lock().state.explain(ticket.id, error);
                    Outcome::Failed
                }
            },
        };
        poll
    }
}

/// `error_of` gives the text of an output that counts as a failure.
#[track_caller]
pub(crate) fn spawn<F>(
    node: &Arc<Node>,
    role: Role,
    runner: impl FnOnce(Signal) -> F,
    error_of: impl Fn(&F::Output) -> Option<String> + Send + 'static,
) -> Result<JoinHandle<F::Output>, Refused>
where
    F: Future<Output: Send> + Send + 'static,
{
    let ticket = Ticket::admit(node, role, Location::caller(), Outcome::Aborted)?;
    let id = ticket.id;
    let future = runner(ticket.signal(role.work));
    let task = node.spawner.spawn(Task {
        future,
        error_of,
        ticket,
    });
    Ok(make_abortable(node, id, role.work, task))
}

#[track_caller]
pub(crate) fn spawn_blocking<T: Send + 'static>(
    node: &Arc<Node>,
    role: Role,
    runner: impl FnOnce(Signal) -> T + Send + 'static,
    error_of: impl Fn(&T) -> Option<String> + Send + 'static,
) -> Result<JoinHandle<T>, Refused> {
    let ticket = Ticket::admit(node, role, Location::caller(), Outcome::Aborted)?;
    let (id, signal) = (ticket.id, ticket.signal(role.work));
    // As a task of one poll, the closure gets the same order of drops and the same outcomes.
    let future = async move { runner(signal) };
    let task = Task {
        future,
        error_of,
        ticket,
    };
    let task = node.spawner.spawn_blocking(|| {
        match pin!(task).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => unreachable!("the future has no await"),
        }
    });
    Ok(make_abortable(node, id, role.work, task))
}

/// Spawning can run the future's `Drop`, so it is done unlocked, and may miss the abort step.
fn make_abortable<T>(node: &Node, id: RunnerId, work: Work, task: JoinHandle<T>) -> JoinHandle<T> {
    let abort = task.abort_handle();
    let mut locked = node.lock();
    let missed_abort = locked.state.phase >= Phase::aborting(work);
    let _unused = locked.state.attach(id, abort);
    drop(locked);
    if missed_abort {
        task.abort();
    }
    task
}

/// Covers work in flight that is not a task of the lifetime, such as a thread or a response body.
///
/// Disposal waits until the guard is dropped. It cannot abort the work, so it gives up after the
/// grace period and reports the guard as [`Outcome::Abandoned`].
#[must_use = "the work is covered only while the guard is held"]
pub struct Guard {
    ticket: Ticket,
}

impl Guard {
    pub(crate) fn admit(node: &Arc<Node>, site: Site) -> Result<Self, Refused> {
        Ticket::admit(node, Role::of(Work::Guard), site, Outcome::Finished)
            .map(|ticket| Self { ticket })
    }

    /// Fires when the drain ends. While the guard is held, it can start a [helper](Signal::helper).
    pub fn signal(&self) -> Signal {
        self.ticket.signal(Work::Guard)
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("signal", &self.signal())
            .finish()
    }
}
