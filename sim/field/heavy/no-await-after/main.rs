//! h2 0.4.5, bb8 0.8.3, our example service and our MCP core. These need the instrumented build
//! that `.ci/heavy/field.sh` makes.

#[path = "../../pairs/h2_last_handle.rs"]
mod h2_last_handle;
mod mcp;
mod orders;
#[path = "../../pairs/pool_return.rs"]
mod pool_return;
#[path = "../ecosystem/stale.rs"]
mod stale;

use field_kit::{caught, clean, lab, lenient_lab};
use lastorders::{Kind, Sim};

#[test]
fn last_handle_h2_0_4_5() {
    clean(lab().parallel(true).runs(10_000), h2_last_handle::scenario);
}

#[test]
fn pool_return_bb8_0_8_3() {
    clean(
        lenient_lab().parallel(true).runs(10_000),
        pool_return::scenario,
    );
}

/// A server reports its pool as it stops, while a last request replaces a stale connection.
#[test]
fn state_mobc_0_9_0() {
    let underflow = (Kind::Panic, "subtract with overflow");
    caught(
        lenient_lab().parallel(true),
        &[underflow],
        |sim: Sim| async move {
            sim.server("app", |stop| async move {
                let pool = stale::pool();
                drop(pool.get().await);
                let own = pool.clone();
                stop.await;
                let request = tokio::spawn(async move { drop(own.get().await) });
                assert!(pool.state().await.in_use <= 1);
                request.await
            });
        },
    );
}
