//! A task counts itself in only at its first poll, so the drain can miss it.

use field_kit::ms;
use lastorders::Sim;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

pub async fn scenario(sim: Sim, is_repaired: bool) {
    sim.server("server", |mut stop| async move {
        let tracker = TaskTracker::new();
        for _request in 0..3 {
            tokio::select! {
                () = sleep(ms(100)) => {}
                () = &mut stop => break,
            }
            let (tracker, early) = (tracker.clone(), is_repaired.then(|| tracker.token()));
            tokio::spawn(async move {
                let _counted = early.unwrap_or_else(|| tracker.token());
                sleep(ms(10)).await;
            });
        }
        stop.await;
        tracker.close();
        tracker.wait().await;
    });
}
