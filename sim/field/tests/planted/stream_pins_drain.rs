//! An event stream checks for the stop between writes, and its reader stops reading during one.

use field_kit::secs;
use lastorders::{PeerFault, Sim};
use tokio::io::{AsyncWriteExt, copy, sink};

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let (mut near, far) = sim.pipe(16);
    let mut far = sim.unreliable(far, PeerFault::StopReading);
    sim.server("server", |stop| async move {
        loop {
            tokio::select! {
                () = tokio::time::sleep(secs(45)) => {}
                () = stop.clone() => return Ok(()),
            }
            tokio::select! {
                written = near.write_all(b"data: still here\n\n") => written?,
                () = stop.clone(), if is_repaired => return std::io::Result::Ok(()),
            }
        }
    });
    sim.client("reader", async move {
        copy(&mut far, &mut sink()).await.map(drop)
    });
}
