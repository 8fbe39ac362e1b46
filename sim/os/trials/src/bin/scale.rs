//! The smallest runs and the largest, with libc's allocator.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::thread;

use lastorders_os_trials::{compare, hosted, stays_flat, try_allocator};

fn one_thread() -> String {
    hosted(|| thread::spawn(|| "done".to_owned()).join().unwrap())
}

fn a_thousand_threads() -> String {
    let barrier = Arc::new(Barrier::new(1000));
    let threads = Vec::from_iter((0..1000).map(|_| {
        let barrier = barrier.clone();
        thread::spawn(move || u32::from(barrier.wait().is_leader()))
    }));
    let leaders: u32 = threads.into_iter().map(|t| t.join().unwrap()).sum();
    leaders.to_string()
}

fn a_deep_stack() -> String {
    let fill = || black_box(&[black_box(1_u8); 60 << 20]).len().to_string();
    let thread = thread::Builder::new().stack_size(64 << 20).spawn(fill);
    thread.unwrap().join().unwrap()
}

fn main() {
    assert_eq!(compare("an empty run", 5000, String::new), "");
    assert_eq!(compare("one thread", 5000, one_thread), "done");
    assert_eq!(
        compare("1,000 threads", 20, || hosted(a_thousand_threads)),
        "1"
    );
    assert_eq!(
        compare("a 64 MB stack", 20, || hosted(a_deep_stack)),
        "62914560"
    );
    try_allocator("malloc");
    stays_flat("one thread", 1_000_000, one_thread);
}
