//! The verdicts, as text or as JSON, and the exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use lastorders_format::text::printable;
use lastorders_sim_mcp::rules::{Ruling, Verdict};
use lastorders_sim_mcp::wire::Era;
use serde_json::{Value, json};

use super::basis::{Basis, Judgement};
use super::catalog::Check;
use super::error::Error;
use super::options::{EraName, Options};

/// One check's judgements: one for each era, or a single one that holds for all.
pub(crate) struct Finding {
    pub(crate) check: Check,
    pub(crate) judgements: Vec<(Option<Era>, Judgement)>,
}

impl Finding {
    fn rulings(&self) -> impl Iterator<Item = (Option<Era>, &Ruling)> {
        self.judgements
            .iter()
            .map(|(era, judgement)| (*era, &judgement.ruling))
    }

    fn verdict(&self) -> Verdict {
        self.rulings()
            .map(|(_, ruling)| ruling.verdict)
            .max()
            .unwrap_or(Verdict::Skip)
    }

    /// What the worst fault rests on or, with no fault, what the check does.
    fn basis(&self) -> Basis {
        let severities = self.judgements.iter().map(|(_, it)| it.severity());
        match severities.max() {
            Some((Verdict::Warn | Verdict::Fail, basis)) => basis,
            _ => self.check.basis(),
        }
    }

    fn rule(&self) -> &'static str {
        self.check.rule(self.basis())
    }

    fn evidence(&self) -> Vec<String> {
        if let [(_, first), (_, second)] = &self.judgements[..]
            && first.ruling == second.ruling
        {
            return vec![format!("both eras: {}", first.ruling.evidence)];
        }
        let line = |(era, ruling): (Option<Era>, &Ruling)| match era {
            Some(era) if ruling.verdict != self.verdict() => {
                format!("{era} ({}): {}", ruling.verdict, ruling.evidence)
            }
            Some(era) => format!("{era}: {}", ruling.evidence),
            None => ruling.evidence.clone(),
        };
        self.rulings().map(line).collect()
    }

    /// The era to blame, if only one is.
    fn worst_era(&self) -> Option<EraName> {
        let mut worst = self
            .rulings()
            .filter(|(_, ruling)| ruling.verdict == self.verdict().max(Verdict::Warn));
        match (worst.next()?.0?, worst.next()) {
            (_, Some(_)) => None,
            (Era::Legacy, None) => Some(EraName::Legacy),
            (Era::Modern, None) => Some(EraName::Modern),
        }
    }
}

pub(crate) struct Report<'a> {
    options: &'a Options,
    findings: Vec<Finding>,
    notes: Vec<String>,
}

/// A reader that has gone, as `head` does, must not stop the checker from cleaning up.
fn write_line(mut out: impl Write, line: &str) {
    let _ = writeln!(out, "{line}");
}

impl<'a> Report<'a> {
    pub(crate) fn new(options: &'a Options) -> Self {
        Self {
            options,
            findings: Vec::new(),
            notes: Vec::new(),
        }
    }

    fn say(&self, line: &str) {
        if !self.options.json {
            write_line(io::stdout(), &printable(line));
        }
    }

    pub(crate) fn begin(&self) {
        let place = self
            .options
            .url
            .as_ref()
            .map_or("on stdio".to_owned(), |url| format!("at {url}"));
        self.say(&format!("checking {} {place}", self.options.command_line()));
        self.say("These runs use real time and do not replay: a race may not show every time.");
        self.say("");
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        let mut label = format!("{}  {}", finding.verdict(), finding.check);
        for line in finding.evidence() {
            self.say(&format!("{:22}  {line}", std::mem::take(&mut label)));
        }
        if finding.verdict() > Verdict::Pass {
            self.say(&format!("{:>22}  {}", "rule:", finding.rule()));
            let basis = finding.basis();
            self.say(&format!(
                "{:>22}  {}",
                "basis:",
                basis.explain(finding.verdict())
            ));
            self.say(&format!("{:>22}  {}", "fix:", finding.check.fix()));
            self.say(&format!(
                "{:>22}  {}",
                "repeat:",
                self.options.repeat(finding.check, finding.worst_era())
            ));
        }
        self.findings.push(finding);
    }

    pub(crate) fn note(&mut self, note: String) {
        write_line(io::stderr(), &format!("note: {}", printable(&note)));
        self.notes.push(note);
    }

    pub(crate) fn finish(self, ended: Result<(), Error>) -> ExitCode {
        let count = |verdict| {
            self.findings
                .iter()
                .filter(|finding| finding.verdict() == verdict)
                .count()
        };
        if self.options.json {
            write_line(
                io::stdout(),
                &self.to_json(ended.as_ref().err()).to_string(),
            );
        } else if !self.findings.is_empty() {
            let counts = [Verdict::Pass, Verdict::Warn, Verdict::Fail, Verdict::Skip]
                .map(|verdict| format!("{} {verdict}", count(verdict)));
            let unfinished = match self.options.checks().len() - self.findings.len() {
                0 if count(Verdict::Skip) == self.findings.len() => {
                    ": nothing was checked".to_owned()
                }
                0 => String::new(),
                left => format!(", {left} unfinished"),
            };
            self.say("");
            self.say(&(counts.join(", ") + &unfinished));
        }
        let Err(error) = ended else {
            return u8::from(
                count(Verdict::Fail) > 0 || (self.options.strict && count(Verdict::Warn) > 0),
            )
            .into();
        };
        for line in format!("error: {error}").lines() {
            write_line(io::stderr(), &printable(line));
        }
        match error {
            Error::Interrupted { signal } => u8::try_from(128 + signal).unwrap_or(2).into(),
            _ => 2.into(),
        }
    }

    fn to_json(&self, error: Option<&Error>) -> Value {
        let check = |finding: &Finding| {
            let eras = finding.rulings().filter_map(|(era, ruling)| {
                Some((era?.to_string(), json!(ruling.verdict.to_string())))
            });
            json!({
                "id": finding.check.to_string(),
                "verdict": finding.verdict().to_string(),
                "evidence": finding.evidence().join(". "),
                "eras": Value::Object(eras.collect()),
                "rule": finding.rule(),
                "basis": finding.basis().id(),
                "fix": finding.check.fix(),
                "repeat": self.options.repeat(finding.check, finding.worst_era()),
            })
        };
        let mut report = json!({ "version": 1, "checks": self.findings.iter().map(check).collect::<Vec<_>>(), "notes": self.notes });
        if let Some(error) = error {
            report["error"] = error.to_string().into();
        }
        report
    }
}
