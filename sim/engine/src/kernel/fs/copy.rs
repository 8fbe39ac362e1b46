//! A copy of the files that a run has made or changed.

use super::Kernel;
use super::tree::Kind;

impl Kernel {
    /// Each plain file, with its whole path.
    pub(crate) fn changed_files(&mut self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let disk = &mut self.disk;
        let mut files = Vec::new();
        for id in 0..disk.inodes.len() {
            let inode = &disk.inodes[id];
            let is_wanted = inode.is_changed
                && matches!(inode.kind, Kind::File(_))
                && disk.ancestry(id).all(|id| disk.is_named(id));
            let length = disk.length(id).min(super::MAX_HELD_BYTES / 4) as usize;
            if is_wanted && let Ok(bytes) = disk.read_bytes(id, 0, length) {
                files.push((disk.path_of(id), bytes));
            }
        }
        files
    }
}
