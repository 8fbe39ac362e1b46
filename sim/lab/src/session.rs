//! One call of `check` or `explore`, from top to bottom: replay or search, investigate, report.

use std::sync::Arc;

use crate::engine::record::Fault;
use crate::engine::supervisor::{Bench, Care};
use crate::env::Env;
use crate::kind::Kind;
use crate::report::live::LiveReport;
use crate::report::{Context, Finding, Origin, Outcome, token_for};
use crate::saved;
use crate::search::investigate::investigate;
use crate::search::tally::Tally;
use crate::search::{Budget, search};
use crate::text::{counted, printable};
use crate::token::Token;

/// More distinct faults than this are counted, but not shrunk or reported.
const MAX_FINDINGS: usize = 16;

pub(crate) struct Session<'a> {
    pub(crate) env: &'a Env,
    pub(crate) bench: Bench,
    pub(crate) budget: Budget,
    pub(crate) context: Context<'a>,
    /// `check` reads and writes saved cases. `explore` does neither.
    pub(crate) keeps_cases: bool,
}

impl Session<'_> {
    /// An error means that the lab could not run at all.
    pub(crate) fn run(&self) -> Result<Outcome, String> {
        let live = LiveReport::open(self.env, self.context.identity, self.budget.own_runs())?;
        let mut outcome = Outcome::new(self.context.identity);
        if let Some(tokens) = &self.env.replay {
            self.replay_tokens(tokens, &mut outcome)?;
        } else {
            if self.keeps_cases {
                self.replay_saved(&mut outcome)?;
            }
            if outcome.findings.is_empty() {
                outcome.runs = 0;
                self.search(live.as_ref(), &mut outcome)?;
                if self.keeps_cases {
                    self.save(&mut outcome);
                }
            } else {
                outcome.cut_short = Some("a saved case still fails".into());
            }
        }
        live.map(|live| live.done(&outcome)).transpose()?;
        Ok(outcome)
    }

    fn search(&self, live: Option<&LiveReport>, outcome: &mut Outcome) -> Result<(), String> {
        let observer = |tally: &Tally| {
            // A failed write shows up again, as an error, when the outcome is written.
            live.is_none_or(|live| live.running(tally).is_ok() && !live.is_asked_to_stop())
        };
        let mut tally = search(&self.bench, self.budget, &observer)?;
        (outcome.seed, outcome.cut_short) = (Some(self.budget.seed), tally.cut_short.clone());
        self.report_suspects(&mut tally, None, outcome)?;
        self.report_labels(&mut tally, outcome);
        outcome.absorb(tally);
        Ok(())
    }

    /// `replayed` is where the run came from, if not from the search.
    fn report_suspects(
        &self,
        tally: &mut Tally,
        replayed: Option<&Origin>,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        let mut suspects = tally.take_suspects();
        let unreported = suspects.split_off(suspects.len().min(MAX_FINDINGS)).len() as u64;
        if unreported > 0 {
            outcome
                .notes
                .push(format!("{} not shown", counted(unreported, "more fault")));
        }
        let mut reported = Vec::new();
        for (id, suspect) in suspects {
            let origin = replayed.cloned().unwrap_or(Origin::Search {
                first_run: suspect.first_run,
                failing_runs: suspect.failing_runs,
                runs: tally.runs,
            });
            for case in investigate(&self.bench, &id, &suspect, replayed.is_none())? {
                let kind = case.fault.id.kind;
                // Once control is lost, every further symptom of that is the same finding.
                let is_symptom = matches!(kind, Kind::Uncontrolled | Kind::Nondeterministic);
                if self.bench.rules.allows(kind, Some(case.fault.id.site)) {
                    *tally.allowed.entry(kind).or_default() += suspect.failing_runs;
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
        let rules = &self.bench.rules;
        tally.must_reach.extend(rules.must_reach.iter().cloned());
        let is_unreached = |label: &&String| !tally.reached.contains_key(*label);
        for label in rules.stop_after.iter().filter(is_unreached) {
            let note =
                format!("no run reached {label:?}, so the stop came only when all was quiet");
            outcome.notes.push(note);
        }
        let lost_control = outcome
            .findings
            .iter()
            .any(|f| f.kind() == Kind::Uncontrolled);
        for label in tally.must_reach.iter().filter(is_unreached) {
            let headline = format!("no run reaches {label:?}");
            if self.budget.shard.is_some_and(|shard| shard.count > 1) {
                outcome
                    .notes
                    .push(format!("{headline} in this shard, though another's may"));
            } else if rules.allows(Kind::Unreached, Some(self.bench.site)) {
                tally.allowed.insert(Kind::Unreached, tally.runs);
            } else if !lost_control {
                let others: Vec<_> = tally
                    .reached
                    .keys()
                    .take(12)
                    .map(|l| format!("{l:?}"))
                    .collect();
                let others = if others.is_empty() {
                    "no label".into()
                } else {
                    others.join(", ")
                };
                let fault = Fault::new(Kind::Unreached, self.bench.site, headline)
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

    fn is_ours(&self, token: &Token) -> bool {
        token.scenario == self.context.identity.code
    }

    /// Runs one token. Returns `Some(why)` if it passes, but not as a replay of what it recorded.
    fn replay(
        &self,
        token: &Token,
        origin: &Origin,
        outcome: &mut Outcome,
    ) -> Result<Option<Misfit>, String> {
        let mut record = self.bench.replay(&token.plan, Care::Fast)?;
        let is_same = |record: &_| token_for(self.context.identity, record).digest == token.digest;
        if !is_same(&record) && record.ends_search.is_none() {
            // A process's first run initialises lazy statics, which can shift its hash order.
            record = self.bench.replay(&token.plan, Care::Fast)?;
        }
        let made = &record.plan.choices;
        let missed = token
            .plan
            .choices
            .iter()
            .filter(|choice| !made.contains(choice))
            .count();
        let misfit = match (missed, is_same(&record)) {
            (0, true) => None,
            (0, false) => Some(Misfit::OtherCourse),
            _ => Some(Misfit::ChoicesMissed(missed as u64)),
        };
        let mut tally = Tally::default();
        tally.add(1, Arc::new(record), &self.bench.rules);
        self.report_suspects(&mut tally, Some(origin), outcome)?;
        if matches!(origin, Origin::Replay) {
            outcome.absorb(tally);
        } else {
            outcome.runs += 1;
        }
        Ok(misfit)
    }

    fn replay_tokens(&self, tokens: &[Token], outcome: &mut Outcome) -> Result<(), String> {
        outcome.skipped = true;
        for token in tokens.iter().filter(|token| self.is_ours(token)) {
            outcome.skipped = false;
            let before = outcome.findings.len();
            let misfit = self.replay(token, &Origin::Replay, outcome)?;
            let has_passed = outcome.findings.len() == before;
            let advice = "search again without LASTORDERS_REPLAY";
            match misfit {
                Some(misfit @ Misfit::ChoicesMissed(_)) if has_passed => {
                    outcome.error = Some(format!(
                        "the replay {misfit}, so it proves nothing: {advice}"
                    ));
                }
                Some(misfit) if has_passed => {
                    outcome.notes.push(format!(
                        "the replay {misfit}. It passes; to be sure, {advice}"
                    ));
                }
                Some(misfit) => outcome
                    .notes
                    .push(format!("the replay {misfit}, but it still fails")),
                None if has_passed => outcome.notes.push("the replay passes".into()),
                None => {}
            }
        }
        Ok(())
    }

    fn replay_saved(&self, outcome: &mut Outcome) -> Result<(), String> {
        for file in self.context.identity.saved_files(self.env) {
            let path = self.env.workspace.join(&file);
            if !path.exists() {
                continue;
            }
            for (line, token) in saved::read(&path)?.iter().filter(|(_, t)| self.is_ours(t)) {
                let place = printable(&format!("{}:{line}", file.display()));
                let misfit = self.replay(token, &Origin::Saved(place.clone()), outcome)?;
                if !outcome.findings.is_empty() {
                    return Ok(());
                }
                // A fix is bound to change the course, so that alone is not worth a note each time.
                if let Some(misfit @ Misfit::ChoicesMissed(_)) = misfit {
                    outcome.notes.push(format!(
                        "the saved case at {place} {misfit}; you can delete it"
                    ));
                }
            }
        }
        Ok(())
    }

    fn save(&self, outcome: &mut Outcome) {
        let [committed, from_ci] = self.context.identity.saved_files(self.env);
        let file = if self.env.in_ci { from_ci } else { committed };
        let path = self.env.workspace.join(&file);
        let mut cases = outcome.cases_to_save().peekable();
        if cases.peek().is_none() {
            return;
        }
        let result = cases.try_for_each(|(token, comment)| saved::append(&path, token, &comment));
        drop(cases);
        outcome.notes.push(match result {
            Ok(()) => format!("saved to {}", file.display()),
            Err(error) => format!("cannot save to {}: {error}", file.display()),
        });
    }
}

enum Misfit {
    OtherCourse,
    ChoicesMissed(u64),
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no longer fits the code: ")?;
        match self {
            Self::OtherCourse => f.write_str("the run takes another course"),
            Self::ChoicesMissed(missed) => {
                write!(f, "the run never comes to {missed} of its choices")
            }
        }
    }
}
