//! The reduction reaches the same outcomes as brute force, on seeded random programs.

use std::collections::BTreeSet;
use std::ops::Range;

use lastorders::__private::{trusting_hooks, without_reduction};
use lastorders::Lab;

use crate::programs::{Program, Thing};
use crate::support::assert_clean;

fn outcomes(lab: Lab, program: &Program) -> (BTreeSet<String>, u64) {
    // Brute force would land it at every step, to no purpose.
    let lab = if program.hears_the_stop() {
        lab
    } else {
        lab.stop_after("never")
    };
    let own = program.clone();
    let outcome = lab
        .seed(1)
        .isolate(true)
        .explore(move |sim| own.clone().run(sim));
    assert_clean(&outcome);
    assert!(outcome.is_exhaustive(), "{outcome}\n{program:?}");
    let json: serde_json::Value = serde_json::from_str(&outcome.to_json()).unwrap();
    let labels = json["reached"].as_object().unwrap().keys();
    (labels.cloned().collect(), outcome.runs())
}

/// Returns how many schedules there were with the reduction and without it.
fn compare(lab: &Lab, things: &[Thing], seeds: Range<u64>) -> (u64, u64) {
    let (mut schedules, mut most_outcomes) = ((0, 0), 0);
    for seed in seeds {
        let program = Program::random(seed, things);
        // With tokio's own atomics in view, brute force cannot afford both a preemption and the stop.
        let is_too_large = things == EVERYTHING && program.hears_the_stop();
        let lab = if is_too_large {
            lab.clone().exhaustive(0)
        } else {
            lab.clone()
        };
        let reduced = outcomes(lab.clone(), &program);
        let whole = outcomes(without_reduction(lab), &program);
        assert_eq!(reduced.0, whole.0, "seed {seed}: {program:?}");
        println!(
            "seed {seed}: {} outcomes, {} and {} schedules",
            whole.0.len(),
            reduced.1,
            whole.1
        );
        schedules = (schedules.0 + reduced.1, schedules.1 + whole.1);
        most_outcomes = most_outcomes.max(whole.0.len());
    }
    println!("{schedules:?} schedules with and without the reduction");
    assert!(
        most_outcomes > 2,
        "the programs are too dull to show anything"
    );
    schedules
}

/// `PROGRAMS=1000` tries more.
fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("PROGRAMS").map_or(usual, |count| count.parse().unwrap())
}

const HOOKED: [Thing; 4] = [Thing::Hooked, Thing::Hooked, Thing::Stop, Thing::Time];
const EVERYTHING: [Thing; 11] = [
    Thing::Atomic,
    Thing::Atomic,
    Thing::StdLocks,
    Thing::StdChannel,
    Thing::TokioLocks,
    Thing::TokioChannels,
    Thing::Arc,
    Thing::Once,
    Thing::Condvar,
    Thing::Stop,
    Thing::Time,
];

#[test]
fn with_atomics_hooked_by_hand() {
    let lab = trusting_hooks(Lab::new().parallel(true).exhaustive(1));
    let (reduced, whole) = compare(&lab, &HOOKED, seeds(12));
    assert!(reduced * 3 < whole);
}

#[test]
fn at_awaits() {
    compare(
        &Lab::new().exhaustive(1),
        &[Thing::TokioLocks, Thing::TokioChannels, Thing::Time],
        seeds(12),
    );
}

#[test]
#[ignore = "needs the instrumented build"]
fn with_every_primitive() {
    let (reduced, whole) = compare(
        &Lab::new().parallel(true).exhaustive(1),
        &EVERYTHING,
        seeds(33),
    );
    assert!(reduced * 10 < whole);
}
