//! From what a search has tallied to the findings of its outcome.

use lastorders_format::text::counted;

use super::Session;
use crate::explain::explain;
use crate::report::{Finding, Origin, Outcome};
use crate::search::{Case, Suspect, Tally, investigate};
use crate::trace::{Fault, FaultId, Kind};

/// More distinct faults than this are counted, but not shrunk or reported.
const MAX_FINDINGS: usize = 16;
/// A cause takes many runs, and a file may hold hundreds of one test's tokens.
const MAX_EXPLAINED_REPLAYS: usize = 4;

impl Session<'_> {
    /// `replayed` is where the run came from, if not from the search.
    pub(super) fn report_suspects(
        &self,
        tally: &mut Tally,
        replayed: Option<&Origin>,
        may_shrink: bool,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        let mut suspects = tally.take_suspects();
        let unreported = suspects.split_off(suspects.len().min(MAX_FINDINGS)).len() as u64;
        outcome.notes.extend(
            (unreported > 0).then(|| format!("{} not shown", counted(unreported, "more fault"))),
        );
        let mut reported = Vec::new();
        while !suspects.is_empty() {
            let (id, suspect) = suspects.remove(0);
            let Suspect {
                first_run,
                failing_runs,
                ..
            } = suspect;
            let origin = replayed.cloned().unwrap_or(Origin::Search {
                first_run,
                failing_runs,
                runs: tally.runs,
            });
            self.workers.play_back(Some(&suspect.witnesses[0].1));
            for mut case in investigate(
                &self.workers,
                &id,
                &suspect,
                may_shrink.then_some(self.budget),
            )? {
                suspects.retain(|(other, theirs)| {
                    (theirs.first_run, theirs.failing_runs) != (first_run, failing_runs)
                        || !absorb_sibling(&mut case, other)
                });
                let kind = case.fault.id.kind;
                // Once control is lost, every further symptom of that is the same finding.
                let is_symptom = matches!(kind, Kind::Uncontrolled | Kind::Nondeterministic);
                if self
                    .workers
                    .setup
                    .rules
                    .allows(kind, Some(case.fault.id.site))
                {
                    *tally.allowed.entry(kind).or_default() += failing_runs;
                } else if !(is_symptom && reported.contains(&kind)) {
                    reported.push(kind);
                    let has_enough =
                        replayed.is_some() && outcome.findings.len() >= MAX_EXPLAINED_REPLAYS;
                    let explanation = match self.makes_one_run || self.budget.is_hasty || has_enough
                    {
                        true => None,
                        false => explain(&self.workers, &mut case)?,
                    };
                    let finding =
                        Finding::new(&case, explanation.as_ref(), &origin, &self.context());
                    outcome.findings.push(finding);
                }
            }
        }
        self.workers.play_back(None);
        Ok(())
    }

    pub(super) fn report_labels(&self, tally: &mut Tally, outcome: &mut Outcome) {
        let (rules, site) = (&self.workers.setup.rules, self.workers.setup.site);
        tally.must_reach.extend(rules.must_reach.iter().cloned());
        let is_unreached = |label: &&String| !tally.reached.contains_key(*label);
        for label in rules.stop_after.iter().filter(is_unreached) {
            outcome.notes.push(format!(
                "no run reached {label:?}, so the stop came only when all was quiet"
            ));
        }
        let lost_control = outcome
            .findings
            .iter()
            .any(|finding| finding.kind() == Kind::Uncontrolled);
        for label in tally.must_reach.iter().filter(is_unreached) {
            let headline = format!("no run reaches {label:?}");
            if self.budget.shard.is_some_and(|shard| shard.count > 1) {
                outcome
                    .notes
                    .push(format!("{headline} in this shard, though another's may"));
            } else if rules.allows(Kind::Unreached, Some(site)) {
                tally.allowed.insert(Kind::Unreached, tally.runs);
            } else if !lost_control {
                let others: Vec<_> = tally
                    .reached
                    .keys()
                    .take(12)
                    .map(|label| format!("{label:?}"))
                    .collect();
                let others = if others.is_empty() {
                    "no label".into()
                } else {
                    others.join(", ")
                };
                let fault = Fault::new(Kind::Unreached, site, headline)
                    .fact(
                        "reached",
                        format!("{others}, in {}", counted(tally.runs, "run")),
                    )
                    .fact(
                        "advice",
                        "Check the label's spelling, and that the scenario can get there.",
                    );
                outcome.findings.push(Finding::without_a_run(&fault));
            }
        }
    }
}

/// Makes `other` part of the case if one task spawned both, and they survive in just the same runs.
/// Two that a server itself spawns and always forgets have no cause in common.
fn absorb_sibling(case: &mut Case, other: &FaultId) -> bool {
    let record = case.record.clone();
    let parent = |fault: &Fault| record.tasks[*fault.tasks.first()?].parent;
    let is_survivor =
        matches!(other.kind, Kind::Leak | Kind::Outlived) && other.kind == case.fault.id.kind;
    let has_one_cause = |parent| {
        record
            .tasks
            .get(parent)
            .is_some_and(|task: &crate::trace::Task| task.parent.is_some())
            || !record.plan.choices.is_empty()
    };
    let sibling = record.fault(other).filter(|other| {
        is_survivor
            && parent(other) == parent(&case.fault)
            && parent(other).is_some_and(has_one_cause)
    });
    sibling
        .map(|sibling| case.fault.tasks.extend(&sibling.tasks))
        .is_some()
}
