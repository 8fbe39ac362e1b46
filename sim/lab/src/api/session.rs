//! One call of `check` or `explore`, from top to bottom: replay or search, investigate, report.

use lastorders_format::text::counted;

use super::env::Env;
use crate::model::{Fault, FaultId, Genre, Kind};
use crate::report::{Context, Finding, LiveReport, Origin, Outcome};
use crate::run::is_instrumented;
use crate::search::{Budget, Case, Suspect, Tally, Workers, investigate, probe, search};

/// More distinct faults than this are counted, but not shrunk or reported.
const MAX_FINDINGS: usize = 16;

pub(super) struct Session<'a> {
    pub(super) env: &'a Env,
    pub(super) workers: Workers,
    pub(super) budget: Budget,
    pub(super) context: Context<'a>,
    /// `check` reads and writes saved cases. `explore` does neither.
    pub(super) keeps_cases: bool,
}

impl Session<'_> {
    /// An error means that the lab could not run at all.
    pub(super) fn run(&mut self) -> Result<Outcome, String> {
        let open = |folder: &std::path::PathBuf| {
            LiveReport::open(folder, self.context.identity, self.budget.own_runs())
        };
        let live = self.env.report_folder.as_ref().map(open).transpose()?;
        let mut outcome = Outcome::new(self.context.identity);
        if let Some(tokens) = &self.env.replay {
            self.replay_tokens(tokens, &mut outcome)?;
        } else {
            if self.keeps_cases {
                self.replay_saved(&mut outcome)?;
            }
            if outcome.findings.is_empty() {
                outcome.runs = 0;
                outcome = self.search_isolating(live.as_ref(), &outcome)?;
                if self.keeps_cases {
                    self.save(&mut outcome);
                }
            } else {
                outcome.cut_short = Some("a saved case still fails".into());
            }
            if self.env.is_strict
                && outcome.findings.is_empty()
                && !(outcome.notes.is_empty() && outcome.is_complete())
            {
                outcome.error = Some(
                    "LASTORDERS_STRICT is set, and this pass has a note or was cut short".into(),
                );
            }
        }
        live.map(|live| live.done(&outcome)).transpose()?;
        Ok(outcome)
    }

    /// Searches, and starts again with a process for each run if runs turn out not to be alike.
    fn search_isolating(
        &mut self,
        live: Option<&LiveReport>,
        so_far: &Outcome,
    ) -> Result<Outcome, String> {
        let may_isolate = self.workers.nursery.is_some() && !self.workers.mode.isolated;
        let probed = may_isolate
            .then(|| probe(&self.workers, &self.budget))
            .transpose()?
            .flatten();
        let mut why = probed.and_then(|plain| plain.needs_process);
        if why.is_none() {
            let mut outcome = so_far.clone();
            why = self.search(live, &mut outcome)?.filter(|_| may_isolate);
            if why.is_none() {
                return Ok(outcome);
            }
        }
        self.workers.mode.isolated = true;
        let mut outcome = so_far.clone();
        self.search(live, &mut outcome)?;
        // Signals always need it, so there is nothing for the user to look into.
        let note = why.filter(|why| !why.contains("signal") || why.contains("ends the process"));
        outcome.notes.extend(note.map(|why| {
            format!("the search was isolated, because {why}; with `isolate(true)` there is no note")
        }));
        Ok(outcome)
    }

    /// Returns why a process for each run might give a truer outcome, if it might.
    fn search(
        &self,
        live: Option<&LiveReport>,
        outcome: &mut Outcome,
    ) -> Result<Option<String>, String> {
        // A failed write shows up again, as an error, when the outcome is written.
        let observer = |tally: &Tally| {
            live.is_none_or(|live| live.running(tally).is_ok() && !live.is_asked_to_stop())
        };
        let mut tally = search(&self.workers, self.budget, &observer)?;
        if tally.needs_process.is_some() {
            return Ok(tally.needs_process);
        }
        (outcome.seed, outcome.cut_short) = (Some(self.budget.seed), tally.cut_short.clone());
        outcome.is_isolated =
            self.workers.mode.isolated && self.workers.setup.rules.genre == Genre::Scenario;
        self.report_suspects(&mut tally, None, true, outcome)?;
        self.report_labels(&mut tally, outcome);
        let has = |kind| {
            outcome
                .findings
                .iter()
                .any(|finding| finding.kind() == kind)
                || tally.allowed.contains_key(&kind)
        };
        let (diverges, lost_control) = (has(Kind::Nondeterministic), has(Kind::Uncontrolled));
        outcome.exhaustive =
            (tally.is_exhaustive && !diverges && !lost_control).then(|| self.claim(tally.runs));
        if self.workers.mode.parallel && !is_instrumented() {
            outcome.notes.push(
                "this build is not instrumented, so tasks switched at spawns, wakes, system calls and tokio's locks, \
                 but not at atomic operations or std's locks; `lastorders test --parallel` makes the build that can"
                    .into(),
            );
        }
        if outcome.findings.is_empty() {
            print!("{}", String::from_utf8_lossy(&tally.output));
        }
        outcome.absorb(tally);
        Ok(diverges.then(|| "a replay of a failing run took another course".into()))
    }

    fn claim(&self, schedules: u64) -> String {
        let (bound, mode) = (
            self.budget.exhaustive.map_or(0, |bound| bound.preemptions),
            self.workers.mode,
        );
        let places = match (mode.parallel, mode.instrumented) {
            _ if self.workers.setup.rules.genre == Genre::Test => {
                "between the threads of the test's runtime"
            }
            (true, true) => "at any atomic operation",
            (true, false) => "at awaits, spawns, wakes and system calls",
            (false, _) => "at awaits",
        };
        let selects = match self.workers.setup.rules.genre == Genre::Test {
            true => "one order of each select!",
            false => {
                "every landing of the stop, and every start of a task's select! of up to 6 branches"
            }
        };
        format!(
            "{}, with up to {} {places}, {selects}. It assumes sequential consistency and no injected delay, \
             with this seed's inputs and hash order",
            counted(schedules, "schedule"),
            counted(bound.into(), "preemption"),
        )
    }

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
            for mut case in investigate(&self.workers, &id, &suspect, may_shrink)? {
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
                    outcome
                        .findings
                        .push(Finding::new(&case, &origin, &self.context));
                }
            }
        }
        Ok(())
    }

    fn report_labels(&self, tally: &mut Tally, outcome: &mut Outcome) {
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
            .is_some_and(|task: &crate::model::Task| task.parent.is_some())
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
