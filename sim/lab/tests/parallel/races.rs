//! Each race, and with `is_repaired` its twin. The window of each has no await in it.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use lastorders::Stop;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

type Workers = Vec<JoinHandle<()>>;

/// A handler registers a worker while the stop sweeps them up.
async fn register_and_sweep<T: Default + Send + Sync + 'static>(
    stop: Stop,
    register: impl FnOnce(&T) + Send + 'static,
    sweep: fn(&T) -> Workers,
) {
    let table = Arc::new(T::default());
    let own = table.clone();
    let handler = spawn(async move { register(&own) });
    stop.await;
    let workers = sweep(&table);
    handler.await.unwrap();
    for worker in workers {
        worker.abort();
        let _ = worker.await;
    }
}

pub(crate) async fn flag_and_mutex(stop: Stop, is_repaired: bool) {
    type Table = (AtomicBool, Mutex<Workers>);
    let register = move |(closed, workers): &Table| {
        if !closed.load(SeqCst) {
            let mut workers = workers.lock().unwrap();
            if !(is_repaired && closed.load(SeqCst)) {
                workers.push(spawn(pending()));
            }
        }
    };
    register_and_sweep(stop, register, |(closed, workers)| {
        closed.store(true, SeqCst);
        std::mem::take(&mut workers.lock().unwrap())
    })
    .await;
}

pub(crate) async fn two_locks(stop: Stop, is_repaired: bool) {
    type Table = (Mutex<bool>, Mutex<Workers>);
    let register = move |(closed, workers): &Table| {
        let closed = closed.lock().unwrap();
        let is_open = !*closed;
        let _held = is_repaired.then_some(closed);
        if is_open {
            workers.lock().unwrap().push(spawn(pending()));
        }
    };
    register_and_sweep(stop, register, |(closed, workers)| {
        *closed.lock().unwrap() = true;
        std::mem::take(&mut workers.lock().unwrap())
    })
    .await;
}

pub(crate) async fn parking_lot(stop: Stop, is_repaired: bool) {
    type Table = (AtomicBool, parking_lot::Mutex<Workers>);
    let register = move |(closed, workers): &Table| {
        if !closed.load(SeqCst) {
            let mut workers = workers.lock();
            if !(is_repaired && closed.load(SeqCst)) {
                workers.push(spawn(pending()));
            }
        }
    };
    register_and_sweep(stop, register, |(closed, workers)| {
        closed.store(true, SeqCst);
        std::mem::take(&mut workers.lock())
    })
    .await;
}

pub(crate) async fn dash_map(stop: Stop, is_repaired: bool) {
    type Table = (AtomicBool, DashMap<u8, JoinHandle<()>>);
    let register = move |(closed, workers): &Table| {
        if !closed.load(SeqCst) {
            let entry = workers.entry(1);
            if !(is_repaired && closed.load(SeqCst)) {
                entry.insert(spawn(pending()));
            }
        }
    };
    register_and_sweep(stop, register, |(closed, workers)| {
        closed.store(true, SeqCst);
        Vec::from_iter(workers.remove(&1).map(|(_, worker)| worker))
    })
    .await;
}

pub(crate) async fn flag_before_notified(stop: Stop, is_repaired: bool) {
    let shared = Arc::new((AtomicBool::new(false), Notify::new()));
    let own = shared.clone();
    let worker = spawn(async move {
        let early = is_repaired.then(|| own.1.notified());
        if !own.0.load(SeqCst) {
            early.unwrap_or_else(|| own.1.notified()).await;
        }
    });
    stop.await;
    shared.0.store(true, SeqCst);
    shared.1.notify_waiters();
    worker.await.unwrap();
}

pub(crate) async fn tracker(stop: Stop, is_repaired: bool) {
    let (token, tracker) = (CancellationToken::new(), TaskTracker::new());
    let (own_token, own_tracker) = (token.clone(), tracker.clone());
    let is_drained = Arc::new(AtomicBool::new(false));
    let own = is_drained.clone();
    let handler = spawn(async move {
        let _admitted = is_repaired.then(|| own_tracker.token());
        if !own_token.is_cancelled() {
            own_tracker.spawn(async move { assert!(!own.load(SeqCst), "it ran after the drain") });
        }
    });
    stop.await;
    token.cancel();
    tracker.close();
    tracker.wait().await;
    is_drained.store(true, SeqCst);
    handler.await.unwrap();
    tracker.wait().await;
}

pub(crate) async fn count_before_result(_: Stop, is_repaired: bool) {
    let shared = Arc::new((AtomicUsize::new(2), Mutex::new(Vec::new())));
    let workers = [1, 2].map(|result| {
        let own = shared.clone();
        spawn(async move {
            let early = (!is_repaired).then(|| own.0.fetch_sub(1, SeqCst));
            own.1.lock().unwrap().push(result);
            if early.unwrap_or_else(|| own.0.fetch_sub(1, SeqCst)) == 1 {
                assert_eq!(own.1.lock().unwrap().len(), 2);
            }
        })
    });
    for worker in workers {
        worker.await.unwrap();
    }
}

pub(crate) async fn lock_order(_: Stop, is_repaired: bool) {
    let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
    let workers = [0, usize::from(!is_repaired)].map(|first| {
        let locks = locks.clone();
        spawn(async move { drop((locks[first].lock(), locks[1 - first].lock())) })
    });
    for worker in workers {
        worker.await.unwrap();
    }
}
