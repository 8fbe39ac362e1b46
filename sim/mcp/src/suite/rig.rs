//! What one run of a scenario works with: the server's node, and the means to judge it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use lastorders::{Profile, Sim, TcpStream};
use lastorders_mcp::{Client, ClientBuilder, ClientError, Era};
use proptest::sample::select;
use tokio::io::join;
use tokio::sync::watch;
use tokio::time::timeout;

use super::subject::{Failure, Listener, Serving, Stdio, Subject, Transport};
use crate::peer::Peer;
use crate::rules::{Ruling, Verdict};

/// Every search must reach this, so that a server which never answers cannot pass.
pub(super) const TESTED: &str = "the server answers far enough to be tested";
/// The stop waits for this, in the scenarios that hold it.
pub(super) const STOP_MAY_COME: &str = "the stop may come";

const PORT: u16 = 80;
/// As on Linux.
const PIPE_BYTES: usize = 64 << 10;
/// The longest wait for a moment of the lab's choosing.
const LATEST_MOMENT: Duration = Duration::from_secs(3);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the runs of one search have learnt about whether the scenario applies. No run reads it.
#[derive(Default)]
pub(super) struct Fit {
    applies: AtomicBool,
    obstacles: Mutex<BTreeSet<&'static str>>,
}

impl Fit {
    /// Why the scenario cannot apply, unless some run found that it does.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        lock(&self.obstacles)
            .first()
            .copied()
            .filter(|_| !self.applies.load(Relaxed))
    }
}

#[derive(Clone)]
pub(super) struct Rig {
    pub(super) sim: Sim,
    pub(super) subject: Arc<Subject>,
    pub(super) transport: Transport,
    pub(super) profile: Profile,
    pub(super) fit: Arc<Fit>,
    /// The search with no delay met an obstacle, so only an injected delay could open a window.
    pub(super) is_obstructed: bool,
}

impl Rig {
    /// How long "at once" may take: all the delay that the profile can inject in a run, and a little for the server.
    pub(super) fn slack(&self) -> Duration {
        Duration::from_millis(match self.profile {
            Profile::Calm => 100,
            Profile::Jitter => 1_500,
            _ => 31_000,
        })
    }

    /// How long the server may take to end its work.
    pub(super) fn patience(&self) -> Duration {
        self.subject.deadline(self.transport) + self.slack()
    }

    /// The scenario applies, so some run must reach `window`. This one has if `is_inside`.
    pub(super) fn window(&self, window: &str, is_inside: bool) {
        self.fit.applies.store(true, Relaxed);
        self.sim.reached(TESTED);
        if !self.is_obstructed {
            self.sim.must_reach(window);
        }
        if is_inside {
            self.sim.reached(window);
        }
    }

    /// The server lacks what the scenario is about, at least in this run's era and with this run's tools.
    pub(super) fn cannot_apply(&self, reason: &'static str) {
        self.sim.reached(TESTED);
        lock(&self.fit.obstacles).insert(reason);
    }

    /// Reports a broken promise unless `holds`.
    #[track_caller]
    pub(super) fn expect(&self, holds: bool, promise: &str, evidence: impl fmt::Display) {
        if !holds {
            // In the label, since a timeline clips its notes and may leave them out.
            drop(self.sim.promise(format!("{promise} (instead, {evidence})")));
        }
    }

    /// The promises go beyond the specification, so a warning breaks one too.
    #[track_caller]
    pub(super) fn enforce(&self, promise: &str, ruling: &Ruling) {
        self.expect(ruling.verdict <= Verdict::Pass, promise, &ruling.evidence);
    }

    /// Waits for a moment that the lab chooses.
    pub(super) async fn sometime(&self, label: &str) {
        let _ = timeout(LATEST_MOMENT, self.sim.moment(label)).await;
    }

    #[track_caller]
    pub(super) fn draw_era(&self) -> Era {
        let either = || self.sim.draw(select(&[Era::Legacy, Era::Modern]));
        self.subject.only.unwrap_or_else(either)
    }

    /// Starts a server on a node of its own, and returns once it can be reached.
    pub(super) async fn start(&self, name: &'static str) -> Running {
        let (stage, stages) = watch::channel(Stage::Starting);
        let (sim, subject) = (self.sim.clone(), self.subject.clone());
        let (near, far) = (self.transport == Transport::Stdio)
            .then(|| {
                let (stdin, stdout) = (sim.pipe(PIPE_BYTES), sim.pipe(PIPE_BYTES));
                (join(stdin.0, stdout.0), join(stdout.1, stdin.1))
            })
            .unzip();
        self.sim.server(name, |stop| async move {
            let serving: Serving = match (near, &subject.stdio, &subject.http) {
                (Some(stdio), Some(serve), _) => serve(stdio, stop, sim),
                (None, _, Some(serve)) => {
                    let listener = sim
                        .listen(PORT)
                        .await
                        .map_err(|error| Failure(error.to_string()))?;
                    serve(Listener(listener), stop, sim)
                }
                _ => unreachable!("only the transports that the server has are searched"),
            };
            stage.send_replace(Stage::Serving);
            let served = serving.await;
            stage.send_replace(Stage::Returned);
            served
        });
        let running = Running {
            rig: self.clone(),
            name,
            stages,
            stdio: Arc::new(Mutex::new(far)),
            spare: Arc::default(),
        };
        running.reach(Stage::Serving).await;
        running
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Starting,
    Serving,
    Returned,
}

/// The way to one server.
#[derive(Clone)]
pub(super) struct Running {
    rig: Rig,
    name: &'static str,
    stages: watch::Receiver<Stage>,
    stdio: Arc<Mutex<Option<Stdio>>>,
    spare: Arc<Mutex<Option<TcpStream>>>,
}

impl Running {
    async fn reach(&self, wanted: Stage) {
        // A server that has panicked is reported for that.
        let _ = self.stages.clone().wait_for(|stage| *stage >= wanted).await;
    }

    pub(super) async fn returns_in_time(&self) -> bool {
        timeout(self.rig.patience(), self.reach(Stage::Returned))
            .await
            .is_ok()
    }

    /// The client's end, which only one peer can have. There is none on HTTP.
    pub(super) fn take_stdio(&self) -> Option<Stdio> {
        lock(&self.stdio).take()
    }

    pub(super) async fn connect(self) -> io::Result<TcpStream> {
        let spare = lock(&self.spare).take();
        match spare {
            Some(connection) => Ok(connection),
            None => self.rig.sim.connect(self.name, PORT).await,
        }
    }

    /// Has the next HTTP exchange use a connection that is open already.
    pub(super) fn reuse(&self, connection: Option<TcpStream>) {
        *lock(&self.spare) = connection;
    }

    /// A peer that stays connected to the end of the run.
    pub(super) fn peer(&self, era: Era) -> Peer {
        let server = self.clone();
        let peer = match self.take_stdio().map(Stdio::into_inner) {
            Some((output, input)) => Peer::stdio(output, input, era),
            None => Peer::http(
                move || server.clone().connect(),
                self.rig.subject.uri.clone(),
                era,
            ),
        };
        let kept = peer.clone();
        self.rig.sim.at_end(move || drop(kept));
        peer
    }

    /// The real client of `lastorders-mcp`.
    pub(super) async fn client(&self, builder: ClientBuilder) -> Result<Client, ClientError> {
        let (server, url) = (self.clone(), self.rig.subject.uri.to_string());
        match self.take_stdio() {
            Some(stdio) => builder.connect(stdio).await,
            None => {
                builder
                    .connect_http(&url, move || server.clone().connect())
                    .await
            }
        }
    }
}
