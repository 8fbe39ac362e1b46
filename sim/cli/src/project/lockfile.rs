//! The packages in a `Cargo.lock`.

use std::fs;
use std::path::Path;

use serde::Deserialize;

pub(super) const NAME: &str = "Cargo.lock";

#[derive(Deserialize, PartialEq)]
pub(super) struct Locked {
    pub(super) name: String,
    pub(super) version: String,
    /// `None` for a folder.
    pub(super) source: Option<String>,
    /// Each is a name, and then a version if that is ambiguous.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Locked {
    pub(super) fn uses(&self, name: &str) -> bool {
        (self.dependencies.iter()).any(|used| used.split(' ').next() == Some(name))
    }
}

pub(super) fn read(workspace: &Path) -> Option<Vec<Locked>> {
    parse(&fs::read_to_string(workspace.join(NAME)).ok()?)
}

pub(super) fn parse(text: &str) -> Option<Vec<Locked>> {
    #[derive(Deserialize)]
    struct File {
        package: Vec<Locked>,
    }
    Some(toml::from_str::<File>(text).ok()?.package)
}
