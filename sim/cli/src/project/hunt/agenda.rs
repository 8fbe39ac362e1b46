//! Which test is searched next, and for how long: a few runs each, and then more where runs differ.

use std::time::Duration;

use lastorders_format::hash::fold;
use lastorders_format::report::Search;

const FIRST_RUNS: u64 = 20;
const GROWTH: u64 = 4;
/// Hash order and random numbers vary even where schedules do not, so no test rests with fewer.
const FEWEST_RUNS_TO_REST: u64 = 200;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
const LONGEST_FIRST_VISIT: Duration = Duration::from_secs(10);
/// A shorter visit would be mostly start-up.
const SHORTEST_VISIT: Duration = Duration::from_millis(250);
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// For each test.
    pub(super) runs: Option<u64>,
    /// For all of them.
    pub(super) time: Option<Duration>,
    pub(super) jobs: usize,
    pub(super) seed: u64,
}

impl Budget {
    /// None if only the runs limit the hunt.
    pub(super) fn limit(&self) -> Option<Duration> {
        self.time.or(self.runs.is_none().then_some(DEFAULT_TIME))
    }
}

/// One search of one test.
#[derive(Debug)]
pub(super) struct Visit {
    pub(super) test: usize,
    pub(super) runs: u64,
    pub(super) time: Duration,
    pub(super) seed: u64,
}

#[derive(Clone, Default)]
struct Entry {
    visits: u64,
    runs: u64,
    spent: Duration,
    /// The share of the last visit's runs that had a schedule of their own.
    variety: f64,
    is_busy: bool,
    is_closed: bool,
}

impl Entry {
    /// Time is shared in proportion to variety.
    fn claim(&self) -> f64 {
        (self.variety + 0.05) / self.spent.as_secs_f64().max(1e-3)
    }
}

pub(super) struct Agenda {
    budget: Budget,
    entries: Vec<Entry>,
}

impl Agenda {
    pub(super) fn new(budget: Budget, tests: usize) -> Self {
        let entries = vec![Entry::default(); tests];
        Self { budget, entries }
    }

    /// How many tests have had their first visit.
    pub(super) fn visited(&self) -> usize {
        self.entries.iter().filter(|e| e.visits > 0).count()
    }

    /// Every test gets its first visit, even if that takes the hunt past its time.
    pub(super) fn next(&mut self, elapsed: Duration) -> Option<Visit> {
        let left = (self.budget.limit()).map_or(NO_LIMIT, |limit| limit.saturating_sub(elapsed));
        let open = || (self.entries.iter().enumerate()).filter(|(_, e)| !e.is_closed);
        let free = || open().filter(|(_, entry)| !entry.is_busy);
        let best = || free().max_by(|(_, a), (_, b)| a.claim().total_cmp(&b.claim()));
        let new = free().find(|(_, entry)| entry.visits == 0);
        let (test, entry) = new.or_else(|| best().filter(|_| !left.is_zero()))?;

        let share = left.mul_f64((self.budget.jobs as f64 / open().count() as f64).min(1.0));
        let (runs, time) = match (self.budget.runs, entry.visits) {
            (Some(runs), _) => (runs, share.max(SHORTEST_VISIT)),
            (None, 0) => (FIRST_RUNS, LONGEST_FIRST_VISIT),
            (None, _) => (entry.runs * GROWTH, share.max(SHORTEST_VISIT).min(left)),
        };
        let seed = match entry.visits {
            0 => self.budget.seed,
            visits => fold(self.budget.seed, visits),
        };
        self.entries[test].is_busy = true;
        Some(Visit {
            test,
            runs: runs.max(1),
            time,
            seed,
        })
    }

    /// `steady` is the visit's search, unless the test now has another verdict.
    pub(super) fn record(&mut self, visit: &Visit, steady: Option<&Search>, spent: Duration) {
        let entry = &mut self.entries[visit.test];
        entry.visits += 1;
        entry.spent += spent;
        entry.is_busy = false;
        entry.is_closed = true;
        if let Some(search) = steady {
            entry.runs += search.runs;
            entry.variety = search.schedules as f64 / search.runs.max(1) as f64;
            // A user who names a time wants all of it used.
            let rests = self.budget.time.is_none()
                && !search.still_finding
                && entry.runs >= FEWEST_RUNS_TO_REST;
            entry.is_closed = rests || self.budget.runs.is_some();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: Duration = Duration::from_millis(1);

    /// Hunts tests that have this many schedules each. Returns their runs, and the time taken.
    fn hunt(runs: Option<u64>, time: Option<Duration>, schedules: &[u64]) -> (Vec<u64>, Duration) {
        let budget = Budget {
            runs,
            time,
            jobs: 1,
            seed: 0,
        };
        let (mut agenda, mut elapsed) = (Agenda::new(budget, schedules.len()), Duration::ZERO);
        while let Some(visit) = agenda.next(elapsed) {
            let mut search = Search::default();
            search.runs = visit.runs.min(visit.time.as_millis().max(1) as u64);
            search.schedules = schedules[visit.test].min(search.runs);
            search.still_finding = search.schedules == search.runs;
            let spent = RUN * search.runs as u32;
            elapsed += spent;
            agenda.record(&visit, Some(&search), spent);
        }
        (agenda.entries.iter().map(|e| e.runs).collect(), elapsed)
    }

    #[test]
    fn time_goes_where_runs_differ() {
        let time = Duration::from_secs(30);
        let (runs, elapsed) = hunt(None, Some(time), &[1, u64::MAX, 1]);
        assert!(runs[1] > 4 * runs[0].max(runs[2]), "{runs:?}");
        assert!((time..time + SHORTEST_VISIT).contains(&elapsed));
    }

    #[test]
    fn a_hunt_ends_early_once_no_test_shows_anything_new() {
        let (runs, elapsed) = hunt(None, None, &[1, 30]);
        assert!(runs.iter().all(|runs| *runs >= FEWEST_RUNS_TO_REST));
        assert!(elapsed < DEFAULT_TIME / 10);
    }

    #[test]
    fn every_test_is_visited_however_short_the_time() {
        assert_eq!(hunt(None, Some(RUN), &[9; 500]).0, [FIRST_RUNS; 500]);
    }

    #[test]
    fn a_number_of_runs_is_made_exactly() {
        assert_eq!(hunt(Some(99_000), None, &[1, u64::MAX]).0, [99_000; 2]);
    }
}
