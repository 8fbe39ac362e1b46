//! A hunt's new findings, gathered by cause, with races first and then the shortest stalls.

use std::collections::BTreeMap;
use std::path::Path;

use crate::project::reports::{Finding, stall_of};
use crate::project::summary::Row;

#[derive(Clone, Copy)]
pub(super) struct Failure<'a> {
    pub(super) row: &'a Row,
    pub(super) finding: &'a Finding,
    pub(super) page: Option<&'a Path>,
}

/// The failures that have one cause.
pub(super) struct Entry<'a> {
    /// The one that takes least, and stands for all.
    pub(super) first: Failure<'a>,
    pub(super) others: Vec<Failure<'a>>,
}

impl<'a> Entry<'a> {
    /// The tests other than the first's, each once.
    pub(super) fn other_tests(&self) -> Vec<&'a Row> {
        let mut rows = vec![self.first.row];
        for other in &self.others {
            if !rows.iter().any(|row| std::ptr::eq(*row, other.row)) {
                rows.push(other.row);
            }
        }
        rows.split_off(1)
    }
}

pub(super) fn ranked<'a>(rows: impl Iterator<Item = &'a Row>) -> Vec<Entry<'a>> {
    let mut failures = Vec::new();
    for row in rows {
        for (nth, finding) in row.search.findings.iter().enumerate() {
            let page = row.pages.get(nth).map(AsRef::as_ref);
            failures.push(Failure { row, finding, page });
        }
    }
    failures.sort_by_key(|failure| stall_of(failure.finding));
    let mut entries = Vec::<Entry<'_>>::new();
    let mut places = BTreeMap::new();
    for failure in failures {
        let cause = failure.finding.cause.as_ref();
        let place = cause.map(|cause| *places.entry(cause).or_insert(entries.len()));
        match place.and_then(|place| entries.get_mut(place)) {
            Some(entry) => entry.others.push(failure),
            None => entries.push(Entry {
                first: failure,
                others: Vec::new(),
            }),
        }
    }
    entries
}
