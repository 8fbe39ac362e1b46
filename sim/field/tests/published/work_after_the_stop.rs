//! A stateless server whose token is cancelled refuses a new call, and may run it anyway.

use field_kit::{caught, lenient_lab, ms, secs};
use lastorders::{Kind, Sim};
use lastorders_sim_mcp::wire::Era;
use rmcp::transport::streamable_http_server::StreamableHttpServerConfig;

use crate::{http, slow_tool::SlowTool};

async fn scenario(sim: Sim) {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false);
    let (token, stop) = (config.cancellation_token.clone(), sim.stop());
    let seen = token.clone();
    let until = async move {
        stop.await;
        token.cancel();
        // The port stays open while a load balancer notices.
        tokio::time::sleep(secs(1)).await;
    };
    let tool = SlowTool::new(&sim, ms(50));
    let service = tool.over_http(config);
    http::host(&sim, service, until, Era::Modern, async move |sim, peer| {
        let _ = peer.open().await;
        let is_late = seen.is_cancelled();
        let status = tool.call(&peer).await.status;
        sim.at_end(move || {
            let ran = is_late && tool.ran_without_a_reply();
            assert!(!ran, "a call sent after the stop got {status:?}, yet ran");
        });
    });
}

#[test]
fn rmcp_3_16_0() {
    // Calls cut off in flight have their own trial.
    let lab = lenient_lab().allow(Kind::BrokenPromise);
    caught(lab, &[(Kind::Panic, "got Some(500), yet ran")], scenario);
}
