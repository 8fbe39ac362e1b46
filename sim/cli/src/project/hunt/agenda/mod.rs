//! What is searched next, and for how long: a few runs each, and then more where runs differ.
//!
//! An entry is a test alone, or a group of tests together. Both are known here only by number.

use std::collections::VecDeque;
use std::time::Duration;

use lastorders_format::hash::fold;

/// Enough to tell whether a test offers any choice.
const OPENING_RUNS: u64 = 5;
/// No test that offers one is steady with fewer, unless `--runs` asks for fewer.
pub(super) const FIRST_RUNS: u64 = 20;
const GROWTH: u64 = 4;
/// Hash order and random numbers vary even where schedules do not, so nothing rests with fewer.
pub(super) const FEWEST_RUNS_TO_REST: u64 = 200;
/// For a test that is known to fail: before it is called steady, and to look for a shorter stall.
const SUSPECT_RUNS: u64 = 1_000;
const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// A shorter visit would be mostly start-up.
const SHORTEST_VISIT: Duration = Duration::from_millis(250);
/// Of the whole time. What a visit shows decides where the rest goes.
const LONGEST_VISIT: f64 = 0.1;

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

    /// How far past its limit a hunt may go, to end the last runs and shrink what they have found.
    pub(super) fn grace(limit: Duration) -> Duration {
        (limit / 10).clamp(Duration::from_secs(3), Duration::from_secs(60))
    }
}

/// One search of one entry.
#[derive(Debug)]
pub(super) struct Visit {
    pub(super) entry: usize,
    pub(super) runs: u64,
    pub(super) time: Option<Duration>,
    /// A run that is still under way after this long is ended.
    pub(super) patience: Duration,
    pub(super) seed: u64,
}

pub(super) enum Next {
    Visit(Visit),
    /// A visit that is under way may bring more work.
    Wait,
    Done,
}

/// What a visit has shown.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// More runs could not change the verdict.
    Settled,
    /// It was ended in the middle of a run.
    TooSlow,
    /// It has failed with a stall, and is to be searched again with shorter ones.
    Stalled,
    /// Every run has failed so far, and one that passes would change the verdict.
    Failing { runs: u64 },
    Passing {
        runs: u64,
        schedules: u64,
        is_still_finding: bool,
    },
}

#[derive(Default)]
struct Entry {
    /// Keeps its random numbers apart from every other's, as they are in real runs.
    salt: u64,
    visits: u64,
    runs: u64,
    /// The runs that it gets before anything gets more.
    owed: u64,
    /// How many visits ran out of time before it had those.
    delays: u32,
    spent: Duration,
    /// What its last visit took, if that made too few runs. A search's first run can be its slowest.
    outlay: Duration,
    /// The share of the last visit's runs that had a schedule of their own.
    variety: f64,
    /// It has had what it is owed, and waits for more.
    is_ready: bool,
    /// It does not rest with fewer runs.
    fewest: u64,
    /// It has its verdict, so it gets what it is owed and no more.
    is_judged: bool,
}

impl Entry {
    /// In seconds, at its pace so far.
    fn cost_to_finish(&self) -> f64 {
        self.spent.as_secs_f64() / self.runs.max(1) as f64 * (self.owed - self.runs) as f64
    }

    /// Time is shared in proportion to variety.
    fn claim(&self) -> f64 {
        (self.variety + 0.05) / self.spent.as_secs_f64().max(1e-3)
    }
}

pub(super) struct Agenda {
    budget: Budget,
    entries: Vec<Entry>,
    /// Entries that are owed runs. The slow go last, so that they cannot starve the rest.
    quick: VecDeque<usize>,
    slow: Vec<usize>,
    spent_on_slow: Duration,
    open: usize,
    busy: usize,
}

impl Agenda {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            budget,
            entries: Vec::new(),
            quick: VecDeque::new(),
            slow: Vec::new(),
            spent_on_slow: Duration::ZERO,
            open: 0,
            busy: 0,
        }
    }

    /// Entries are numbered in the order added.
    pub(super) fn add(&mut self, salt: u64) {
        self.quick.push_back(self.entries.len());
        self.open += 1;
        self.entries.push(Entry {
            salt,
            owed: self.budget.runs.unwrap_or(FIRST_RUNS),
            fewest: FEWEST_RUNS_TO_REST,
            ..Entry::default()
        });
    }

    /// The entry has failed in an earlier hunt, maybe rarely.
    pub(super) fn suspect(&mut self, entry: usize) {
        self.entries[entry].fewest = SUSPECT_RUNS;
    }

    /// Sets the order of the first pass. Entries with equal ranks keep theirs.
    pub(super) fn rank_by<K: Ord>(&mut self, rank: impl Fn(usize) -> K) {
        self.quick
            .make_contiguous()
            .sort_by_key(|&entry| rank(entry));
    }

    pub(super) fn next(&mut self, elapsed: Duration) -> Next {
        let limit = self.budget.limit();
        let left = limit.map(|limit| limit.saturating_sub(elapsed));
        if left == Some(Duration::ZERO) {
            return Next::Done;
        }
        let best = self.quick.is_empty().then(|| self.best()).flatten();
        // The slow may take half of the time, and whatever the others do not want.
        let is_slows_turn =
            best.is_none() || self.spent_on_slow <= elapsed.mul_f64(self.budget.jobs as f64 / 2.0);
        let mut owed = self.quick.pop_front();
        if owed.is_none() && is_slows_turn {
            owed = self.take_cheapest();
        }
        let Some(number) = owed.or(best) else {
            return if self.busy > 0 {
                Next::Wait
            } else {
                Next::Done
            };
        };
        let entry = &mut self.entries[number];
        let runs = match entry.visits {
            _ if owed.is_none() => entry.runs * GROWTH,
            0 if self.budget.runs.is_none() => OPENING_RUNS,
            _ => entry.owed - entry.runs,
        };
        let share = (self.budget.jobs as f64 / self.open as f64).min(1.0);
        let time = limit.zip(left).map(|(limit, left)| {
            let usual = left.mul_f64(share).min(limit.mul_f64(LONGEST_VISIT));
            let longer = usual.max(SHORTEST_VISIT) * 2_u32.pow(entry.delays.min(16));
            longer.max(entry.outlay * 2).min(left)
        });
        // To end a run is to waste it, so it may go on while no other entry is the worse for that.
        let patience = left.unwrap_or_default().mul_f64(match self.open {
            1 => 1.0,
            _ => share / 2.0,
        });
        entry.is_ready = false;
        self.busy += 1;
        Next::Visit(Visit {
            entry: number,
            runs,
            time,
            patience,
            seed: fold(fold(self.budget.seed, entry.salt), entry.visits),
        })
    }

    /// If the time is too short for all the slow entries, this order finishes the most.
    fn take_cheapest(&mut self) -> Option<usize> {
        let costs = self
            .slow
            .iter()
            .map(|&entry| self.entries[entry].cost_to_finish());
        let (place, _) = costs.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(self.slow.remove(place))
    }

    fn best(&self) -> Option<usize> {
        let ready = self
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.is_ready);
        let best = ready.max_by(|(_, a), (_, b)| a.claim().total_cmp(&b.claim()));
        best.map(|(number, _)| number)
    }

    /// Returns whether the entry has had its first pass, or its chance of one.
    pub(super) fn record(&mut self, visit: &Visit, progress: Progress, spent: Duration) -> bool {
        let entry = &mut self.entries[visit.entry];
        self.busy -= 1;
        // The same seed comes to the run that was ended again, and that may be the one that hangs.
        if !matches!(progress, Progress::TooSlow) {
            entry.visits += 1;
        }
        entry.spent += spent;
        let (runs, wants_more) = match progress {
            Progress::Settled => {
                self.open -= 1;
                return true;
            }
            Progress::Stalled => {
                entry.runs = 0;
                entry.spent = Duration::ZERO;
                entry.owed = self.budget.runs.unwrap_or(SUSPECT_RUNS);
                entry.is_judged = true;
                self.slow.push(visit.entry);
                return true;
            }
            Progress::TooSlow => (0, true),
            Progress::Failing { runs } => {
                entry.owed = self.budget.runs.unwrap_or(FEWEST_RUNS_TO_REST);
                (runs, false)
            }
            Progress::Passing {
                runs,
                schedules,
                is_still_finding,
            } => {
                entry.variety = schedules as f64 / runs.max(1) as f64;
                // A user who names a time wants all of it used.
                let rests = self.budget.time.is_none()
                    && !is_still_finding
                    && entry.runs + runs >= entry.fewest;
                (
                    runs,
                    !rests && !entry.is_judged && self.budget.runs.is_none(),
                )
            }
        };
        entry.runs += runs;
        entry.outlay = Duration::ZERO;
        if runs == 0 || runs < visit.runs && entry.runs < entry.owed {
            entry.delays += 1;
            entry.outlay = spent;
        }
        if entry.runs >= entry.owed {
            entry.is_ready = wants_more;
            self.open -= usize::from(!wants_more);
        } else if entry.delays > 0 || matches!(progress, Progress::Failing { .. }) {
            self.spent_on_slow += spent;
            self.slow.push(visit.entry);
        } else {
            self.quick.push_front(visit.entry);
            return false;
        }
        true
    }
}

#[cfg(test)]
mod tests;
