//! loom's side of the exhaustive benchmark.

#[path = "../work/loom_gate.rs"]
mod gate;
#[path = "../work/no_await.rs"]
mod no_await;
mod sync {
    pub use loom::sync::Mutex;
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
}

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lastorders_bench::{GATES, Job, Proof, answer, order};

fn main() {
    static SCHEDULES: AtomicU64 = AtomicU64::new(0);
    let (_, Job::Prove { preemptions }) = order() else {
        panic!("loom only proves");
    };
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions as usize);
    let prove = |name, body: Box<dyn Fn() + Send + Sync>| {
        Proof::timed(name, || {
            model.check(move || {
                SCHEDULES.fetch_add(1, Relaxed);
                body();
            });
            SCHEDULES.swap(0, Relaxed)
        })
    };
    let races = no_await::RACES.map(|(race, side)| {
        let body = move || {
            for thread in no_await::sides(side, true).map(loom::thread::spawn) {
                thread.join().expect("the repaired twin passes");
            }
        };
        prove(race, Box::new(body))
    });
    let gates = GATES.map(|(name, users)| prove(name, Box::new(move || gate::model(users))));
    answer(Vec::from_iter(races.into_iter().chain(gates)));
}
