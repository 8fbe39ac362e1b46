//! Faults that a run has shown at full length, so that later runs need not.

use serde::{Deserialize, Serialize};

use super::{Ending, Kind, Record, Rules, Site};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Proven {
    /// Spawn sites whose tasks leak.
    pub(crate) leaks: Vec<Site>,
    /// If the test hangs while the clock runs on, the spawn sites of the tasks that keep setting timers.
    pub(crate) hang: Option<Vec<Site>>,
    /// The most steps that the test has been seen to need.
    pub(crate) longest_test: u64,
}

impl Proven {
    /// What `record` proves, if a fault of this kind can be presumed from it.
    pub(crate) fn by(record: &Record, kind: Kind, rules: &Rules) -> Option<Self> {
        let mut proven = Self::default();
        proven.learn(record, rules);
        let is_useful = match kind {
            Kind::Leak => !proven.leaks.is_empty(),
            Kind::Hang => proven.hang.is_some(),
            _ => false,
        };
        is_useful.then_some(proven)
    }

    pub(crate) fn learn(&mut self, record: &Record, rules: &Rules) {
        if !record.policy.has_stop() && record.tasks[0].ended_at.is_some() {
            self.longest_test = self.longest_test.max(record.step_count);
        }
        if record.ending != Ending::Deadline {
            return;
        }
        // An allowed fault fails nothing, so its runs must go on to whatever else they would find.
        let faults = record.faults.iter();
        for fault in faults.filter(|fault| !record.is_allowed(fault, rules)) {
            let (sites, least_timers) = match fault.id.kind {
                Kind::Leak => (&mut self.leaks, 0),
                Kind::Hang if !record.policy.has_stop() => (self.hang.get_or_insert_default(), 2),
                _ => continue,
            };
            let tasks = fault.tasks.iter().map(|&task| &record.tasks[task]);
            for site in tasks
                .filter(|task| task.timers.0 >= least_timers)
                .map(|task| task.site)
            {
                if !sites.contains(&site) {
                    sites.push(site);
                }
            }
        }
    }
}
