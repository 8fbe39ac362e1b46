use std::collections::BTreeMap;
use std::fmt;

use lastorders_format::report;

use lastorders_format::text::{clipped, counted, grouped, printable};

use super::text::{WIDTH, wrapped_by_clause};
use super::{Finding, Identity, notes};
use crate::search::{Summary, Tally};
use crate::trace::Kind;

/// The result of a search. Its `Display` form is a summary line, any notes, and every report.
#[derive(Clone)]
#[must_use = "an outcome may hold findings; `check` is the form that fails a test"]
pub struct Outcome {
    pub(crate) identity: Identity,
    pub(crate) seed: Option<u64>,
    pub(crate) runs: u64,
    pub(crate) findings: Vec<Finding>,
    pub(crate) cut_short: Option<String>,
    /// `LASTORDERS_REPLAY` names another test.
    pub(crate) skipped: bool,
    /// Why the outcome is a failure even if there is no finding.
    pub(crate) error: Option<String>,
    pub(crate) notes: Vec<String>,
    /// For each token that was verified, whether its fault is still there.
    pub(crate) verified: Vec<String>,
    /// What the search covers, if it was exhaustive and finished.
    pub(crate) exhaustive: Option<String>,
    pub(crate) is_isolated: bool,
    summary: Summary,
    failing_runs: u64,
    plain_run_fails: bool,
    schedules: u64,
    is_still_finding: bool,
    allowed: BTreeMap<Kind, u64>,
    reached: BTreeMap<String, u64>,
    must_reach: Vec<String>,
}

impl Outcome {
    pub(crate) fn new(identity: &Identity) -> Self {
        Self {
            identity: identity.clone(),
            seed: None,
            runs: 0,
            findings: Vec::new(),
            cut_short: None,
            skipped: false,
            error: None,
            notes: Vec::new(),
            verified: Vec::new(),
            exhaustive: None,
            is_isolated: false,
            summary: Summary::default(),
            failing_runs: 0,
            plain_run_fails: false,
            schedules: 0,
            is_still_finding: false,
            allowed: BTreeMap::new(),
            reached: BTreeMap::new(),
            must_reach: Vec::new(),
        }
    }

    pub(crate) fn absorb(&mut self, tally: Tally) {
        self.runs += tally.runs;
        self.summary = tally.summary;
        // One run cannot show that a client never succeeds.
        let all_runs = if self.seed.is_some() {
            tally.runs
        } else {
            u64::MAX
        };
        self.notes.extend(notes::describe(&tally.caveats, all_runs));
        (self.failing_runs, self.plain_run_fails) = (
            self.failing_runs + tally.failing_runs,
            tally.plain_run_fails,
        );
        (self.schedules, self.is_still_finding) =
            (tally.schedules.0, tally.schedules.1 * 10 > tally.runs * 9);
        self.allowed.extend(tally.allowed);
        self.reached.extend(tally.reached);
        self.must_reach.extend(tally.must_reach);
    }

    /// One finding for each distinct fault, in the order found.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// False if the search was cut short or skipped, or a replay no longer fits the code.
    pub fn is_complete(&self) -> bool {
        self.cut_short.is_none() && !self.skipped && self.error.is_none()
    }

    /// Whether an exhaustive search finished.
    pub fn is_exhaustive(&self) -> bool {
        self.exhaustive.is_some()
    }

    /// How many runs were judged.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// The seed of the search. A replay has none.
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// What limits the meaning of a pass, such as a client that never finished.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many runs had a fault of this kind that was allowed.
    pub fn allowed(&self, kind: Kind) -> u64 {
        self.allowed.get(&kind).copied().unwrap_or(0)
    }

    /// How many runs reached `label`.
    pub fn reached(&self, label: impl AsRef<str>) -> u64 {
        self.reached.get(label.as_ref()).copied().unwrap_or(0)
    }

    #[doc(hidden)]
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The whole outcome as versioned JSON, with every finding's tasks and timeline.
    pub fn to_json(&self) -> String {
        serde_json::json!(self.json_form()).to_string()
    }

    pub(super) fn json_form(&self) -> report::Search {
        let allowed = self.allowed.iter();
        let mut json = report::Search::default();
        json.version = report::VERSION;
        json.title = self.identity.title.clone();
        json.test = self.identity.test.clone();
        json.binary = self.identity.binary.clone();
        json.seed = self.seed.map(|seed| seed.to_string());
        json.runs = self.runs;
        json.failing_runs = self.failing_runs;
        json.plain_run_fails = self.plain_run_fails;
        json.schedules = self.schedules;
        json.still_finding = self.is_still_finding;
        json.isolated = self.is_isolated;
        json.exhaustive = self.exhaustive.clone();
        json.complete = self.is_complete();
        json.cut_short = self.cut_short.clone();
        json.skipped = self.skipped;
        json.error = self.error.clone();
        json.notes = self.notes.clone();
        json.verified = self.verified.clone();
        json.allowed = allowed.map(|(kind, &n)| (kind.to_string(), n)).collect();
        json.reached = self.reached.clone();
        json.must_reach = self.must_reach.clone();
        json.findings = self.findings.iter().map(|f| f.0.clone()).collect();
        json
    }

    /// Each finding's token, with the comment for its line in a file of saved cases.
    pub(crate) fn cases_to_save(&self) -> impl Iterator<Item = (&str, String)> {
        let repeatable =
            |f: &&Finding| !matches!(f.kind(), Kind::Uncontrolled | Kind::Nondeterministic);
        self.findings
            .iter()
            .filter(repeatable)
            .filter_map(|finding| {
                let mut comment = format!("{}: {}", finding.kind(), finding.0.headline);
                if !finding.0.inputs.is_empty() {
                    comment += &format!("; inputs {}", clipped(&finding.0.inputs.join(", "), 400));
                }
                Some((finding.token()?, comment))
            })
    }
}

/// A labelled remark under the summary line.
fn write_remark(f: &mut fmt::Formatter<'_>, label: &str, remark: &str) -> fmt::Result {
    let lines = wrapped_by_clause(&format!("{label}: {}", printable(remark)), WIDTH - 4);
    write!(f, "\n  {}", lines.join("\n    "))
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.identity.title))?;
        if self.skipped {
            return write!(f, "skipped, as LASTORDERS_REPLAY names another scenario");
        }
        match self.findings.len() as u64 {
            0 => write!(f, "no findings in {}", counted(self.runs, "run"))?,
            some => write!(
                f,
                "{} in {}",
                counted(some, "finding"),
                counted(self.runs, "run")
            )?,
        }
        if let Some(seed) = self.seed {
            write!(f, " (LASTORDERS_SEED={seed})")?;
        }
        if let Some(why) = &self.cut_short {
            write_remark(
                f,
                "incomplete",
                &format!("the search was cut short, because {why}"),
            )?;
        }
        if let Some(claim) = &self.exhaustive {
            write_remark(f, "exhaustive", claim)?;
        } else if self.findings.is_empty() && self.seed.is_some() && self.runs > 1 {
            let trend = if self.is_still_finding {
                "new ones were still appearing"
            } else {
                "no new one near the end"
            };
            write_remark(
                f,
                "seen",
                &format!(
                    "{}, and {trend}",
                    counted(self.schedules, "distinct schedule")
                ),
            )?;
        }
        for verdict in &self.verified {
            write_remark(f, "verify", verdict)?;
        }
        for (kind, &runs) in &self.allowed {
            write!(f, "\n  allowed: {kind} in {} of the runs", grouped(runs))?;
        }
        for note in &self.notes {
            write_remark(f, "note", note)?;
        }
        if let Some(error) = &self.error {
            write_remark(f, "error", error)?;
        }
        self.findings
            .iter()
            .try_for_each(|finding| write!(f, "\n\n{finding}"))
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
