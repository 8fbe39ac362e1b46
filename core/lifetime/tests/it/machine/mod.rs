//! Random operations on real lifetimes, compared after each with a simple reference.
//!
//! It checks L1 to L5 and L7 to L17. One thread cannot race: the loom models do that part.

mod ops;
mod parts;
mod real;
mod reference;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{
    Config, FileFailurePersistence, RngSeed, TestCaseResult, TestError, TestRunner,
};

use crate::support::paused_runtime;
use ops::{Exit, Op};
use real::Real;
use reference::Reference;

macro_rules! saved_in {
    ($file:literal) => {
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../proptest-regressions/",
            $file
        )
    };
}

async fn compare(ops: Vec<Op>, mut real: Real) -> TestCaseResult {
    let mut reference = Reference::new();
    for op in ops {
        if let Op::AwaitDeadline = op {
            await_deadline(&mut real, &mut reference).await?;
        } else {
            prop_assert_eq!(
                real.apply(op).await,
                reference.apply(op),
                "admission of {:?}",
                op
            );
            prop_assert_eq!(real.view(), reference.view(), "after {:?}", op);
        }
    }
    // No deadline ends blocking work.
    let ends = reference.blocking().into_iter().map(|worker| Op::End {
        worker,
        exit: Exit::Returns,
    });
    for op in [Op::Dispose(0)].into_iter().chain(ends) {
        real.apply(op).await;
        reference.apply(op);
    }
    while await_deadline(&mut real, &mut reference).await? {}
    let view = real.view();
    prop_assert!(view.lives.iter().all(|life| life.report.is_some()) && view.tasks.is_empty());
    prop_assert_eq!(view, reference.view());
    Ok(())
}

/// Checks that nothing happens until the next deadline, and the right thing then.
async fn await_deadline(real: &mut Real, reference: &mut Reference) -> Result<bool, TestCaseError> {
    let Some((millis, tied)) = reference.next_deadline() else {
        return Ok(false);
    };
    prop_assume!(
        !tied,
        "two deadlines at one instant may fall in either order"
    );
    for millis in [millis - 1, 1] {
        real.wait(millis).await;
        reference.wait(millis);
        prop_assert_eq!(real.view(), reference.view(), "after {} ms", millis);
    }
    Ok(true)
}

fn search(saved: &'static str, real: fn() -> Real) -> Result<(), TestError<Vec<Op>>> {
    let mut config = Config::with_failure_persistence(FileFailurePersistence::Direct(saved));
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    // Rejections are rare, but their default limit does not grow with PROPTEST_CASES.
    config.max_global_rejects = config.cases;
    TestRunner::new(config).run(&vec(ops::any_op(), 0..60), |ops| {
        paused_runtime().block_on(async { compare(ops, real()).await })
    })
}

#[test]
fn lifetimes_match_the_reference() {
    if let Err(failure) = search(saved_in!("lifetime.txt"), Real::new) {
        panic!("{failure}");
    }
}

#[test]
fn a_twin_that_does_not_drain_is_caught() {
    let failure = search(saved_in!("lifetime-twin.txt"), Real::that_does_not_drain).unwrap_err();
    let TestError::Fail(_, ops) = failure else {
        panic!("{failure}")
    };
    let in_flight = |op: &Op| {
        matches!(
            op,
            Op::Spawn {
                in_flight: true,
                ..
            }
        )
    };
    assert!(ops.iter().any(in_flight), "{ops:?}");
}
