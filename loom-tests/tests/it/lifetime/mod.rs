//! Models of `Lifetime`. The labels L1 to L17 are the invariants in that crate's documentation.

mod models;
mod owner;
mod recipes;
mod subject;
mod supervision;

use loom_tests::Model;
use models::{BOTH_WAYS, DEADLOCK, OUTLIVED};
use recipes::{Fault, twin, twin_in_a_hurry};
use subject::{real, real_in_a_hurry};

/// Makes a module of tests for one model: `real` checks the production source, each twin must be
/// caught with the given symptom, and `sound_twin` shows that the fault is what was caught.
macro_rules! model {
    ($model:ident, $search:expr, $real:ident, $twin:ident, { $($name:ident: $fault:ident => $symptom:expr),+ $(,)? }) => {
        mod $model {
            use super::*;

            #[test]
            fn real() {
                $search.check(|| models::$model(super::$real()));
            }

            #[test]
            fn sound_twin() {
                Model::bounded(2).check(|| models::$model($twin(Fault::None)));
            }

            $(#[test]
            fn $name() {
                $search.catches($symptom, || models::$model($twin(Fault::$fault)));
            })+
        }
    };
}

// L1
model!(register_against_dispose, Model::exhaustive().must_reach(BOTH_WAYS), real, twin, {
    twin_token_with_tracker: TokenWithTracker => OUTLIVED,
    twin_sweep_then_register: SweepThenRegister => OUTLIVED,
    twin_check_then_register: CheckThenRegister => OUTLIVED,
});

// L1
model!(two_registrations_against_dispose, Model::bounded(4).must_reach(BOTH_WAYS), real, twin, {
    twin_sweep_then_register: SweepThenRegister => OUTLIVED,
});

// L1, L3, L4
model!(spawn_against_dispose, Model::bounded(3).must_reach(BOTH_WAYS), real, twin, {
    twin_token_with_tracker: TokenWithTracker => OUTLIVED,
});

// L1, L3
model!(spawn_against_abort, Model::bounded(4).must_reach(BOTH_WAYS), real_in_a_hurry, twin_in_a_hurry, {
    twin_late_abort_handle: LateAbortHandle => DEADLOCK,
});

// L5, L9
model!(two_disposers, Model::bounded(3), real, twin, {
    twin_second_disposer_returns: SecondDisposerReturns => OUTLIVED,
});

// L4
model!(last_exit_against_the_waiter, Model::exhaustive(), real, twin, {
    twin_check_then_wait: CheckThenWait => DEADLOCK,
});

// L1, L8
model!(child_against_dispose, Model::exhaustive().must_reach(&["admitted", "closed while empty", "refused"]), real, twin, {
    twin_check_then_register: CheckThenRegister => OUTLIVED,
});

// L1, L8
model!(child_admission_against_the_parents_stop, Model::bounded(4), real, twin, {
    twin_child_asks_only_itself: ChildAsksOnlyItself => "admitted after the stop",
});

// L1, L9
model!(hook_against_dispose, Model::exhaustive().must_reach(BOTH_WAYS), real, twin, {
    twin_check_then_register: CheckThenRegister => OUTLIVED,
});

// L3
model!(writes_are_visible_after_disposal, Model::exhaustive(), real, twin, {
    twin_relaxed_exit: RelaxedExit => "a runner's write is not visible",
});

// L5
model!(dropped_dispose_future, Model::bounded(4).must_reach(&["dropped part-way"]), real, twin, {
    twin_first_disposer_drives: FirstDisposerDrives => DEADLOCK,
});

// L6
model!(dispose_from_inside, Model::bounded(4), real, twin, {
    twin_waits_for_itself: WaitsForItself => DEADLOCK,
});
