//! A client deletes its session just as it makes a call.

use field_kit::{caught, lenient_lab, ms};
use lastorders::{Kind, Sim};
use lastorders_sim_mcp::rules::{Verdict, racing_deletion};
use lastorders_sim_mcp::{peer::Peer, wire::Era};

use crate::{http, slow_tool::SlowTool};

async fn scenario(sim: Sim) {
    let service = SlowTool::new(&sim, ms(50)).over_http(Default::default());
    http::host(&sim, service, sim.stop(), Era::Legacy, call_and_delete);
}

async fn call_and_delete(sim: Sim, peer: Peer) {
    peer.open().await.expect("the handshake succeeds");
    let ping = peer.send(peer.request("ping", serde_json::Value::Null));
    let delete = peer.delete().expect("there is a session");
    let ruling = racing_deletion(&ping.settled().await);
    delete.ended().await;
    sim.reached("both have ended");
    assert!(ruling.verdict < Verdict::Fail, "{ruling}");
}

#[test]
fn rmcp_3_16_0() {
    // The stop plays no part in this race.
    let lab = lenient_lab().stop_after("both have ended");
    caught(lab, &[(Kind::Panic, "got status 500")], scenario);
}
