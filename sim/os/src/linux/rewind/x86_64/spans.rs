//! A set of addresses that needs no heap.

use std::ops::Range;

use super::give_up;

/// A run that needs more spans of one kind is made as a fork.
const CAPACITY: usize = 4096;

/// Spans that do not overlap, in no order.
pub(super) struct Spans {
    count: usize,
    spans: [(usize, usize); CAPACITY],
}

impl Spans {
    pub(super) const fn new() -> Self {
        Self {
            count: 0,
            spans: [(0, 0); CAPACITY],
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.count == CAPACITY
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans[..self.count]
            .iter()
            .map(|&(start, end)| start..end)
    }

    /// The parts of `span` that are in the set.
    pub(super) fn within(&self, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.iter()
            .map(move |own| own.start.max(span.start)..own.end.min(span.end))
            .filter(|part| !part.is_empty())
    }

    pub(super) fn covers(&self, span: Range<usize>) -> bool {
        span.len() == self.within(span).map(|part| part.len()).sum()
    }

    pub(super) fn insert(&mut self, span: Range<usize>) {
        self.remove(span.clone());
        match self.spans[..self.count]
            .iter_mut()
            .find(|own| own.1 == span.start)
        {
            Some(before) => before.1 = span.end,
            None => self.push(span),
        }
    }

    pub(super) fn remove(&mut self, span: Range<usize>) {
        for index in (0..self.count).rev() {
            let (start, end) = self.spans[index];
            if start < span.end && span.start < end {
                self.count -= 1;
                self.spans[index] = self.spans[self.count];
                self.push(start..span.start);
                self.push(span.end..end);
            }
        }
    }

    fn push(&mut self, span: Range<usize>) {
        if span.is_empty() {
            return;
        }
        if self.is_full() {
            give_up("the run has too many mappings", None);
        }
        self.spans[self.count] = (span.start, span.end);
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_splits_a_span_and_an_insertion_mends_it() {
        let mut spans = Spans::new();
        spans.insert(10..50);
        spans.remove(20..30);
        assert_eq!(Vec::from_iter(spans.within(15..99)), [15..20, 30..50]);
        assert!(!spans.covers(10..50));
        spans.insert(18..35);
        assert!(spans.covers(10..50) && !spans.covers(9..50));
    }
}
