//! A fresh process for each run.
//!
//! A server with one thread, which no run has touched, forks a child for each order. It is either
//! forked as the search begins, or is this test started again, which no other test has touched.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lastorders_os::{self as os, Channel, Death, Process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::guide::Guide;
use super::worker::Order;
use crate::exec::Setup;
use crate::judge::faults;
use crate::trace::{Plan, Record, Site, lock};

/// Set in a test that has been started again to be a server.
pub(crate) const SERVER_VARIABLE: &str = "LASTORDERS_SERVER";
/// Each takes a descriptor for as long as its search lasts.
pub(super) const MAX_SERVERS: usize = 32;
const START_LIMIT: Duration = Duration::from_secs(60);
const FORK_LIMIT: Duration = Duration::from_secs(5);
/// A run's own watchdog ends it long before this, unless its process is past helping.
const RUN_LIMIT: Duration = Duration::from_secs(3_600);

#[derive(Serialize, Deserialize)]
enum Request {
    Guide(Arc<Guide>),
    Run(Order),
    /// Make the plain run, and see whether it repeats in the same process.
    Probe(Plan),
    /// Fork a server for each of the other channels.
    Branch,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Ready,
    Record(Result<Box<Record>, String>),
    /// The run's process is gone, and this is how, unless it ended as it should.
    Ended(Option<String>),
}

fn send(mut channel: &Channel, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    channel.write_all(&bytes)
}

fn receive<T: DeserializeOwned>(mut channel: &Channel) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    channel.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    bytes.reserve(length.min(1 << 24) as usize);
    channel.take(length).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

struct Server {
    channel: Channel,
    guide: Option<Arc<Guide>>,
    /// `None` for a branch, which ends with the server that it came from.
    process: Option<Process>,
}

#[derive(Default)]
struct Servers {
    idle: Vec<Option<Server>>,
    has_branched: bool,
}

pub(crate) struct Nursery {
    setup: Setup,
    /// The test to start again, if servers are not forked.
    test: Option<String>,
    servers: Mutex<Servers>,
}

impl Nursery {
    /// `test` is the name of a test that does nothing but this search.
    pub(crate) fn open(setup: &Setup, test: Option<&str>, jobs: usize) -> Result<Self, String> {
        let restarted = test.and_then(|test| restart(test).ok());
        let test = test.filter(|_| restarted.is_some()).map(str::to_owned);
        let idle = match restarted {
            Some(server) => vec![server],
            None => fork_servers(setup, jobs.min(MAX_SERVERS)).map_err(failure)?,
        };
        let servers = Servers {
            idle: idle.into_iter().map(Some).collect(),
            has_branched: false,
        };
        Ok(Self {
            setup: setup.clone(),
            test,
            servers: Mutex::new(servers),
        })
    }

    /// Starts a server for each job. Call it on the thread that opened this, as they die with it.
    pub(super) fn branch(&self, jobs: usize) -> Result<(), String> {
        let servers = &mut *lock(&self.servers);
        if std::mem::replace(&mut servers.has_branched, true) {
            return Ok(());
        }
        match (&self.test, &servers.idle[0]) {
            (Some(test), _) => (1..jobs.min(MAX_SERVERS))
                .try_for_each(|_| restart(test).map(|server| servers.idle.push(Some(server)))),
            (None, Some(first)) => send(&first.channel, &Request::Branch),
            (None, None) => Ok(()),
        }
        .map_err(failure)
    }

    pub(super) fn run(
        &self,
        job: usize,
        order: &Order,
        guide: Option<&Arc<Guide>>,
    ) -> Result<Record, String> {
        self.ask(job, &Request::Run(order.clone()), &order.plan, guide)
    }

    /// The plain run, made where it can harm nothing. It says so if runs cannot share a process.
    pub(super) fn probe(&self, plan: &Plan) -> Result<Record, String> {
        self.ask(0, &Request::Probe(plan.clone()), plan, None)
    }

    fn ask(
        &self,
        job: usize,
        request: &Request,
        plan: &Plan,
        guide: Option<&Arc<Guide>>,
    ) -> Result<Record, String> {
        let server = lock(&self.servers).idle.get_mut(job).and_then(Option::take);
        let mut server = server.ok_or("the process that forks isolated runs has gone")?;
        let is_new = |guide: &&Arc<Guide>| {
            server
                .guide
                .as_ref()
                .is_none_or(|known| !Arc::ptr_eq(known, guide))
        };
        if let Some(guide) = guide.filter(is_new) {
            send(&server.channel, &Request::Guide(guide.clone())).map_err(failure)?;
            server.guide = Some(guide.clone());
        }
        send(&server.channel, request).map_err(failure)?;
        let mut record = None;
        let how = loop {
            match receive(&server.channel).map_err(failure)? {
                Reply::Record(sent) => record = Some(sent),
                Reply::Ended(how) => break how,
                Reply::Ready => {}
            }
        };
        lock(&self.servers).idle[job] = Some(server);
        let lost = || {
            Ok(self
                .setup
                .record_of_death(plan, how.unwrap_or("ends the process".into())))
        };
        record.map_or_else(lost, |record| record.map(|record| *record))
    }
}

impl Drop for Nursery {
    /// Lets each server see its channel close, and reap its own children, before this returns.
    fn drop(&mut self) {
        let servers = std::mem::take(&mut lock(&self.servers).idle);
        let processes: Vec<_> = servers
            .into_iter()
            .flatten()
            .filter_map(Server::hang_up)
            .collect();
        for process in processes {
            process.wait(FORK_LIMIT);
        }
    }
}

impl Server {
    fn hang_up(self) -> Option<Process> {
        self.channel.hang_up();
        self.process
    }

    fn when_ready(channel: Channel, process: Process, limit: Duration) -> io::Result<Self> {
        channel.set_timeout(Some(limit))?;
        receive::<Reply>(&channel)?;
        channel.set_timeout(None)?;
        Ok(Self {
            channel,
            guide: None,
            process: Some(process),
        })
    }
}

fn failure(error: io::Error) -> String {
    format!("cannot make a process for a run: {error}. `isolate(false)` does without")
}

fn restart(test: &str) -> io::Result<Server> {
    let (near, far) = Channel::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args([
        test,
        "--exact",
        "--include-ignored",
        "--nocapture",
        "--test-threads=1",
    ]);
    command.env(SERVER_VARIABLE, "1").stdout(Stdio::null());
    Server::when_ready(near, Process::start(command, far)?, START_LIMIT)
}

/// What a test that has been started again does in place of its search.
pub(crate) fn serve_parent(setup: &Setup) -> ! {
    Channel::from_stdin()
        .into_iter()
        .for_each(|channel| serve(setup, vec![channel]));
    os::exit_at_once(0)
}

fn fork_servers(setup: &Setup, count: usize) -> io::Result<Vec<Server>> {
    let began = Instant::now();
    loop {
        let (mut near, far): (Vec<_>, Vec<_>) = (0..count)
            .map(|_| Channel::pair())
            .collect::<io::Result<_>>()?;
        let process = os::fork(|| {
            Channel::close_all_but(&far);
            Process::without_blocking(|| take_every_lock(setup));
            serve(setup, far);
        })?;
        match Server::when_ready(near.remove(0), process, FORK_LIMIT) {
            Ok(first) => {
                let branches = near.into_iter().map(|channel| Server {
                    channel,
                    guide: None,
                    process: None,
                });
                return Ok([first].into_iter().chain(branches).collect());
            }
            Err(error) if began.elapsed() > START_LIMIT => return Err(error),
            // Another test's thread held one of those locks.
            Err(_) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

/// The process-wide locks that any run may need.
fn take_every_lock(setup: &Setup) {
    drop((io::stdout().lock(), io::stderr().lock()));
    drop(std::backtrace::Backtrace::force_capture());
    setup.program.take_locks();
    let _ = (
        Site::interned("", 0),
        os::stack_id(),
        std::thread::spawn(|| {}).join(),
    );
}

fn serve(setup: &Setup, mut channels: Vec<Channel>) {
    os::catch_crashes();
    let channel = channels.remove(0);
    let (mut guide, mut branches) = (None, Vec::new());
    let _ = send(&channel, &Reply::Ready);
    while let Ok(request) = receive(&channel) {
        let make: &dyn Fn() -> Result<Record, String> = match &request {
            Request::Run(order) => &|| order.carry_out(setup, guide.as_ref(), true),
            Request::Probe(plan) => &|| probe(setup, plan),
            Request::Guide(new) => {
                guide = Some(new.clone());
                continue;
            }
            Request::Branch => {
                branches.extend(
                    channels
                        .drain(..)
                        .flat_map(|own| os::fork(|| serve(setup, vec![own]))),
                );
                continue;
            }
        };
        let ended = match os::fork(|| drop(send(&channel, &Reply::Record(make().map(Box::new))))) {
            Ok(child) => child.wait(RUN_LIMIT).map(|death| match death {
                Death::Exit(status) => format!("ends the process with exit({status})"),
                Death::Signal(signal) => format!("ends the process with signal {signal}"),
                Death::Abort | Death::StackOverflow => "aborts the process".into(),
            }),
            Err(error) => send(&channel, &Reply::Record(Err(failure(error))))
                .ok()
                .and(None),
        };
        let _ = send(&channel, &Reply::Ended(ended));
    }
}

fn probe(setup: &Setup, plan: &Plan) -> Result<Record, String> {
    let run = || {
        Order {
            plan: plan.clone(),
            ..Order::default()
        }
        .carry_out(setup, None, true)
    };
    let verdict = |record: &Record| {
        Vec::from_iter(
            faults(record, &setup.rules, &Default::default())
                .into_iter()
                .map(|fault| fault.id),
        )
    };
    let mut first = run()?;
    if first.needs_process.is_none() && first.ends_search.is_none() {
        let second = run()?;
        // Lazy statics make a process's first run differ in harmless ways, such as its hash order.
        let repeats = verdict(&first) == verdict(&second)
            && (first.digest == second.digest || second.digest == run()?.digest);
        let is_whole = first.tasks.len() == second.tasks.len() && first.reached == second.reached;
        first.needs_process =
            (!repeats || !is_whole).then(|| "the plain run does not repeat in one process".into());
    }
    Ok(first)
}
