//! A real race in rmcp 3.16.0: a handler starts a task just after `TaskManager::shutdown()` has
//! swept them all, and nothing ever cancels it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders::{Lab, Pipe, Sim};
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::task_manager::{TaskExit, TaskManager, TaskOptions};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use tokio::io::{AsyncWriteExt, copy, sink};

const REQUESTS: [&str; 3] = [
    r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"client","version":"1"}}}"#,
    r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"watch"}}"#,
];

#[derive(Clone, Default)]
struct Tools {
    tasks: TaskManager,
    /// The repair: set under this lock before the sweep, and read under it at each spawn.
    is_closed: Arc<Mutex<bool>>,
}

impl ServerHandler for Tools {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let is_closed = self.is_closed.lock().unwrap();
        if *is_closed {
            return Err(ErrorData::internal_error("the server is stopping", None));
        }
        self.tasks.spawn(TaskOptions::new(), |task| {
            Box::pin(async move {
                task.cancelled().await;
                Err(TaskExit::Cancelled)
            })
        });
        Ok(CallToolResult::success(Vec::new()).into())
    }
}

/// rmcp aborts its tasks without awaiting them, which is not the fault in question.
pub(crate) fn settings(lab: Lab) -> Lab {
    lab.grace(Duration::from_secs(1))
}

pub(crate) async fn scenario(sim: Sim, repaired: bool) {
    let (near, far) = sim.pipe(4096);
    sim.server("server", |stop| async move {
        let tools = Tools::default();
        let mut service = tokio::select! {
            started = tools.clone().serve(near) => started?,
            () = stop.clone() => return Ok(()),
        };
        stop.await;
        *tools.is_closed.lock().unwrap() = repaired;
        tools.tasks.shutdown();
        service.close().await?;
        Ok::<_, Box<dyn std::error::Error>>(())
    });
    sim.client("client", call_a_tool(far));
}

/// Opens a session, calls a tool, and reads until the server closes.
pub(crate) async fn call_a_tool(mut pipe: Pipe) -> std::io::Result<()> {
    for request in REQUESTS {
        pipe.write_all(format!("{request}\n").as_bytes()).await?;
    }
    copy(&mut pipe, &mut sink()).await.map(drop)
}
