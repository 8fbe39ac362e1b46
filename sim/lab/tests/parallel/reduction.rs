//! The reduction skips no outcome that a search without it reaches.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use lastorders::{Lab, Sim};

use crate::support::{Seen, assert_clean};

/// Two or three tasks, each of a few operations that `seed` chooses, on two atomics and a lock.
fn outcomes(lab: Lab, seed: u64) -> (BTreeSet<Vec<Vec<u32>>>, u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let program: Vec<Vec<_>> = (0..rng.u8(2..=3))
        .map(|_| {
            (0..rng.u8(1..=3))
                .map(|_| (rng.u8(..6), rng.usize(..2), rng.u32(1..4)))
                .collect()
        })
        .collect();
    let (seen, own) = Seen::pair();
    let outcome = lab.isolate(false).explore(move |sim: Sim| {
        let (shared, seen) = (
            Arc::new(([AtomicU32::new(0), AtomicU32::new(0)], Mutex::new(0))),
            own.clone(),
        );
        let logs = Vec::from_iter(program.iter().cloned().map(|operations| {
            let (shared, log) = (shared.clone(), Arc::new(Mutex::new(Vec::new())));
            let own = log.clone();
            sim.client("task", async move {
                let mut read = Vec::new();
                for (operation, index, value) in operations {
                    match operation {
                        0 | 1 => read.push(shared.0[index].load(SeqCst)),
                        2 => shared.0[index].store(value, SeqCst),
                        3 => read.push(shared.0[index].fetch_add(value, SeqCst)),
                        4 => read.push(std::mem::replace(&mut *shared.1.lock().unwrap(), value)),
                        _ => tokio::task::yield_now().await,
                    }
                }
                *own.lock().unwrap() = read;
            });
            log
        }));
        sim.at_end(move || {
            let last = shared.0.iter().map(|atomic| atomic.load(SeqCst)).collect();
            seen.push(
                logs.iter()
                    .map(|log| log.lock().unwrap().clone())
                    .chain([last])
                    .collect::<Vec<_>>(),
            );
        });
        async {}
    });
    assert_clean(&outcome);
    assert!(outcome.is_exhaustive());
    (seen.distinct().into_iter().collect(), outcome.runs())
}

#[test]
#[ignore = "needs the instrumented build"]
fn seeded_programs_reach_the_same_outcomes() {
    let (mut runs, mut most_outcomes) = ([0, 0], 0);
    for seed in 0..12 {
        // The stop has no server to reach, so it is held back from multiplying the schedules.
        let lab = Lab::new()
            .seed(1)
            .stop_after("never")
            .parallel(true)
            .exhaustive(1);
        let (reduced, whole) = (
            outcomes(lab.clone(), seed),
            outcomes(lastorders::__private::without_reduction(lab), seed),
        );
        assert_eq!(reduced.0, whole.0, "seed {seed}");
        (runs, most_outcomes) = (
            [runs[0] + reduced.1, runs[1] + whole.1],
            most_outcomes.max(whole.0.len()),
        );
    }
    println!("{runs:?} schedules with and without the reduction");
    assert!(runs[0] * 3 < runs[1] && most_outcomes > 3);
}
