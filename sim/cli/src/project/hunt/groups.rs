//! Which tests are searched together, and how a group that fails is cut down to the fewest.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_format::hunt::Resource;

/// What one test touches, and whether to write.
pub(super) type Touches = BTreeMap<Resource, bool>;

/// Up to this many tests all start at once, and so are tried in any order too.
pub(super) const LARGEST_GROUP: usize = 4;
/// Their names must fit on a command line.
const LARGEST_WHOLE: usize = 2_000;

/// What both touch, and at least one may change.
pub(super) fn shared<'a>(a: &'a Touches, b: &'a Touches) -> impl Iterator<Item = &'a Resource> {
    let is_contested = |(resource, writes): &(&Resource, &bool)| {
        b.get(resource).is_some_and(|other| **writes || *other)
    };
    a.iter().filter(is_contested).map(|(resource, _)| resource)
}

/// The groups to search among the tests of one binary: those that overlap, and then all of them.
pub(super) fn groups(tests: &BTreeMap<usize, Touches>, run_in_order: bool) -> Vec<Vec<usize>> {
    let mut groups = Vec::new();
    // To leave a test out from between two others would make an order that libtest never does.
    if !run_in_order {
        groups = overlapping(tests);
    }
    let all = Vec::from_iter(tests.keys().copied());
    for whole in all.chunks(LARGEST_WHOLE) {
        if whole.len() > 1 && !groups.iter().any(|group| group == whole) {
            groups.push(whole.into());
        }
    }
    groups
}

fn overlapping(tests: &BTreeMap<usize, Touches>) -> Vec<Vec<usize>> {
    let mut users = BTreeMap::<_, [Vec<usize>; 2]>::new();
    for (&test, touches) in tests {
        for (resource, &writes) in touches {
            users.entry(resource).or_default()[usize::from(writes)].push(test);
        }
    }
    let mut crowds = Vec::from_iter(
        users
            .into_values()
            .filter(|[_, writers]| !writers.is_empty()),
    );
    // What few tests share is more likely their own than a library's.
    crowds.sort_by_key(|[readers, writers]| readers.len() + writers.len());
    let mut seen = BTreeSet::new();
    let mut groups = Vec::new();
    for [readers, writers] in crowds {
        // Each group has a writer, and each writer meets the next.
        let others = Vec::from_iter(writers[1..].iter().chain(&readers).copied());
        for (nth, chunk) in others.chunks(LARGEST_GROUP - 1).enumerate() {
            let writer = writers[nth * (LARGEST_GROUP - 1) % writers.len()];
            let group = Vec::from_iter(BTreeSet::from_iter(chunk.iter().copied().chain([writer])));
            // The whole binary has every other meeting, so their number need not outgrow the tests'.
            if group.len() > 1 && groups.len() < tests.len() && seen.insert(group.clone()) {
                groups.push(group);
            }
        }
    }
    groups
}

/// The fewest of `others` beside which a test still fails, by Zeller and Hildebrandt's `ddmin`.
pub(super) fn fewest<E>(
    mut others: Vec<usize>,
    mut fails_beside: impl FnMut(&[usize]) -> Result<bool, E>,
) -> Result<Vec<usize>, E> {
    let mut parts = 2;
    'cutting: while others.len() > 1 {
        let chunks = Vec::from_iter(others.chunks(others.len().div_ceil(parts)).map(Vec::from));
        for chunk in &chunks {
            if fails_beside(chunk)? {
                others = chunk.clone();
                parts = 2;
                continue 'cutting;
            }
        }
        // With two parts, each is the other's complement.
        for chunk in chunks.iter().filter(|_| chunks.len() > 2) {
            let rest = Vec::from_iter(others.iter().copied().filter(|test| !chunk.contains(test)));
            if fails_beside(&rest)? {
                others = rest;
                parts = (parts - 1).max(2);
                continue 'cutting;
            }
        }
        if parts >= others.len() {
            break;
        }
        parts = (parts * 2).min(others.len());
    }
    Ok(others)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tests(uses: &[&[(u16, bool)]]) -> BTreeMap<usize, Touches> {
        let touches = |uses: &&[(u16, bool)]| {
            Touches::from_iter(
                uses.iter()
                    .map(|&(port, writes)| (Resource::Port(port), writes)),
            )
        };
        uses.iter().map(touches).enumerate().collect()
    }

    #[test]
    fn tests_overlap_only_where_one_of_them_writes() {
        let tests = tests(&[&[(1, true)], &[(2, false)], &[(1, false), (2, false)], &[]]);
        assert_eq!(groups(&tests, false), [vec![0, 2], vec![0, 1, 2, 3]]);
        assert_eq!(groups(&tests, true), [vec![0, 1, 2, 3]]);
        assert_eq!(
            Vec::from_iter(shared(&tests[&2], &tests[&0])),
            [&Resource::Port(1)]
        );
        assert_eq!(shared(&tests[&2], &tests[&1]).count(), 0);
    }

    #[test]
    fn a_crowd_is_searched_in_small_groups_that_each_have_a_writer() {
        let mut uses = vec![&[(1, false)][..]; 100];
        uses[50] = &[(1, true)];
        let groups = overlapping(&tests(&uses));
        assert!(
            groups
                .iter()
                .all(|group| group.contains(&50) && group.len() <= LARGEST_GROUP)
        );
        assert_eq!(BTreeSet::from_iter(groups.concat()).len(), 100);
    }

    #[test]
    fn a_group_is_cut_down_to_the_tests_that_the_failure_needs() {
        for needed in [&[77][..], &[0, 99], &[3, 4, 60]] {
            let fails = |others: &[usize]| Ok::<_, ()>(needed.iter().all(|t| others.contains(t)));
            assert_eq!(fewest((0..100).collect(), fails).unwrap(), needed);
        }
    }
}
