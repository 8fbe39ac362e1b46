//! The operations, and what is compared. An index is taken modulo the number of things there are.

use std::collections::{BTreeMap, BTreeSet};

use lastorders_lifetime::{Cause, Outcome, Work};
use proptest::prelude::*;
use proptest::sample::select;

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
    Supervise {
        life: usize,
        work: Work,
        vital: bool,
        body: Body,
    },
    /// Uses the signal of a worker, alive or not.
    Helper {
        sponsor: usize,
        body: Body,
    },
    Guard(usize),
    Hook(usize, Ending),
    /// Makes a task end, or drops a guard.
    End {
        worker: usize,
        exit: Exit,
    },
    Close(usize),
    Cancel(usize),
    /// Polls `dispose` once, and drops it. Takes the report if that is ready once the tasks have run.
    Dispose(usize),
    DropOwner(usize),
    AwaitDeadline,
}

/// Until [`Op::End`], a runner waits for its signal, for its abort, or on a thread for nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Body {
    Heeds,
    Deaf,
    Blocking,
}

impl Body {
    pub(super) fn of_task(heeds: bool) -> Self {
        if heeds { Self::Heeds } else { Self::Deaf }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Returns,
    Fails,
    Panics,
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
    let body =
        || prop_oneof![3 => Just(Body::Heeds), 3 => Just(Body::Deaf), 1 => Just(Body::Blocking)];
    let work = select(vec![Work::Background, Work::InFlight, Work::Consumer]);
    let exit = select(vec![Exit::Returns, Exit::Fails, Exit::Panics]);
    prop_oneof![
        6 => (index(), work, any::<bool>(), body()).prop_map(|(life, work, vital, body)| Op::Supervise { life, work, vital, body }),
        4 => (index(), body()).prop_map(|(sponsor, body)| Op::Helper { sponsor, body }),
        5 => (index(), 0..4_u64, 1..4_u64).prop_map(|(life, drain, grace)| Op::Child { life, drain, grace }),
        10 => (index(), any::<(bool, bool)>()).prop_map(|(life, (in_flight, heeds))| Op::Spawn { life, in_flight, heeds }),
        3 => index().prop_map(Op::Guard),
        5 => (index(), ending).prop_map(|(life, ending)| Op::Hook(life, ending)),
        6 => (index(), exit).prop_map(|(worker, exit)| Op::End { worker, exit }),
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

/// A vital runner's cause holds its site, which the reference cannot know.
pub(super) fn vital(outcome: Outcome) -> Cause {
    Cause::Named(match outcome {
        Outcome::Quit => "vital quit",
        Outcome::Failed => "vital failed",
        Outcome::Panicked => "vital panicked",
        _ => "vital ended otherwise",
    })
}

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
    pub(super) is_disposed: bool,
    /// Left unread while reading it could change the parent's (L17).
    pub(super) report: Option<Counts>,
}
