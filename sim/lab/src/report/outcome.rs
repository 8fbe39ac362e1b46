use std::collections::BTreeMap;
use std::fmt;

use lastorders_format::report;

use super::finding::Finding;
use crate::engine::record::{Caveat, CaveatKind};
use crate::identity::Identity;
use crate::kind::Kind;
use crate::search::tally::Tally;
use crate::text::{clipped, counted, grouped, printable};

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
            allowed: BTreeMap::new(),
            reached: BTreeMap::new(),
            must_reach: Vec::new(),
        }
    }

    pub(crate) fn absorb(&mut self, tally: Tally) {
        self.runs += tally.runs;
        let caveats = tally.caveats.iter();
        self.notes
            .extend(caveats.filter_map(|(caveat, &runs)| describe(caveat, runs)));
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

    /// How many runs were judged.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// The seed of the search. A replay has none.
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// What limits the meaning of a pass, such as a thread that the lab could not control.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many runs had a fault of this kind that was [allowed](crate::Lab::allow).
    pub fn allowed(&self, kind: Kind) -> u64 {
        self.allowed.get(&kind).copied().unwrap_or(0)
    }

    /// How many runs [reached](crate::Sim::reached) `label`.
    pub fn reached(&self, label: impl AsRef<str>) -> u64 {
        self.reached.get(label.as_ref()).copied().unwrap_or(0)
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
        json.complete = self.is_complete();
        json.cut_short = self.cut_short.clone();
        json.skipped = self.skipped;
        json.error = self.error.clone();
        json.notes = self.notes.clone();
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

fn describe(Caveat { kind, site }: &Caveat, runs: u64) -> Option<String> {
    let what = match kind {
        CaveatKind::Thread => {
            format!("the task from {site} starts a real thread, which the lab does not control")
        }
        CaveatKind::Socket => {
            format!("the task from {site} opens a real socket, which the lab does not control")
        }
        CaveatKind::LocalSet => {
            format!("the task from {site} uses a LocalSet, whose tasks the lab does not control")
        }
        CaveatKind::SharedLane => format!(
            "the task from {site} shares a queue, through Handle::spawn or Handle::enter; \
             it is judged, but its order within that queue is only partly searched"
        ),
        CaveatKind::ScenarioUnfinished => "the scenario's own future never returns".into(),
        CaveatKind::EndlessRestarts => {
            "servers keep starting after the stop, so the run is not judged".into()
        }
        CaveatKind::ThreadStillRunning => return None,
    };
    Some(format!("in {}, {what}", counted(runs, "run")))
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
            write!(f, "\n  incomplete: the search was cut short, because {why}")?;
        }
        for (kind, &runs) in &self.allowed {
            write!(f, "\n  allowed: {kind} in {} of the runs", grouped(runs))?;
        }
        for note in &self.notes {
            write!(f, "\n  note: {}", printable(note))?;
        }
        if let Some(error) = &self.error {
            write!(f, "\n  error: {error}")?;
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
