//! Embeds the lab's sources, which `lastorders hunt` builds into projects that do not have them.
//!
//! `carried/` holds links to them, which `cargo package` follows. It would leave out any folder
//! with a `Cargo.toml`, so those are linked as `manifest.toml`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=carried");
    let variable = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let top = variable("CARGO_MANIFEST_DIR").join("carried");
    let entry = |path: &PathBuf| {
        let name = path.strip_prefix(&top).expect("it was found there");
        format!("({name:?}, include_bytes!({path:?})),\n")
    };
    let entries: String = files_in(&top)?.iter().map(entry).collect();
    fs::write(
        variable("OUT_DIR").join("carried.rs"),
        format!("&[{entries}]"),
    )
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => files.extend(files_in(&path)?),
            path => files.push(path),
        }
    }
    files.sort();
    Ok(files)
}
