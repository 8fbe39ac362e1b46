//! Each folder of the lab imports only those above it.

use std::fs;
use std::path::Path;

const ORDER: [&str; 10] = [
    "model", "sched", "kernel", "world", "judge", "tokio_rt", "run", "search", "report", "api",
];
/// The folders before this one know nothing of tokio.
const FIRST_WITH_TOKIO: usize = 5;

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
        assert!(
            rank >= FIRST_WITH_TOKIO || !code.contains("use tokio"),
            "{folder} uses tokio"
        );
        assert!(!code.contains("unsafe "), "{folder} has unsafe code");
    }
}

#[test]
fn an_import_from_below_is_caught() {
    assert_eq!(
        forbidden("use crate::model::A; use crate::run::B; use crate::{C};", 1),
        ["run", ""]
    );
}
