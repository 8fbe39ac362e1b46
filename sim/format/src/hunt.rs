//! What `lastorders hunt` and the library that it preloads tell each other. The command carries
//! that library, so both always have one version.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The variable that holds an [`Order`], as JSON.
pub const ORDER_VARIABLE: &str = "LASTORDERS_HOST";
/// The file in the report folder that gets an [`Observed`], as JSON, when the search is over.
pub const OBSERVED_FILE: &str = "observed";
/// What a lab that the project links prints in place of a search of its own.
pub const OWN_SEARCH: &str = "lastorders: a hunt leaves this search to `lastorders test`\n";

/// How to host one test binary. Its arguments choose the tests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    /// Any other program that gets the library, such as a runner, is left alone.
    pub program: PathBuf,
    /// Where the project's own sources are.
    pub workspace: PathBuf,
    /// Its harness is libtest, which gives each test a thread.
    pub is_libtest: bool,
    /// The search's title: the subject's name, if there is one.
    pub title: String,
    /// The file and line of the subject.
    pub site: (String, u32),
    /// Which test is judged, in the harness's order. With none, failures are only observed.
    pub subject: Option<usize>,
    /// How many tests the arguments choose.
    pub tests: usize,
    /// The name, file and line of each, for reports. A large group has none.
    pub labels: Vec<(String, String, u32)>,
    /// How many of them the harness runs at once.
    pub threads: usize,
    /// The build shows its atomic operations.
    pub is_instrumented: bool,
    /// Tasks are reordered even on `current_thread`.
    pub any_order: bool,
    /// Find the line of each touch, which is slow.
    pub locates: bool,
}

/// Something that two tests of one binary can meet in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// A lock or an atomic, at this address of the executable's file.
    Static(u64),
    /// A variable of the environment.
    Variable(String),
    /// The current folder.
    Folder,
    /// A port that the test has chosen itself.
    Port(u16),
    /// A file, a folder or a Unix socket.
    Path(String),
}

/// One way in which a test has used a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Touch {
    /// What it has used.
    pub resource: Resource,
    /// It may have changed it, or has bound it.
    pub writes: bool,
    /// The project's own `file:line`, if the order asked for it.
    pub site: Option<String>,
}

/// What all the runs of a search have shown, apart from their faults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    /// In the order first made.
    pub touches: Vec<Touch>,
    /// A test has started a thread, read a clock, drawn a random number or used a socket.
    pub has_choices: bool,
    /// A test makes a search of its own with the lab.
    pub has_own_search: bool,
    /// The tests that the harness has called failed in some run.
    pub failed: Vec<String>,
    /// The tests that some run began and did not end, in the harness's order.
    pub unfinished: Vec<usize>,
}
