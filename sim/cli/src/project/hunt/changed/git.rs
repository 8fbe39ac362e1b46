//! What git says has changed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::project::cargo::output;
use crate::project::error::Error;

/// The working tree, beside an earlier commit.
pub(super) struct Difference {
    top: PathBuf,
    base: String,
}

impl Difference {
    /// From where the checkout left `revision`: what that branch has gained since is not ours.
    pub(super) fn since(revision: &str, folder: &Path) -> Result<Self, Error> {
        let purpose = "find the repository, which --changed needs";
        let top = git(folder, &["rev-parse", "--show-toplevel"], purpose)?;
        let top = PathBuf::from(top.strip_suffix('\n').unwrap_or(&top));
        let commit = format!("{revision}^{{commit}}");
        let words = ["rev-parse", "--verify", "--end-of-options", &commit];
        let commit = git(&top, &words, "").map_err(|_| {
            Error::CannotRun(format!(
                "--changed: git knows no commit `{revision}`. In CI, fetch it first; for \
                actions/checkout, set `fetch-depth`"
            ))
        })?;
        // A shallow clone may lack their common ancestor.
        let base = git(&top, &["merge-base", commit.trim(), "HEAD"], "").unwrap_or(commit);
        let base = base.trim().into();
        Ok(Self { top, base })
    }

    /// Both names of a file that has moved are among them.
    pub(super) fn tracked(&self) -> Result<Vec<PathBuf>, Error> {
        let options = [
            "--no-renames",
            "--name-only",
            "--ignore-submodules=none",
            "-z",
        ];
        self.files(&[&["diff"], &options[..], &[&self.base, "--"]].concat())
    }

    pub(super) fn untracked(&self) -> Result<Vec<PathBuf>, Error> {
        self.files(&["ls-files", "--others", "--exclude-standard", "-z"])
    }

    fn files(&self, words: &[&str]) -> Result<Vec<PathBuf>, Error> {
        let names = git(&self.top, words, "list the changes")?;
        Ok(names
            .split_terminator('\0')
            .map(|name| self.top.join(name))
            .collect())
    }

    /// `None` if the earlier commit has no such file.
    pub(super) fn before(&self, file: &Path) -> Option<String> {
        let name = format!(
            "{}:{}",
            self.base,
            file.strip_prefix(&self.top).ok()?.display()
        );
        git(&self.top, &["cat-file", "blob", &name], "").ok()
    }
}

fn git(folder: &Path, words: &[&str], purpose: &str) -> Result<String, Error> {
    let mut git = Command::new("git");
    git.args(words).current_dir(folder).stdin(Stdio::null());
    git.env("GIT_OPTIONAL_LOCKS", "0");
    Ok(String::from_utf8_lossy(&output(git, purpose)?).into())
}
