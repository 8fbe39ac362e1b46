//! One run of `cargo test`: relays its output, shows progress, and winds it up on Ctrl-C.

use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use super::error::Error;
use super::reports::{ReportFolder, Search};
use super::signals::{Interrupts, end_group, own_group};
use super::text::{counted, printable, uncoloured};
use super::transcript::Transcript;

const TICK: Duration = Duration::from_millis(100);
/// Time for the harness to print a verdict, or for a pipe that a stray process holds to drain.
pub(super) const SETTLE: Duration = Duration::from_millis(500);
/// A longer line is relayed in pieces.
const LONGEST_LINE: u64 = 1 << 20;
pub(super) const BAR_STEPS: u64 = 1_000;

/// Which lines of cargo's output the user sees.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Show {
    Everything,
    /// Not the lines about binaries in which no test is chosen.
    ChosenTests,
    /// Only the build, and cargo's errors.
    Build,
}

pub(super) struct Ended {
    /// Cargo's, unless it was interrupted.
    pub(super) status: u8,
    pub(super) is_interrupted: bool,
    pub(super) transcript: Transcript,
    pub(super) searches: Vec<Search>,
}

pub(super) struct Supervisor {
    runtime: Runtime,
    interrupts: Interrupts,
    /// Standard output is taken by JSON.
    pub(super) uses_stderr: bool,
    /// The real time that all searches together should take.
    pub(super) time: Option<Duration>,
}

impl Supervisor {
    pub(super) fn new(uses_stderr: bool) -> Result<Self, Error> {
        let start = || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().build()?;
            let interrupts = runtime.block_on(async { Interrupts::listen() })?;
            io::Result::Ok((runtime, interrupts))
        };
        let (runtime, interrupts) =
            start().map_err(|why| Error::CannotRun(format!("cannot listen for Ctrl-C: {why}")))?;
        Ok(Self {
            runtime,
            interrupts,
            uses_stderr,
            time: None,
        })
    }

    /// Waits for a moment. Returns the exit status for a signal, if one comes.
    pub(super) fn listen(&mut self) -> Option<u8> {
        let next = async { tokio::time::timeout(TICK, self.interrupts.next()).await };
        self.runtime.block_on(next).ok()
    }

    /// For a step before the searches. An interruption is an error.
    pub(super) fn prepare(&mut self, cargo: Command, folder: ReportFolder) -> Result<Ended, Error> {
        match self.run(cargo, folder, Show::Build)? {
            ended if ended.is_interrupted => Err(Error::Interrupted {
                status: ended.status,
            }),
            ended => Ok(ended),
        }
    }

    pub(super) fn run(
        &mut self,
        mut cargo: Command,
        folder: ReportFolder,
        show: Show,
    ) -> Result<Ended, Error> {
        cargo.env("LASTORDERS_REPORT", folder.path());
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_terminal = io::stdout().is_terminal() && io::stderr().is_terminal();
        if is_terminal && !is_set("NO_COLOR") && !is_set("CARGO_TERM_COLOR") {
            cargo.env("CARGO_TERM_COLOR", "always");
        }
        let (child, lines) = start(cargo).map_err(Error::at("run", "cargo".as_ref()))?;
        let mut run = Run {
            child,
            folder,
            transcript: Transcript::default(),
            bar: progress_bar(),
            show,
            uses_stderr: self.uses_stderr,
            is_building: true,
            time: self.time,
            searched: Duration::ZERO,
        };
        let (status, is_interrupted) =
            (self.runtime).block_on(run.follow(lines, &mut self.interrupts))?;
        run.folder.refresh()?;
        Ok(Ended {
            status,
            is_interrupted,
            transcript: std::mem::take(&mut run.transcript),
            searches: Vec::from_iter(std::mem::take(&mut run.folder.searches).into_values()),
        })
    }
}

/// Both streams share one pipe, so that each test's result follows its binary's name.
fn start(mut cargo: Command) -> io::Result<(Child, mpsc::Receiver<Vec<u8>>)> {
    let (reader, writer) = io::pipe()?;
    own_group(cargo.stdout(writer.try_clone()?).stderr(writer));
    let (sender, lines) = mpsc::channel(64);
    std::thread::Builder::new().spawn(move || send_lines(reader, &sender))?;
    Ok((cargo.spawn()?, lines))
}

fn send_lines(reader: PipeReader, sender: &mpsc::Sender<Vec<u8>>) -> Option<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        let read = (&mut reader)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line);
        read.ok().filter(|length| *length > 0)?;
        sender.blocking_send(line).ok()?;
    }
}

/// It draws nothing unless standard error is a terminal.
pub(super) fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:>12.cyan.bold} [{bar:24}] {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::new(BAR_STEPS).with_style(style)
}

struct Run {
    child: Child,
    folder: ReportFolder,
    transcript: Transcript,
    bar: ProgressBar,
    show: Show,
    uses_stderr: bool,
    is_building: bool,
    time: Option<Duration>,
    /// For how long some search has been running.
    searched: Duration,
}

impl Run {
    /// Returns the exit status, and whether it is that of an interruption.
    async fn follow(
        &mut self,
        mut lines: mpsc::Receiver<Vec<u8>>,
        interrupts: &mut Interrupts,
    ) -> Result<(u8, bool), Error> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut ticked, mut is_open) = (Instant::now(), true);
        let (mut exited, mut interrupted) = (None, None);
        let mut leave_at: Option<Instant> = None;
        // Tests go on starting after Ctrl-C, so only the searches of that moment are awaited.
        let mut awaited = Vec::new();
        while (is_open || exited.is_none()) && leave_at.is_none_or(|at| Instant::now() < at) {
            tokio::select! {
                line = lines.recv(), if is_open => match line {
                    Some(line) => {
                        // A slow reader of our output must not use up the time to drain.
                        let began = Instant::now();
                        self.relay(&line);
                        leave_at = leave_at.map(|at| at + began.elapsed());
                    }
                    None => is_open = false,
                },
                status = interrupts.next() => {
                    match interrupted {
                        None => interrupted = Some((status, Instant::now())),
                        // `timeout` sends each signal twice: to us, and to our group.
                        Some((_, at)) if at.elapsed() < SETTLE => continue,
                        Some(_) => break,
                    }
                    self.folder.ask_to_stop()?;
                    self.folder.refresh()?;
                    awaited.extend(self.folder.searches.keys().copied());
                    if self.running().next().is_some() {
                        self.print(b"\nlastorders: shrinking what was found; Ctrl-C again to quit\n");
                    }
                }
                _ = ticks.tick() => {
                    self.folder.refresh()?;
                    self.advance(std::mem::replace(&mut ticked, Instant::now()).elapsed())?;
                    exited = self.child.try_wait().map_err(Error::at("wait for", "cargo".as_ref()))?;
                    let is_wound_up = interrupted.is_some()
                        && awaited.iter().all(|key| self.folder.searches[key].is_done());
                    if is_wound_up || exited.is_some() && lines.is_empty() {
                        leave_at.get_or_insert(ticked + SETTLE);
                    }
                }
            }
        }
        self.end();
        while let Ok(line) = lines.try_recv() {
            self.relay(&line);
        }
        let own = exited.and_then(|status| u8::try_from(status.code()?).ok());
        let interrupted = interrupted.map(|(status, _)| status);
        Ok((interrupted.or(own).unwrap_or(101), interrupted.is_some()))
    }

    fn running(&self) -> impl Iterator<Item = &Search> {
        self.folder.searches.values().filter(|s| !s.is_done())
    }

    fn advance(&mut self, elapsed: Duration) -> Result<(), Error> {
        if self.running().next().is_some() {
            self.searched += elapsed;
        }
        // There were more searches than were counted. The rest report that they were cut short.
        let limit = (self.time).map(|time| time + time / 10 + Duration::from_secs(30));
        if limit.is_some_and(|limit| self.searched > limit) {
            self.folder.ask_to_stop()?;
        }
        if self.show == Show::Everything && !self.folder.searches.is_empty() {
            self.draw();
        }
        Ok(())
    }

    fn draw(&self) {
        let all = || self.folder.searches.values();
        let runs = all().map(|search| search.runs).sum();
        let findings = all().map(|s| s.suspects() + s.findings.len() as u64).sum();
        let share = match self.time {
            Some(time) => self.searched.div_duration_f64(time),
            None => {
                let made: f64 = self.running().map(|s| s.runs as f64).sum();
                let planned = self.running().filter_map(|s| s.live.planned_runs);
                made / planned.map(|runs| runs as f64).sum::<f64>().max(1.0)
            }
        };
        let titles = Vec::from_iter(self.running().map(|search| printable(&search.title)));
        self.bar.set_prefix("Searching");
        self.bar.set_position((share * BAR_STEPS as f64) as u64);
        self.bar.set_message(format!(
            "{}, {}  {}",
            counted(runs, "run"),
            counted(findings, "finding"),
            titles.join(", ")
        ));
    }

    fn relay(&mut self, line: &[u8]) {
        let text = uncoloured(&String::from_utf8_lossy(line));
        self.transcript.read(&text);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|p| text.trim_start().starts_with(p));
        self.is_building &= !starts(&["Finished ", "running "]);
        let is_shown = match self.show {
            Show::Everything => true,
            Show::Build => self.is_building,
            Show::ChosenTests => {
                let is_spacing = text.is_empty() && !self.transcript.is_quoting();
                let noise = ["Finished ", "Running ", "running 0 ", "test result: ok. 0 "];
                !is_spacing && !starts(&noise)
            }
        };
        if is_shown {
            self.print(line);
        }
    }

    /// A reader that has gone away, such as `head`, does not stop the tests.
    fn print(&self, bytes: &[u8]) {
        let write = || match self.uses_stderr {
            true => io::stderr().write_all(bytes),
            false => io::stdout().write_all(bytes),
        };
        let _ = match self.bar.prefix().is_empty() {
            true => write(),
            false => self.bar.suspend(write),
        };
    }

    fn end(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            end_group(&mut self.child);
            let _ = self.child.wait();
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.end();
        self.bar.finish_and_clear();
    }
}
