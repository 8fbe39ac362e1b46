//! The folder in which the lab's searches report, and the files that they keep there.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::error::Error;

const VERSION: u64 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    pub(super) package: Option<String>,
    pub(super) binary: String,
    pub(super) test: Option<String>,
    pub(super) title: String,
    state: String,
    pub(super) seed: Option<String>,
    pub(super) runs: u64,
    pub(super) planned_runs: Option<u64>,
    pub(super) suspects: u64,
    pub(super) complete: bool,
    pub(super) cut_short: Option<String>,
    pub(super) skipped: bool,
    pub(super) error: Option<String>,
    pub(super) notes: Vec<String>,
    pub(super) saved_file: PathBuf,
    pub(super) findings: Vec<Finding>,
    /// The process that made it.
    #[serde(skip)]
    pub(super) process: u64,
    /// The file as it was, with any fields that a later lab has added.
    #[serde(skip)]
    pub(super) json: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Finding {
    pub(super) kind: String,
    pub(super) headline: String,
    pub(super) site: String,
    pub(super) text: String,
    pub(super) token: Option<String>,
    pub(super) first_run: Option<u64>,
    pub(super) failing_runs: u64,
    pub(super) choices: u64,
    pub(super) ended_ms: u64,
    pub(super) nodes: Vec<Node>,
    pub(super) tasks: Vec<Task>,
    pub(super) events: Vec<Event>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) role: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Task {
    pub(super) id: usize,
    pub(super) node: usize,
    pub(super) parent: Option<usize>,
    pub(super) site: String,
    pub(super) started_ms: u64,
    pub(super) ended_ms: Option<u64>,
    pub(super) at_fault: bool,
    pub(super) waiting_at: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Event {
    pub(super) at_ms: u64,
    pub(super) node: usize,
    pub(super) task: Option<usize>,
    pub(super) kind: String,
    pub(super) text: String,
    pub(super) choice: bool,
    pub(super) lasts_ms: Option<u64>,
    pub(super) target: Option<usize>,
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
        let search = Self::deserialize(&json).map_err(|why| why.to_string())?;
        Ok(Self { json, ..search })
    }

    pub(super) fn is_done(&self) -> bool {
        self.state == "done"
    }

    /// The package and the test binary, as cargo-nextest writes them.
    pub(super) fn suite(&self) -> String {
        match &self.package {
            Some(package) if package.replace('-', "_") == self.binary => package.clone(),
            Some(package) => format!("{package}::{}", self.binary),
            None => self.binary.clone(),
        }
    }
}

impl Finding {
    pub(super) fn heading(&self) -> String {
        format!("{}: {}", self.kind, self.headline)
    }

    pub(super) fn task(&self, id: usize) -> Option<&Task> {
        let index = self.tasks.binary_search_by_key(&id, |task| task.id);
        self.tasks.get(index.ok()?)
    }

    pub(super) fn culprits(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.at_fault)
    }

    /// `task`, its spawner, and so on up.
    pub(super) fn lineage<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let parent = |task: &&Task| self.task(task.parent.filter(|id| *id < task.id)?);
        std::iter::successors(Some(task), parent)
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
        let path = self.path().join("stop");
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
