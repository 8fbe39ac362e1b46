//! `close()` gives up on a running tool after 2 s, and returns as if all were done.

use field_kit::{Fallible, caught, clean, lenient_lab, ms, secs};
use lastorders::{Kind, Sim};
use lastorders_sim_mcp::{peer::Peer, wire::Era};
use rmcp::ServiceExt;

use crate::slow_tool::{REPLY, SlowTool};

async fn scenario(sim: Sim, tool_takes: std::time::Duration) {
    let (near, far) = sim.pipe(4096);
    let tool = SlowTool::new(&sim, tool_takes);
    let starting = tool.clone().serve(near);
    sim.server("server", |stop| async move {
        let mut service = starting.await?;
        stop.await;
        service.close().await?;
        Fallible::Ok(())
    });
    sim.client("client", async move {
        let peer = Peer::over(far, Era::Legacy);
        if peer.open().await.is_ok() {
            tool.call(&peer).await;
        }
    });
}

#[test]
fn rmcp_3_16_0() {
    let outlived = (Kind::Outlived, "rmcp-3.16.0/src/service.rs");
    let expected = [outlived, (Kind::BrokenPromise, REPLY)];
    caught(lenient_lab(), &expected, |sim| scenario(sim, secs(6)));
}

#[test]
fn with_a_quick_tool() {
    clean(lenient_lab(), |sim| scenario(sim, ms(50)));
}
