//! Races that a proof must not overlook, each beside a repair that it must prove.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use lastorders::{Kind, Lab, Sim};

use crate::gate;
use crate::support::{assert_clean, assert_only, assert_says};

fn lab() -> Lab {
    Lab::new().seed(1).parallel(true).isolate(true)
}

/// Both searches find the fault, and the repair is proven.
fn is_found<F: Future<Output = ()> + Send + 'static>(race: fn(Sim, bool) -> F, kind: Kind) {
    assert_only(
        &lab().exhaustive(2).explore(move |sim| race(sim, false)),
        kind,
    );
    assert_only(&lab().runs(500).explore(move |sim| race(sim, false)), kind);
    let proof = lab().exhaustive(2).explore(move |sim| race(sim, true));
    assert_clean(&proof);
    assert!(proof.is_exhaustive(), "{proof}");
}

/// Two tasks each call `work` on one value, with their number.
async fn twice<T, R>(value: T, work: impl Fn(&T, usize) -> R + Copy + Send + 'static) -> [R; 2]
where
    T: Send + Sync + 'static,
    R: Send + 'static,
{
    let value = Arc::new(value);
    let [first, second] = [0, 1].map(|nth| {
        let value = value.clone();
        tokio::spawn(async move { work(&value, nth) })
    });
    [first.await.unwrap(), second.await.unwrap()]
}

async fn check_then_count(_: Sim, is_repaired: bool) {
    let admitted = twice(AtomicUsize::new(1), move |open, _| match is_repaired {
        true => open.fetch_add(1, Relaxed) < 2,
        false => open.load(Relaxed) < 2 && open.fetch_add(1, Relaxed) > 0,
    });
    assert_ne!(admitted.await, [true; 2]);
}

async fn count_then_read(_: Sim, is_repaired: bool) {
    let [first, second] = twice(AtomicUsize::new(1), move |next, _| {
        let id = next.fetch_add(1, Relaxed) + 1;
        if is_repaired { id } else { next.load(Relaxed) }
    })
    .await;
    assert_ne!(first, second);
}

async fn last_one_out(_: Sim, is_repaired: bool) {
    let was_last = twice(AtomicUsize::new(3), move |inside, _| {
        let seen = inside.load(Acquire);
        let before = inside.fetch_sub(1, Release);
        2 == if is_repaired { before } else { seen }
    });
    assert_ne!(was_last.await, [false; 2]);
}

async fn last_handle(is_last: fn(Arc<()>) -> bool) {
    let handle = Arc::new(());
    let [first, second] =
        [handle.clone(), handle].map(|own| tokio::spawn(async move { is_last(own) }));
    assert!(first.await.unwrap() | second.await.unwrap());
}

async fn strong_count(_: Sim, is_repaired: bool) {
    last_handle(match is_repaired {
        true => |own| Arc::into_inner(own).is_some(),
        false => |own| Arc::strong_count(&own) == 1,
    })
    .await;
}

async fn try_unwrap(_: Sim, is_repaired: bool) {
    last_handle(match is_repaired {
        true => |own| Arc::into_inner(own).is_some(),
        false => |own| Arc::try_unwrap(own).is_ok(),
    })
    .await;
}

async fn count_then_upgrade(_: Sim, is_repaired: bool) {
    let strong = Arc::new(());
    let weak = Arc::downgrade(&strong);
    let user =
        tokio::spawn(
            async move { weak.strong_count() == 0 || weak.upgrade().is_some() || is_repaired },
        );
    tokio::spawn(async move { drop(strong) });
    assert!(user.await.unwrap());
}

async fn get_then_set(_: Sim, is_repaired: bool) {
    let results = twice(OnceLock::new(), move |cell, nth| {
        cell.get().is_some() || cell.set(nth).is_ok() || is_repaired
    });
    assert_eq!(results.await, [true; 2]);
}

async fn high_water_marks(_: Sim, is_repaired: bool) {
    let in_order = twice([0, 0].map(AtomicU64::new), move |marks, nth| {
        if nth == 0 {
            return marks.iter().all(|mark| mark.fetch_max(1, SeqCst) == 0);
        }
        // The second is raised last, so it has to be read first.
        let [ahead, behind] = marks;
        match is_repaired {
            true => behind.load(SeqCst) <= ahead.load(SeqCst),
            false => ahead.load(SeqCst) <= behind.load(SeqCst),
        }
    });
    assert_eq!(in_order.await, [true; 2]);
}

async fn flag_outside_the_lock(sim: Sim, is_repaired: bool) {
    sim.server("server", move |stop| async move {
        let shared = Arc::new((AtomicBool::new(false), Mutex::new(()), Condvar::new()));
        let own = shared.clone();
        let worker = tokio::task::spawn_blocking(move || {
            let (is_done, lock, changed) = &*own;
            drop(changed.wait_while(lock.lock().unwrap(), |()| !is_done.load(SeqCst)));
        });
        stop.await;
        shared.0.store(true, SeqCst);
        drop(is_repaired.then(|| shared.1.lock()));
        shared.2.notify_all();
        worker.await
    });
}

macro_rules! races {
    ($($race:ident: $kind:ident,)*) => {
        mod finds {$(
            #[test]
            #[ignore = "needs the instrumented build"]
            fn $race() {
                super::is_found(super::$race, super::Kind::$kind);
            }
        )*}
    };
}

races! {
    check_then_count: Panic,
    count_then_read: Panic,
    last_one_out: Panic,
    strong_count: Panic,
    try_unwrap: Panic,
    count_then_upgrade: Panic,
    get_then_set: Panic,
    high_water_marks: Panic,
    flag_outside_the_lock: Hang,
}

#[test]
#[ignore = "needs the instrumented build"]
fn a_gate_is_proven_and_its_faults_are_found() {
    let prove = |flaw, users| {
        lab()
            .exhaustive(2)
            .explore(move |_| gate::model(flaw, users))
    };
    for users in [2, 3] {
        let proof = prove(None, users);
        println!("{users} users: {proof}");
        assert_clean(&proof);
        assert!(proof.is_exhaustive());
    }
    assert_only(&prove(Some(gate::Flaw::ChecksFirst), 2), Kind::Panic);
    // The user must get in, and out again, each in a gap of the closer's.
    let waits_late = lab()
        .exhaustive(3)
        .explore(|_| gate::model(Some(gate::Flaw::WaitsLate), 1));
    assert_says(&waits_late, "never returns");
}

#[test]
fn a_check_of_a_file_races_with_its_creation() {
    let search = |is_repaired| {
        lab().exhaustive(1).explore(move |_| async move {
            let folder = tempfile::tempdir().unwrap();
            let results = twice(folder.path().join("cache"), move |path, _| {
                path.exists() || std::fs::create_dir(path).is_ok() || is_repaired
            });
            assert_eq!(results.await, [true; 2]);
        })
    };
    assert_only(&search(false), Kind::Panic);
    assert!(search(true).is_exhaustive());
}

#[test]
fn the_claim_names_what_it_could_not_see() {
    let claim = |has_guests: bool| {
        let proof = lab().exhaustive(0).explore(move |_| async move {
            let local = || {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap();
                runtime.block_on(async { tokio::spawn(async {}).await })
            };
            if has_guests {
                tokio::task::spawn_blocking(local).await.unwrap().unwrap();
            }
        });
        proof
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_says(claim(true), "the code's own runtime");
    assert!(claim(false).contains("It could not see") && !claim(false).contains("own runtime"));
}

#[test]
#[should_panic = "the proof did not finish, because it reached its limit on runs. It tried 3 schedules"]
fn a_proof_that_does_not_finish_fails() {
    lab().exhaustive(2).runs(3).check(|_| gate::model(None, 3));
}
