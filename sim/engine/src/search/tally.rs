//! Adds up runs in the order of their numbers, so that threads cannot change the result.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Workers;
use crate::trace::{Caveat, Counts, Ending, FaultId, Kind, Record, fold};

/// Past these, more are not kept. Each bounds memory when labels or faults carry a random id.
const MAX_LABELS: usize = 4_096;
const MAX_SUSPECTS: usize = 256;
const MAX_CAVEATS: usize = 1_024;
const MAX_SCHEDULES: usize = 50_000;
/// Each closure that never returns costs a thread for the life of the process.
const MAX_LOST_THREADS: u64 = 64;

pub(crate) struct Suspect {
    /// Runs are numbered from 1.
    pub(crate) first_run: u64,
    pub(crate) failing_runs: u64,
    /// The two failing runs with the fewest choices, and their numbers.
    pub(crate) witnesses: Vec<(u64, Arc<Record>)>,
    /// The first that had no pause.
    pub(crate) unpaused: Option<Arc<Record>>,
}

/// What the lab's own tests and benchmarks ask of a search.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Of every run's steps, choices and labels, in order.
    pub digest: u64,
    /// How many runs were made in a worker that rewinds.
    pub rewound_runs: u64,
    /// Those of the first run.
    pub counts: Counts,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) summary: Summary,
    pub(crate) runs: u64,
    pub(crate) suspects: BTreeMap<FaultId, Suspect>,
    /// How many runs had each.
    pub(crate) allowed: BTreeMap<Kind, u64>,
    pub(crate) reached: BTreeMap<String, u64>,
    pub(crate) caveats: BTreeMap<Caveat, u64>,
    pub(crate) must_reach: BTreeSet<String>,
    pub(crate) cut_short: Option<String>,
    /// In a proof that was cut short.
    pub(crate) branches_left: Option<u64>,
    /// Some run had tasks that a runtime of the code's own polled.
    pub(crate) has_guests: bool,
    /// What the plain run printed.
    pub(crate) output: Vec<u8>,
    pub(crate) is_exhaustive: bool,
    pub(crate) failing_runs: u64,
    pub(crate) plain_run_fails: bool,
    /// How many distinct schedules there were, and how many runs it took to see the last of them.
    pub(crate) schedules: (u64, u64),
    digests: FxHashSet<u64>,
    lost_threads: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, number: u64, record: Record, workers: &Workers) {
        let (rules, record) = (&workers.setup.rules, Arc::new(record));
        self.runs += 1;
        let whole = (
            record.digest,
            record.ended_at,
            record.plan.choices.len(),
            &record.reached,
        );
        self.summary.digest = fold(self.summary.digest, FxBuildHasher.hash_one(whole));
        self.summary.rewound_runs += u64::from(record.was_rewound);
        if self.runs == 1 {
            self.summary.counts = record.counts;
        }
        // Past the limit, a schedule that is not among those kept is taken for a new one.
        let is_full = self.digests.len() == MAX_SCHEDULES;
        if if is_full {
            !self.digests.contains(&record.digest)
        } else {
            self.digests.insert(record.digest)
        } {
            self.schedules = (self.schedules.0 + 1, self.runs);
        }
        self.must_reach.extend(record.must_reach.iter().cloned());
        for label in &record.reached {
            let is_asked_for = || {
                let mut asked = rules.must_reach.iter().chain(&rules.stop_after);
                self.must_reach.contains(label) || asked.any(|asked| asked == label)
            };
            if let Some(runs) = self.reached.get_mut(label) {
                *runs += 1;
            } else if self.reached.len() < MAX_LABELS || is_asked_for() {
                self.reached.insert(label.clone(), 1);
            }
        }
        for caveat in &record.caveats {
            if self.caveats.len() < MAX_CAVEATS || self.caveats.contains_key(caveat) {
                *self.caveats.entry(caveat.clone()).or_default() += 1;
            }
        }
        let (mut allowed, mut fails) = (BTreeSet::new(), false);
        for fault in &record.faults {
            if record.is_allowed(fault, rules) {
                allowed.insert(fault.id.kind);
            } else {
                fails = true;
                self.suspect(&fault.id, number, &record);
            }
        }
        for kind in allowed {
            *self.allowed.entry(kind).or_default() += 1;
        }
        self.failing_runs += u64::from(fails);
        self.plain_run_fails |= fails && number == 1;
        self.has_guests |= record.has_guests();
        let mode = record.plan.mode;
        self.lost_threads += record.lost_threads * u64::from(!mode.isolated);
        let is_beyond_judging = mode.hunted
            && number == 1
            && self.suspects.keys().any(|id| id.kind == Kind::Uncontrolled);
        if let Some(why) = &record.ends_search {
            self.cut_short = Some(why.clone());
        } else if is_beyond_judging {
            self.cut_short = Some("the lab cannot control the test".into());
        } else if self.lost_threads >= MAX_LOST_THREADS {
            self.cut_short = Some("too many blocking closures or threads never return".into());
        }
    }

    fn suspect(&mut self, id: &FaultId, number: u64, record: &Arc<Record>) {
        // A run that ended early proves nothing by itself.
        let is_presumed = matches!(
            (record.ending, id.kind),
            (Ending::KnownLeak, Kind::Leak) | (Ending::KnownHang, Kind::Hang)
        );
        if (is_presumed || self.suspects.len() == MAX_SUSPECTS) && !self.suspects.contains_key(id) {
            return;
        }
        let suspect = self.suspects.entry(id.clone()).or_insert(Suspect {
            first_run: number,
            failing_runs: 0,
            witnesses: Vec::new(),
            unpaused: None,
        });
        suspect.failing_runs += 1;
        if record.paused == 0 {
            suspect.unpaused.get_or_insert_with(|| record.clone());
        }
        let witnesses = &mut suspect.witnesses;
        witnesses.extend((!is_presumed).then(|| (number, record.clone())));
        witnesses.sort_by_key(|(number, record)| (record.plan.choices.len(), *number));
        witnesses.truncate(2);
    }

    /// The suspects in the order found. A task that leaks in some runs and ends late in others is
    /// one bug, and the leak is the worse half. But a late end that needs fewer choices than the
    /// leak has a cause of its own.
    pub(crate) fn take_suspects(&mut self) -> Vec<(FaultId, Suspect)> {
        let mut suspects: Vec<_> = std::mem::take(&mut self.suspects).into_iter().collect();
        let choices = |suspect: &Suspect| suspect.witnesses[0].1.plan.choices.len();
        let leaks = suspects.iter().filter(|(id, _)| id.kind == Kind::Leak);
        let leaks: BTreeMap<_, _> = leaks.map(|(id, leak)| (id.site, choices(leak))).collect();
        suspects.retain(|(id, suspect)| {
            let leak = leaks.get(&id.site);
            id.kind != Kind::Outlived || leak.is_none_or(|&leak| choices(suspect) < leak)
        });
        suspects.sort_by_key(|(_, suspect)| suspect.first_run);
        suspects
    }
}
