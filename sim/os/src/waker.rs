//! A waker that tells when it is cloned, which `std::task::Wake` has no hook for.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

struct Watched {
    inner: Waker,
    cloned: fn(),
}

const TABLE: RawWakerVTable = RawWakerVTable::new(
    |data| {
        let watched = borrow(data);
        (watched.cloned)();
        RawWaker::new(Arc::into_raw(Arc::clone(&watched)).cast(), &TABLE)
    },
    |data| ManuallyDrop::into_inner(borrow(data)).inner.wake_by_ref(),
    |data| borrow(data).inner.wake_by_ref(),
    |data| drop(ManuallyDrop::into_inner(borrow(data))),
);

fn borrow(data: *const ()) -> ManuallyDrop<Arc<Watched>> {
    // SAFETY: only `TABLE` calls this, with the pointer of a waker that holds one count.
    ManuallyDrop::new(unsafe { Arc::from_raw(data.cast()) })
}

/// Wakes `inner`, and calls `cloned` each time that it is cloned.
pub fn watching_clones(inner: Waker, cloned: fn()) -> Waker {
    let data = Arc::into_raw(Arc::new(Watched { inner, cloned }));
    // SAFETY: the table keeps the count of the `Arc`, which is `Send` and `Sync`.
    unsafe { Waker::new(data.cast(), &TABLE) }
}
