//! What the driver asks of each simulator's program. Orders and answers travel as JSON.

use std::fmt;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde::{Deserialize, Serialize};

/// A search that has not failed after this many runs is a miss.
pub const RUN_BUDGET: u64 = 10_000;
pub const BASE_SEEDS: u64 = 100;
pub const WINDOW_SEEDS: u64 = 10;
/// No further base seed is tried on a race that has taken this many runs: misses are slow.
pub const RUNS_PER_RACE: u64 = 3 * RUN_BUDGET;
/// How many runs of each repaired twin must pass.
const TWIN_RUNS: u64 = 300;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Simulator {
    Lab { threads: usize },
    LabOnRmcp,
    Turmoil { tick_millis: u64 },
    Shuttle(Scheduler),
    Madsim { thread_per_run: bool },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scheduler {
    Random,
    UniformWalk,
    Pct { depth: usize },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Work {
    /// One server and two clients over TCP, for so much virtual time.
    Echo {
        millis: u64,
    },
    /// The repaired twin of the channel race.
    Tiny,
    /// So many tasks, each asleep until a time of its own.
    Sleepers {
        tasks: u64,
    },
    /// The long echo, with a process for each run.
    IsolatedEcho,
    /// So many `spawn_blocking` closures, all asleep at once.
    Closures {
        count: u64,
    },
    /// So many connections, all open at once.
    Connections {
        count: u64,
    },
    Bulk {
        megabytes: u64,
    },
    /// A server that leaves one task behind, asleep for ever or ticking.
    Leak {
        ticks: bool,
    },
    /// One round trip on real loopback, outside any run.
    RealEcho,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered by the process's peak resident memory, in KiB.
    Repeat { work: Work, runs: u64 },
    /// Answered by a [`Hunt`] for each planted race.
    Hunt,
    /// Answered by each race's name, and the share of runs that hit it.
    HitRates { with_heartbeat: bool },
    /// Answered by the number of choices that the rmcp leak shrinks to.
    Shrink { seed: u64 },
    /// Answered by how many seeds find the race in 1,000 runs.
    Windows { windows: u64, noise: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Hunt {
    pub race: String,
    /// From each base seed, the number of the first run that failed.
    pub first_failures: Vec<Option<u64>>,
}

impl Hunt {
    /// `search` takes whether to repair the race, a base seed and a budget of runs.
    pub fn new(race: impl fmt::Debug, search: impl Fn(bool, u64, u64) -> Option<u64>) -> Self {
        let race = format!("{race:?}");
        assert_eq!(search(true, 0, TWIN_RUNS), None, "repaired {race} fails");
        let (mut first_failures, mut spent) = (Vec::new(), 0);
        for seed in 0..BASE_SEEDS {
            let first = search(false, seed, RUN_BUDGET);
            first_failures.push(first);
            spent += first.unwrap_or(RUN_BUDGET);
            if spent >= RUNS_PER_RACE {
                break;
            }
        }
        Self {
            race,
            first_failures,
        }
    }
}

/// The search of a simulator that takes one seed a run. No two base seeds share a run.
pub fn first_failure(base_seed: u64, budget: u64, fails: impl Fn(u64) -> bool) -> Option<u64> {
    (1..=budget).find(|run| fails(base_seed * RUN_BUDGET + run))
}

/// Does [`Work::RealEcho`] on one thread, so that only the calls are timed.
pub fn real_echo(round_trips: u64) -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut ends = [
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?.0,
    ];
    for _ in 0..round_trips * 2 {
        ends[0].write_all(&[0; 32])?;
        ends[1].read_exact(&mut [0; 32])?;
        ends.reverse();
    }
    Ok(())
}

/// The order that this program was started with.
pub fn order() -> (Simulator, Job) {
    let order = std::env::args().nth(1).unwrap_or_default();
    serde_json::from_str(&order).expect("the argument is an order from lastorders-bench")
}

pub fn answer(answer: impl Serialize) {
    println!("{}", serde_json::json!(answer));
}

/// Answers [`Job::Repeat`]. `getrusage` would count what the driver held when it forked.
pub fn answer_with_peak_memory() {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has /proc");
    let mut words = status.split_whitespace();
    let peak = words.find(|&word| word == "VmHWM:").and(words.next());
    answer(peak.and_then(|kib| kib.parse::<u64>().ok()));
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Lab { .. } | Self::LabOnRmcp => write!(f, "lastorders"),
            Self::Turmoil { tick_millis: 1 } => write!(f, "turmoil, default 1 ms tick"),
            Self::Turmoil { tick_millis } => write!(f, "turmoil, {tick_millis} ms tick"),
            Self::Shuttle(Scheduler::Random) => write!(f, "shuttle, random"),
            Self::Shuttle(Scheduler::UniformWalk) => write!(f, "shuttle, uniform walk"),
            Self::Shuttle(Scheduler::Pct { depth }) => write!(f, "shuttle, PCT depth {depth}"),
            Self::Madsim { thread_per_run } if thread_per_run => write!(f, "madsim"),
            Self::Madsim { .. } => write!(f, "madsim, all runs on one thread"),
        }
    }
}
