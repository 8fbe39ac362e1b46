//! Builds each simulator's program when it is first needed, runs it, and times it from outside.

use std::collections::btree_map::{BTreeMap, Entry};
use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Instant;

use lastorders_bench::{Build, Job, Simulator, Work, cpu_seconds};
use nix::sys::resource::UsageWho::RUSAGE_CHILDREN;
use serde::de::DeserializeOwned;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A rate is the median of this many samples, each of about so many CPU seconds.
pub const ROUNDS: usize = 5;
const SAMPLE_SECONDS: f64 = 0.6;
/// A search's self-test would swamp a sample of one.
const MIN_RUNS: u64 = 20;

pub struct Timed<T> {
    pub answer: T,
    /// User and system time, over all threads, from the start of the process to its end.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
}

#[derive(Default)]
pub struct Programs {
    built: BTreeMap<(&'static str, Build), String>,
}

impl Programs {
    pub fn run<T: DeserializeOwned>(&mut self, who: Simulator, job: Job) -> Result<Timed<T>> {
        let mut command = Command::new(self.path(who)?);
        // Every simulator takes settings from variables.
        command.env_clear().arg(serde_json::to_string(&(who, job))?);
        let (cpu_before, began) = (cpu_seconds(RUSAGE_CHILDREN), Instant::now());
        let output = command.output()?;
        if !output.status.success() {
            let why = String::from_utf8_lossy(&output.stderr);
            return Err(format!("{who} failed at {job:?} ({}):\n{why}", output.status).into());
        }
        Ok(Timed {
            wall_seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds(RUSAGE_CHILDREN) - cpu_before,
            answer: serde_json::from_slice(&output.stdout)?,
        })
    }

    /// Answered by the peak memory, in KiB.
    pub fn repeat(&mut self, who: Simulator, work: Work, runs: u64) -> Result<Timed<u64>> {
        self.run(who, Job::Repeat { work, runs })
    }

    /// Runs a CPU second for each entry. They take turns, so that all meet the same machine.
    pub fn rates(&mut self, entries: &[(Simulator, Work)]) -> Result<Vec<f64>> {
        let sizes = entries
            .iter()
            .map(|&(who, work)| self.sample_size(who, work));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let mut samples = vec![Vec::new(); entries.len()];
        for _ in 0..ROUNDS {
            for ((&(who, work), &runs), samples) in entries.iter().zip(&sizes).zip(&mut samples) {
                samples.push(runs as f64 / self.repeat(who, work, runs)?.cpu_seconds);
            }
        }
        Ok(samples.into_iter().map(median).collect())
    }

    fn sample_size(&mut self, who: Simulator, work: Work) -> Result<u64> {
        let mut runs = 1;
        loop {
            let seconds = self.repeat(who, work, runs)?.cpu_seconds;
            if seconds > SAMPLE_SECONDS / 10.0 {
                return Ok(MIN_RUNS.max((runs as f64 * SAMPLE_SECONDS / seconds).ceil() as u64));
            }
            runs *= 4;
        }
    }

    fn path(&mut self, who: Simulator) -> Result<&str> {
        let program = match who {
            Simulator::Lab { build, .. } => ("lab", build),
            Simulator::LabOnRmcp => ("lab-on-rmcp", Build::Release),
            Simulator::LabOnAxum(build) => ("lab-on-axum", build),
            Simulator::Turmoil { .. } => ("turmoil", Build::Release),
            Simulator::Shuttle(_) => ("shuttle", Build::Release),
            Simulator::Madsim { .. } => ("madsim", Build::Release),
            Simulator::Loom => ("loom", Build::Release),
        };
        Ok(match self.built.entry(program) {
            Entry::Occupied(path) => path.into_mut(),
            Entry::Vacant(slot) => slot.insert(build(program.0, program.1)?),
        })
    }
}

/// Returns the program's path.
fn build(name: &str, build: Build) -> Result<String> {
    let flags: &[&str] = match (name, build) {
        ("madsim", _) => &["--cfg", "madsim"],
        (_, Build::Instrumented) => &[
            "-Cpasses=tsan atomic-expand tsan",
            "-Cforce-frame-pointers=yes",
            "-Cdebuginfo=line-tables-only",
            "-Cstrip=none",
            "-Cllvm-args=-tsan-instrument-func-entry-exit=0",
            "-Cllvm-args=-tsan-instrument-memintrinsics=0",
        ],
        _ => &[],
    };
    let flags = [&["--cfg", "tokio_unstable"], flags].concat().join("\x1f");
    let options: &[&str] = match build {
        Build::Release if name == "madsim" => {
            &["--release", "--target-dir=../../target/bench/madsim"]
        }
        Build::Release => &["--release"],
        Build::Instrumented => &[
            "--release",
            "--target=x86_64-unknown-linux-gnu",
            "--target-dir=../../target/bench/instrumented",
        ],
        Build::Debug => &[],
    };
    let output = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .args(["build", "--bin", name, "--features", name])
        .args(options)
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout);
    let mut messages = messages
        .into_iter::<serde_json::Value>()
        .map_while(|next| next.ok());
    let path = messages.find_map(|message| Some(message["executable"].as_str()?.to_owned()));
    Ok(path.ok_or(format!("cannot build the {name} program"))?)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
