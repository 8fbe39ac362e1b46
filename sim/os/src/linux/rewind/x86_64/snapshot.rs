//! Puts a worker's private memory back as it was.
//!
//! Every writable page is protected once. The first write to one faults, which saves the page and
//! leaves it writable. From then on each rewind restores it, so later runs take no fault there.

use std::ffi::c_int;
use std::ops::Range;
use std::slice;

use libc::{PROT_NONE, PROT_WRITE};

use super::layout::{
    MAPPINGS, ORIGINALS, PAGE, READ_WRITE, SNAPSHOT, STACKS, discard, pages_of, protect,
};
use super::spans::Spans;
use super::{give_up, is_rewinding, maps};

const MAX_REGIONS: usize = 1 << 16;
const MAX_WRITTEN: usize = (ORIGINALS.end - ORIGINALS.start) / PAGE;
/// One bit for each page of 8 TiB.
const BITMAP_WORDS: usize = 1 << 25;
/// A run that writes page after page is given up to this many at a fault.
const MOST_PAGES_A_FAULT: usize = 2048;
/// After this many comparisons of pages that had not changed, it pays to protect all again.
const WASTE_LIMIT: usize = 1 << 16;
/// Marks a written page that held only zeros, and so has no copy.
const WAS_ZERO: usize = 1;

static ZEROS: [u8; PAGE] = [0; PAGE];

#[derive(Clone, Copy)]
struct Region {
    start: usize,
    end: usize,
    access: c_int,
    first_bit: usize,
}

/// All zeros is an empty one.
#[repr(C)]
pub(super) struct Snapshot {
    region_count: usize,
    written_count: usize,
    waste: usize,
    /// Pages that this run has zeroed. They look unchanged, but the next run will want them too.
    zeroed_count: usize,
    /// The run goes through more mappings than are worth keeping for the next.
    has_discarded: bool,
    /// The pages given at the last fault.
    last_given: (usize, usize),
    /// Where the kernel writes to the thread's block, which must never be protected.
    pinned: (usize, usize),
    /// What the run itself has protected or unmapped. A fault there is a crash.
    restricted: Spans,
    /// The guard pages of older stacks.
    guards: Spans,
    /// In order of address.
    regions: [Region; MAX_REGIONS],
    /// The original of each is at the same index of `ORIGINALS`.
    written: [usize; MAX_WRITTEN],
    is_written: [u64; BITMAP_WORDS],
}

const _: () = assert!(size_of::<Snapshot>() <= SNAPSHOT.end - SNAPSHOT.start);

/// Only in a worker. No two results may be in use at once, so while one is, nothing may fault.
pub(super) unsafe fn snapshot() -> &'static mut Snapshot {
    // SAFETY: the memory is reserved for this, and starts as zeros.
    unsafe { &mut *(SNAPSHOT.start as *mut Snapshot) }
}

/// Lets a word that has just been set outlast every rewind. It must be a cache that no run can see.
pub(crate) fn keep_word(word: *mut usize) {
    if is_rewinding() {
        // SAFETY: this is a worker. The word has been written, so its page has been saved.
        unsafe {
            let snapshot = snapshot();
            let page = word.addr() & !(PAGE - 1);
            let written = &snapshot.written[..snapshot.written_count];
            if let Some(index) = written.iter().position(|&entry| entry == page) {
                *(original(index).add(word.addr() - page).cast()) = *word;
            }
        }
    }
}

fn original(index: usize) -> *mut u8 {
    (ORIGINALS.start + index * PAGE) as *mut u8
}

/// The page must be readable, and not change while the result is in use.
unsafe fn contents(page: *const u8) -> &'static [u8] {
    // SAFETY: the caller vouches for the page.
    unsafe { slice::from_raw_parts(page, PAGE) }
}

impl Snapshot {
    /// Protects all private memory but the worker's own. Faults must be handled by now.
    pub(super) fn take(&mut self, pinned: Range<usize>) -> Option<()> {
        let mut bits = 0;
        for (span, access) in maps::private()? {
            if access == PROT_NONE {
                if span.len() == PAGE && !self.guards.is_full() {
                    self.guards.insert(span);
                }
                continue;
            }
            let below = span.start..span.end.min(MAPPINGS.end);
            let above = span.start.max(STACKS.end)..span.end;
            for part in [below, above].into_iter().filter(|part| !part.is_empty()) {
                *self.regions.get_mut(self.region_count)? = Region {
                    start: part.start,
                    end: part.end,
                    access,
                    first_bit: bits,
                };
                self.region_count += 1;
                bits += part.len() / PAGE;
            }
        }
        if bits > 64 * BITMAP_WORDS {
            return None;
        }
        self.pinned = (pinned.start, pinned.end);
        self.protect_all();
        Some(())
    }

    /// Starts again with no page written. Memory must be as it was when the snapshot was taken.
    fn protect_all(&mut self) {
        for index in 0..self.written_count {
            let page = self.written[index] & !WAS_ZERO;
            if let Some(region) = self.region_of(page) {
                self.is_written[region.bit(page) / 64] = 0;
            }
        }
        // SAFETY: no original is needed, and nothing has been mapped.
        unsafe {
            discard(ORIGINALS);
            discard(MAPPINGS);
        }
        self.written_count = 0;
        self.waste = 0;
        self.has_discarded = false;
        self.last_given = (0, 0);
        for page in (self.pinned.0..self.pinned.1).step_by(PAGE) {
            if let Some(region) = self.region_of(page) {
                self.save(region, page);
            }
        }
        for region in &self.regions[..self.region_count] {
            let below = region.start..region.end.min(self.pinned.0);
            let above = region.start.max(self.pinned.1)..region.end;
            for part in [below, above].into_iter().filter(|part| !part.is_empty()) {
                // SAFETY: a write there faults, and the handler calls `make_writable`.
                unsafe { protect(part, region.access & !PROT_WRITE) };
            }
        }
    }

    fn region_of(&self, address: usize) -> Option<Region> {
        let regions = &self.regions[..self.region_count];
        let region = regions.get(regions.partition_point(|region| region.end <= address))?;
        (region.start <= address).then_some(*region)
    }

    /// Whether all of `pages` is ordinary data that the snapshot holds.
    pub(super) fn holds(&self, pages: Range<usize>) -> bool {
        let mut next = pages.start;
        while next < pages.end {
            match self.region_of(next) {
                Some(region) if region.access == READ_WRITE => next = region.end,
                _ => return false,
            }
        }
        pages.end <= self.pinned.0 || self.pinned.1 <= pages.start
    }

    pub(super) fn is_a_guard(&self, page: usize) -> bool {
        self.guards.covers(page..page + PAGE)
    }

    fn is_saved(&self, region: Region, page: usize) -> bool {
        let bit = region.bit(page);
        self.is_written[bit / 64] & 1 << (bit % 64) != 0
    }

    fn save(&mut self, region: Region, page: usize) {
        if self.written_count == MAX_WRITTEN {
            give_up("the run writes to more than 16 GiB of mappings", None);
        }
        // SAFETY: the page is readable, and its original has a page of its own.
        unsafe {
            if MAPPINGS.contains(&page) || contents(page as *const u8) == ZEROS {
                self.written[self.written_count] = page | WAS_ZERO;
            } else {
                original(self.written_count).copy_from(page as *const u8, PAGE);
                self.written[self.written_count] = page;
            }
        }
        self.written_count += 1;
        let bit = region.bit(page);
        self.is_written[bit / 64] |= 1 << (bit % 64);
    }

    /// Returns false if the snapshot is not what keeps `address` from being written.
    pub(super) fn make_writable(&mut self, address: usize) -> bool {
        let start = address & !(PAGE - 1);
        let Some(region) = self.region_of(start) else {
            return false;
        };
        let (last_start, last_end) = self.last_given;
        let mut size = PAGE;
        if start == last_end {
            // Growing by an eighth gives single pages to statics, which lie side by side.
            let streak = (last_end - last_start) / PAGE;
            size *= (streak / 8).clamp(1, MOST_PAGES_A_FAULT);
        }
        let wanted = start..region.end.min(start + size);
        let restricted = self.restricted.within(wanted.clone());
        let limit = restricted.map(|part| part.start).min();
        let mut end = start;
        while end < limit.unwrap_or(wanted.end) && !self.is_saved(region, end) {
            self.save(region, end);
            end += PAGE;
        }
        if start != last_end {
            self.last_given.0 = start;
        }
        self.last_given.1 = end;
        // SAFETY: it only gives back the access that the pages had.
        start < end && unsafe { protect(start..end, region.access) }
    }

    /// Readies bytes for the kernel to write to, since its writes fail where the run's would fault.
    pub(super) fn touch(&mut self, start: usize, length: usize) {
        let pages = pages_of(start, length);
        if (MAPPINGS.end..STACKS.end).contains(&start) || pages.len() / PAGE > MAX_WRITTEN {
            return;
        }
        for page in pages.step_by(PAGE) {
            self.make_writable(page);
        }
    }

    /// Does the run's `mprotect` of pages that the snapshot holds.
    pub(super) fn set_access(&mut self, pages: Range<usize>, access: c_int) {
        if access == READ_WRITE {
            while let Some(part) = { self.restricted.within(pages.clone()).next() } {
                self.lift(part);
            }
            return;
        }
        if access & PROT_WRITE != 0 {
            give_up("the run maps memory to write and to execute", None);
        }
        self.restricted.insert(pages.clone());
        // SAFETY: the run has asked for this.
        unsafe { protect(pages, access) };
    }

    /// Gives restricted pages the access that the snapshot would have them have.
    fn lift(&mut self, pages: Range<usize>) {
        self.restricted.remove(pages.clone());
        // SAFETY: a page is made writable only if it has been saved.
        unsafe {
            protect(pages.clone(), libc::PROT_READ);
            let mut pending = 0..0;
            for entry in &self.written[..self.written_count] {
                let page = entry & !WAS_ZERO;
                if !pages.contains(&page) {
                    continue;
                }
                if page != pending.end {
                    if !pending.is_empty() {
                        protect(pending, READ_WRITE);
                    }
                    pending = page..page;
                }
                pending.end += PAGE;
            }
            if !pending.is_empty() {
                protect(pending, READ_WRITE);
            }
        }
    }

    /// Zeroes pages that the snapshot holds, as the run has asked.
    pub(super) fn zero(&mut self, pages: Range<usize>) {
        let is_restricted = self.restricted.within(pages.clone()).next().is_some();
        let is_the_runs = MAPPINGS.contains(&pages.start);
        if is_restricted && !is_the_runs {
            give_up("the run discards memory that it has protected", None);
        }
        match self.region_of(pages.start) {
            // Pages that stay in memory need no fault when they are next used.
            Some(region) if is_the_runs && !is_restricted => {
                for page in pages.step_by(PAGE) {
                    if self.is_saved(region, page) {
                        // SAFETY: a page that has been saved is writable.
                        unsafe { (page as *mut u8).write_bytes(0, PAGE) };
                        self.zeroed_count += 1;
                    }
                }
            }
            _ => {
                if !is_the_runs {
                    self.touch(pages.start, pages.len());
                }
                // SAFETY: the pages have been saved, or were zeros.
                unsafe { discard(pages) };
            }
        }
    }

    /// Gives back the memory of pages that the run has mapped and unmapped.
    pub(super) fn discard_unmapped(&mut self, pages: Range<usize>) {
        // SAFETY: they were zeros.
        unsafe { discard(pages) };
        self.has_discarded = true;
    }

    /// Nothing of the run may be used again.
    pub(super) unsafe fn rewind(&mut self) {
        while let Some(span) = { self.restricted.iter().next() } {
            self.lift(span);
        }
        let mut used = std::mem::take(&mut self.zeroed_count);
        for (index, entry) in self.written[..self.written_count].iter().enumerate() {
            let page = (entry & !WAS_ZERO) as *mut u8;
            if self.has_discarded && MAPPINGS.contains(&page.addr()) {
                continue;
            }
            let source = match entry & WAS_ZERO {
                0 => original(index).cast_const(),
                _ => ZEROS.as_ptr(),
            };
            // SAFETY: a written page is writable, and the caller vouches that it is not in use.
            unsafe {
                if contents(page) != contents(source) {
                    page.copy_from_nonoverlapping(source, PAGE);
                    used += 1;
                }
            }
        }
        self.waste += self.written_count.saturating_sub(3 * used);
        if self.waste > WASTE_LIMIT || self.has_discarded {
            self.protect_all();
        }
    }
}

impl Region {
    fn bit(self, page: usize) -> usize {
        self.first_bit + (page - self.start) / PAGE
    }
}
