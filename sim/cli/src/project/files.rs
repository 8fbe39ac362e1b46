//! Files that we generate for cargo, which rebuilds whatever has a new date.

use std::fs::{self, File};
use std::path::Path;

use super::error::Error;

/// Writes the file, unless it has that content already. A link at `path` is replaced, not followed.
pub(super) fn update(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    if !path.is_symlink() && fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(());
    }
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder).map_err(Error::at("create", &folder))?;
    // Another copy of this command may be reading it.
    let draft = path.with_extension(format!("draft-{}", std::process::id()));
    let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    written.map_err(Error::at("write", path))
}

/// Keeps other copies of this command out of `folder` until the result is dropped.
pub(super) fn lock(folder: &Path) -> Result<File, Error> {
    let file = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    let file = file.map_err(Error::at("create", folder))?;
    #[cfg(target_os = "linux")]
    rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive)
        .map_err(|why| Error::at("lock", folder)(why.into()))?;
    Ok(file)
}

/// Makes `link` a symbolic link to `original`.
pub(super) fn link(original: &Path, link: &Path) -> Result<(), Error> {
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(original, link);
    #[cfg(not(unix))]
    let made = fs::hard_link(original, link);
    made.map_err(Error::at("create", link))
}
