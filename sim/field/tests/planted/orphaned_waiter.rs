//! A connection fails its pending calls as it closes, and one more call joins the table afterwards.

use std::sync::{Arc, Mutex};

use field_kit::ms;
use lastorders::Sim;
use tokio::sync::{mpsc, oneshot};

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let pending = Arc::new(Mutex::new(Vec::<oneshot::Sender<()>>::new()));
    let (requests, mut outbox) = mpsc::channel::<()>(1);
    let table = pending.clone();
    sim.server("connection", |mut stop| async move {
        loop {
            tokio::select! {
                Some(()) = outbox.recv() => {}
                () = &mut stop => break,
            }
        }
        let mut table = table.lock().unwrap();
        outbox.close();
        table.clear();
    });
    sim.clone().client("caller", async move {
        tokio::time::sleep(ms(10)).await;
        let returns = sim.promise("the call returns");
        let (answer, answered) = oneshot::channel();
        if requests.send(()).await.is_ok() {
            // Stands for a flush.
            tokio::task::yield_now().await;
            {
                let mut pending = pending.lock().unwrap();
                let is_refused = is_repaired && requests.is_closed();
                pending.extend(Some(answer).filter(|_| !is_refused));
            }
            let _ = answered.await;
        }
        returns.keep();
    });
}
