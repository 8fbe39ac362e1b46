//! What the driver asks of each simulator's program. Orders and answers travel as JSON.

mod hunt;

use std::fmt;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::resource::{UsageWho, getrusage};
use serde::{Deserialize, Serialize};

pub use self::hunt::{Attempt, Hunt, Proof, RUN_BUDGET, Races, cpu_seconds, first_failure};

pub const WINDOW_SEEDS: u64 = 10;
/// The gates to prove, each with its number of users.
pub const GATES: [(&str, usize); 2] = [("gate, 2 users", 2), ("gate, 3 users", 3)];
/// The parts of the lab's search that can be left out, as the lab names them.
pub const STRATEGIES: [&str; 3] = ["Delays", "Urw", "Aims"];
pub const HEURISTICS: [&str; 10] = [
    "Sleepers",
    "Rendezvous",
    "ShortWaits",
    "Repeats",
    "Rivals",
    "Quiet",
    "Crowds",
    "Companions",
    "Spread",
    "Unblocking",
];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Simulator {
    Lab { threads: usize, build: Build },
    LabOnRmcp,
    LabOnAxum(Build),
    Turmoil { tick_millis: u64 },
    Shuttle(Scheduler),
    Madsim { thread_per_run: bool },
    Loom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Build {
    Release,
    /// A release build that shows the lab every atomic operation, and searches with `parallel`.
    Instrumented,
    Debug,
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
    /// The long echo, with every run in one process.
    SharedEcho,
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
    /// So many small files, each written, listed and read.
    Files {
        count: u64,
    },
    /// A real file of 1 GB, read to its end.
    Fixture,
    /// A small Rust program that prints a line, started and waited for.
    Child,
    /// The same, outside any run.
    RealChild,
    /// A server that leaves one task behind, asleep for ever or ticking.
    Leak {
        ticks: bool,
    },
    /// One slow request from reqwest to an axum server that stops on Ctrl-C.
    Http,
    /// One round trip on real loopback, outside any run.
    RealEcho,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered by the process's peak resident memory, in KiB.
    Repeat { work: Work, runs: u64 },
    /// Answered by the names and numbers of what one run of the long echo makes the lab do.
    Count,
    /// Answered by the CPU seconds of a search of one empty run.
    StartUp,
    /// Answered at once. It is what [`Work::Child`] asks of its child.
    Nothing,
    /// Answered by a [`Hunt`] for each race.
    Hunt(Races),
    /// The same, with one part of the lab's search left out. The strategies count first.
    HuntWithout { races: Races, part: usize },
    /// Answered by a [`Proof`] for the repaired twin of each race with no await, and for each gate.
    Prove { preemptions: u32 },
    /// Answered by each race's name, and the share of runs that hit it.
    HitRates { with_heartbeat: bool },
    /// Answered by the number of choices that the rmcp leak shrinks to.
    Shrink { seed: u64 },
    /// Answered by how many seeds find the race in 1,000 runs.
    Windows { windows: u64, noise: u64 },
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

/// Answers [`Job::Repeat`], for this process or its largest worker. For this one, `getrusage`
/// would count what the driver held when it forked.
pub fn answer_with_peak_memory() {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has /proc");
    let mut words = status.split_whitespace();
    let peak = words.find(|&word| word == "VmHWM:").and(words.next());
    let workers = getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.max_rss() as u64);
    answer(
        peak.and_then(|kib| kib.parse::<u64>().ok())
            .map(|own| own.max(workers)),
    );
}

impl fmt::Display for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Lab { .. } | Self::LabOnRmcp | Self::LabOnAxum(_) => write!(f, "lastorders"),
            Self::Loom => write!(f, "loom"),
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
