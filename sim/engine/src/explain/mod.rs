//! Why a run fails: what decides between it and the nearest run that passes.
//!
//! `choices` takes one of the run's choices away by degrees until it passes, or adds a few, and `order` compares
//! the two runs for the pair of events that has changed places. `select` and `chance` keep every
//! choice, and change one draw.

mod chance;
mod choices;
mod events;
mod experiments;
mod order;
mod queries;
mod select;
mod source;

use std::sync::Arc;

pub(crate) use self::events::{Act, Event, Trace};
use self::experiments::Experiments;
pub(crate) use self::source::Branch;
use crate::search::{Case, Workers};
use crate::trace::{Kind, Millis, Site};

/// What decides whether the run fails.
pub(crate) enum Cause {
    /// It fails if `first` comes before `second`, which a failing run may never come to.
    Order {
        first: Event,
        second: Event,
        /// Where the task of `second` had last used the same object, if `first` falls between.
        since: Option<Site>,
        /// They are known to touch one object.
        conflict: bool,
        /// If `first` is the end of a timer, what its task then does that `second` conflicts with.
        then: Option<Event>,
    },
    /// One of its choices is the trouble by itself, as a short read is.
    Choice {
        /// Its line of the timeline.
        line: usize,
        /// The last that its task did before it.
        after: Option<Event>,
        /// The reading of the clock that a pause makes late.
        reading: Option<Event>,
    },
    Select {
        draw: Event,
        site: Option<Site>,
        /// The branch that fails it, and one that would not have.
        branches: Option<[Branch; 2]>,
    },
    HashOrder {
        /// The making of the thread's first map, which draws the keys of all.
        draw: Event,
        /// Where the runs part, and the nearest line before that which names a map or a set.
        parts_at: Site,
        map: Option<Site>,
    },
    Random(Event),
    Clock {
        /// The last few, oldest first.
        readings: Vec<Event>,
        /// The run passes if it starts this much later.
        later: Millis,
    },
}

/// A cause, and the run that shows it to be one.
pub(crate) struct Reason {
    pub(crate) cause: Cause,
    pub(crate) passing: Trace,
    /// The last event of the failing run before it parts from the passing one.
    pub(crate) parting: Option<Event>,
}

pub(crate) struct Explanation {
    pub(crate) failing: Trace,
    pub(crate) main: Reason,
    /// Something else that the failure needs.
    pub(crate) other: Option<Reason>,
}

/// `None` if no run near it passes. The case may get a record whose marks tell more.
pub(crate) fn explain(workers: &Workers, case: &mut Case) -> Result<Option<Explanation>, String> {
    let is_about_the_lab = matches!(
        case.fault.id.kind,
        Kind::Uncontrolled | Kind::Nondeterministic
    );
    if is_about_the_lab || !case.record.is_detailed {
        return Ok(None);
    }
    let mut experiments = Experiments::new(workers, case)?;
    case.record = Arc::clone(&experiments.failing.record);
    let order = experiments.vary_choices()?;
    let chance = experiments.vary_chance()?;
    // Whoever wrote a `select!` can make it right in any order. Other draws are seldom the code's
    // to choose, so beside an order they only say that not every seed will do.
    let (main, other) = match (order, chance) {
        (order, Some(select)) if matches!(select.cause, Cause::Select { .. }) => (select, order),
        (Some(order), chance) => (
            order,
            chance.filter(|chance| !matches!(chance.cause, Cause::Order { .. })),
        ),
        (None, Some(chance)) => (chance, None),
        (None, None) => match experiments.add_choices()? {
            Some(order) => (order, None),
            None => return Ok(None),
        },
    };
    Ok(Some(Explanation {
        failing: experiments.failing,
        main,
        other,
    }))
}
