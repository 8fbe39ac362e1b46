//! Every schedule within a bound on preemptions, less those that only reorder independent events.
//!
//! This is dynamic partial-order reduction (Flanagan and Godefroid, 2005), with sleep sets, and
//! with the extra backtrack points that a bound needs (Coons, Musuvathi and McKinley, 2013).

mod explorer;
mod tree;

pub(super) use self::explorer::{Explorer, Route};
use self::tree::Tree;
use super::worker::{Order, Steering};
use super::{Budget, Exhaustive, Tally, Timekeeper, Workers};
use crate::exec::Options;
use crate::machine::Tracing;
use crate::trace::interpret;

/// With a fault in hand, the search goes on only for this many more runs.
const RUNS_AFTER_A_FAULT: u64 = 2_000;

pub(super) fn search(
    workers: &Workers,
    budget: Budget,
    bound: Exhaustive,
    mut timekeeper: Timekeeper<'_>,
) -> Result<Tally, String> {
    let seeds = budget.seeds(0, workers.mode);
    let (mut tree, mut tally) = (Tree::new(bound), Tally::default());
    loop {
        let (route, choices) = tree.route();
        let order = Order {
            plan: seeds.with_choices(choices),
            steering: Steering::Explored(route),
            options: Options {
                tracing: if bound.reduces {
                    Tracing::Events
                } else {
                    Tracing::Checkpoints
                },
                keeps_output: tally.runs == 0,
                ..Options::default()
            },
        };
        let mut record = workers.run(&order)?;
        let accesses = interpret(&record.events, workers.meanings(&record));
        let events = std::mem::take(&mut record.events);
        if !tree.absorb(&events, accesses, record.left_some_ready) {
            record
                .ends_search
                .get_or_insert("a run did not repeat the one that it branches from".into());
        }
        tally.output.append(&mut record.output);
        tally.add(tally.runs + 1, workers.echo(record)?, workers);
        if tally.cut_short.is_none() && !tree.backtrack() {
            tally.is_exhaustive = true;
            return Ok(tally);
        }
        let first_fault = tally
            .suspects
            .values()
            .map(|suspect| suspect.first_run)
            .min();
        let objection = match timekeeper.objection(&tally) {
            _ if tally.runs >= budget.runs => Some("it reached its limit on runs"),
            _ if first_fault.is_some_and(|first| tally.runs > first + RUNS_AFTER_A_FAULT) => {
                Some("it has found a fault")
            }
            objection => objection,
        };
        tally.cut_short = tally.cut_short.take().or(objection.map(str::to_owned));
        if tally.cut_short.is_some() {
            tally.branches_left = Some(tree.branches_left());
            return Ok(tally);
        }
    }
}
