//! The lab's sources, which travel inside this command. See `build.rs`.

use std::path::{Path, PathBuf};

use lastorders_format::hash::{fold, hash};
use toml::Table;

use super::manifest;
use crate::project::error::Error;
use crate::project::files;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));
const MANIFEST: &str = "manifest.toml";
/// Their files do not travel.
const UNWANTED: [&str; 5] = ["dev-dependencies", "test", "bench", "example", "profile"];

/// Writes them out as a workspace, and returns the folder of the `lastorders` package.
pub(super) fn unpack(folder: &Path) -> Result<PathBuf, Error> {
    for (name, bytes) in FILES {
        let path = folder.join(name);
        if !path.ends_with(MANIFEST) {
            files::update(&path, bytes)?;
            continue;
        }
        let mut table = manifest::parse(&String::from_utf8_lossy(bytes), &path)?;
        table.retain(|key, _| !UNWANTED.contains(&key));
        if let Some(workspace) = table.get_mut("workspace").and_then(|w| w.as_table_mut()) {
            workspace.extend::<Table>(toml::toml! { members = ["sim/*"] });
        }
        files::update(&path.with_file_name("Cargo.toml"), table.to_string())?;
    }
    Ok(folder.join("sim/lab"))
}

/// Changes whenever the lab's dependencies may have.
pub(super) fn digest() -> u64 {
    let manifests = FILES.iter().filter(|(name, _)| name.ends_with(MANIFEST));
    manifests.fold(0, |digest, (_, bytes)| fold(digest, hash(bytes)))
}
