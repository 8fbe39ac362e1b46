//! A 5 s timer decides that a peer is dead, on a machine that can stall for longer.

use std::pin::pin;

use field_kit::{Fallible, secs};
use lastorders::Sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let (mut near, mut far) = sim.pipe(64);
    sim.client("peer", async move {
        let ping = far.read_u8().await?;
        far.write_u8(ping).await
    });
    sim.server("monitor", |_| async move {
        near.write_u8(1).await?;
        let mut pong = pin!(near.read_u8());
        let is_alive = match tokio::time::timeout(secs(5), &mut pong).await {
            Ok(pong) => pong.is_ok(),
            // The repair lets only a closed connection decide.
            Err(_) => is_repaired && pong.await.is_ok(),
        };
        assert!(is_alive, "a live peer is taken for dead");
        Fallible::Ok(())
    });
}
