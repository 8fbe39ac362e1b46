//! A program that knows nothing of the lab, for the preloaded library to serve.

use std::collections::HashSet;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

static STARTS: AtomicU8 = AtomicU8::new(0);

/// Its status is 40 on its first start, if its threads take turns.
fn main() -> ExitCode {
    let order = Mutex::new(String::new());
    std::thread::scope(|scope| {
        for letter in ['a', 'b'] {
            let order = &order;
            scope.spawn(move || {
                for _ in HashSet::from([1, 2]) {
                    order.lock().unwrap().push(letter);
                    std::thread::yield_now();
                }
            });
        }
    });
    let took_turns = *order.lock().unwrap() == "abab";
    let is_in_the_heap = order.lock().unwrap().as_ptr().addr() >> 44 == 3;
    ExitCode::from(40 * u8::from(took_turns && is_in_the_heap) + STARTS.fetch_add(1, Relaxed))
}
