//! Races between two atomic operations.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use lastorders::{Kind, Lab, Stop};

use crate::races;
use crate::support::{assert_clean, assert_only, assert_says, server};

fn lab() -> Lab {
    Lab::new().seed(1).parallel(true)
}

fn is_found_and_its_repair_proven<F: Future<Output = ()> + Send + 'static>(
    race: fn(Stop, bool) -> F,
    kind: Kind,
) {
    let scenario = |is_repaired| server(move |_, stop| race(stop, is_repaired));
    assert_clean(&Lab::new().seed(1).runs(100).explore(scenario(false)));
    // One run in 50 hits the rarest, and which run that is moves with the build's addresses.
    for seed in 0..20 {
        assert_only(&lab().seed(seed).runs(500).explore(scenario(false)), kind);
    }
    assert_only(&lab().exhaustive(1).explore(scenario(false)), kind);
    let sampled = lab().runs(10_000).explore(scenario(true));
    assert_clean(&sampled);
    assert!(sampled.notes().is_empty(), "{sampled}");
    let proven = lab().exhaustive(2).explore(scenario(true));
    assert_clean(&proven);
    assert!(proven.is_exhaustive());
    println!("{proven}");
}

macro_rules! planted {
    ($($race:ident: $kind:ident,)*) => {$(
        #[test]
        #[ignore = "needs the instrumented build"]
        fn $race() {
            is_found_and_its_repair_proven(races::$race, Kind::$kind);
        }
    )*};
}

planted! {
    flag_and_mutex: Leak,
    two_locks: Leak,
    parking_lot: Leak,
    dash_map: Leak,
    flag_before_notified: Hang,
    tracker: Panic,
    count_before_result: Panic,
    lock_order: Hang,
}

#[test]
#[ignore = "needs the instrumented build"]
fn the_report_names_both_lines_among_a_hundred_busy_tasks() {
    static STEPS: LazyLock<Vec<u32>> = LazyLock::new(|| (0..3).collect());
    let outcome = lab().runs(1_000).explore(server(|sim, stop| {
        let count = Arc::new(AtomicU32::new(0));
        for _ in 0..100 {
            let count = count.clone();
            sim.client("noise", async move {
                for step in &*STEPS {
                    count.fetch_add(*step, SeqCst);
                    tokio::task::yield_now().await;
                }
            });
        }
        races::flag_and_mutex(stop, false)
    }));
    let report = assert_only(&outcome, Kind::Leak);
    println!("{report}");
    let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "reads an atomic at sim",
        "is preempted before a lock at sim",
        "writes that atomic at sim",
    ] {
        assert_says(&report, part);
    }
}

#[test]
#[ignore = "needs the instrumented build"]
fn a_spin_lock_is_not_blamed() {
    assert_clean(&lab().runs(300).explore(server(|_, _| async {
        let shared = Arc::new((AtomicBool::new(false), AtomicU32::new(0)));
        let workers = [shared.clone(), shared.clone()].map(|own| {
            tokio::spawn(async move {
                while own.0.swap(true, SeqCst) {
                    std::hint::spin_loop();
                }
                own.1.store(own.1.load(SeqCst) + 1, SeqCst);
                own.0.store(false, SeqCst);
            })
        });
        for worker in workers {
            worker.await.unwrap();
        }
        assert_eq!(shared.1.load(SeqCst), 2);
    })));
}

#[test]
#[ignore = "needs the instrumented build"]
fn a_busy_wait_also_gives_way_with_its_lock_free() {
    assert_clean(&lab().runs(50).explore(server(|_, _| async {
        let count = Arc::new(std::sync::Mutex::new(0));
        let own = count.clone();
        let counter = std::thread::spawn(move || (0..2).for_each(|_| *own.lock().unwrap() += 1));
        while *count.lock().unwrap() < 2 {}
        counter.join().unwrap();
    })));
}
