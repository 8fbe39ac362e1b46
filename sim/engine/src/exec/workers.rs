//! Processes in which every run starts from the same memory, so that no static can change a verdict.
//!
//! Each worker is a server that no run has touched (`lastorders_os::serve`). It is either forked as
//! the search begins, or is this test started again, which no other test has touched.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lastorders_os::{self as os, Answer, Channel, Client, Death, Method, Process};

use super::Setup;
use crate::trace::{Site, lock};

/// Set in a test that has been started again to be a worker.
pub(crate) const SERVER_VARIABLE: &str = "LASTORDERS_SERVER";
/// Each takes a descriptor for as long as its search lasts.
pub(crate) const MAX_WORKERS: usize = 32;
const START_LIMIT: Duration = Duration::from_secs(60);
const FORK_LIMIT: Duration = Duration::from_secs(5);
/// Fibers have no watchdog, so a run that takes this long is made again with real threads.
const FIRST_LIMIT: Duration = Duration::from_secs(2);
/// A run's own watchdog ends it long before this, unless its process is past helping.
const RUN_LIMIT: Duration = Duration::from_secs(3_600);

/// The first byte of a request.
const EITHER_WAY: u8 = 0;
const WITH_THREADS: u8 = 1;

/// Makes the run that a request asks for, and returns the reply.
pub(crate) type Job = fn(&Setup, &[u8]) -> Vec<u8>;

/// What a job returned, or else how its run ended the process.
pub(crate) type Reply = Result<Vec<u8>, String>;

struct Worker {
    client: Client,
    limit: Duration,
}

pub(crate) struct Pool {
    workers: Vec<Mutex<Worker>>,
    /// A worker that another has forked ends with that one.
    processes: Vec<Process>,
    is_forked: bool,
}

impl Pool {
    /// Call it on a thread that outlives the pool, as the workers die with that.
    pub(crate) fn fork(setup: &Setup, job: Job, count: usize) -> io::Result<Self> {
        // Or else each worker would have the unfinished line too, and take it for a run's output.
        let _ = io::stdout().flush();
        let began = Instant::now();
        loop {
            let pairs = (0..count).map(|_| Channel::pair());
            let (near, mut far): (Vec<_>, Vec<_>) = pairs.collect::<io::Result<_>>()?;
            let process = os::fork(|| {
                Channel::close_all_but(&far);
                Process::without_blocking(|| take_every_lock(setup));
                let own = far.remove(0);
                let siblings = far
                    .drain(..)
                    .map(|channel| os::fork(|| serve(setup, job, channel)));
                let _siblings = Vec::from_iter(siblings);
                serve(setup, job, own)
            })?;
            drop(far);
            match Self::when_ready(setup, near, vec![process], FORK_LIMIT) {
                // Another test's thread held one of those locks.
                Err(_) if began.elapsed() < START_LIMIT => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                result => return result.map(|pool| pool.forked()),
            }
        }
    }

    /// `test` is the name of a test that does nothing but this search.
    pub(crate) fn restart(setup: &Setup, test: &str, count: usize) -> io::Result<Self> {
        let start = |_| {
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
            Ok((near, Process::start(command, far)?))
        };
        let (channels, processes) = (0..count).map(start).collect::<io::Result<_>>()?;
        Self::when_ready(setup, channels, processes, START_LIMIT)
    }

    fn when_ready(
        setup: &Setup,
        channels: Vec<Channel>,
        processes: Vec<Process>,
        limit: Duration,
    ) -> io::Result<Self> {
        let greet = |channel: Channel| {
            channel.set_timeout(Some(limit))?;
            (&channel).read_exact(&mut [0])?;
            channel.set_timeout(None)?;
            Ok(Mutex::new(Worker {
                client: Client::new(channel),
                limit: FIRST_LIMIT.min(setup.rules.watchdog),
            }))
        };
        Ok(Self {
            workers: channels.into_iter().map(greet).collect::<io::Result<_>>()?,
            processes,
            is_forked: false,
        })
    }

    fn forked(mut self) -> Self {
        self.is_forked = true;
        self
    }

    /// Whether the workers are copies of this process, with whatever its other threads were doing.
    pub(crate) fn is_forked(&self) -> bool {
        self.is_forked
    }

    /// Has one worker answer each request. A run that has timed out is made again only when its
    /// reply is asked for.
    pub(crate) fn ask<'a>(
        &'a self,
        worker: usize,
        requests: &'a [Vec<u8>],
    ) -> io::Result<impl Iterator<Item = io::Result<Reply>>> {
        let mut worker = lock(&self.workers[worker]);
        let Worker { client, limit } = &mut *worker;
        let tagged = |tag: u8, request: &Vec<u8>| [&[tag], &request[..]].concat();
        client.set_time_limit(*limit);
        client.send(&Vec::from_iter(
            requests.iter().map(|request| tagged(EITHER_WAY, request)),
        ))?;
        let answers = requests.iter().map(|_| client.receive());
        let answers = answers.collect::<io::Result<Vec<_>>>()?;
        Ok(requests
            .iter()
            .zip(answers)
            .map(move |(request, mut answer)| {
                let Worker { client, limit } = &mut *worker;
                if answer == Answer::TimedOut {
                    // It may only be slow, and then so are the others.
                    *limit = RUN_LIMIT.min(*limit * 4);
                    client.set_time_limit(RUN_LIMIT);
                    client.send(&[tagged(WITH_THREADS, request)])?;
                    answer = client.receive()?;
                }
                Ok(match answer {
                    Answer::Reply(reply) => Ok(reply),
                    Answer::Died(Death::Exit(status)) => {
                        Err(format!("ends the process with exit({status})"))
                    }
                    Answer::Died(Death::Signal(signal)) => {
                        Err(format!("ends the process with signal {signal}"))
                    }
                    Answer::Died(Death::Abort | Death::StackOverflow) => {
                        Err("aborts the process".into())
                    }
                    Answer::TimedOut => Err("does not end within an hour".into()),
                })
            }))
    }
}

impl Drop for Pool {
    /// Lets each worker see its channel close, and reap its own children, before this returns.
    fn drop(&mut self) {
        self.workers.clear();
        for process in self.processes.drain(..) {
            process.wait(FORK_LIMIT);
        }
    }
}

/// What a test that has been started again does in place of its search.
pub(crate) fn serve_parent(setup: &Setup, job: Job) -> ! {
    match Channel::from_stdin() {
        Ok(channel) => serve(setup, job, channel),
        Err(_) => os::exit_at_once(1),
    }
}

/// The process-wide locks that any run may need.
fn take_every_lock(setup: &Setup) {
    drop((io::stdout().lock(), io::stderr().lock()));
    setup.program.take_locks();
    Site::interned("", 0);
    os::calls();
    // Only the reader's side of this lock is free to take, and a writer shuts that too.
    drop(std::env::var_os(SERVER_VARIABLE));
    let _ = std::thread::spawn(|| {}).join();
}

fn serve(setup: &Setup, job: Job, channel: Channel) -> ! {
    super::panics::install_hook();
    os::catch_crashes();
    os::watch_for_spins();
    let _ = (&channel).write_all(&[0]);
    let method = if setup.always_forks {
        Method::Fork
    } else {
        Method::Rewind
    };
    os::serve(channel, method, &|request| {
        if request[0] == WITH_THREADS && os::is_rewinding() {
            // The server makes the run of a worker that it has lost again, with a fork.
            os::exit_at_once(1);
        }
        job(setup, &request[1..])
    })
}
