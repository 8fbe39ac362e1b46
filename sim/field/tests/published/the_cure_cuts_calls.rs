//! Cancelling rmcp's token at the stop frees the drain, and also ends the responses in flight.

use field_kit::{caught, lenient_lab, ms};
use lastorders::{Kind, Sim};
use lastorders_sim_mcp::wire::Era;
use rmcp::transport::streamable_http_server::StreamableHttpServerConfig;

use crate::http;
use crate::slow_tool::{REPLY, SlowTool};

async fn scenario(sim: Sim) {
    let config = StreamableHttpServerConfig::default();
    let (token, stop) = (config.cancellation_token.clone(), sim.stop());
    let until = async move {
        stop.await;
        token.cancel();
    };
    let tool = SlowTool::new(&sim, ms(50));
    let service = tool.over_http(config);
    http::host(&sim, service, until, Era::Legacy, async move |_, peer| {
        if peer.open().await.is_ok() {
            let stream = peer.open_stream().expect("HTTP has a GET stream");
            tool.call(&peer).await;
            stream.ended().await;
        }
    });
}

#[test]
fn rmcp_3_16_0() {
    caught(lenient_lab(), &[(Kind::BrokenPromise, REPLY)], scenario);
}
