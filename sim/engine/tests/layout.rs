//! Each folder of the engine imports only those above it.

use std::fs;
use std::path::Path;

const ORDER: [&str; 9] = [
    "trace", "machine", "kernel", "judge", "exec", "search", "explain", "report", "session",
];

fn code_under(path: &Path) -> String {
    if path.is_file() {
        let text = fs::read_to_string(path).unwrap();
        return text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
    }
    fs::read_dir(path)
        .unwrap()
        .map(|entry| code_under(&entry.unwrap().path()))
        .collect()
}

/// What `code` takes from `crate`, but may not from the folder at `rank`.
fn forbidden(code: &str, rank: usize) -> Vec<&str> {
    let names = code.split("crate::").skip(1).filter_map(|rest| {
        rest.split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    names
        .filter(|name| !ORDER[..=rank].contains(name))
        .collect()
}

#[test]
fn imports_only_go_upwards() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(
        fs::read_dir(&sources).unwrap().count(),
        ORDER.len() + 1,
        "the folders and lib.rs"
    );
    for (rank, folder) in ORDER.into_iter().enumerate() {
        let code = code_under(&sources.join(folder));
        assert_eq!(forbidden(&code, rank), [""; 0], "in {folder}");
        assert!(!code.contains("unsafe "), "{folder} has unsafe code");
    }
}

#[test]
fn an_import_from_below_is_caught() {
    assert_eq!(
        forbidden(
            "use crate::trace::A; use crate::exec::B; use crate::{C};",
            1
        ),
        ["exec", ""]
    );
}

#[test]
fn the_engine_does_not_depend_on_tokio() {
    let manifest = include_str!("../Cargo.toml");
    assert!(manifest.contains("[dependencies]") && !manifest.contains("tokio"));
}
