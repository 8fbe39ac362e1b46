//! What is found in the middle of a poll with no instrumented build.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use lastorders::Kind;
use tokio::sync::{Mutex, Notify, RwLock, Semaphore};

use crate::support::{assert_clean, assert_only, assert_says, lab, server};

type Work = Box<dyn FnOnce() + Send>;

/// `hold` runs its closure under some lock of tokio's.
fn check_then_lock<L: Send + Sync + 'static, F>(new: fn() -> L, hold: fn(Arc<L>, Work) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let scenario = |is_repaired: bool| {
        server(move |_, stop| async move {
            let (lock, shared) = (
                Arc::new(new()),
                Arc::new((AtomicBool::new(false), AtomicU32::new(0))),
            );
            let (own_lock, own, swept) = (lock.clone(), shared.clone(), shared.clone());
            let handler = tokio::spawn(async move {
                if !own.0.load(SeqCst) {
                    let register = move || {
                        own.1
                            .store((!(is_repaired && own.0.load(SeqCst))).into(), SeqCst)
                    };
                    hold(own_lock, Box::new(register)).await;
                }
            });
            stop.await;
            shared.0.store(true, SeqCst);
            hold(lock, Box::new(move || swept.1.store(0, SeqCst))).await;
            handler.await.unwrap();
            assert_eq!(shared.1.load(SeqCst), 0);
        })
    };
    for seed in 0..5 {
        let report = assert_only(&lab().seed(seed).explore(scenario(false)), Kind::Panic);
        assert_says(report, "is preempted before a lock");
    }
    assert_clean(&lab().runs(1_000).explore(scenario(true)));
}

#[test]
fn a_check_and_then_a_tokio_lock_split_by_default() {
    check_then_lock(
        || Mutex::new(()),
        |lock, work| async move { (lock.lock().await, work()).1 },
    );
    check_then_lock(
        || RwLock::new(()),
        |lock, work| async move { (lock.write().await, work()).1 },
    );
    check_then_lock(
        || Semaphore::new(1),
        |lock, work| async move { (lock.acquire().await, work()).1 },
    );
}

#[test]
fn a_child_can_start_before_its_spawners_next_line() {
    let scenario = |is_repaired: bool| {
        server(move |_, _| async move {
            let notify = Arc::new(Notify::new());
            let (own, early) = (notify.clone(), is_repaired.then(|| notify.notified()));
            let child = tokio::spawn(async move { own.notify_waiters() });
            early.unwrap_or_else(|| notify.notified()).await;
            child.await
        })
    };
    assert_clean(&lab().explore(scenario(false)));
    assert_says(
        assert_only(&lab().parallel(true).explore(scenario(false)), Kind::Hang),
        "is preempted",
    );
    assert_clean(&lab().parallel(true).runs(1_000).explore(scenario(true)));
}
