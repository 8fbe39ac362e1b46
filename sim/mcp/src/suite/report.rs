//! What one scenario says of one server.

use std::fmt;

use lastorders::{Finding, Outcome};

use super::scenario::Scenario;

/// Whether a server keeps a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Conclusion {
    /// Every search reached its race, and found nothing.
    Kept,
    /// There is a finding. One of kind `Unreached` means that the search never got to its race.
    Broken,
    /// The server lacks what the promise is about. [`Report::untested`] says what.
    NotApplicable,
    /// A search was cut short, or skipped for the replay of another.
    Incomplete,
}

impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kept => "kept",
            Self::Broken => "broken",
            Self::NotApplicable => "not applicable",
            Self::Incomplete => "incomplete",
        })
    }
}

/// The result of one scenario. Its `Display` form is the conclusion, what went untested, and the lab's reports.
#[derive(Clone, Debug)]
#[must_use = "a report may hold findings; `check` is the form that fails a test"]
pub struct Report {
    scenario: Scenario,
    pub(super) outcomes: Vec<Outcome>,
    pub(super) untested: Vec<String>,
    pub(super) applies: bool,
    /// What `Lab::check` panicked with.
    pub(super) failure: Option<String>,
}

impl Report {
    pub(super) fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            outcomes: Vec::new(),
            untested: Vec::new(),
            applies: false,
            failure: None,
        }
    }

    /// The verdict.
    pub fn conclusion(&self) -> Conclusion {
        if self.failure.is_some() || self.findings().next().is_some() {
            Conclusion::Broken
        } else if !self.outcomes.iter().all(Outcome::is_complete) {
            Conclusion::Incomplete
        } else if self.applies {
            Conclusion::Kept
        } else {
            Conclusion::NotApplicable
        }
    }

    /// The faults that were found.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.outcomes.iter().flat_map(Outcome::findings)
    }

    /// One outcome for each transport and profile, up to the first that has a finding.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// How many runs were judged.
    pub fn runs(&self) -> u64 {
        self.outcomes.iter().map(Outcome::runs).sum()
    }

    /// Each part of the promise that could not be put to this server, with the reason.
    pub fn untested(&self) -> &[String] {
        &self.untested
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.scenario, self.conclusion())?;
        for reason in &self.untested {
            write!(f, "\n  untested: {reason}")?;
        }
        if let Some(failure) = &self.failure {
            write!(f, "\n{failure}")?;
        }
        let has_news = |outcome: &&Outcome| {
            let is_plain = outcome.findings().is_empty() && outcome.notes().is_empty();
            !is_plain || !outcome.is_complete() && outcome.runs() > 0
        };
        self.outcomes
            .iter()
            .filter(has_news)
            .try_for_each(|outcome| write!(f, "\n{outcome}"))
    }
}
