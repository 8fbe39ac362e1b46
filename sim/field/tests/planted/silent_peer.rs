//! A connection watches for the stop only once its peer has greeted it.

use lastorders::{PeerFault, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let (mut near, far) = sim.pipe(64);
    let mut far = sim.unreliable(far, PeerFault::Vanish);
    sim.server("server", |stop| async move {
        let mut greeting = [0; 5];
        tokio::select! {
            _ = near.read_exact(&mut greeting) => stop.await,
            () = stop.clone(), if is_repaired => {}
        }
    });
    sim.client("peer", async move {
        far.write_all(b"hello").await?;
        far.read_to_end(&mut Vec::new()).await.map(drop)
    });
}
