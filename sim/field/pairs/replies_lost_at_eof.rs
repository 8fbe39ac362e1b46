//! A stdio client half-closes while its call is being handled.

use field_kit::{Fallible, ms};
use lastorders::Sim;
use lastorders_sim_mcp::{peer::Peer, wire::Era};
use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::{ErrorData, ServerHandler, ServiceExt};

struct Tool;

impl ServerHandler for Tool {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ErrorData> {
        tokio::time::sleep(ms(50)).await;
        Ok(CallToolResult::success(Vec::new()))
    }
}

pub async fn scenario(sim: Sim) {
    let (near, far) = sim.pipe(4096);
    sim.server("server", |_| async move {
        Tool.serve(near).await?.waiting().await?;
        Fallible::Ok(())
    });
    sim.clone().client("client", async move {
        let peer = Peer::over(far, Era::Legacy);
        peer.open().await.expect("the handshake succeeds");
        let reply = sim.promise("the reply to a call sent before EOF");
        let call = peer.send(peer.call_tool("work", serde_json::json!({})));
        // On stdio, EOF is the stop signal.
        sim.stop().await;
        peer.close_input();
        if call.settled().await.reply.is_some() {
            reply.keep();
        }
    });
}
