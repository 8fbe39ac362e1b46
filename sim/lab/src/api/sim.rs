//! What a scenario is written with.

use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io};

use lastorders_engine::{Role, Run, Site};
use proptest::strategy::Strategy;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    Finish, Moment, Node, PeerFault, Pipe, Promise, Stop, TcpListener, TcpStream, Unreliable, draw,
};
use crate::lanes::{ScenarioFuture, start_node};

/// A scenario's handle on one run. It works from any task or thread of that run.
#[derive(Clone)]
pub struct Sim {
    run: Arc<Run>,
}

pub(crate) fn erase<F>(future: F) -> ScenarioFuture
where
    F: Future<Output: Finish> + Send + 'static,
{
    let future = Box::pin(future);
    Box::pin(async move { future.await.into_result() })
}

impl Sim {
    pub(crate) fn new(run: Arc<Run>) -> Self {
        Self { run }
    }

    /// Adds a node under test. It owns every task spawned from it, at any depth, and none of them
    /// may be alive once its future returns. It may return before the stop, and is judged then.
    ///
    /// The stop also comes as a signal, if the server listens for SIGTERM or SIGINT.
    ///
    /// An `Err` counts as a panic. A new node under an earlier one's name takes over its address,
    /// which is how a crashed node restarts.
    #[track_caller]
    pub fn server<F>(&self, name: impl AsRef<str>, server: impl FnOnce(Stop) -> F) -> Node
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        let start = || erase(server(self.stop()));
        let id = start_node(
            &self.run,
            name.as_ref(),
            Role::Server,
            Site::caller(),
            start,
        );
        Node::new(&self.run, id)
    }

    /// Adds a real executable as a server. It shares the run's clock, sockets and files, and its
    /// threads are ordered with everything else.
    ///
    /// Its stop is SIGTERM or SIGINT. It must then exit in time, with status 0 or by that signal,
    /// and leave no child. What it prints goes to the timeline, and its stdin is empty, unless
    /// `command` gives it pipes from [`std::io::pipe`].
    #[track_caller]
    pub fn program(&self, name: impl AsRef<str>, command: std::process::Command) -> Node {
        self.server(name, |stop| {
            super::program::supervise(self.run.clone(), command, stop)
        })
    }

    /// Adds a peer. Its tasks are not judged, except for panics, and it need not finish.
    /// An `Err` is no fault, since a stop may cut a client off, but a client that succeeds in no
    /// run gets a note. See also [`Node::must_finish`].
    #[track_caller]
    pub fn client<F>(&self, name: impl AsRef<str>, client: F) -> Node
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        let start = || erase(client);
        let id = start_node(
            &self.run,
            name.as_ref(),
            Role::Client,
            Site::caller(),
            start,
        );
        Node::new(&self.run, id)
    }

    /// The stop that the servers are given, for a peer that needs to know of it.
    pub fn stop(&self) -> Stop {
        Stop::new(&self.run)
    }

    /// A two-way byte stream that holds `capacity` bytes each way, with seeded latency and short
    /// reads and writes.
    ///
    /// # Panics
    ///
    /// If `capacity` is 0.
    #[track_caller]
    pub fn pipe(&self, capacity: usize) -> (Pipe, Pipe) {
        assert!(capacity > 0, "a pipe needs a capacity of at least 1 byte");
        Pipe::pair(&self.run, capacity)
    }

    /// Listens on the calling task's node. Port 0 picks a free port.
    pub async fn listen(&self, port: u16) -> io::Result<TcpListener> {
        TcpListener::bind(&self.run, port)
    }

    /// Connects from the calling task's node. As on a real network, it is refused if nothing is
    /// listening yet, and the lab may well run a client before its server.
    pub async fn connect(&self, node: impl AsRef<str>, port: u16) -> io::Result<TcpStream> {
        TcpStream::connect(&self.run, node.as_ref(), port).await
    }

    /// Something that must happen before the run ends, such as the reply to an accepted request.
    #[track_caller]
    pub fn promise(&self, label: impl AsRef<str>) -> Promise {
        Promise::new(&self.run, label.as_ref(), Site::caller())
    }

    /// Runs `check` when all is quiet, before anything is torn down. It is skipped in a run that
    /// hangs or has panicked.
    #[track_caller]
    pub fn at_end(&self, check: impl FnOnce() + Send + 'static) {
        self.run.at_end(Site::caller(), Box::new(check));
    }

    /// Notes that the run got to a state that matters. See [`Lab::must_reach`](crate::Lab::must_reach)
    /// and [`Lab::stop_after`](crate::Lab::stop_after).
    pub fn reached(&self, label: impl AsRef<str>) {
        self.run.reach(label.as_ref());
    }

    /// The same as [`Lab::must_reach`](crate::Lab::must_reach), from inside the scenario.
    pub fn must_reach(&self, label: impl AsRef<str>) {
        self.run.must_reach(label.as_ref());
    }

    /// Adds a line to the timeline. `text` is formatted only for a report.
    pub fn note(&self, text: impl fmt::Display) {
        if self.run.is_detailed() {
            self.run.note(text.to_string());
        }
    }

    /// Virtual time since the run began.
    pub fn elapsed(&self) -> Duration {
        Duration::from_millis(self.run.now())
    }

    /// A moment that the lab chooses, as it does the stop: at any step, in an idle gap, or at the
    /// latest when all is quiet. `label` is its line in the timeline.
    pub fn moment(&self, label: impl AsRef<str>) -> Moment {
        Moment::new(&self.run, label.as_ref())
    }

    /// Runs `future`, but lets the lab drop it at any of its awaits. Returns `None` if it did.
    pub async fn interrupt<F: Future>(
        &self,
        label: impl AsRef<str>,
        future: F,
    ) -> Option<F::Output> {
        let mut moment = self.moment(format!("drops {}", label.as_ref()));
        let mut future = pin!(future);
        poll_fn(|cx| match Pin::new(&mut moment).poll(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => future.as_mut().poll(cx).map(Some),
        })
        .await
    }

    /// Wraps a peer's end of a stream so that it commits `fault` at a moment that the lab chooses.
    pub fn unreliable<S>(&self, stream: S, fault: PeerFault) -> Unreliable<S>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        Unreliable::new(&self.run, stream, fault)
    }

    /// Draws an input, which differs from run to run and shrinks along with the schedule.
    ///
    /// # Panics
    ///
    /// If the strategy's filters reject too many values.
    #[track_caller]
    pub fn draw<S: Strategy>(&self, strategy: S) -> S::Value {
        draw::draw(&self.run, &strategy, Site::caller())
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").finish_non_exhaustive()
    }
}
