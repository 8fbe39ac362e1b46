//! `LASTORDERS_REPORT`: a folder in which each search keeps one JSON file up to date.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use lastorders_format::report::LiveSearch;

use super::{Identity, Outcome};
use crate::search::{Tally, UNLIMITED};

pub(crate) struct LiveReport {
    file: PathBuf,
    /// The file before the first run.
    blank: LiveSearch,
}

impl LiveReport {
    pub(crate) fn open(folder: &Path, identity: &Identity, runs: u64) -> Result<Self, String> {
        static SEARCHES: AtomicU64 = AtomicU64::new(0);
        let number = SEARCHES.fetch_add(1, Ordering::Relaxed);
        let mut blank = LiveSearch::default();
        blank.search = Outcome::new(identity).json_form();
        blank.package = identity.package.clone();
        blank.planned_runs = (runs != UNLIMITED).then_some(runs);
        blank.saved_file = identity.saved_files()[0].to_string_lossy().into_owned();
        let file = folder.join(format!("{}-{number}.json", std::process::id()));
        let report = Self { file, blank };
        report.running(&Tally::default())?;
        Ok(report)
    }

    pub(crate) fn running(&self, tally: &Tally) -> Result<(), String> {
        let mut report = self.blank.clone();
        report.state = LiveSearch::RUNNING.into();
        report.suspects = Some(tally.suspects.len() as u64);
        report.search.complete = false;
        report.search.runs = tally.runs;
        self.write(&report)
    }

    pub(crate) fn done(&self, outcome: &Outcome) -> Result<(), String> {
        let mut report = self.blank.clone();
        report.state = LiveSearch::DONE.into();
        report.search = outcome.json_form();
        self.write(&report)
    }

    pub(crate) fn is_asked_to_stop(&self) -> bool {
        self.file.with_file_name(LiveSearch::STOP_FILE).exists()
    }

    /// Renames into place, so that a reader never sees half a file.
    fn write(&self, report: &LiveSearch) -> Result<(), String> {
        let draft = self.file.with_extension("draft");
        fs::create_dir_all(self.file.with_file_name(""))
            .and_then(|()| fs::write(&draft, serde_json::json!(report).to_string()))
            .and_then(|()| fs::rename(&draft, &self.file))
            .map_err(|error| format!("LASTORDERS_REPORT: cannot write {:?}: {error}", self.file))
    }
}
