//! The worker leaves at the stop, while accepted jobs are still in its queue.

use lastorders::{Promise, Sim};
use tokio::sync::mpsc;

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let (jobs, mut queue) = mpsc::channel::<Promise>(4);
    sim.server("server", |mut stop| async move {
        loop {
            tokio::select! {
                Some(job) = queue.recv() => job.keep(),
                () = &mut stop => break,
            }
        }
        queue.close();
        while is_repaired && let Some(job) = queue.recv().await {
            job.keep();
        }
    });
    sim.clone().client("client", async move {
        for number in 1..=3 {
            let Ok(slot) = jobs.reserve().await else {
                return;
            };
            slot.send(sim.promise(format!("job {number} is done")));
            tokio::time::sleep(field_kit::ms(10)).await;
        }
    });
}
