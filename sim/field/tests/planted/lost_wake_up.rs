//! The last call ends after the drain has counted it, and before the drain waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lastorders::Sim;
use tokio::sync::{Mutex, Notify};

pub async fn scenario(sim: Sim, is_repaired: bool) {
    sim.server("server", |stop| async move {
        let (calls, idle) = (Arc::new(AtomicUsize::new(1)), Arc::new(Notify::new()));
        let (own_calls, own_idle) = (calls.clone(), idle.clone());
        tokio::spawn(async move {
            tokio::time::sleep(field_kit::ms(50)).await;
            own_calls.fetch_sub(1, SeqCst);
            own_idle.notify_waiters();
        });
        let status = Mutex::new("serving");
        stop.await;
        let early = is_repaired.then(|| idle.notified());
        if calls.load(SeqCst) > 0 {
            *status.lock().await = "draining";
            early.unwrap_or_else(|| idle.notified()).await;
        }
    });
}
