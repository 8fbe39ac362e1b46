//! The bytes of a file: pages that the run has written, over what the real file holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(super) const PAGE: u64 = 4_096;
/// A run may have any number of files open, and the process may not.
const MOST_OPEN: usize = 8;

/// The real files that were read last.
#[derive(Default)]
pub(super) struct RealFiles(Vec<(Arc<Path>, File)>);

impl RealFiles {
    /// Fills as much of `out` as the file has, and returns how much that is.
    pub(super) fn read(
        &mut self,
        path: &Arc<Path>,
        offset: u64,
        out: &mut [u8],
    ) -> io::Result<usize> {
        let known = self.0.iter().position(|(open, _)| Arc::ptr_eq(open, path));
        let entry = match known {
            Some(index) => self.0.remove(index),
            None => (path.clone(), File::open(path)?),
        };
        self.0.truncate(MOST_OPEN - 1);
        self.0.insert(0, entry);
        read_at(&self.0[0].1, offset, out)
    }
}

pub(super) fn read_at(mut file: &File, offset: u64, out: &mut [u8]) -> io::Result<usize> {
    file.seek(SeekFrom::Start(offset))?;
    let mut size = 0;
    while size < out.len() {
        match file.read(&mut out[size..])? {
            0 => break,
            more => size += more,
        }
    }
    Ok(size)
}

#[derive(Clone, Default)]
pub(super) struct Content {
    /// The real file, and how much of it still shows through.
    real: Option<(Arc<Path>, u64)>,
    /// By number. A page ends where its zeros begin.
    pages: BTreeMap<u64, Vec<u8>>,
    length: u64,
    is_changed: bool,
}

/// For each page that a range of bytes meets: its number, the part of it, and the part of the range.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + length as u64;
    (offset / PAGE..end.div_ceil(PAGE)).map(move |page| {
        let (from, to) = (offset.max(page * PAGE), end.min((page + 1) * PAGE));
        let less = |origin: u64| (from - origin) as usize..(to - origin) as usize;
        (page, less(page * PAGE), less(offset))
    })
}

impl Content {
    pub(super) fn of_real(path: Arc<Path>, length: u64) -> Self {
        Self {
            real: Some((path, length)),
            length,
            ..Self::default()
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn held_bytes(&self) -> u64 {
        self.pages.len() as u64 * PAGE
    }

    /// How much is not a hole.
    pub(super) fn stored_bytes(&self) -> u64 {
        let real = self
            .real
            .as_ref()
            .map_or(0, |(_, shown)| shown.div_ceil(PAGE));
        (real + self.pages.range(real..).count() as u64) * PAGE
    }

    /// The real file, if this is just what that holds.
    pub(super) fn unchanged(&self) -> Option<&Arc<Path>> {
        self.real
            .as_ref()
            .filter(|_| !self.is_changed)
            .map(|(path, _)| path)
    }

    /// The pages that may hold anything but zeros.
    pub(super) fn stored_pages(&self) -> impl Iterator<Item = u64> {
        let real = self
            .real
            .as_ref()
            .map_or(0, |(_, shown)| shown.div_ceil(PAGE));
        (0..real).chain(self.pages.range(real..).map(|(&page, _)| page))
    }

    fn read_real(&self, files: &mut RealFiles, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if let Some((path, shown)) = self.real.as_ref().filter(|(_, shown)| offset < *shown) {
            let size = (shown - offset).min(out.len() as u64) as usize;
            files.read(path, offset, &mut out[..size])?;
        }
        Ok(())
    }

    /// Up to `wanted` bytes.
    pub(super) fn read(
        &self,
        files: &mut RealFiles,
        offset: u64,
        wanted: usize,
    ) -> io::Result<Vec<u8>> {
        // The files of /proc say that they are empty.
        if let Some(path) = self.unchanged().filter(|_| self.length == 0) {
            let mut bytes = vec![0; wanted];
            let size = files.read(path, offset, &mut bytes)?;
            bytes.truncate(size);
            return Ok(bytes);
        }
        let mut bytes = vec![0; self.length.saturating_sub(offset).min(wanted as u64) as usize];
        self.read_real(files, offset, &mut bytes)?;
        for (page, within, out) in pieces(offset, bytes.len()) {
            if let Some(page) = self.pages.get(&page) {
                let stored = &page[within.start.min(page.len())..within.end.min(page.len())];
                bytes[out.clone()].fill(0);
                bytes[out][..stored.len()].copy_from_slice(stored);
            }
        }
        Ok(bytes)
    }

    pub(super) fn write(
        &mut self,
        files: &mut RealFiles,
        offset: u64,
        bytes: &[u8],
    ) -> io::Result<()> {
        for (number, within, part) in pieces(offset, bytes.len()) {
            let is_real = self
                .real
                .as_ref()
                .is_some_and(|(_, shown)| number * PAGE < *shown);
            if is_real && !self.pages.contains_key(&number) {
                let mut page = vec![0; PAGE as usize];
                self.read_real(files, number * PAGE, &mut page)?;
                self.pages.insert(number, page);
            }
            let page = self.pages.entry(number).or_default();
            page.resize(page.len().max(within.end), 0);
            page[within].copy_from_slice(&bytes[part]);
        }
        self.length = self.length.max(offset + bytes.len() as u64);
        self.is_changed = true;
        Ok(())
    }

    pub(super) fn resize(&mut self, length: u64) {
        self.pages.split_off(&length.div_ceil(PAGE));
        if let Some(last) = self.pages.get_mut(&(length / PAGE)) {
            last.truncate((length % PAGE) as usize);
        }
        if let Some((_, shown)) = &mut self.real {
            *shown = length.min(*shown);
        }
        self.length = length;
        self.is_changed = true;
    }
}
