//! `notify_waiters` reaches only a worker that is waiting at that instant.

use std::sync::Arc;

use field_kit::{ms, secs};
use lastorders::Sim;
use tokio::sync::Notify;
use tokio::time::sleep;

pub async fn scenario(sim: Sim, is_repaired: bool) {
    sim.server("server", |stop| async move {
        let quit = Arc::new(Notify::new());
        let told = quit.clone();
        let worker = tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = told.notified() => return,
                    () = sleep(secs(25)) => sleep(ms(1)).await,
                }
            }
        });
        stop.await;
        match is_repaired {
            true => quit.notify_one(),
            false => quit.notify_waiters(),
        }
        worker.await
    });
}
