//! Places in source code, and how they are printed.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;
use std::path::Path;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lock;

/// A line of source code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// As the compiler named it.
    pub file: &'static str,
    /// From 1.
    pub line: u32,
}

impl Site {
    /// Where the calling function was called from.
    #[track_caller]
    pub fn caller() -> Self {
        Location::caller().into()
    }

    /// Cheap, and the same in every process. Two sites may share one.
    pub(crate) fn digest(self) -> u64 {
        super::fold(self.file.len() as u64, self.line.into())
    }

    /// Keeps one copy of each file name for the life of the process.
    pub fn interned(file: &str, line: u32) -> Self {
        static FILES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let file = lastorders_os::unhosted(|| {
            let mut files = lock(&FILES);
            files.get(file).copied().unwrap_or_else(|| {
                let kept: &'static str = String::leak(file.to_owned());
                files.insert(kept);
                kept
            })
        });
        Self { file, line }
    }

    /// From the workspace's root, as the compiler names the sites of tasks. Debug info is absolute.
    pub(crate) fn within(self, workspace: &Path) -> Self {
        let inside = Path::new(self.file)
            .strip_prefix(workspace)
            .ok()
            .and_then(Path::to_str);
        let inside = inside.filter(|_| dependency_path(self.file).is_none());
        Self {
            file: inside.unwrap_or(self.file),
            ..self
        }
    }

    /// Whether `pattern` is `path` or `path:line`, where `path` is whole components of the file,
    /// or the name of its crate.
    pub(crate) fn matches(&self, pattern: &str) -> bool {
        let (path, line) = match pattern.rsplit_once(':') {
            Some((path, line)) => (path, line.parse().ok()),
            None => (pattern, Some(self.line)),
        };
        let needle = format!("/{}/", path.trim_matches('/'));
        let package = dependency_path(self.file).and_then(|path| path.split('/').next());
        let is_package = package
            .and_then(|package| package.rsplit_once('-'))
            .is_some_and(|(name, _)| name == path);
        line == Some(self.line)
            && (is_package || format!("/{}/", tidy(self.file)).contains(&needle))
    }
}

impl From<&'static Location<'static>> for Site {
    fn from(location: &'static Location<'static>) -> Self {
        Self {
            file: location.file(),
            line: location.line(),
        }
    }
}

impl Serialize for Site {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.file, self.line).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Site {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <(&str, u32)>::deserialize(deserializer).map(|(file, line)| Self::interned(file, line))
    }
}

/// The part of a downloaded dependency's path that is the same on every machine.
pub(crate) fn dependency_path(file: &str) -> Option<&str> {
    if let Some((_, rest)) = file.split_once("/registry/src/") {
        return rest.split_once('/').map(|(_, path)| path);
    }
    file.split_once("/git/checkouts/").map(|(_, path)| path)
}

/// Resolves the `..` that a `#[path]` attribute leaves in a file's name.
pub(crate) fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match parts.last() {
            Some(&last) if part == ".." && !matches!(last, "" | "." | "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = tidy(dependency_path(self.file).unwrap_or(self.file));
        write!(f, "{file}:{}", self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_components() {
        let site = Site::interned("/c/registry/src/index-1/pool-1.2.0/src/idle.rs", 40);
        assert_eq!(site.to_string(), "pool-1.2.0/src/idle.rs:40");
        for pattern in [
            "idle.rs",
            "pool",
            "src/idle.rs:40",
            "pool-1.2.0",
            &site.to_string(),
        ] {
            assert!(site.matches(pattern), "{pattern}");
        }
        assert_eq!(tidy("../a/tests/../../b/c.rs"), "../b/c.rs");
        for pattern in ["dle.rs", "idle.rs:4", "pool-1.2", "idle.rs:x"] {
            assert!(!site.matches(pattern), "{pattern}");
        }
    }
}
