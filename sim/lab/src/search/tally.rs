//! Adds up runs in the order of their numbers, so that threads cannot change the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::record::{Caveat, FaultId, Record};
use crate::kind::Kind;
use crate::rules::Rules;

/// Past these, more are not kept. Each bounds memory when labels or faults carry a random id.
const MAX_LABELS: usize = 4_096;
const MAX_SUSPECTS: usize = 256;
/// Each closure that never returns costs a thread for the life of the process.
const MAX_ABANDONED_THREADS: u64 = 64;

pub(crate) struct Suspect {
    /// Runs are numbered from 1.
    pub(crate) first_run: u64,
    pub(crate) failing_runs: u64,
    /// The two failing runs with the fewest choices, and their numbers.
    pub(crate) witnesses: Vec<(u64, Arc<Record>)>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) runs: u64,
    pub(crate) suspects: BTreeMap<FaultId, Suspect>,
    /// How many runs had each.
    pub(crate) allowed: BTreeMap<Kind, u64>,
    pub(crate) reached: BTreeMap<String, u64>,
    pub(crate) caveats: BTreeMap<Caveat, u64>,
    pub(crate) must_reach: BTreeSet<String>,
    pub(crate) cut_short: Option<String>,
    abandoned_threads: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, number: u64, record: Arc<Record>, rules: &Rules) {
        self.runs += 1;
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
        for &caveat in &record.caveats {
            *self.caveats.entry(caveat).or_default() += 1;
        }
        let mut allowed = BTreeSet::new();
        for fault in &record.faults {
            let spawned_at = fault.tasks.first().map(|&task| record.tasks[task].site);
            let mut sites = [Some(fault.id.site), spawned_at].into_iter();
            if sites.any(|site| rules.allows(fault.id.kind, site)) {
                allowed.insert(fault.id.kind);
            } else {
                self.suspect(&fault.id, number, &record);
            }
        }
        for kind in allowed {
            *self.allowed.entry(kind).or_default() += 1;
        }
        self.abandoned_threads += record.abandoned_threads;
        if let Some(why) = record.ends_search {
            self.cut_short = Some(why.into());
        } else if self.abandoned_threads >= MAX_ABANDONED_THREADS {
            self.cut_short = Some("too many blocking closures never return".into());
        }
    }

    fn suspect(&mut self, id: &FaultId, number: u64, record: &Arc<Record>) {
        if self.suspects.len() == MAX_SUSPECTS && !self.suspects.contains_key(id) {
            return;
        }
        let suspect = self.suspects.entry(id.clone()).or_insert(Suspect {
            first_run: number,
            failing_runs: 0,
            witnesses: Vec::new(),
        });
        suspect.failing_runs += 1;
        let witnesses = &mut suspect.witnesses;
        witnesses.push((number, record.clone()));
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
