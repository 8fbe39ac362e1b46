//! Which lab test is running: what its tokens name, and where its cases are saved.
//!
//! Nothing here depends on line numbers, so saved cases survive edits.

use std::cell::Cell;
use std::path::PathBuf;

use lastorders_format::hash::{scenario_code, scenario_codes};
use lastorders_format::saved;

thread_local! {
    /// Tells apart the unnamed `check` calls of one test, each of which has its own thread.
    static CHECKS_PASSED: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn count_passed_check() {
    CHECKS_PASSED.set(CHECKS_PASSED.get() + 1);
}

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) package: Option<String>,
    pub(crate) binary: String,
    /// The name that `cargo test` filters by.
    pub(crate) test: Option<String>,
    pub(crate) title: String,
    pub(crate) code: u32,
}

impl Identity {
    /// `type_name` is the scenario's, and serves when there is neither a test nor a name.
    pub(crate) fn new(package: Option<String>, name: Option<&str>, type_name: &str) -> Self {
        let thread = std::thread::current();
        let test = thread
            .name()
            .filter(|name| *name != "main" && !name.starts_with("tokio-"));
        let title = match (test, name) {
            (Some(test), Some(name)) => format!("{test}/{name}"),
            (Some(only), None) | (None, Some(only)) => only.to_owned(),
            (None, None) => type_name.replace("::{{closure}}", ""),
        };
        let binary = binary_name();
        let ordinal = name.map_or(CHECKS_PASSED.get(), |_| 0);
        let code = scenario_code(&binary, &title, ordinal);
        Self {
            package,
            binary,
            test: test.map(str::to_owned),
            title,
            code,
        }
    }

    /// Whether a token in this test's file is for this search, and not for another of the test's.
    /// One that fits none of them was saved before the test or its binary was renamed.
    pub(crate) fn claims_saved(&self, code: u32) -> bool {
        const SEARCHES_IN_A_TEST: u64 = 1_000;
        code == self.code
            || !(0..SEARCHES_IN_A_TEST)
                .map(scenario_codes(&self.binary, &self.title))
                .any(|known| known == code)
    }

    /// The committed file and the one that CI writes, from the workspace root.
    pub(crate) fn saved_files(&self) -> [PathBuf; 2] {
        let committed = saved::file_of(self.package.as_deref(), &self.binary, &self.title);
        let from_ci = PathBuf::from("target").join(&committed);
        [committed, from_ci]
    }
}

/// The executable's name, less the hash that changes with the build.
fn binary_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|c| c.is_ascii_hexdigit());
    match stem.rsplit_once('-') {
        Some((name, suffix)) if is_hash(suffix) => name.to_owned(),
        _ => stem.into_owned(),
    }
}
