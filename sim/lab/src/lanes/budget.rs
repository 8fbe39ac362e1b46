//! The coop budget, by which a poll is made to yield at an await that was ready.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::task::{Context, Poll, Waker};

use tokio::task::coop::{self, RestoreOnPending};

const BUDGET: u32 = 128;

/// Spends the running task's budget, so that it yields at its `nth` await on a tokio resource.
pub(crate) fn preempt_at(nth: u32) {
    const BOOKMARKED: u32 = 4;
    thread_local! {
        /// Dropping a unit sets the budget back to what it was when the unit was taken. So one
        /// that was taken near the end spares each later poll of the run most of the way there.
        static BOOKMARK: Cell<Option<ManuallyDrop<RestoreOnPending>>> = const { Cell::new(None) };
    }
    let mut budget = BUDGET;
    if nth <= BOOKMARKED
        && let Some(bookmark) = BOOKMARK.take()
    {
        drop(ManuallyDrop::into_inner(bookmark));
        budget = BOOKMARKED;
    }
    let mut cx = Context::from_waker(Waker::noop());
    for left in (nth..=budget).rev() {
        if let Poll::Ready(unit) = coop::poll_proceed(&mut cx) {
            let spent = ManuallyDrop::new(unit);
            if left == BOOKMARKED {
                BOOKMARK.set(Some(spent));
            }
        }
    }
}

/// How many ready awaits the poll that has just returned went through. It spends the rest.
pub(crate) fn awaits_made() -> u32 {
    let mut cx = Context::from_waker(Waker::noop());
    let left = (0..BUDGET).take_while(|_| {
        coop::has_budget_remaining()
            && coop::poll_proceed(&mut cx)
                .map(ManuallyDrop::new)
                .is_ready()
    });
    BUDGET - left.count() as u32
}
