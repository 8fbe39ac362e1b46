//! A client's first POST is not `initialize`, and is rejected.

use std::sync::Arc;

use lastorders::Sim;
use lastorders_sim_mcp::{peer::Peer, wire::Era};

use super::rmcp::ServerHandler;
use super::rmcp::transport::streamable_http_server::StreamableHttpService;
use super::rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use crate::http;

struct NoTools;

impl ServerHandler for NoTools {}

pub async fn scenario(sim: Sim) {
    let manager = Arc::<LocalSessionManager>::default();
    let service = StreamableHttpService::new(|| Ok(NoTools), manager.clone(), Default::default());
    sim.must_reach("rejected");
    http::host(&sim, service, sim.stop(), Era::Legacy, skip_the_handshake);
    sim.at_end(move || {
        let sessions = manager.sessions.try_read().expect("all is quiet").len();
        assert_eq!(sessions, 0, "sessions are left in the table");
    });
}

async fn skip_the_handshake(sim: Sim, peer: Peer) {
    let list = peer.send(peer.request("tools/list", serde_json::Value::Null));
    if let Some(400..500) = list.settled().await.status {
        sim.reached("rejected");
    }
}
