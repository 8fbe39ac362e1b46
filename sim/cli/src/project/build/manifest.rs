//! The mirror's version of each of the user's manifests.

use std::fs;
use std::path::{Component, Path, PathBuf};

use toml::{Table, Value, toml};

use super::mirror::Mirror;
use crate::project::error::Error;

const DEPENDENCIES: [&str; 5] = [
    "dependencies",
    "dev-dependencies",
    "dev_dependencies",
    "build-dependencies",
    "build_dependencies",
];

pub(super) fn read(path: &Path) -> Result<Table, Error> {
    let text = fs::read_to_string(path).map_err(Error::at("read", path))?;
    parse(&text, path)
}

pub(super) fn parse(text: &str, path: &Path) -> Result<Table, Error> {
    (text.parse()).map_err(|why| Error::CannotRun(format!("cannot read {}: {why}", path.display())))
}

/// Whether a requirement on tokio 1 rules out its later releases.
pub(super) fn is_a_pin(requirement: &str) -> bool {
    let first = requirement.trim_start_matches(|c: char| !c.is_ascii_digit());
    let has_ceiling = requirement.contains(['~', '<', '*']) || requirement.trim().starts_with('=');
    first.starts_with("1.") && has_ceiling
}

/// The manifest at `original`, fit for the mirror.
pub(super) fn mirrored(original: &Path, mirror: &Mirror) -> Result<Table, Error> {
    let mut manifest = read(original)?;
    let folder = original.with_file_name("");
    let relocate = |path: &str| mirror.image_of(&without_dots(&folder.join(path)));
    for (key, value) in &mut manifest {
        adapt(key, value, &relocate);
    }
    // Cargo would otherwise find the user's workspace above the target folder, and refuse.
    if folder.join("Cargo.lock") == mirror.lockfile && !manifest.contains_key("workspace") {
        let entries = fs::read_dir(&folder).map_err(Error::at("read", &folder))?;
        let folders = entries.flatten().filter(|entry| entry.path().is_dir());
        let mut names = Vec::from_iter(folders.filter_map(|f| f.file_name().into_string().ok()));
        names.retain(|name| name != "target");
        names.sort();
        manifest.extend(toml! { [workspace] exclude = names });
    }
    Ok(manifest)
}

/// Lets the package's tests, if it is one, name the crate in `folder`.
pub(super) fn add_for_tests(manifest: &mut Table, name: &str, folder: &Path) {
    if !manifest.contains_key("package") {
        return;
    }
    let old_spelling = Some("dev_dependencies").filter(|key| manifest.contains_key(*key));
    let list = manifest.entry(old_spelling.unwrap_or("dev-dependencies"));
    if let Value::Table(list) = list.or_insert(Table::new().into()) {
        list.insert(name.into(), by_path(folder).into());
    }
}

pub(super) fn by_path(folder: &Path) -> Table {
    toml! { path = (folder.display().to_string()) }
}

fn adapt(key: &str, value: &mut Value, relocate: &dyn Fn(&str) -> PathBuf) {
    match (key, value) {
        ("metadata" | "features", _) => {}
        ("path", Value::String(path)) => *path = relocate(path).display().to_string(),
        (_, Value::Array(items)) => (items.iter_mut()).for_each(|item| adapt("", item, relocate)),
        (_, Value::Table(table)) => {
            for (name, value) in table {
                if DEPENDENCIES.contains(&key) {
                    unpin_tokio(name, value);
                }
                // A dependency may have any name, such as `path`.
                let is_named = DEPENDENCIES.contains(&key);
                adapt(if is_named { "" } else { name }, value, relocate);
            }
        }
        _ => {}
    }
}

fn unpin_tokio(name: &str, dependency: &mut Value) {
    let package = dependency.get("package").and_then(Value::as_str);
    if package.unwrap_or(name) != "tokio" {
        return;
    }
    let requirement = match dependency {
        Value::Table(table) => table.get_mut("version"),
        text => Some(text),
    };
    if let Some(requirement) = requirement.filter(|r| r.as_str().is_some_and(is_a_pin)) {
        *requirement = "1".into();
    }
}

/// Resolves `..` by the path's text, as cargo does.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_ceiling_on_tokio_1_is_a_pin() {
        for pin in ["=1.38.0", "~1.20", ">=1.2, <1.40", "1.38.*"] {
            assert!(is_a_pin(pin), "{pin}");
        }
        for other in ["1", "^1.38", ">=1.38", "=0.2.25", "*"] {
            assert!(!is_a_pin(other), "{other}");
        }
    }

    #[test]
    fn paths_move_and_pins_go_in_every_table() {
        let mut manifest = Value::from(toml! {
            package.metadata.path = "kept"
            test = [{ path = "t.rs" }]
            dependencies = { path = "0.1", tokio = "=1.2.3", other = "=1.2.3" }
            target.unix.dev-dependencies.rt = { package = "tokio", version = "~1.2" }
            patch.crates-io.near.path = "../near"
        });
        adapt("", &mut manifest, &|path| {
            without_dots(&Path::new("/a/b").join(path))
        });
        let expected = toml! {
            package.metadata.path = "kept"
            test = [{ path = "/a/b/t.rs" }]
            dependencies = { path = "0.1", tokio = "1", other = "=1.2.3" }
            target.unix.dev-dependencies.rt = { package = "tokio", version = "1" }
            patch.crates-io.near.path = "/a/near"
        };
        assert_eq!(manifest, expected.into());
    }
}
