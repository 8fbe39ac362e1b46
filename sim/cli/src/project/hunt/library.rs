//! The engine as a shared library, which travels inside this command. See `build.rs`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::project::error::Error;

const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// A file with no name, so that nothing is left of it however the hunt ends.
pub(super) struct Library(File);

impl Library {
    /// `folder` is one in which programs may run, as the tests do.
    pub(super) fn unpack(folder: &Path) -> Result<Self, Error> {
        if BYTES.is_empty() {
            let why = "hunt needs a lastorders that was built for Linux with glibc";
            return Err(Error::CannotRun(why.into()));
        }
        let file = tempfile::tempfile_in(folder).and_then(|mut file| {
            file.write_all(BYTES)?;
            Ok(file)
        });
        file.map(Self).map_err(Error::at("write in", folder))
    }

    /// The value of `LD_PRELOAD`, which has no way to quote a space in a path.
    pub(super) fn preload_before(&self, others: Option<&OsStr>) -> OsString {
        #[cfg(unix)]
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.0);
        #[cfg(not(unix))]
        let descriptor = 0;
        let mut value = OsString::from(format!("/proc/{}/fd/{descriptor}", std::process::id()));
        value.extend(others.into_iter().flat_map(|others| [":".as_ref(), others]));
        value
    }
}
