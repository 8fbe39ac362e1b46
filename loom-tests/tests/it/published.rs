//! A rule on the published `Lifetime`, written as any other crate would: the example in docs/model-checking.md.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lastorders_lifetime::loom::{Lifetime, block_on};
use loom::sync::Mutex;

/// In how many interleavings a session is left in the table after `shut_down`.
fn leaks(shut_down: fn(&Lifetime, &Mutex<Vec<u32>>)) -> usize {
    let leaks = Arc::new(AtomicUsize::new(0));
    let count = leaks.clone();
    loom::model(move || {
        let (life, table) = (Lifetime::new(), Arc::new(Mutex::new(Vec::new())));
        let (scope, shared) = (life.scope(), table.clone());
        let handler = loom::thread::spawn(move || {
            if let Ok(_guard) = scope.guard() {
                shared.lock().unwrap().push(7);
            }
        });
        shut_down(&life, &table);
        handler.join().unwrap();
        count.fetch_add(table.lock().unwrap().len(), Relaxed);
    });
    leaks.load(Relaxed)
}

#[test]
fn only_a_sweep_after_disposal_leaves_nothing() {
    let sweep_then_close = leaks(|life, table| {
        table.lock().unwrap().clear();
        block_on(life.dispose());
    });
    let close_then_sweep = leaks(|life, table| {
        block_on(life.dispose());
        table.lock().unwrap().clear();
    });
    assert!(sweep_then_close > 0);
    assert_eq!(close_then_sweep, 0);
}
