//! The threads that work through the agenda, and what they have learnt of each test.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use indicatif::ProgressBar;

use super::agenda::{Agenda, Budget, Visit};
use super::binaries::Test;
use super::judge::judge;
use super::launch::{Launcher, Outcome};
use crate::project::error::Error;
use crate::project::reports::{Finding, Search};
use crate::project::summary::Verdict;
use crate::project::supervise::{BAR_STEPS, SETTLE, Supervisor, progress_bar};
use crate::project::text::{counted, grouped, printable};

/// What is known of one test.
#[derive(Default)]
pub(super) struct Standing {
    /// None until it is judged.
    pub(super) verdict: Option<(Verdict, Option<String>)>,
    /// It is not a `#[tokio::test]`.
    pub(super) is_other_test: bool,
    /// The latest, with the runs of those before it added.
    pub(super) search: Search,
}

impl Standing {
    fn add(&mut self, mut search: Search) {
        let (before, now) = (&self.search.live.search, &mut search.live.search);
        // Later visits are meant to end when their time does.
        if before.runs > 0 {
            (now.complete, now.cut_short) = (before.complete, before.cut_short.clone());
        }
        for finding in &mut now.findings {
            let own = origin(finding, now.runs);
            finding.first_run = finding.first_run.map(|run| run + before.runs);
            let whole = origin(finding, now.runs + before.runs);
            finding.text = finding.text.replacen(&own, &whole, 1);
        }
        now.runs += before.runs;
        self.search = search;
    }

    fn is_flaky(&self) -> bool {
        matches!(self.verdict, Some((Verdict::Flaky, _)))
    }
}

/// As the heading of the lab's report has it.
fn origin(finding: &Finding, runs: u64) -> String {
    let [first, failing] = [finding.first_run.unwrap_or(0), finding.failing_runs].map(grouped);
    format!("run {first}; {failing} of {}", counted(runs, "run"))
}

struct Shared {
    agenda: Agenda,
    standings: Vec<Standing>,
}

pub(super) struct Pack<'a> {
    tests: &'a [Test],
    launcher: Launcher<'a>,
    budget: Budget,
    began: Instant,
    bar: ProgressBar,
    shared: Mutex<Shared>,
}

impl<'a> Pack<'a> {
    pub(super) fn new(tests: &'a [Test], launcher: Launcher<'a>, budget: Budget) -> Self {
        let shared = Mutex::new(Shared {
            agenda: Agenda::new(budget, tests.len()),
            standings: tests.iter().map(|_| Standing::default()).collect(),
        });
        Self {
            tests,
            launcher,
            budget,
            began: Instant::now(),
            bar: progress_bar(),
            shared,
        }
    }

    /// Returns a standing for each test, and the exit status of an interruption.
    pub(super) fn hunt(
        self,
        supervisor: &mut Supervisor,
    ) -> Result<(Vec<Standing>, Option<u8>), Error> {
        let halt = self.launcher.halt;
        let mut interrupted = None;
        let result = std::thread::scope(|scope| {
            let work =
                || (self.work()).inspect_err(|_| halt.wind_up.store(true, Ordering::Relaxed));
            let jobs = self.budget.jobs.min(self.tests.len());
            let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
            while !workers.iter().all(|worker| worker.is_finished()) {
                match (supervisor.listen(), interrupted) {
                    (None, _) => self.draw(),
                    (Some(status), None) => {
                        interrupted = Some((status, Instant::now()));
                        halt.wind_up.store(true, Ordering::Relaxed);
                        self.say("\nlastorders: shrinking what was found; Ctrl-C again to quit");
                    }
                    // `timeout` sends each signal twice: to us, and to our group.
                    (Some(_), Some((_, at))) if at.elapsed() < SETTLE => {}
                    (Some(_), Some(_)) => halt.quit.store(true, Ordering::Relaxed),
                }
            }
            let mut results = workers.into_iter().map(|worker| worker.join());
            results.try_for_each(|result| result.expect("a worker does not panic"))
        });
        self.bar.finish_and_clear();
        let standings = std::mem::take(&mut self.shared().standings);
        result.map(|()| (standings, interrupted.map(|(status, _)| status)))
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) -> Result<(), Error> {
        while !self.launcher.halt.is_asked() {
            let Some(visit) = self.shared().agenda.next(self.began.elapsed()) else {
                break;
            };
            self.visit(&visit)?;
        }
        Ok(())
    }

    fn visit(&self, visit: &Visit) -> Result<(), Error> {
        let (test, began) = (&self.tests[visit.test], Instant::now());
        let has_passed = self.shared().standings[visit.test].search.runs > 0;
        let outcome = self.launcher.search(test, visit)?;
        let verdict = match &outcome {
            Outcome::Searched(search) => {
                let natively = || self.launcher.passes_natively(test);
                Some(judge(search, has_passed, natively)?)
            }
            Outcome::Lost(why) => Some((Verdict::Skipped, Some(why.clone()))),
            Outcome::OtherTest | Outcome::Interrupted => None,
        };

        let mut shared = self.shared();
        let steady = match (&outcome, &verdict) {
            (Outcome::Searched(search), Some((Verdict::Steady, _))) => Some(&search.live.search),
            _ => None,
        };
        shared.agenda.record(visit, steady, began.elapsed());
        let standing = &mut shared.standings[visit.test];
        standing.verdict = verdict.or(standing.verdict.take());
        match outcome {
            Outcome::Searched(search) => standing.add(*search),
            Outcome::OtherTest => standing.is_other_test = !has_passed,
            Outcome::Lost(_) | Outcome::Interrupted => {}
        }
        if standing.is_flaky() {
            self.say(&format!("{:>12} {}", "Flaky", printable(&test.name)));
        }
        Ok(())
    }

    fn say(&self, line: &str) {
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
    }

    fn draw(&self) {
        let shared = self.shared();
        let (visited, all) = (shared.agenda.visited(), self.tests.len());
        let (prefix, share) = match self.budget.limit() {
            Some(limit) if visited == all => {
                ("Hunting", self.began.elapsed().div_duration_f64(limit))
            }
            _ => ("First pass", visited as f64 / all as f64),
        };
        let runs = shared.standings.iter().map(|s| s.search.runs).sum();
        let flaky = shared.standings.iter().filter(|s| s.is_flaky()).count();
        self.bar.set_prefix(prefix);
        self.bar.set_position((share * BAR_STEPS as f64) as u64);
        let runs = counted(runs, "run");
        (self.bar).set_message(format!("{visited}/{all} tests, {runs}, {flaky} flaky"));
    }
}
