//! What the public API cannot bring about on demand. The other tests are in `tests/`.

use std::panic::Location;

use crate::reason::{Cause, Reason};
use crate::report::{Outcome, Work};
use crate::state::{Order, Phase, State};

/// L3: a runner can end, and its slot be taken, before its spawner stores the abort handle.
#[tokio::test]
async fn a_late_abort_handle_does_not_displace_the_next_runners() {
    let mut state = State::default();
    let [late, next] = [(); 2].map(|()| tokio::spawn(async {}).abort_handle());
    let first = state.admit(Work::Background, Location::caller());
    state.release(first, Outcome::Finished);
    let second = state.admit(Work::Background, Location::caller());
    assert!(state.attach(second, next).is_none());
    assert_eq!(
        state.attach(first, late.clone()).map(|unused| unused.id()),
        Some(late.id())
    );
}

/// L10
#[test]
fn an_abandoned_guard_is_no_longer_in_flight() {
    let mut state = State::default();
    state.admit(Work::Guard, Location::caller());
    let reason = Reason::own(Cause::Disposed);
    state
        .advance(Order {
            phase: Phase::Aborted,
            reason,
            owner_dropped: false,
        })
        .apply();
    assert_eq!((state.runners(), state.in_flight()), (0, 0));
}
