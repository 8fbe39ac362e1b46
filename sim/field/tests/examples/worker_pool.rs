//! A plain worker pool: every accepted job is done, and no worker outlives the pool.

use std::sync::Arc;
use std::time::Duration;

use lastorders::{Promise, Sim};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

async fn pool(mut queue: mpsc::Receiver<Promise>, mut stop: impl Future + Unpin) {
    let (slots, mut workers) = (Arc::new(Semaphore::new(2)), JoinSet::new());
    loop {
        let job = tokio::select! {
            // Closing refuses new jobs, and still yields those in the queue.
            _ = &mut stop, if !queue.is_closed() => { queue.close(); continue }
            job = queue.recv() => job,
        };
        let Some(job) = job else { break };
        let slot = slots.clone().acquire_owned().await;
        workers.spawn(async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            job.keep();
            drop(slot);
        });
    }
    workers.join_all().await;
}

#[lastorders::test]
async fn accepted_jobs_are_done(sim: Sim) {
    let (jobs, queue) = mpsc::channel(2);
    sim.server("pool", |stop| pool(queue, stop));
    sim.clone().client("client", async move {
        for number in 1..=6 {
            let slot = jobs.reserve().await?;
            slot.send(sim.promise(format!("job {number}")));
        }
        Ok::<_, mpsc::error::SendError<()>>(())
    });
}
