//! One process that runs some tests of one binary, hosted by the engine or natively.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lastorders_format::Millis;
use lastorders_format::hunt::{OBSERVED_FILE, ORDER_VARIABLE, Observed, Order};

use super::library::Library;
use super::listing::Test;
use super::process::{Process, Reaper, is_starved, last_words};
use super::settings::{self, ALLOW_SERVICE, MAX_STALL};
use crate::project::cargo::Project;
use crate::project::error::Error;
use crate::project::reports::{ReportFolder, Search};

/// How long a search may go on past its time, to shrink what it has found.
const OVERTIME: Duration = Duration::from_secs(180);
/// They travel in a variable, whose length is limited.
const MOST_LABELS: usize = 64;
/// The hunt decides these, whatever the user's shell says.
const DISPLACED: [&str; 8] = [
    "LASTORDERS_BREAK",
    "LASTORDERS_LEAKS",
    "LASTORDERS_PARALLEL",
    "LASTORDERS_REPLAY",
    "LASTORDERS_SHARD",
    "LASTORDERS_STRICT",
    "LASTORDERS_TIME",
    "LASTORDERS_VERIFY",
];

/// What Ctrl-C has asked for.
#[derive(Default)]
pub(super) struct Halt {
    pub(super) wind_up: AtomicBool,
    pub(super) quit: AtomicBool,
}

impl Halt {
    pub(super) fn is_asked(&self) -> bool {
        self.wind_up.load(Ordering::Relaxed)
    }
}

/// One search.
#[derive(Clone)]
pub(super) struct Request<'a> {
    /// Of one binary, in its harness's order.
    pub(super) tests: Vec<&'a Test>,
    /// The place among them of the one that is judged. With none, failures are only observed.
    pub(super) subject: Option<usize>,
    pub(super) threads: usize,
    pub(super) runs: u64,
    pub(super) seed: u64,
    /// No run starts after this long.
    pub(super) time: Option<Duration>,
    /// A run may go on until then, even if that is far past `time`.
    pub(super) patience: Duration,
    /// In place of the hunt's own.
    pub(super) max_stall: Option<Millis>,
    /// Find the line of each touch.
    pub(super) locates: bool,
    /// Make this run, and no search.
    pub(super) token: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub(super) fn alone(test: &'a Test) -> Self {
        Self {
            tests: vec![test],
            subject: Some(0),
            threads: 1,
            runs: 1,
            seed: 0,
            time: None,
            patience: Duration::ZERO,
            max_stall: None,
            locates: false,
            token: None,
        }
    }
}

pub(super) struct Searched {
    pub(super) search: Search,
    pub(super) observed: Observed,
    /// What a replay that passes has printed.
    pub(super) output: Vec<u8>,
}

pub(super) enum Outcome {
    Searched(Box<Searched>),
    /// It was ended, since one run or its shrinking took longer than there was.
    OutOfTime {
        has_failed: bool,
    },
    /// The process ended with no report.
    Lost(String),
    Interrupted,
}

pub(super) struct Launcher<'a> {
    project: &'a Project,
    library: Library,
    reaper: Reaper,
    pub(super) halt: Halt,
    /// For every search.
    pub(super) variables: Vec<(&'static str, OsString)>,
    pub(super) any_order: bool,
    pub(super) leaks: bool,
    pub(super) max_stall: Option<Millis>,
    /// The addresses that a run really connects to.
    pub(super) services: Vec<String>,
    /// Nothing goes on past this.
    pub(super) deadline: Option<Instant>,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(project: &'a Project) -> Result<Self, Error> {
        Ok(Self {
            project,
            library: Library::unpack(&project.own_folder)?,
            reaper: Reaper::start()?,
            halt: Halt::default(),
            variables: Vec::new(),
            any_order: false,
            leaks: false,
            max_stall: None,
            services: settings::services(project)?,
            deadline: None,
        })
    }

    fn is_past_the_deadline(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() > deadline)
    }

    pub(super) fn search(&self, request: &Request<'_>) -> Result<Outcome, Error> {
        let mut folder = ReportFolder::create(&self.project.own_folder)?;
        let log = folder.path().join("output");
        let command = self.hosted(request, folder.path())?;
        let status = Process::start(command, &log, &self.reaper)?.wait(|elapsed| {
            folder.refresh()?;
            let search = folder.searches.values().next();
            if self.halt.is_asked() {
                folder.ask_to_stop()?;
                if search.is_none() || self.halt.quit.load(Ordering::Relaxed) {
                    return Ok(true);
                }
            }
            let limit = match search.is_some_and(|s| s.is_done() || s.suspects() > 0) {
                true => request.time.map(|time| time + OVERTIME),
                // The engine looks at the time only between runs.
                false => request.time.map(|time| time * 2 + Duration::from_secs(1)),
            };
            let is_late = limit.is_some_and(|limit| elapsed > limit.max(request.patience));
            Ok(self.is_past_the_deadline() || is_late)
        })?;
        folder.refresh()?;
        let search = std::mem::take(&mut folder.searches).into_values().next();
        let observed = fs::read(folder.path().join(OBSERVED_FILE)).ok();
        let observed = observed.and_then(|json| serde_json::from_slice(&json).ok());
        Ok(match (search, observed, status) {
            (Some(search), Some(observed), _) => Outcome::Searched(Box::new(Searched {
                search,
                observed,
                output: request
                    .token
                    .and_then(|_| fs::read(&log).ok())
                    .unwrap_or_default(),
            })),
            (.., None) if self.halt.is_asked() => Outcome::Interrupted,
            (search, _, None) => Outcome::OutOfTime {
                has_failed: search.is_some_and(|search| search.suspects() > 0),
            },
            (None, _, Some(status)) if status.success() => Outcome::Lost(
                "it ran without the preloaded library; its runner must pass LD_PRELOAD on".into(),
            ),
            (.., Some(status)) => Outcome::Lost(format!(
                "its process ended early ({status}): {}",
                last_words(&log)
            )),
        })
    }

    pub(super) fn hosted(&self, request: &Request<'_>, folder: &Path) -> Result<Command, Error> {
        let named = request.tests[request.subject.unwrap_or(0)];
        let binary = &named.binary;
        let label = |test: &&Test| (test.name.clone(), test.site.0.clone(), test.site.1);
        let order = Order {
            program: fs::canonicalize(&binary.path).map_err(Error::at("find", &binary.path))?,
            workspace: self.project.root.clone(),
            is_libtest: binary.is_libtest,
            title: named.name.clone(),
            site: named.site.clone(),
            subject: request.subject,
            tests: request.tests.len(),
            labels: match request.tests.len() {
                ..=MOST_LABELS => request.tests.iter().map(label).collect(),
                _ => Vec::new(),
            },
            threads: request.threads,
            is_instrumented: binary.is_instrumented,
            any_order: self.any_order,
            locates: request.locates,
        };
        let order = serde_json::to_string(&order).map_err(std::io::Error::from);
        let order = order.map_err(Error::at("describe", &binary.path))?;
        let mut command = command(&request.tests, request.threads);
        command.env(
            "LD_PRELOAD",
            self.library.preload_before(binary.variable("LD_PRELOAD")),
        );
        command
            .env(ORDER_VARIABLE, order)
            .env("LASTORDERS_REPORT", folder);
        command.envs(self.variables.iter().cloned());
        // Each panic would read the whole binary's debug info.
        command.env("RUST_BACKTRACE", "0");
        command.env("LASTORDERS_RUNS", request.runs.to_string());
        command.env("LASTORDERS_SEED", request.seed.to_string());
        command.env("LASTORDERS_JOBS", "1");
        command.envs(request.token.map(|token| ("LASTORDERS_REPLAY", token)));
        if let Some(time) = request.time {
            command.env("LASTORDERS_TIME", format!("{}ms", time.as_millis().max(1)));
        }
        if let Some(stall) = request.max_stall.or(self.max_stall) {
            command.env(MAX_STALL, format!("{stall}ms"));
        }
        if !self.services.is_empty() {
            command.env(ALLOW_SERVICE, self.services.join(","));
        }
        // In company, another test's tasks are alive with good reason.
        if self.leaks && request.tests.len() == 1 && request.subject.is_some() {
            command.env("LASTORDERS_LEAKS", "1");
        }
        Ok(command)
    }

    /// Runs the test once without the engine.
    pub(super) fn natively(&self, test: &Test, limit: Duration) -> Result<Native, Error> {
        let process = Process::start(command(&[test], 1), "/dev/null".as_ref(), &self.reaper)?;
        let must_stop = || self.halt.is_asked() || self.is_past_the_deadline();
        let id = process.id();
        let overruns = |elapsed| elapsed > limit && !is_starved(id, limit);
        Ok(
            match process.wait(|elapsed| Ok(must_stop() || overruns(elapsed)))? {
                Some(status) if status.success() => Native::Passes,
                Some(_) => Native::Fails,
                None if must_stop() => Native::Stopped,
                None => Native::Overruns,
            },
        )
    }

    /// What `command` prints, or why it has failed.
    pub(super) fn output(
        &self,
        command: Command,
        limit: Duration,
    ) -> Result<Result<String, String>, Error> {
        let folder = ReportFolder::create(&self.project.own_folder)?;
        let log = folder.path().join("output");
        let process = Process::start(command, &log, &self.reaper)?;
        Ok(match process.wait(|elapsed| Ok(elapsed > limit))? {
            Some(status) if status.success() => {
                let bytes = fs::read(&log).map_err(Error::at("read", &log))?;
                Ok(String::from_utf8_lossy(&bytes).into())
            }
            Some(_) => Err(last_words(&log)),
            None => Err(format!("it had not ended after {} s", limit.as_secs())),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Native {
    Passes,
    Fails,
    /// At its own limit it was still waiting, or it has had the processor for that long.
    Overruns,
    /// By Ctrl-C, or by the end of the hunt's time.
    Stopped,
}

fn command(tests: &[&Test], threads: usize) -> Command {
    let binary = &tests[0].binary;
    let mut command = binary.command();
    command.args(["--exact", "--nocapture"]);
    if binary.is_libtest {
        command.args(["--include-ignored", "--color=never"]);
        command.arg(format!("--test-threads={threads}")).arg("--");
    } else {
        // These are all that cargo-nextest asks of a harness.
        command.args(tests[0].is_ignored.then_some("--ignored"));
    }
    command.args(tests.iter().map(|test| &test.name));
    command.env("LASTORDERS_HUNT", "1");
    DISPLACED.iter().fold(&mut command, Command::env_remove);
    command
}
