//! The folder in which the lab's searches report, and the files that they keep there.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::Path;

use lastorders_format::Millis;
use lastorders_format::report::{self, LiveSearch, VERSION};
pub(super) use lastorders_format::report::{Event, Finding, Task};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::error::Error;

/// For how long the machine must pause, in all, for this failure. 0 for a race.
pub(super) fn stall_of(finding: &Finding) -> Millis {
    finding.stall_ms.unwrap_or(0)
}

/// One search's file. It dereferences to the search's outcome.
#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    pub(super) live: LiveSearch,
    /// The process that made it.
    pub(super) process: u64,
    /// The file as it was, with any fields that a later lab has added.
    pub(super) json: Value,
}

impl Deref for Search {
    type Target = report::Search;

    fn deref(&self) -> &Self::Target {
        &self.live.search
    }
}

impl Search {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json: Value = serde_json::from_slice(bytes).map_err(|why| why.to_string())?;
        if json["version"] != VERSION {
            let version = &json["version"];
            return Err(format!(
                "it has version {version}, and this release reads {VERSION}; upgrade lastorders-cli"
            ));
        }
        let live = LiveSearch::deserialize(&json).map_err(|why| why.to_string())?;
        Ok(Self {
            live,
            process: 0,
            json,
        })
    }

    pub(super) fn is_done(&self) -> bool {
        self.live.state == LiveSearch::DONE
    }

    /// How many distinct faults a search that is still running has seen.
    pub(super) fn suspects(&self) -> u64 {
        self.live.suspects.unwrap_or(0)
    }

    /// The package and the test binary, as cargo-nextest writes them.
    pub(super) fn suite(&self) -> String {
        match &self.live.package {
            Some(package) if package.replace('-', "_") == self.binary => package.clone(),
            Some(package) => format!("{package}::{}", self.binary),
            None => self.binary.clone(),
        }
    }
}

/// Deletes itself when dropped.
pub(super) struct ReportFolder {
    folder: TempDir,
    /// By process, and then in the order begun.
    pub(super) searches: BTreeMap<(u64, u64), Search>,
}

impl ReportFolder {
    pub(super) fn create(parent: &Path) -> Result<Self, Error> {
        let folder = TempDir::with_prefix_in("run-", parent).map_err(Error::at("write in", parent));
        Ok(Self {
            folder: folder?,
            searches: BTreeMap::new(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Asks every search to stop and report what it has.
    pub(super) fn ask_to_stop(&self) -> Result<(), Error> {
        let path = self.path().join(LiveSearch::STOP_FILE);
        fs::write(&path, "").map_err(Error::at("write", &path))
    }

    pub(super) fn refresh(&mut self) -> Result<(), Error> {
        let entries = fs::read_dir(self.path()).map_err(Error::at("read", self.path()))?;
        for path in entries.flatten().map(|entry| entry.path()) {
            let Some(key) = key(&path) else { continue };
            if self.searches.get(&key).is_some_and(Search::is_done) {
                continue;
            }
            let bytes = fs::read(&path).map_err(Error::at("read", &path))?;
            let mut search = Search::parse(&bytes)
                .map_err(|why| Error::CannotRun(format!("cannot read the lab's report: {why}")))?;
            search.process = key.0;
            self.searches.insert(key, search);
        }
        Ok(())
    }
}

/// Files are named `PROCESS-NUMBER.json`.
fn key(path: &Path) -> Option<(u64, u64)> {
    let stem = path.file_name()?.to_str()?.strip_suffix(".json")?;
    let (process, number) = stem.split_once('-')?;
    Some((process.parse().ok()?, number.parse().ok()?))
}
