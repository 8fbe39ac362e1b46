//! The threads that work through the agenda, and their visits to tests alone.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::agenda::{Agenda, Budget, Next, Progress, Visit};
use super::groups::groups;
use super::interrupts::attend;
use super::judge::{Judgement, judge};
use super::kept::Kept;
use super::launch::{Launcher, Outcome, Request};
use super::listing::Test;
use super::standing::Standing;
use super::statics::Statics;
use super::together::Group;
use crate::project::error::Error;
use crate::project::summary::Verdict;
use crate::project::supervise::{BAR_STEPS, Supervisor, progress_bar};
use crate::project::text::{counted, printable};

const IDLE_PAUSE: Duration = Duration::from_millis(5);
/// The closing text has the rest.
const MOST_ANNOUNCED: usize = 10;

pub(super) struct Shared {
    agenda: Agenda,
    pub(super) standings: Vec<Standing>,
    /// Their entries in the agenda come after those of the tests.
    pub(super) groups: Vec<Group>,
    /// By the first test of each binary: how many of its tests still wait for their first pass.
    pub(super) waiting: BTreeMap<usize, usize>,
    has_had_first_pass: Vec<bool>,
}

pub(super) struct Pack<'a> {
    pub(super) tests: &'a [Test],
    pub(super) launcher: &'a Launcher<'a>,
    pub(super) budget: Budget,
    pub(super) searches_together: bool,
    /// The tests of each binary.
    binaries: Vec<Range<usize>>,
    began: Instant,
    bar: ProgressBar,
    shared: Mutex<Shared>,
    /// The flaky tests that need no line as they are found.
    known: BTreeSet<usize>,
    announced: AtomicUsize,
}

impl<'a> Pack<'a> {
    pub(super) fn new(
        tests: &'a [Test],
        launcher: &'a Launcher<'a>,
        budget: Budget,
        searches_together: bool,
    ) -> Self {
        let mut agenda = Agenda::new(budget);
        tests.iter().for_each(|test| agenda.add(test.code().into()));
        let mut binaries = Vec::<Range<usize>>::new();
        for own in tests.chunk_by(|a, b| Arc::ptr_eq(&a.binary, &b.binary)) {
            let start = binaries.last().map_or(0, |last| last.end);
            binaries.push(start..start + own.len());
        }
        let shared = Mutex::new(Shared {
            agenda,
            standings: tests.iter().map(|_| Standing::default()).collect(),
            groups: Vec::new(),
            waiting: binaries.iter().map(|own| (own.start, own.len())).collect(),
            has_had_first_pass: vec![false; tests.len()],
        });
        Self {
            tests,
            launcher,
            budget,
            searches_together,
            binaries,
            began: Instant::now(),
            bar: progress_bar(),
            shared,
            known: BTreeSet::new(),
            announced: AtomicUsize::new(0),
        }
    }

    /// Takes in what earlier hunts have found: each test's saved cases, and the known flaky tests.
    /// Tests with saved cases go first, and then the others from `first` on.
    pub(super) fn prepare(&mut self, kept: Vec<Vec<Kept>>, known: BTreeSet<usize>, first: usize) {
        let shared = self
            .shared
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        shared
            .agenda
            .rank_by(|test| (kept[test].is_empty(), test < first));
        for (test, kept) in kept.into_iter().enumerate() {
            if !kept.is_empty() || known.contains(&test) {
                shared.agenda.suspect(test);
            }
            shared.standings[test].kept = kept;
        }
        self.known = known;
    }

    /// Returns all that it has learnt, and the exit status of an interruption.
    pub(super) fn hunt(self, supervisor: &mut Supervisor) -> Result<(Shared, Option<u8>), Error> {
        let (halt, jobs) = (&self.launcher.halt, self.budget.jobs.min(self.tests.len()));
        let interrupted = attend(
            supervisor,
            halt,
            &self.bar,
            jobs,
            || self.work(),
            || self.draw(),
        );
        self.bar.finish_and_clear();
        let shared = self
            .shared
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        Ok((shared, interrupted?))
    }

    pub(super) fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if only the runs limit the hunt.
    pub(super) fn time_left(&self) -> Option<Duration> {
        (self.budget.limit()).map(|limit| limit.saturating_sub(self.began.elapsed()))
    }

    fn work(&self) -> Result<(), Error> {
        while !self.launcher.halt.is_asked() {
            let next = self.shared().agenda.next(self.began.elapsed());
            match next {
                Next::Visit(visit) => self.visit(&visit)?,
                Next::Wait => std::thread::sleep(IDLE_PAUSE),
                Next::Done => break,
            }
        }
        Ok(())
    }

    fn visit(&self, visit: &Visit) -> Result<(), Error> {
        let began = Instant::now();
        let progress = match visit.entry.checked_sub(self.tests.len()) {
            Some(group) => self.visit_group(group, visit)?,
            None => self.visit_alone(visit)?,
        };
        let mut shared = self.shared();
        let has_had_its_turn = shared.agenda.record(visit, progress, began.elapsed());
        if has_had_its_turn && shared.has_had_first_pass.get(visit.entry) == Some(&false) {
            shared.has_had_first_pass[visit.entry] = true;
            let own = &self.binaries[self.binaries.partition_point(|own| own.end <= visit.entry)];
            let waiting = shared.waiting.entry(own.start).or_default();
            *waiting -= 1;
            if *waiting == 0 {
                self.form_groups(&mut shared, own.clone());
            }
        }
        Ok(())
    }

    fn form_groups(&self, shared: &mut Shared, own: Range<usize>) {
        let binary = &self.tests[own.start].binary;
        if !self.searches_together || !binary.is_libtest || own.len() < 2 {
            return;
        }
        let statics = Arc::new(Statics::of(&binary.path));
        let sound = own.filter(|&test| shared.standings[test].is_sound_alone());
        let touches = sound.map(|test| (test, statics.wholes(&shared.standings[test].touches)));
        for tests in groups(&touches.collect(), binary.threads() == Some(1)) {
            shared.agenda.add(
                tests
                    .iter()
                    .map(|&test| u64::from(self.tests[test].code()))
                    .sum(),
            );
            shared.groups.push(Group::new(tests, statics.clone()));
        }
    }

    fn visit_alone(&self, visit: &Visit) -> Result<Progress, Error> {
        let test = &self.tests[visit.entry];
        self.try_kept_cases(visit.entry)?;
        if !self.shared().standings[visit.entry].with.is_empty() {
            return Ok(Progress::Settled);
        }
        let request = Request {
            max_stall: self.shared().standings[visit.entry].max_stall,
            runs: visit.runs,
            seed: visit.seed,
            time: visit.time,
            patience: visit.patience,
            ..Request::alone(test)
        };
        let outcome = self.launcher.search(&request)?;

        let mut shared = self.shared();
        let standing = &mut shared.standings[visit.entry];
        let skipped = |why: &str| Some((Verdict::Skipped, Some(why.to_owned())));
        let searched = match outcome {
            // A search in company has judged it meanwhile.
            _ if !standing.with.is_empty() => return Ok(Progress::Settled),
            Outcome::Searched(searched) => searched,
            Outcome::Interrupted => return Ok(Progress::Settled),
            Outcome::OutOfTime { has_failed: false } => {
                standing.lose_a_run();
                return Ok(Progress::TooSlow);
            }
            // Nothing can undo a failure that it has had.
            _ if standing.is_flaky() => return Ok(Progress::Settled),
            Outcome::OutOfTime { has_failed: true } => {
                let why =
                    "a run failed, and the time ran out before that could be checked and shrunk";
                standing.verdict = standing.verdict.take().or(skipped(why));
                return Ok(Progress::Settled);
            }
            Outcome::Lost(why) => {
                standing.verdict = skipped(&why);
                return Ok(Progress::Settled);
            }
        };
        let runs = searched.search.runs;
        let passing = Progress::Passing {
            runs,
            schedules: searched.search.schedules,
            is_still_finding: searched.search.still_finding,
        };
        if request.max_stall.is_some() {
            return Ok(match searched.search.findings.is_empty() {
                true => passing,
                false => standing.add_shorter(searched.search),
            });
        }
        standing.add(searched.search, &searched.observed);
        if standing.is_other_test {
            return Ok(Progress::Settled);
        }
        let offers_more = standing.has_choices || self.budget.runs.is_some();
        // Native runs take too long to keep the lock for.
        let mut so_far = standing.clone();
        drop(shared);
        let judgement = judge(&mut so_far, |limit| self.launcher.natively(test, limit))?;
        let (verdict, why, progress) = match judgement {
            Judgement::Passing if offers_more => return Ok(passing),
            Judgement::Passing => return Ok(Progress::Settled),
            Judgement::Failing(verdict, why) if offers_more => {
                (verdict, why, Progress::Failing { runs })
            }
            Judgement::Failing(verdict, why) | Judgement::Final(verdict, why) => {
                (verdict, why, Progress::Settled)
            }
        };
        let standing = &mut self.shared().standings[visit.entry];
        standing.natively = so_far.natively;
        standing.verdict = Some((verdict, why));
        if verdict == Verdict::Flaky {
            self.announce(visit.entry);
            return Ok(standing.look_for_a_shorter_stall());
        }
        Ok(progress)
    }

    pub(super) fn announce(&self, flaky: usize) {
        if self.known.contains(&flaky)
            || self.announced.fetch_add(1, Ordering::Relaxed) >= MOST_ANNOUNCED
        {
            return;
        }
        let line = format!("{:>12} {}", "Flaky", printable(&self.tests[flaky].name));
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
    }

    fn draw(&self) {
        let shared = self.shared();
        let all = self.tests.len();
        let visited = all - shared.waiting.values().sum::<usize>();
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
