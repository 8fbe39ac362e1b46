//! What `#[lastorders::test]` expands to. It is no part of the API.

use std::future::Future;
use std::process::Termination;
use std::sync::Arc;
use std::time::Duration;

pub use lastorders_engine::Part;
use lastorders_engine::{Genre, Outcome, enforce, is_under_a_hunt};
pub use tokio;
use tokio::runtime::Builder;

use super::Lab;
use crate::lanes::{Subject, Test, TestFuture, outcome_of};

/// A test may wait this long as a matter of course. Past it, it must be all but idle.
const TEST_HORIZON: Duration = Duration::from_secs(600);
/// A suite has many more of these than of scenarios.
const TEST_RUNS: u64 = 200;

/// The arguments of `#[tokio::test]`, and the attributes beside it.
#[derive(Default)]
pub struct Runtime {
    /// `flavor = "multi_thread"`.
    pub is_multi_thread: bool,
    /// `flavor = "local"`.
    pub is_local: bool,
    /// `leaks`.
    pub leaks: bool,
    /// What `#[should_panic]` expects, or the empty string for any panic.
    pub should_panic: Option<&'static str>,
}

/// The settings of a test that is one scenario.
pub fn scenario_lab() -> Lab {
    let mut lab = Lab::new();
    lab.0.is_whole_test = true;
    lab
}

/// The settings of a test that has no `Sim`.
pub fn test_lab() -> Lab {
    let mut lab = scenario_lab().horizon(TEST_HORIZON).runs(TEST_RUNS);
    lab.0.rules.genre = Genre::Test;
    lab
}

/// For the lab's own check of its partial-order reduction.
pub fn without_reduction(mut lab: Lab) -> Lab {
    lab.0
        .exhaustive
        .iter_mut()
        .for_each(|bound| bound.reduces = false);
    lab
}

/// For that check too, whose programs can call the hooks of atomic operations by hand.
pub fn trusting_hooks(mut lab: Lab) -> Lab {
    lab.0.sight.atomics = true;
    lab
}

/// For the check that a run which is rewound is the same as one in a new process.
pub fn always_forking(mut lab: Lab) -> Lab {
    lab.0.always_forks = true;
    lab
}

/// For measuring how soon a search fails. It ends there, and shrinks nothing.
pub fn until_first_failure(mut lab: Lab) -> Lab {
    lab.0.is_hasty = true;
    lab
}

/// For measuring what a part of the search is worth.
pub fn without(mut lab: Lab, part: Part) -> Lab {
    lab.0.without = Some(part);
    lab
}

/// Searches a test that has no `Sim`.
#[track_caller]
pub fn check_test<F>(lab: Lab, runtime: Runtime, builder: fn() -> Builder, body: fn() -> F)
where
    F: Future<Output: Termination> + 'static,
{
    let (lab, test) = prepare(lab, runtime, builder, body);
    if is_under_a_hunt() {
        return test.run_natively();
    }
    enforce(&lab.conduct(
        Subject::Test(Arc::new(test)),
        std::any::type_name::<F>(),
        true,
    ));
}

/// The same search of a `current_thread` test, for a program that is no test itself.
#[track_caller]
pub fn explore_test<F>(mut lab: Lab, body: fn() -> F) -> Outcome
where
    F: Future<Output: Termination> + 'static,
{
    lab.0.rules.genre = Genre::Test;
    let (lab, test) = prepare(lab, Runtime::default(), Builder::new_current_thread, body);
    lab.conduct(
        Subject::Test(Arc::new(test)),
        std::any::type_name::<F>(),
        false,
    )
}

fn prepare<F>(
    mut lab: Lab,
    runtime: Runtime,
    builder: fn() -> Builder,
    body: fn() -> F,
) -> (Lab, Test)
where
    F: Future<Output: Termination> + 'static,
{
    let Runtime {
        is_multi_thread,
        is_local,
        leaks,
        should_panic,
    } = runtime;
    let name = std::thread::current().name().map(str::to_owned);
    let body =
        Box::new(move || -> TestFuture { Box::pin(async move { outcome_of(body().await) }) });
    lab.0.is_multi_thread = is_multi_thread;
    lab.0.leaks = leaks;
    (
        lab,
        Test {
            name,
            builder,
            is_local,
            should_panic,
            body,
        },
    )
}
