//! A timer in the same `select!` drops `read_exact` halfway through a frame.

use std::pin::pin;

use field_kit::ms;
use lastorders::Sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const FRAME: [u8; 8] = *b"01234567";

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let (mut near, mut far) = sim.pipe(64);
    sim.server("server", |_| async move {
        let mut housekeeping = tokio::time::interval(ms(10));
        'frames: loop {
            let mut frame = [0; FRAME.len()];
            let mut read = pin!(near.read_exact(&mut frame));
            let result = loop {
                tokio::select! {
                    result = &mut read => break result,
                    _ = housekeeping.tick() => if !is_repaired { continue 'frames },
                }
            };
            if result.is_err() {
                return;
            }
            assert_eq!(frame, FRAME, "a frame is torn");
        }
    });
    sim.client("client", async move {
        for _ in 0..3 {
            tokio::time::sleep(ms(30)).await;
            let (header, body) = FRAME.split_at(2);
            far.write_all(header).await?;
            far.write_all(body).await?;
        }
        far.shutdown().await
    });
}
