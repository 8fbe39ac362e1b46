//! loom's side of the exhaustive benchmark.

#[path = "../work/no_await.rs"]
mod no_await;
mod sync {
    pub use loom::sync::Mutex;
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
}

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lastorders_bench::{Job, Proof, answer, order};

fn main() {
    static SCHEDULES: AtomicU64 = AtomicU64::new(0);
    let (_, Job::Prove { preemptions }) = order() else {
        panic!("loom only proves");
    };
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions as usize);
    answer(no_await::RACES.map(|(race, side)| {
        Proof::timed(race, || {
            model.check(move || {
                SCHEDULES.fetch_add(1, Relaxed);
                for thread in no_await::sides(side, true).map(loom::thread::spawn) {
                    thread.join().expect("the repaired twin passes");
                }
            });
            SCHEDULES.swap(0, Relaxed)
        })
    }));
}
