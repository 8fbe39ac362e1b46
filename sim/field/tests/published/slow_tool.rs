//! An rmcp tool that takes a while, and owes a reply from the moment that it starts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders::{Promise, Sim};
use lastorders_sim_mcp::ledger::Entry;
use lastorders_sim_mcp::peer::Peer;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};

pub const REPLY: &str = "the reply to an accepted call";

#[derive(Clone)]
pub struct SlowTool {
    sim: Sim,
    takes: Duration,
    owed: Arc<Mutex<Option<Promise>>>,
}

impl SlowTool {
    pub fn new(sim: &Sim, takes: Duration) -> Self {
        let (sim, owed) = (sim.clone(), Arc::default());
        Self { sim, takes, owed }
    }

    pub fn over_http(
        &self,
        config: StreamableHttpServerConfig,
    ) -> StreamableHttpService<Self, LocalSessionManager> {
        let tool = self.clone();
        StreamableHttpService::new(move || Ok(tool.clone()), Arc::default(), config)
    }

    /// Calls the tool, and keeps its promise if any reply comes.
    pub async fn call(&self, peer: &Peer) -> Entry {
        let call = peer.send(peer.call_tool("work", serde_json::json!({})));
        let call = call.settled().await;
        if let Some(owed) = self.owed.lock().unwrap().take_if(|_| call.reply.is_some()) {
            owed.keep();
        }
        call
    }

    pub fn ran_without_a_reply(&self) -> bool {
        self.owed.lock().unwrap().is_some()
    }
}

impl ServerHandler for SlowTool {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        *self.owed.lock().unwrap() = Some(self.sim.promise(REPLY));
        tokio::time::sleep(self.takes).await;
        Ok(CallToolResult::success(Vec::new()).into())
    }
}
