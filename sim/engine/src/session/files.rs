//! A copy of the files that a replayed run has changed.

use std::path::Path;
use std::{fs, io};

use lastorders_format::text::{counted, printable};

use super::Session;
use crate::exec::Options;
use crate::trace::Plan;

fn write_all(folder: &Path, files: &[(Vec<u8>, Vec<u8>)]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    if fs::read_dir(folder)?.next().is_some() {
        return Err(io::Error::other("it is not empty"));
    }
    for (path, bytes) in files {
        let path = folder.join(lastorders_os::real_path(&path[1..]));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

impl Session<'_> {
    /// Returns a note that says where the copy is, if one was asked for.
    pub(super) fn copy_files(&self, plan: &Plan) -> Result<Option<String>, String> {
        let Some(folder) = &self.env.files_folder else {
            return Ok(None);
        };
        let options = Options {
            keeps_files: true,
            ..Options::default()
        };
        let files = self
            .workers
            .replay(plan, options)?
            .files
            .unwrap_or_default();
        let name = printable(&folder.display().to_string());
        write_all(folder, &files)
            .map_err(|why| format!("cannot copy the run's files to {name}: {why}"))?;
        Ok(Some(format!(
            "{name} has the {} that the run changed, each under its whole path",
            counted(files.len() as u64, "file")
        )))
    }
}
