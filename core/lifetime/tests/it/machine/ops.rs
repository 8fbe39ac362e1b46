//! The operations, and what is compared. An index is taken modulo the number of things there are.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_lifetime::{Cause, Outcome, Work};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Child {
        life: usize,
        drain: u64,
        grace: u64,
    },
    Spawn {
        life: usize,
        in_flight: bool,
        heeds: bool,
    },
    Guard(usize),
    Hook(usize, Ending),
    /// Makes a task return or panic, or drops a guard.
    End {
        worker: usize,
        panics: bool,
    },
    Close(usize),
    Cancel(usize),
    /// Polls `dispose` once, and drops it.
    Dispose(usize),
    DropOwner(usize),
    AwaitDeadline,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Returns,
    Panics,
    Overruns,
}

pub(super) fn any_op() -> impl Strategy<Value = Op> {
    let index = || 0..12_usize;
    let ending = prop_oneof![
        Just(Ending::Returns),
        Just(Ending::Panics),
        Just(Ending::Overruns)
    ];
    prop_oneof![
        5 => (index(), 0..4_u64, 1..4_u64).prop_map(|(life, drain, grace)| Op::Child { life, drain, grace }),
        10 => (index(), any::<(bool, bool)>()).prop_map(|(life, (in_flight, heeds))| Op::Spawn { life, in_flight, heeds }),
        3 => index().prop_map(Op::Guard),
        5 => (index(), ending).prop_map(|(life, ending)| Op::Hook(life, ending)),
        4 => (index(), any::<bool>()).prop_map(|(worker, panics)| Op::End { worker, panics }),
        1 => index().prop_map(Op::Close),
        1 => index().prop_map(Op::Cancel),
        1 => index().prop_map(Op::Dispose),
        1 => index().prop_map(Op::DropOwner),
        3 => Just(Op::AwaitDeadline),
    ]
}

/// Drain, grace and cleanup in milliseconds, skewed by lifetime so that deadlines seldom tie.
pub(super) fn periods(life: usize, drain: u64, grace: u64) -> [u64; 3] {
    let skew = (life as u64 + 1).pow(2);
    [
        drain * (30_000 + skew * 7),
        grace * (20_000 + skew * 11),
        10_000 + skew * 13,
    ]
}

/// A cause, and how many levels up it arose.
pub(super) type Why = (Cause, usize);
pub(super) type Counts = BTreeMap<(Outcome, Work), usize>;

#[derive(Debug, PartialEq)]
pub(super) struct View {
    pub(super) lives: Vec<LifeView>,
    /// The workers whose futures have not been dropped.
    pub(super) tasks: BTreeSet<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct LifeView {
    pub(super) stopping: Option<Why>,
    pub(super) cancelled: Option<Why>,
    pub(super) token_cancelled: bool,
    pub(super) runners: usize,
    pub(super) children: usize,
    /// Each hook is known by how many were added before it.
    pub(super) hooks_started: Vec<usize>,
    pub(super) report: Option<Counts>,
}
