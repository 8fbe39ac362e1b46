//! A second view of the user's workspace, with manifests and a lockfile of its own.
//!
//! The folders that lead to a manifest are real. All else in them is a link to the original, so
//! sources, fixtures and the paths in reports are the user's own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::project::cargo::Project;
use crate::project::error::Error;

pub(super) struct Mirror {
    /// The highest folder that is mirrored, and its image.
    top: PathBuf,
    image: PathBuf,
    /// The originals of the files that the mirror has its own versions of.
    pub(super) manifests: BTreeSet<PathBuf>,
    pub(super) lockfile: PathBuf,
    /// A link to the target folder would make a loop.
    target: PathBuf,
}

impl Mirror {
    pub(super) fn new(project: &Project, image: PathBuf) -> Self {
        let members = project.members.iter().map(|m| m.manifest_path.clone());
        let manifests = BTreeSet::from_iter(members.chain([project.root.join("Cargo.toml")]));
        // Build scripts and tests reach for files anywhere in their repository.
        let repository = project.root.ancestors().find(|f| f.join(".git").exists());
        let mut folders = repository.unwrap_or(&project.root).ancestors();
        let top = folders.find(|top| manifests.iter().all(|path| path.starts_with(top)));
        Self {
            top: top.unwrap_or(&project.root).to_owned(),
            image,
            manifests,
            lockfile: project.root.join("Cargo.lock"),
            target: project.own_folder.with_file_name(""),
        }
    }

    /// Where `original` appears. What is outside the mirror stays where it is.
    pub(super) fn image_of(&self, original: &Path) -> PathBuf {
        match original.strip_prefix(&self.top) {
            Ok(rest) => self.image.join(rest),
            Err(_) => original.to_owned(),
        }
    }

    /// Brings the folders and links up to date.
    pub(super) fn refresh(&self) -> Result<(), Error> {
        let folders = (self.manifests.iter()).flat_map(|path| path.ancestors().skip(1));
        // In this order a folder comes before those in it, so none is reached through a stale link.
        let folders = BTreeSet::from_iter(folders.filter(|f| f.starts_with(&self.top)));
        for folder in &folders {
            let refreshed = self.refresh_folder(folder, &folders);
            refreshed.map_err(Error::at("mirror", folder))?;
        }
        Ok(())
    }

    fn refresh_folder(&self, folder: &Path, real_folders: &BTreeSet<&Path>) -> io::Result<()> {
        let is_own = |original: &Path| {
            real_folders.contains(original)
                || self.manifests.contains(original)
                || original == self.lockfile
        };
        let mut links = BTreeSet::new();
        for entry in fs::read_dir(folder)? {
            let original = entry?.path();
            if !is_own(&original) && original != self.target && !original.ends_with(".git") {
                links.insert(original);
            }
        }
        let image = self.image_of(folder);
        fs::create_dir_all(&image)?;
        for entry in fs::read_dir(&image)? {
            let entry = entry?;
            let (original, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            match kind.is_symlink() {
                true if links.remove(&original) => {}
                false if is_own(&original) => {}
                // This removes the links in a folder, and never what they lead to.
                _ if kind.is_dir() => fs::remove_dir_all(entry.path())?,
                _ => fs::remove_file(entry.path())?,
            }
        }
        (links.iter()).try_for_each(|original| link(original, &self.image_of(original)))
    }
}

#[cfg(unix)]
fn link(original: &Path, image: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(original, image)
}

#[cfg(not(unix))]
fn link(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
