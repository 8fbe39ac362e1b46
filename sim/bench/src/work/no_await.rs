//! Races between two atomic operations, on whichever `sync` module the program names. They are
//! those of the lab's own tests that need no crate which shuttle or loom would have to replace.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::sync::{AtomicBool, AtomicUsize, Mutex};

/// Takes which of its two sides to play, and whether it is repaired. It panics or deadlocks to fail.
type Side = fn(&Shared, usize, bool);

pub const RACES: [(&str, Side); 4] = [
    ("flag and mutex", flag_and_mutex),
    ("two locks", two_locks),
    ("count before result", count_before_result),
    ("lock order", lock_order),
];

#[derive(Default)]
pub struct Shared {
    is_closed: AtomicBool,
    finished: AtomicUsize,
    locks: [Mutex<u32>; 2],
}

/// Both sides, to be run at once.
pub fn sides(side: Side, repaired: bool) -> [impl FnOnce() + Send + 'static; 2] {
    let shared = Arc::new(Shared::default());
    [0, 1].map(|nth| {
        let shared = shared.clone();
        move || side(&shared, nth, repaired)
    })
}

const SWEPT: u32 = 1;

fn flag_and_mutex(shared: &Shared, side: usize, repaired: bool) {
    if side == 1 {
        shared.is_closed.store(true, SeqCst);
        *shared.locks[0].lock().unwrap() = SWEPT;
    } else if !shared.is_closed.load(SeqCst) {
        let table = shared.locks[0].lock().unwrap();
        let registers = !(repaired && shared.is_closed.load(SeqCst));
        assert!(!(registers && *table == SWEPT));
    }
}

fn two_locks(shared: &Shared, side: usize, repaired: bool) {
    let [flag, table] = &shared.locks;
    if side == 1 {
        *flag.lock().unwrap() = SWEPT;
        *table.lock().unwrap() = SWEPT;
    } else {
        let flag = flag.lock().unwrap();
        let is_open = *flag != SWEPT;
        let _held = repaired.then_some(flag);
        assert!(!(is_open && *table.lock().unwrap() == SWEPT));
    }
}

fn count_before_result(shared: &Shared, _: usize, repaired: bool) {
    let early = (!repaired).then(|| shared.finished.fetch_add(1, SeqCst));
    *shared.locks[0].lock().unwrap() += 1;
    if early.unwrap_or_else(|| shared.finished.fetch_add(1, SeqCst)) == 1 {
        assert_eq!(*shared.locks[0].lock().unwrap(), 2);
    }
}

fn lock_order(shared: &Shared, side: usize, repaired: bool) {
    let first = if repaired { 0 } else { side };
    drop((shared.locks[first].lock(), shared.locks[1 - first].lock()));
}
