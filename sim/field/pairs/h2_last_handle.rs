//! h2: a client connection looks for live handles at the start of its poll, and leaves its waker at
//! the end. If the last handle goes in between, nothing wakes it.

use field_kit::Fallible;
use lastorders::Sim;
use tokio::io::{copy, sink};

pub async fn scenario(sim: Sim) {
    let (near, mut far) = sim.pipe(4_096);
    sim.server("app", |_| async move {
        let (handle, connection) = h2::client::handshake(near).await?;
        let driver = tokio::spawn(connection);
        tokio::spawn(async move { drop(handle) }).await?;
        driver.await??;
        Fallible::Ok(())
    });
    // Any frame from the peer would wake the connection, and hide the fault.
    sim.client("peer", async move {
        copy(&mut far, &mut sink()).await.map(drop)
    });
}
