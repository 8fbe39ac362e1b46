//! One process that runs one test, under the lab or without it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::agenda::Visit;
use super::binaries::Test;
use crate::project::error::Error;
use crate::project::reports::{ReportFolder, Search};
use crate::project::signals::{end_group, own_group};
use crate::project::text::uncoloured;

/// How long a test may take without the lab, or before it comes to the lab.
pub(super) const NATIVE_LIMIT: Duration = Duration::from_secs(60);
/// How long a search may go on past its time, to shrink what it has found.
const OVERTIME: Duration = Duration::from_secs(180);
/// How the lab fails before it opens its report, as for a bad variable or a failed self-test.
const REFUSAL: &str = "lastorders cannot run";
/// The hunt decides these, whatever the user's shell says.
const DISPLACED: [&str; 3] = ["LASTORDERS_REPLAY", "LASTORDERS_SHARD", "LASTORDERS_STRICT"];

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

pub(super) enum Outcome {
    Searched(Box<Search>),
    /// It is not a `#[tokio::test]`.
    OtherTest,
    /// The process ended, or was ended, with no report.
    Lost(String),
    Interrupted,
}

pub(super) struct Launcher<'a> {
    /// Where the report folders go.
    pub(super) folder: &'a Path,
    /// For every search.
    pub(super) variables: Vec<(&'static str, String)>,
    pub(super) halt: &'a Halt,
}

impl Launcher<'_> {
    pub(super) fn search(&self, test: &Test, visit: &Visit) -> Result<Outcome, Error> {
        let mut folder = ReportFolder::create(self.folder)?;
        let mut command = command(test, "1");
        command.envs(self.variables.iter().cloned());
        command.env("LASTORDERS_REPORT", folder.path());
        command.env("LASTORDERS_RUNS", visit.runs.to_string());
        command.env("LASTORDERS_SEED", visit.seed.to_string());
        let millis = visit.time.as_millis().max(1);
        command.env("LASTORDERS_TIME", format!("{millis}ms"));
        // Runs of one test at once could meet in its files, as they never do under `cargo test`.
        command.env("LASTORDERS_JOBS", "1");
        let log = folder.path().join("output");
        let status = Process::start(command, &log)?.wait(|elapsed| {
            folder.refresh()?;
            let has_begun = !folder.searches.is_empty();
            if self.halt.is_asked() {
                folder.ask_to_stop()?;
            }
            Ok(match has_begun {
                true => self.halt.quit.load(Ordering::Relaxed) || elapsed > visit.time + OVERTIME,
                false => self.halt.is_asked() || elapsed > NATIVE_LIMIT,
            })
        })?;
        folder.refresh()?;
        let search = std::mem::take(&mut folder.searches).into_values().next();
        Ok(match (search, status) {
            (Some(search), _) if search.is_done() => Outcome::Searched(search.into()),
            (_, None) if self.halt.is_asked() => Outcome::Interrupted,
            (Some(_), None) => Outcome::Lost("its search did not end".into()),
            (None, None) => Outcome::Lost(format!(
                "it ran for {} s without coming to a #[tokio::test]",
                NATIVE_LIMIT.as_secs()
            )),
            (None, Some(_)) if !tail(&log).contains(REFUSAL) => Outcome::OtherTest,
            (_, Some(status)) => Outcome::Lost(format!(
                "its process ended early ({status}): {}",
                last_words(&log)
            )),
        })
    }

    /// Whether the test passes without the lab. None after Ctrl-C.
    pub(super) fn passes_natively(&self, test: &Test) -> Result<Option<bool>, Error> {
        let status = Process::start(command(test, "native"), "/dev/null".as_ref())?
            .wait(|elapsed| Ok(self.halt.is_asked() || elapsed > NATIVE_LIMIT))?;
        let has_passed = status.is_some_and(|status| status.success());
        Ok((!self.halt.is_asked()).then_some(has_passed))
    }
}

fn command(test: &Test, mode: &str) -> Command {
    let mut command = test.binary.command();
    command.args(["--exact", "--include-ignored", "--test-threads=1", "--"]);
    command.arg(&test.name).env("LASTORDERS_HUNT", mode);
    DISPLACED.iter().fold(&mut command, Command::env_remove);
    command
}

/// The end of the output, which is all that a verdict needs.
fn tail(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        let length = fs::metadata(log)?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(16 << 10)))?;
        file.read_to_end(&mut bytes)
    });
    uncoloured(&String::from_utf8_lossy(&bytes))
}

fn last_words(log: &Path) -> String {
    let tail = tail(log);
    let mut lines = tail.lines().filter(|line| !line.trim().is_empty());
    let after_panic = lines.clone().skip_while(|l| !l.contains(" panicked at "));
    let words = { after_panic }.nth(1).or(lines.next_back());
    words.unwrap_or("it printed nothing").trim().into()
}

/// Ends itself, and all that it started, when dropped.
struct Process(Child);

impl Process {
    fn start(mut command: Command, log: &Path) -> Result<Self, Error> {
        let files = File::create(log).and_then(|file| Ok((file.try_clone()?, file)));
        let (stdout, stderr) = files.map_err(Error::at("write", log))?;
        own_group(command.stdout(stdout).stderr(stderr));
        let child = command.spawn();
        Ok(Self(child.map_err(Error::at(
            "run",
            command.get_program().as_ref(),
        ))?))
    }

    /// None if `gives_up` said so first.
    fn wait(
        mut self,
        mut gives_up: impl FnMut(Duration) -> Result<bool, Error>,
    ) -> Result<Option<ExitStatus>, Error> {
        let began = Instant::now();
        loop {
            let status = self.0.try_wait();
            let status = status.map_err(Error::at("wait for", "a test".as_ref()))?;
            if status.is_some() || gives_up(began.elapsed())? {
                return Ok(status);
            }
            // Most tests end within milliseconds.
            let pause = began.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            end_group(&mut self.0);
            let _ = self.0.wait();
        }
    }
}
