//! `abort` cannot stop a blocking closure that has started, so the server waits out all of it.

use field_kit::secs;
use lastorders::Sim;

pub async fn scenario(sim: Sim, is_repaired: bool) {
    sim.server("server", |stop| async move {
        let seen = stop.clone();
        let export = tokio::task::spawn_blocking(move || {
            for _page in 0..3 {
                if is_repaired && seen.is_set() {
                    return;
                }
                std::thread::sleep(secs(30));
            }
        });
        stop.await;
        export.abort();
        let _ = export.await;
    });
}
