//! hyper's drain waits for every response to end, and a GET stream never does.

use field_kit::{caught, lenient_lab, ms};
use lastorders::{Kind, Sim};
use lastorders_sim_mcp::{peer::Peer, wire::Era};

use crate::{http, slow_tool::SlowTool};

async fn scenario(sim: Sim) {
    let service = SlowTool::new(&sim, ms(50)).over_http(Default::default());
    http::host(&sim, service, sim.stop(), Era::Legacy, follow_the_stream);
}

async fn follow_the_stream(_: Sim, peer: Peer) {
    if peer.open().await.is_ok() {
        let stream = peer.open_stream().expect("HTTP has a GET stream");
        stream.ended().await;
    }
}

#[test]
fn rmcp_3_16_0() {
    // Where the stop beats the GET, nothing ends the session, since the token is left alone.
    let lab = lenient_lab().allow_at(Kind::Leak, "rmcp-3.16.0");
    let connection_task = (
        Kind::Hang,
        "rmcp-3.16.0/src/transport/common/server_side_http.rs",
    );
    caught(lab, &[connection_task], scenario);
}
