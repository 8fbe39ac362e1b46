//! Admitted work: tasks and guards.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, thread};

use pin_project_lite::pin_project;

use crate::inside;
use crate::node::Node;
use crate::reason::Refused;
use crate::report::{Outcome, Site, Work};
use crate::runtime::JoinHandle;
use crate::signal::Signal;
use crate::state::{Event, Phase, RunnerId};

/// A runner's place in its lifetime, given up on drop.
struct Ticket {
    /// Empty only while lent to [`inside::enter`].
    node: Option<Arc<Node>>,
    id: RunnerId,
    /// What to report if the ticket is dropped now.
    outcome: Outcome,
}

impl Ticket {
    fn admit(node: &Arc<Node>, work: Work, site: Site, outcome: Outcome) -> Result<Self, Refused> {
        let id = node.lock_open()?.state.admit(work, site);
        Ok(Self {
            node: Some(node.clone()),
            id,
            outcome,
        })
    }

    fn node(&self) -> &Arc<Node> {
        self.node
            .as_ref()
            .expect("the node is lent only during a poll")
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let outcome = if thread::panicking() {
            Outcome::Panicked
        } else {
            self.outcome
        };
        self.node().release(self.id, outcome);
    }
}

pin_project! {
    /// Fields drop in order, so the future is gone before its ticket is given up (L3).
    struct Task<F> {
        #[pin]
        future: F,
        ticket: Ticket,
    }
}

impl<F: Future> Future for Task<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.ticket.outcome = Outcome::Panicked;
        let poll = inside::enter(&mut this.ticket.node, || this.future.poll(cx));
        this.ticket.outcome = if poll.is_ready() {
            Outcome::Finished
        } else {
            Outcome::Aborted
        };
        poll
    }
}

#[track_caller]
pub(crate) fn spawn<F>(
    node: &Arc<Node>,
    work: Work,
    runner: impl FnOnce(Signal) -> F,
) -> Result<JoinHandle<F::Output>, Refused>
where
    F: Future<Output: Send> + Send + 'static,
{
    let ticket = Ticket::admit(node, work, std::panic::Location::caller(), Outcome::Aborted)?;
    let id = ticket.id;
    let future = runner(Signal::new(node.clone(), Event::cancelling(work)));
    let task = node.spawner.spawn(Task { future, ticket });

    // Spawning can run the future's `Drop`, so it is done unlocked, and may miss the abort step.
    let abort = task.abort_handle();
    let mut locked = node.lock();
    let missed_abort = locked.state.phase >= Phase::Aborted;
    let _unused = locked.state.attach(id, abort);
    drop(locked);
    if missed_abort {
        task.abort();
    }
    Ok(task)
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
        Ticket::admit(node, Work::Guard, site, Outcome::Finished).map(|ticket| Self { ticket })
    }

    /// Fires when the drain ends.
    pub fn signal(&self) -> Signal {
        Signal::new(self.ticket.node().clone(), Event::cancelling(Work::Guard))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("signal", &self.signal())
            .finish()
    }
}
