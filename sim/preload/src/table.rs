//! Counted texts, in memory that outlasts the runs. Only one thread of one run uses it at a time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Each is a key and the place of its entry.
const SLOTS: usize = 1 << 13;
/// The words that hold how many entries there are, and where the next one goes.
const ENTRIES: usize = 0;
const USED: usize = 1;
const FIRST_SLOT: usize = 2;
const FIRST_ENTRY: usize = FIRST_SLOT + 2 * SLOTS;

/// An entry is its count, its length in bytes, and then those bytes.
pub(crate) struct Table<'a>(pub(crate) &'a [AtomicU64]);

impl Table<'_> {
    pub(crate) const WORDS: usize = 1 << 18;

    fn get(&self, place: usize) -> usize {
        self.0[place].load(Relaxed) as usize
    }

    fn set(&self, place: usize, value: usize) {
        self.0[place].store(value as u64, Relaxed);
    }

    pub(crate) fn len(&self) -> usize {
        self.get(ENTRIES)
    }

    /// Counts `key`. If it is new, `text` says what to keep for it, if anything.
    pub(crate) fn count(&self, key: u64, text: impl FnOnce() -> Option<Vec<u8>>) {
        let key = key.max(1) as usize;
        let mut slots = (0..SLOTS).map(|step| FIRST_SLOT + 2 * (key.wrapping_add(step) % SLOTS));
        let Some(slot) = slots.find(|&slot| [0, key].contains(&self.get(slot))) else {
            return;
        };
        if self.get(slot) == key {
            self.0[self.get(slot + 1)].fetch_add(1, Relaxed);
            return;
        }
        let has_a_slot = self.len() < SLOTS * 3 / 4;
        let Some(text) = has_a_slot.then(text).flatten() else {
            return;
        };
        let entry = FIRST_ENTRY + self.get(USED);
        let end = entry + 2 + text.len().div_ceil(8);
        if end > self.0.len() {
            return;
        }
        self.set(entry, 1);
        self.set(entry + 1, text.len());
        for (word, chunk) in self.0[entry + 2..].iter().zip(text.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        // In this order, a run that is killed part-way leaves the table whole.
        self.set(USED, end - FIRST_ENTRY);
        self.set(ENTRIES, self.len() + 1);
        self.set(slot + 1, entry);
        self.set(slot, key);
    }

    /// Each text with its count, oldest first.
    pub(crate) fn entries(&self) -> Vec<(Vec<u8>, u64)> {
        let mut entries = Vec::new();
        let mut entry = FIRST_ENTRY;
        while entry < FIRST_ENTRY + self.get(USED) {
            let length = self.get(entry + 1);
            let words = self.0[entry + 2..].iter();
            let bytes = words.flat_map(|word| word.load(Relaxed).to_le_bytes());
            entries.push((bytes.take(length).collect(), self.get(entry) as u64));
            entry += 2 + length.div_ceil(8);
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_collide_are_counted_apart_and_a_full_table_keeps_what_it_has() {
        let words = Vec::from_iter((0..Table::WORDS).map(|_| AtomicU64::new(0)));
        let table = Table(&words);
        table.count(5, || Some(b"nine bytes".to_vec()));
        table.count(5 + SLOTS as u64, || Some(Vec::new()));
        table.count(5, || unreachable!());
        assert_eq!(table.entries(), [(b"nine bytes".to_vec(), 2), (vec![], 1)]);

        for key in 100..100_000 {
            table.count(key * 31, || Some(vec![7; 1_000]));
        }
        table.count(5, || unreachable!());
        assert_eq!(table.entries()[0].1, 3);
        assert_eq!(table.entries().len(), table.len());
    }
}
