//! A session's replays: of tokens that it is given, and of the cases that its test has saved.

use std::path::Path;

use lastorders_format::saved;
use lastorders_format::text::printable;
use lastorders_format::token::{Token, VERSION};

use super::Session;
use crate::exec::Options;
use crate::report::{Origin, Outcome, token_for};
use crate::search::{Tally, search_near};
use crate::trace::{Kind, LineKind, Record};

/// How a run differs from the one that its token recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    /// Only after its last choice, as a fix would make it.
    Aftermath,
    LeadUp,
    ChoicesMissed(usize),
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no longer fits the code: ")?;
        match self {
            Self::Aftermath | Self::LeadUp => f.write_str("the run takes another course"),
            Self::ChoicesMissed(missed) => {
                write!(f, "the run never comes to {missed} of its choices")
            }
        }
    }
}

impl Session<'_> {
    fn change(&self, token: &Token, record: &Record) -> Option<Change> {
        let now = token_for(self.identity, record, None);
        match token
            .plan
            .choices
            .iter()
            .filter(|choice| !now.plan.choices.contains(choice))
            .count()
        {
            0 if now.digest == token.digest => None,
            0 if now.lead_up == token.lead_up || token.version < VERSION => Some(Change::Aftermath),
            0 => Some(Change::LeadUp),
            missed => Some(Change::ChoicesMissed(missed)),
        }
    }

    pub(super) fn rerun(&self, token: &Token, is_detailed: bool) -> Result<Record, String> {
        let options = Options {
            is_detailed,
            breakpoint: self.env.breakpoint,
            ..Options::default()
        };
        let replay = || self.workers.replay(&token.plan, options.clone());
        let record = self.workers.echo(replay()?)?;
        // A process's first run initialises lazy statics, which can shift its hash order.
        let may_be_a_first_run =
            record.faults.is_empty() && record.ends_search.is_none() && !token.plan.mode.isolated;
        match may_be_a_first_run && self.change(token, &record).is_some() {
            true => replay(),
            false => Ok(record),
        }
    }

    /// Reports a run that `token` has led to. Returns whether it had a finding.
    pub(super) fn report(
        &self,
        token: &Token,
        record: Record,
        origin: &Origin,
        outcome: &mut Outcome,
    ) -> Result<bool, String> {
        let (mut tally, before) = (Tally::default(), outcome.findings.len());
        // Any but the token's own run was found by a search, and has yet to be shrunk.
        let is_its_own = token.plan.entropy == record.plan.entropy
            && token.plan.mode == record.plan.mode
            && record
                .plan
                .choices
                .iter()
                .all(|choice| token.plan.choices.contains(choice));
        tally.add(1, record, &self.workers);
        self.report_suspects(
            &mut tally,
            Some(origin),
            !is_its_own && !self.makes_one_run,
            outcome,
        )?;
        outcome.findings[before..]
            .iter_mut()
            .for_each(|finding| finding.inherit(token));
        match origin {
            Origin::Replay => outcome.absorb(tally),
            _ => outcome.runs += 1,
        }
        Ok(outcome.findings.len() > before)
    }

    /// If the token no longer fits and its run has lost its finding, searches near it for that.
    /// Returns whether it was found.
    fn report_near(
        &self,
        token: &Token,
        record: &Record,
        origin: &Origin,
        outcome: &mut Outcome,
    ) -> Result<bool, String> {
        let rules = &self.workers.setup.rules;
        let is_alike = |kind: Kind| match token.finding {
            0 => kind != Kind::Uncontrolled,
            saved => kind as u8 + 1 == saved,
        };
        let is_it = |record: &Record| {
            let mut faults = record.faults.iter();
            faults.any(|fault| is_alike(fault.id.kind) && !record.is_allowed(fault, rules))
        };
        if self.makes_one_run || self.change(token, record).is_none() || is_it(record) {
            return Ok(false);
        }
        let found = search_near(&self.workers, &self.budget, &token.plan, record, is_it)?;
        let Some(found) = found else {
            return Ok(false);
        };
        self.report(token, found, origin, outcome)?;
        Ok(true)
    }

    pub(super) fn replay_token(&self, token: &Token, outcome: &mut Outcome) -> Result<(), String> {
        outcome.notes.extend(self.copy_files(&token.plan)?);
        let record = self.rerun(token, true)?;
        let change = self.change(token, &record);
        if token.version < VERSION && self.report_near(token, &record, &Origin::Replay, outcome)? {
            let note = "the token is from an earlier release. Its finding was found near it, and has a fresh token";
            outcome.notes.push(note.into());
            return Ok(());
        }
        let is_output = |kind| matches!(kind, LineKind::Print | LineKind::Log);
        let output = record.timeline.iter().filter(|event| is_output(event.kind));
        let output = Vec::from_iter(output.map(|event| printable(&event.text)));
        let fails = self.report(token, record, &Origin::Replay, outcome)?;
        // With no finding, there is no timeline to show it in.
        if !fails {
            output.iter().for_each(|line| println!("{line}"));
        }
        let advice = "`lastorders verify` says whether the fault is fixed";
        match change {
            Some(change) if fails => outcome
                .notes
                .push(format!("the replay {change}, but it still fails")),
            Some(change @ Change::ChoicesMissed(_)) => {
                outcome.error = Some(format!(
                    "the replay {change}, so it proves nothing: {advice}"
                ));
            }
            Some(change) => outcome
                .notes
                .push(format!("the replay {change}. It passes; {advice}")),
            None => outcome
                .notes
                .extend((!fails).then(|| "the replay passes".into())),
        }
        Ok(())
    }

    pub(super) fn replay_saved(&self, outcome: &mut Outcome) -> Result<(), String> {
        let identity = self.identity;
        for file in identity
            .saved_files()
            .iter()
            .filter(|file| self.env.workspace.join(file).exists())
        {
            for (line, token) in saved::read(&self.env.workspace.join(file))? {
                if identity.claims_saved(token.scenario) && outcome.findings.is_empty() {
                    self.replay_case(file, line, &token, outcome)?;
                }
            }
        }
        Ok(())
    }

    fn replay_case(
        &self,
        file: &Path,
        line: usize,
        token: &Token,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        let place = printable(&format!("{}:{line}", file.display()));
        if token.plan.mode.instrumented && !self.sight.atomics {
            outcome.notes.push(format!(
                "the saved case at {place} was not run: it needs `lastorders test --parallel`"
            ));
            return Ok(());
        }
        let (origin, record) = (Origin::Saved(place.clone()), self.rerun(token, false)?);
        let change = self.change(token, &record);
        if self.report_near(token, &record, &origin, outcome)? {
            outcome.notes.push(format!("the saved case at {place} no longer fitted the code, but its finding was found near it"));
            if self.save(outcome) && !self.env.in_ci {
                saved::remove(&self.env.workspace.join(file), &token.to_string())
                    .map_err(|error| format!("cannot refresh {place}: {error}"))?;
            }
        } else if !self.report(token, record, &origin, outcome)?
            && !saved::is_fixed(&self.env.workspace.join(file), line)
            && let Some(change @ (Change::LeadUp | Change::ChoicesMissed(_))) = change
        {
            outcome.notes.push(format!("the saved case at {place} has lapsed. It {change}, and its finding is not near it; you can delete it"));
        }
        Ok(())
    }

    /// Returns whether it has saved anything.
    pub(super) fn save(&self, outcome: &mut Outcome) -> bool {
        let [committed, from_ci] = self.identity.saved_files();
        let file = if self.env.in_ci { from_ci } else { committed };
        let path = self.env.workspace.join(&file);
        let results: Vec<_> = outcome
            .cases_to_save()
            .map(|(token, comment)| saved::append(&path, token, &comment))
            .collect();
        let error = results.iter().find_map(|result| result.as_ref().err());
        outcome.notes.extend(results.first().map(|_| match error {
            None => format!("saved to {}", file.display()),
            Some(error) => format!("cannot save to {}: {error}", file.display()),
        }));
        !results.is_empty() && error.is_none()
    }
}
