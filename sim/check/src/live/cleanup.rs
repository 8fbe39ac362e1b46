//! Whether the server's cleanup ran.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use lastorders_sim_mcp::rules::{Ruling, Verdict};

use crate::error::Error;
use crate::options::Options;

/// The file of `--cleanup-file`, as it was before a stop. It is the user's, so it is never removed or written.
pub(super) struct CleanupFile<'a> {
    path: &'a Path,
    before: Option<[i64; 3]>,
}

impl<'a> CleanupFile<'a> {
    pub(super) fn validate(options: &Options) -> Result<(), Error> {
        match &options.cleanup_file {
            Some(path) if path.is_dir() => Err(Error::CleanupFile {
                path: path.clone(),
                cause: "it is a folder",
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn watch(path: &'a Path) -> Self {
        Self {
            path,
            before: Self::stamp(path),
        }
    }

    fn stamp(path: &Path) -> Option<[i64; 3]> {
        fs::metadata(path)
            .ok()
            .map(|file| [file.ctime(), file.ctime_nsec(), file.size().cast_signed()])
    }

    pub(super) fn judge(&self) -> Ruling {
        match Self::stamp(self.path) {
            now @ Some(_) if now != self.before => Verdict::Pass.because("its cleanup ran"),
            _ => Verdict::Warn.because(format!("no cleanup: {:?} was not written", self.path)),
        }
    }
}
