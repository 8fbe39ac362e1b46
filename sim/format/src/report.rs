//! The lab's JSON reports, which `docs/reports.md` describes.
//!
//! Later releases add fields and kinds. So a reader skips unknown fields, gives missing ones their
//! defaults, and keeps kinds and roles as strings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Millis;

/// The `version` that this release writes and reads.
pub const VERSION: u32 = 1;

/// The outcome of one search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Search {
    /// See [`VERSION`].
    pub version: u32,
    /// The test's name, and then `/name` if the scenario has one.
    pub title: String,
    /// The name that `cargo test` filters by.
    pub test: Option<String>,
    /// The test binary's name, without its hash.
    pub binary: String,
    /// A decimal string, since JavaScript would round the number.
    pub seed: Option<String>,
    /// How many runs were judged.
    pub runs: u64,
    /// How many of them had a fault that is not allowed.
    pub failing_runs: u64,
    /// Whether the plain run, which has no delay or reordering, was one of those.
    pub plain_run_fails: bool,
    /// How many distinct schedules the runs had.
    pub schedules: u64,
    /// Whether new schedules were still appearing in the last tenth of the runs.
    pub still_finding: bool,
    /// Whether each run had a process of its own.
    pub isolated: bool,
    /// What an exhaustive search covers, if it finished.
    pub exhaustive: Option<String>,
    /// False if the search was cut short or skipped, or has an error.
    pub complete: bool,
    /// Why it stopped early.
    pub cut_short: Option<String>,
    /// `LASTORDERS_REPLAY` names another scenario.
    pub skipped: bool,
    /// Why it fails even without a finding.
    pub error: Option<String>,
    /// What limits the meaning of a pass.
    pub notes: Vec<String>,
    /// For each token that it has verified, whether its fault is still there, as a sentence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verified: Vec<String>,
    /// For each allowed kind, how many runs had it.
    pub allowed: BTreeMap<String, u64>,
    /// For each label, how many runs reached it.
    pub reached: BTreeMap<String, u64>,
    /// The labels that some run had to reach.
    pub must_reach: Vec<String>,
    /// One for each distinct fault.
    pub findings: Vec<Finding>,
}

/// A file in the `LASTORDERS_REPORT` folder: a search, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LiveSearch {
    /// The outcome so far.
    #[serde(flatten)]
    pub search: Search,
    /// The cargo package.
    pub package: Option<String>,
    /// How many runs this shard means to make, unless only time limits it.
    pub planned_runs: Option<u64>,
    /// The test's committed file of saved cases, from the workspace root.
    pub saved_file: String,
    /// [`RUNNING`](Self::RUNNING) or [`DONE`](Self::DONE).
    pub state: String,
    /// While running: how many distinct faults have been seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<u64>,
}

impl LiveSearch {
    /// The `state` of a file that will be written again.
    pub const RUNNING: &str = "running";
    /// The `state` of a final file.
    pub const DONE: &str = "done";
    /// A file of this name in the folder asks every search to stop and report what it has.
    pub const STOP_FILE: &str = "stop";
}

/// One distinct fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// Such as `leak` or `broken-promise`.
    pub kind: String,
    /// The fault in one line.
    pub headline: String,
    /// It is a hang in which tasks never wait.
    pub spins: bool,
    /// The `file:line` that identifies the fault.
    pub site: String,
    /// The whole report, as printed.
    pub text: String,
    /// The replay token, if the finding has a run.
    pub token: Option<String>,
    /// The command line that replays it.
    pub replay: Option<String>,
    /// The first run that failed this way, from 1.
    pub first_run: Option<u64>,
    /// How many runs failed this way.
    pub failing_runs: u64,
    /// How many departures from the plain run it needs.
    pub choices: usize,
    /// The least that its run must be paused in all, if it must be.
    pub stall_ms: Option<Millis>,
    /// What decides between this run and the nearest that passes, by source lines alone. Findings
    /// that have the same one have one cause.
    pub cause: Option<String>,
    /// The value of `LASTORDERS_BREAK` that stops its replay just before the choice that matters.
    pub breakpoint: Option<u32>,
    /// The nearest run that passes, if there is one.
    pub passing: Option<Run>,
    /// The drawn inputs, shrunk.
    pub inputs: Vec<String>,
    /// When the run ended.
    pub ended_ms: Millis,
    /// Tasks and events refer to these by index.
    pub nodes: Vec<Node>,
    /// In the order of their ids. A large run lists only some.
    pub tasks: Vec<Task>,
    /// The timeline.
    pub events: Vec<Event>,
}

/// A run other than a finding's own. Each field is as a [`Finding`] has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Run {
    pub ended_ms: Millis,
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
    pub events: Vec<Event>,
}

/// A participant in a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Node {
    /// As the scenario named it.
    pub name: String,
    /// Such as `server` or `client`.
    pub role: String,
    /// Its first task.
    pub task: usize,
}

/// A task of the reported run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Task {
    /// Its number in the report.
    pub id: usize,
    /// The node that owns it.
    pub node: usize,
    /// The task that spawned it.
    pub parent: Option<usize>,
    /// Where it was spawned.
    pub site: String,
    /// It is a `spawn_blocking` closure.
    pub blocking: bool,
    /// It is a thread.
    pub thread: bool,
    /// It is the first thread of a child process.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub process: bool,
    /// When it was spawned.
    pub started_ms: Millis,
    /// When it ended, if it did.
    pub ended_ms: Option<Millis>,
    /// The finding is about this task.
    pub at_fault: bool,
    /// Where it was waiting.
    pub waiting_at: Vec<String>,
}

/// One line of a timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Event {
    /// When it happened.
    pub at_ms: Millis,
    /// How many polls came before it.
    pub step: u64,
    /// The node that it happened on.
    pub node: usize,
    /// The task that it happened to.
    pub task: Option<usize>,
    /// Such as `spawn` or `stop`.
    pub kind: String,
    /// The line as printed.
    pub text: String,
    /// It is a departure from the plain run.
    pub choice: bool,
    /// It is one of the events that the finding's cause names.
    pub decides: bool,
    /// How long a delay lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lasts_ms: Option<Millis>,
    /// The task that was spawned, or the node that a message goes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<usize>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_and_kinds_of_a_later_release_are_tolerated() {
        let finding = json!({ "kind": "new", "extra": 1, "events": [{ "kind": "newer" }] });
        let file = json!({ "version": 1, "state": "done", "extra": [], "findings": [finding] });
        let live = LiveSearch::deserialize(&file).unwrap();
        assert_eq!(live.state, LiveSearch::DONE);
        assert_eq!(live.search.findings[0].kind, "new");
        assert_eq!(live.search.findings[0].events[0].kind, "newer");
    }
}
