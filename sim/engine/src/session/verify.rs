//! Whether a token's fault is still there after an edit: its own run, those near it, and then a
//! whole search.

use lastorders_format::text::{counted, grouped, time};
use lastorders_format::token::{Odds, Token};

use super::Session;
use crate::report::{LiveReport, Origin, Outcome};
use crate::search::{Tally, search_longer, search_near};
use crate::trace::{Choice, Decision, Fault, Kind, Millis, Mode, Record};

/// Whether `fault` is the one that `token` was made for, as far as it tells.
fn is_its_fault(token: &Token, fault: &Fault) -> bool {
    match (token.history.symptom, token.finding) {
        (Some(symptom), _) => Some(symptom) == fault.symptom(),
        (None, 0) => fault.id.kind != Kind::Uncontrolled,
        (None, kind) => kind == fault.id.kind as u8 + 1,
    }
}

/// At least the pause that its run had.
fn pause_of(token: &Token) -> Millis {
    let length = |choice: &Choice| match *choice {
        Choice::Depart { point, amount } => match point.decision {
            Decision::Stall | Decision::Freeze | Decision::Latency => amount.into(),
            _ => 0,
        },
        Choice::Land { .. } => 0,
    };
    token.plan.choices.iter().map(length).sum()
}

impl Session<'_> {
    pub(super) fn verify(
        &mut self,
        token: &Token,
        live: Option<&LiveReport>,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        let before = match token.history.odds {
            Some(Odds { failing_runs, runs }) => format!(
                "It failed {} of {} before",
                grouped(failing_runs),
                counted(runs, "run")
            ),
            None => "Its token does not say how often it failed before".into(),
        };
        let made = self.workers.runs_made();
        let found = self.search_near_and_longer(token)?;
        let near = self.workers.runs_made() - made;
        if let Some(record) = found {
            let known = outcome.findings.len();
            self.report(token, record, &Origin::Replay, outcome)?;
            outcome.runs += near - 1;
            let stall = outcome
                .findings
                .get(known)
                .and_then(|finding| finding.stall());
            let needs = stall
                .map(|stall| format!(", with a pause of {}", time(stall.as_millis() as Millis)));
            let verdict = format!(
                "not fixed. {before}, and fails again near that run{}",
                needs.unwrap_or_default()
            );
            outcome.verified.push(verdict);
            return Ok(());
        }
        let mut tally = self.search_widely(token, live)?;
        outcome.seed = Some(self.budget.seed);
        outcome.cut_short = outcome.cut_short.take().or(tally.cut_short.clone());
        let is_it = |id, record: &Record| {
            record
                .fault(id)
                .is_some_and(|fault| is_its_fault(token, fault))
        };
        let own = tally
            .suspects
            .iter()
            .filter(|(id, suspect)| is_it(id, &suspect.witnesses[0].1));
        let failing_runs: u64 = own.map(|(_, suspect)| suspect.failing_runs).sum();
        let known = outcome.findings.len();
        self.report_suspects(&mut tally, None, true, outcome)?;
        if failing_runs == 0 {
            set_slower_aside(outcome, known, pause_of(token));
        }
        let (all, wide) = (
            counted(near + tally.runs, "run"),
            counted(tally.runs, "run"),
        );
        outcome.verified.push(match (failing_runs, outcome.findings.len() > known, &tally.cut_short) {
            (1.., ..) => format!("not fixed. {before}, and fails {} of {wide} now", grouped(failing_runs)),
            (0, true, _) => format!("not fixed. {before}. It does not fail that way in {all} now, but it does in another"),
            (0, false, Some(_)) => format!("not known. {before}, and none of {all} now, but the search was cut short"),
            (0, false, None) => format!("fixed. {before}, and none of {all} now, {} of them near that run", grouped(near)),
        });
        outcome.runs += near;
        outcome.absorb(tally);
        Ok(())
    }

    fn search_near_and_longer(&self, token: &Token) -> Result<Option<Record>, String> {
        let (workers, budget) = (&self.workers, &self.budget);
        let is_it = |record: &Record| {
            let mut faults = record.faults.iter();
            record.paused <= budget.max_stall.unwrap_or(Millis::MAX)
                && faults.any(|fault| {
                    is_its_fault(token, fault) && !record.is_allowed(fault, &workers.setup.rules)
                })
        };
        let record = self.rerun(token, false)?;
        if is_it(&record) {
            return Ok(Some(record));
        }
        match search_near(workers, budget, &token.plan, &record, is_it)? {
            None => search_longer(workers, budget, &token.plan, &record, is_it),
            found => Ok(found),
        }
    }

    /// Searches with the settings that the token was found with, and for long enough to meet it.
    fn search_widely(&mut self, token: &Token, live: Option<&LiveReport>) -> Result<Tally, String> {
        self.workers.mode = Mode {
            instrumented: self.sight.atomics,
            impatient: false,
            brief: false,
            ..token.plan.mode
        };
        if let (None, Some(odds)) = (self.env.runs, token.history.odds) {
            self.budget.runs = self.budget.runs.max(odds.telling_runs());
        }
        self.tally(live)
    }
}

/// A fault that takes a longer pause than the old one did, such as a generous timeout, is no sign
/// of a bad repair. Those among the findings from `first` on become notes.
fn set_slower_aside(outcome: &mut Outcome, first: usize, pause: Millis) {
    for finding in outcome.findings.split_off(first) {
        match finding.stall().map(|stall| stall.as_millis() as Millis) {
            Some(stall) if stall > pause => outcome.notes.push(format!(
                "it has another fault, which takes a pause of {}: {}",
                time(stall),
                finding
                    .token()
                    .map_or(String::new(), |token| format!("lastorders replay {token}")),
            )),
            _ => outcome.findings.push(finding),
        }
    }
}
