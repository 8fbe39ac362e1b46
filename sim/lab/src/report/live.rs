//! `LASTORDERS_REPORT`: a folder in which each search keeps one JSON file up to date.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::outcome::Outcome;
use crate::env::{Env, UNLIMITED};
use crate::identity::Identity;
use crate::search::tally::Tally;

/// A file of this name in the folder asks every search to stop and report what it has.
const STOP_FILE: &str = "stop";

pub(crate) struct LiveReport {
    file: PathBuf,
    /// The fields that never change.
    fixed: Value,
    blank: Outcome,
}

impl LiveReport {
    pub(crate) fn open(env: &Env, identity: &Identity, runs: u64) -> Result<Option<Self>, String> {
        static SEARCHES: AtomicU64 = AtomicU64::new(0);
        let Some(folder) = &env.report_folder else {
            return Ok(None);
        };
        let number = SEARCHES.fetch_add(1, Ordering::Relaxed);
        let report = Self {
            file: folder.join(format!("{}-{number}.json", std::process::id())),
            fixed: json!({
                "package": env.package,
                "planned_runs": (runs != UNLIMITED).then_some(runs),
                "saved_file": identity.saved_files(env)[0].to_string_lossy(),
            }),
            blank: Outcome::new(identity),
        };
        report.running(&Tally::default())?;
        Ok(Some(report))
    }

    pub(crate) fn running(&self, tally: &Tally) -> Result<(), String> {
        let progress = json!({
            "state": "running",
            "complete": false,
            "runs": tally.runs,
            "suspects": tally.suspects.len(),
        });
        self.write(self.blank.json(), &progress)
    }

    pub(crate) fn done(&self, outcome: &Outcome) -> Result<(), String> {
        self.write(outcome.json(), &json!({ "state": "done" }))
    }

    pub(crate) fn is_asked_to_stop(&self) -> bool {
        self.file.with_file_name(STOP_FILE).exists()
    }

    /// Renames into place, so that a reader never sees half a file.
    fn write(&self, mut report: Value, state: &Value) -> Result<(), String> {
        for (key, value) in [&self.fixed, state]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
        {
            report[key] = value.clone();
        }
        let draft = self.file.with_extension("draft");
        fs::create_dir_all(self.file.with_file_name(""))
            .and_then(|()| fs::write(&draft, report.to_string()))
            .and_then(|()| fs::rename(&draft, &self.file))
            .map_err(|error| format!("LASTORDERS_REPORT: cannot write {:?}: {error}", self.file))
    }
}
