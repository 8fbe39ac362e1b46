//! Tests of one binary in one process: a search of a group, and an inquiry into each that fails.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lastorders_format::hash::fold;
use lastorders_format::hunt::Touch;

use super::agenda::{Progress, Visit};
use super::groups::{LARGEST_GROUP, fewest, shared};
use super::judge::{described, is_a_limit};
use super::launch::{Outcome, Request, Searched};
use super::pack::Pack;
use super::statics::Statics;
use crate::project::cargo_args::cores;
use crate::project::error::Error;
use crate::project::summary::Verdict;

/// For each try at a smaller group, at least.
const TRIAL_RUNS: u64 = 60;
/// Each try at the report has four times the runs of the last.
const REPORT_TRIES: u32 = 3;
/// Before others are blamed, a test must pass alone for this many times the runs that a failure
/// takes beside them, up to the second figure.
const ALIBI_FACTOR: u64 = 20;
const MOST_ALIBI_RUNS: u64 = 5_000;
/// What an inquiry's search may take when the hunt's own time is all but up.
const LAST_MOMENT: Duration = Duration::from_millis(250);
const SHARED_SHOWN: usize = 3;

#[derive(Clone)]
pub(super) struct Group {
    pub(super) tests: Vec<usize>,
    pub(super) runs: u64,
    /// Why it could not be searched, if it could not.
    pub(super) obstacle: Option<String>,
    statics: Arc<Statics>,
}

impl Group {
    pub(super) fn new(tests: Vec<usize>, statics: Arc<Statics>) -> Self {
        Self {
            tests,
            runs: 0,
            obstacle: None,
            statics,
        }
    }
}

impl Pack<'_> {
    /// `tests` are in their harness's order.
    fn together(&self, tests: &[usize], runs: u64, seed: u64) -> Request<'_> {
        let first = &self.tests[tests[0]];
        // The project's tests run on other machines too, which have other numbers of cores.
        let usual = match tests.len() {
            ..=LARGEST_GROUP => LARGEST_GROUP,
            _ => cores().max(2),
        };
        Request {
            tests: tests.iter().map(|&test| &self.tests[test]).collect(),
            subject: None,
            threads: first.binary.threads().unwrap_or(usual).min(tests.len()),
            runs,
            seed,
            time: self.time_left().map(|left| (left / 4).max(LAST_MOMENT)),
            ..Request::alone(first)
        }
    }

    /// The tests that failed in some run, or in which one hung or died.
    fn victims(&self, tests: &[usize], searched: &Searched) -> Vec<usize> {
        let observed = &searched.observed;
        let is_victim = |(place, test): &(usize, &usize)| {
            observed.failed.contains(&self.tests[**test].name)
                || observed.unfinished.contains(place) && !searched.search.findings.is_empty()
        };
        let victims = tests.iter().enumerate().filter(is_victim);
        victims.map(|(_, &test)| test).collect()
    }

    pub(super) fn visit_group(&self, number: usize, visit: &Visit) -> Result<Progress, Error> {
        let state = self.shared();
        let mut group = state.groups[number].clone();
        group
            .tests
            .retain(|&test| state.standings[test].is_sound_alone());
        let is_open = |&test: &usize| state.standings[test].verdict.is_none();
        let is_wanted = group.tests.len() > 1 && group.tests.iter().any(is_open);
        let has_choices = group
            .tests
            .iter()
            .any(|&test| state.standings[test].has_choices);
        drop(state);
        if !is_wanted {
            self.shared().groups[number].tests.clear();
            return Ok(Progress::Settled);
        }
        let request = Request {
            time: visit.time,
            patience: visit.patience,
            ..self.together(&group.tests, visit.runs, visit.seed)
        };
        let progress = match self.launcher.search(&request)? {
            Outcome::Searched(searched) => {
                // Tests that offer no choice and touch nothing have no order but the harness's.
                let is_inert = !has_choices && searched.observed.touches.is_empty();
                let progress = self.follow_up(&mut group, &searched, visit)?;
                match is_inert && self.budget.runs.is_none() {
                    true => Progress::Settled,
                    false => progress,
                }
            }
            Outcome::OutOfTime { has_failed: false } => Progress::TooSlow,
            Outcome::OutOfTime { has_failed: true } => {
                group.obstacle =
                    Some("a run hung or died, and the time ran out before it was traced".into());
                Progress::Settled
            }
            Outcome::Lost(why) => {
                group.obstacle = Some(why);
                Progress::Settled
            }
            Outcome::Interrupted => Progress::Settled,
        };
        self.shared().groups[number] = group;
        Ok(progress)
    }

    fn follow_up(
        &self,
        group: &mut Group,
        searched: &Searched,
        visit: &Visit,
    ) -> Result<Progress, Error> {
        let search = &searched.search;
        let limit = search.findings.iter().find(|finding| is_a_limit(finding));
        group.obstacle = limit.map(described).or(search.error.clone());
        if group.obstacle.is_some() {
            return Ok(Progress::Settled);
        }
        group.runs += search.runs;
        let victims = self.victims(&group.tests, searched);
        for &victim in &victims {
            if self.shared().standings[victim].verdict.is_none() {
                let inquiry = Inquiry {
                    pack: self,
                    group,
                    victim,
                    runs: (group.runs * 2).max(TRIAL_RUNS),
                    seed: visit.seed,
                };
                inquiry.hold()?;
            }
        }
        if let Some(finding) = search.findings.first() {
            // A test that hangs would hide every other in each later run.
            group.tests.retain(|test| !victims.contains(test));
            if victims.is_empty() {
                group.obstacle = Some(described(finding));
                return Ok(Progress::Settled);
            }
        }
        Ok(Progress::Passing {
            runs: search.runs,
            schedules: search.schedules,
            is_still_finding: search.still_finding,
        })
    }
}

/// Finds the fewest tests beside which one fails, and makes its report.
struct Inquiry<'a> {
    pack: &'a Pack<'a>,
    group: &'a Group,
    victim: usize,
    runs: u64,
    seed: u64,
}

impl Inquiry<'_> {
    fn beside(&self, others: &[usize]) -> Vec<usize> {
        Vec::from_iter(BTreeSet::from_iter(
            others.iter().copied().chain([self.victim]),
        ))
    }

    fn search(&self, request: &Request<'_>) -> Result<Option<Box<Searched>>, Error> {
        Ok(match self.pack.launcher.search(request)? {
            Outcome::Searched(searched) => Some(searched),
            _ => None,
        })
    }

    fn fails_beside(&self, others: &[usize]) -> Result<bool, Error> {
        let pack = self.pack;
        // What is left of the time is for the report.
        if pack.time_left() == Some(Duration::ZERO) || pack.launcher.halt.is_asked() {
            return Ok(false);
        }
        let tests = self.beside(others);
        let searched = self.search(&pack.together(&tests, self.runs, self.seed))?;
        Ok(searched.is_some_and(|searched| pack.victims(&tests, &searched).contains(&self.victim)))
    }

    fn hold(&self) -> Result<(), Error> {
        let pack = self.pack;
        let mut others = self.group.tests.clone();
        others.retain(|&test| test != self.victim);
        let overlapping = {
            let state = pack.shared();
            let touches = |test: usize| self.group.statics.wholes(&state.standings[test].touches);
            let own = touches(self.victim);
            let overlaps = |&test: &usize| shared(&own, &touches(test)).next().is_some();
            Vec::from_iter(others.iter().copied().filter(overlaps))
        };
        if self.fails_beside(&[])? {
            others.clear();
        } else if (1..others.len()).contains(&overlapping.len())
            && self.fails_beside(&overlapping)?
        {
            others = overlapping;
        }
        let mut others = fewest(others, |others| self.fails_beside(others))?;

        let Some((mut searched, mut threads)) = self.report(&others)? else {
            let why =
                "it failed beside other tests, and that could not be made to happen again in time";
            let verdict = &mut pack.shared().standings[self.victim].verdict;
            verdict.get_or_insert((Verdict::Skipped, Some(why.into())));
            return Ok(());
        };
        if !others.is_empty()
            && let Some(alone) = self.fails_alone_too(&searched)?
        {
            searched = alone;
            threads = 1;
            others.clear();
        }
        let shared = self.what_they_share(&others)?;
        let standing = &mut pack.shared().standings[self.victim];
        if !standing.is_flaky() {
            standing.search = searched.search;
            standing.verdict = Some((Verdict::Flaky, None));
            standing.with = others;
            standing.shared = shared;
            standing.threads = threads;
            pack.announce(self.victim);
        }
        Ok(())
    }

    /// A search that fails by the victim's own fault, and how many tests it ran at once.
    fn report(&self, others: &[usize]) -> Result<Option<(Box<Searched>, usize)>, Error> {
        let tests = self.beside(others);
        for nth in 0..REPORT_TRIES {
            let seed = fold(self.seed, nth.into());
            let request = Request {
                subject: tests.iter().position(|&test| test == self.victim),
                ..self.pack.together(&tests, self.runs * 4_u64.pow(nth), seed)
            };
            match self.search(&request)? {
                Some(searched) if searched.search.findings.iter().any(is_a_limit) => break,
                Some(searched) if searched.search.findings.is_empty() => {}
                searched => return Ok(searched.map(|searched| (searched, request.threads))),
            }
        }
        Ok(None)
    }

    /// A rare failure of the victim's own may first show beside others by chance.
    fn fails_alone_too(&self, beside: &Searched) -> Result<Option<Box<Searched>>, Error> {
        let failures: u64 = beside.search.findings.iter().map(|f| f.failing_runs).sum();
        let runs = (ALIBI_FACTOR * beside.search.runs / failures.max(1)).min(MOST_ALIBI_RUNS);
        if runs <= self.runs {
            return Ok(None);
        }
        let request = Request {
            subject: Some(0),
            ..self.pack.together(&[self.victim], runs, self.seed)
        };
        Ok(self.search(&request)?.filter(|alone| {
            let findings = &alone.search.findings;
            !findings.is_empty() && !findings.iter().any(is_a_limit)
        }))
    }

    /// What the test touches, with its lines.
    fn touches_of(&self, test: usize) -> Result<Vec<Touch>, Error> {
        let request = Request {
            locates: true,
            time: None,
            ..self.pack.together(&[test], 1, self.seed)
        };
        let touches = self
            .search(&request)?
            .map(|searched| searched.observed.touches);
        let whole = |touch: Touch| {
            let resource = self.group.statics.whole(&touch.resource)?;
            Some(Touch { resource, ..touch })
        };
        let mut touches = Vec::from_iter(touches.into_iter().flatten().filter_map(whole));
        touches.sort_by_key(|touch| !touch.writes);
        Ok(touches)
    }

    fn what_they_share(&self, others: &[usize]) -> Result<Vec<String>, Error> {
        let mut lines = Vec::new();
        if others.is_empty() {
            return Ok(lines);
        }
        let place = |test: usize, touch: &Touch| {
            let name = &self.pack.tests[test].name;
            (touch.site.as_ref()).map_or(name.clone(), |site| format!("{name} at {site}"))
        };
        let own = self.touches_of(self.victim)?;
        for &other in others.iter().take(SHARED_SHOWN) {
            let theirs = self.touches_of(other)?;
            let mut seen = BTreeSet::new();
            for ours in &own {
                let meets = |t: &&Touch| t.resource == ours.resource && (t.writes || ours.writes);
                if let Some(theirs) = theirs.iter().find(meets)
                    && seen.insert(&ours.resource)
                {
                    let what = self.group.statics.describe(&ours.resource);
                    let places = [place(self.victim, ours), place(other, theirs)];
                    lines.push(format!("{what}: {}", places.join(", and ")));
                }
            }
        }
        lines.truncate(SHARED_SHOWN);
        Ok(lines)
    }
}
