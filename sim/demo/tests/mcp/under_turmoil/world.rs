//! A server and some client hosts in stock turmoil, with the network's faults drawn by proptest.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders_mcp::{
    Client, ClientBuilder, ClientError, Context, Era, HttpOptions, Limits, Listener, Server,
    Timing, Tool, ToolResult,
};
use lastorders_sim_mcp::peer::{Peer, Uri};
use proptest::prelude::*;
use proptest::test_runner::{Config, FileFailurePersistence, RngSeed, TestRunner};
use serde_json::json;
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

pub(super) const HOSTS: [&str; 3] = ["a", "b", "c"];
pub(super) const URL: &str = "http://localhost/mcp";
pub(super) const TICK: Duration = ms(20);
pub(super) const SESSION_IDLE: Duration = ms(2000);
/// The sum of the server's `Timing`.
pub(super) const STOP_WITHIN: Duration = ms(2280);

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn now() -> Duration {
    turmoil::sim_elapsed().expect("inside a host")
}

pub(super) async fn sleep_until(time: Duration) {
    sleep(time.saturating_sub(now())).await;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// Packets wait.
    Hold(&'static str),
    /// Packets are lost.
    Partition(&'static str),
    /// The server crashes, and restarts when the fault ends.
    Crash,
}

#[derive(Clone, Debug)]
pub(super) struct Network {
    seed: u64,
    latency: u64,
    /// Each with its start and its length, in ticks.
    faults: Vec<(Fault, u64, u64)>,
}

pub(super) fn network(latest: Duration, longest: Duration) -> impl Strategy<Value = Network> {
    let ticks = |time: Duration| (time.as_millis() / TICK.as_millis()) as u64;
    let host = || prop::sample::select(&HOSTS);
    let fault = prop_oneof![3 => host().prop_map(Fault::Hold), 1 => host().prop_map(Fault::Partition), 1 => Just(Fault::Crash)];
    let faults = prop::collection::vec((fault, 0..ticks(latest), 1..ticks(longest)), 0..3);
    (any::<u64>(), 1..60_u64, faults).prop_map(|(seed, latency, faults)| Network {
        seed,
        latency,
        faults,
    })
}

impl Network {
    /// Whether nothing that `host` sends can be lost, however late it may be.
    pub(super) fn is_lossless(&self, host: &'static str) -> bool {
        !self.has(Fault::Crash) && !self.has(Fault::Partition(host))
    }

    pub(super) fn is_clear(&self, host: &'static str) -> bool {
        self.is_lossless(host) && !self.has(Fault::Hold(host))
    }

    fn has(&self, wanted: Fault) -> bool {
        self.faults.iter().any(|(fault, ..)| *fault == wanted)
    }

    pub(super) fn build(&self) -> turmoil::Sim<'static> {
        turmoil::Builder::new()
            .rng_seed(self.seed)
            .enable_random_order()
            .tick_duration(TICK)
            .max_message_latency(ms(self.latency))
            .simulation_duration(Duration::from_secs(300))
            .build()
    }

    /// Runs until every client has finished.
    pub(super) fn run(&self, mut sim: turmoil::Sim) -> Result<(), TestCaseError> {
        for tick in 0.. {
            for &(fault, start, length) in &self.faults {
                match fault {
                    Fault::Hold(host) if tick == start => sim.hold(host, "server"),
                    Fault::Hold(host) if tick == start + length => sim.release(host, "server"),
                    Fault::Partition(host) if tick == start => sim.partition(host, "server"),
                    Fault::Partition(host) if tick == start + length => sim.repair(host, "server"),
                    Fault::Crash if tick == start => sim.crash("server"),
                    Fault::Crash if tick == start + length => sim.bounce("server"),
                    _ => {}
                }
            }
            if sim
                .step()
                .map_err(|error| TestCaseError::fail(error.to_string()))?
            {
                break;
            }
        }
        Ok(())
    }
}

/// The mistake that a twin makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    DetachedRunner,
    HastyProbe,
    PatientWithPeers,
    RunnerOutlivesSession,
}

/// What the server's host has seen.
#[derive(Debug, Default)]
pub(super) struct Seen {
    /// How long the stop took, and how many tasks tokio still had then.
    pub(super) stop: Option<(Duration, usize)>,
    /// The `owner` argument of each runner that is alive.
    pub(super) runners: Vec<String>,
}

pub(super) type Record = Arc<Mutex<Seen>>;

struct Runner(Record, String);

impl Drop for Runner {
    fn drop(&mut self) {
        let runners = &mut self.0.lock().unwrap().runners;
        runners.swap_remove(runners.iter().position(|owner| *owner == self.1).unwrap());
    }
}

struct Socket(TcpListener);

impl Listener for Socket {
    type Stream = TcpStream;

    async fn accept(&mut self) -> io::Result<TcpStream> {
        Ok(self.0.accept().await?.0)
    }
}

fn server(record: Record, flaw: Option<Flaw>) -> Server {
    let (mut limits, mut timing) = (Limits::default(), Timing::HTTP);
    limits.session_idle = SESSION_IDLE;
    (timing.drain, timing.grace, timing.cleanup, timing.flush) =
        (ms(1000), ms(320), ms(320), ms(640));
    if flaw == Some(Flaw::PatientWithPeers) {
        timing.flush = Duration::from_secs(8);
    }
    let runner = move |context: Context| {
        let record = record.clone();
        async move {
            sleep(ms(100)).await;
            let owner = context.arguments()["owner"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            record.lock().unwrap().runners.push(owner.clone());
            let runner = Runner(record, owner);
            let work = async move {
                let _runner = runner;
                pending::<()>().await;
            };
            match flaw {
                Some(Flaw::DetachedRunner) => drop(tokio::spawn(work)),
                Some(Flaw::RunnerOutlivesSession) => drop(context.server_scope().spawn(|_| work)?),
                _ => drop(context.scope().spawn(|_| work)?),
            }
            Ok(ToolResult::text("started"))
        }
    };
    Server::new("ours", "1")
        .limits(limits)
        .timing(timing)
        .tool(
            Tool::new("runner", "Leaves a runner that must be aborted"),
            runner,
        )
        .tool(
            Tool::new("task", "Runs until it is cancelled"),
            |context| async {
                sleep(ms(100)).await;
                context
                    .task_or_inline(|context| async move {
                        Err(context.cancel_requested().await.into())
                    })
                    .await
            },
        )
        .tool(
            Tool::new("ask", "Parks its handler"),
            |context| async move {
                sleep(ms(100)).await;
                context
                    .elicit("name", "Who?", json!({ "type": "object" }))
                    .await?;
                Ok(ToolResult::text("thanks"))
            },
        )
}

pub(super) fn add_server(
    sim: &mut turmoil::Sim,
    stop_at: Duration,
    only: Option<Era>,
    flaw: Option<Flaw>,
) -> Record {
    let record = Record::default();
    let own = record.clone();
    sim.host("server", move || {
        let record = own.clone();
        async move {
            let listener = Socket(TcpListener::bind(("0.0.0.0", 80)).await?);
            let server = only
                .into_iter()
                .fold(server(record.clone(), flaw), Server::only);
            let began = stop_at.max(now());
            server
                .serve_http(listener, HttpOptions::default(), sleep_until(began))
                .await;
            let alive = tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks();
            record.lock().unwrap().stop = Some((now() - began, alive));
            pending().await
        }
    });
    record
}

pub(super) async fn stopped(record: &Record) -> (Duration, usize) {
    loop {
        if let Some(stop) = record.lock().unwrap().stop {
            return stop;
        }
        sleep(TICK).await;
    }
}

pub(super) async fn connect() -> io::Result<TcpStream> {
    TcpStream::connect(("server", 80)).await
}

pub(super) fn peer(era: Era) -> Peer {
    Peer::http(connect, Uri::from_static(URL), era)
}

pub(super) async fn client(builder: ClientBuilder) -> Result<Client, ClientError> {
    builder.connect_http(URL, connect).await
}

pub(super) fn ensure(holds: bool, otherwise: impl Into<String>) -> turmoil::Result {
    if holds {
        Ok(())
    } else {
        Err(otherwise.into().into())
    }
}

/// The property must hold as it is, and must fail with these words when it is given the flaw.
#[track_caller]
pub(super) fn check<S: Strategy>(
    inputs: S,
    flaw: Flaw,
    says: &str,
    property: impl Fn(S::Value, Option<Flaw>) -> Result<(), TestCaseError>,
) {
    let saved = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../proptest-regressions/mcp-turmoil.txt"
    );
    let usual = Config::default();
    let config = Config {
        // Unless `PROPTEST_CASES` asks for a longer search.
        cases: if std::env::var_os("PROPTEST_CASES").is_some() {
            usual.cases
        } else {
            48
        },
        rng_seed: if usual.rng_seed == RngSeed::Random {
            RngSeed::Fixed(1)
        } else {
            usual.rng_seed
        },
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct(saved))),
        ..usual
    };
    if let Err(failure) =
        TestRunner::new(config.clone()).run(&inputs, |input| property(input, None))
    {
        panic!("{failure}");
    }
    let unshrunk = Config {
        failure_persistence: None,
        max_shrink_iters: 0,
        ..config
    };
    let caught = TestRunner::new(unshrunk).run(&inputs, |input| property(input, Some(flaw)));
    let failure = caught.expect_err("the twin is caught").to_string();
    assert!(failure.contains(says), "{failure}");
}
