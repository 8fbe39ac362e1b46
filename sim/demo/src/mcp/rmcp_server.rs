//! rmcp 3.16.0, stopped through its cancellation tokens.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use lastorders::{Kind, Lab, Sim, Stop};
use lastorders_sim_mcp::{Listener, Scenario, Stdio, Suite};
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::{LocalSessionManager, SessionConfig};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// One tool, whatever its name, which takes 600 ms unless it is cancelled.
#[derive(Clone)]
pub struct Slow;

impl ServerHandler for Slow {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let work = context
            .ct
            .run_until_cancelled(sleep(Duration::from_millis(600)));
        work.await
            .ok_or(ErrorData::internal_error("cancelled", None))?;
        Ok(CallToolResult::success(Vec::new()).into())
    }
}

/// rmcp on both transports. It ends its tasks without awaiting them, and drains for up to 5 s on stdio: both are allowed for.
pub fn suite(lab: Lab) -> Suite {
    Suite::new("slow", serde_json::json!({}))
        .lab(lab.grace(Duration::from_secs(1)))
        .stdio_deadline(Duration::from_secs(6))
        .session_idle(SessionConfig::DEFAULT_KEEP_ALIVE)
        .stdio(serve_stdio)
        .http(serve_http)
}

/// How this release breaks the scenario's promise, if it does.
pub fn known_fault(scenario: Scenario) -> Option<Kind> {
    match scenario {
        Scenario::StreamsDrain => Some(Kind::Hang),
        Scenario::OneReply | Scenario::StdioExit | Scenario::Sessions => Some(Kind::BrokenPromise),
        _ => None,
    }
}

async fn serve_stdio(stdio: Stdio, stop: Stop, _: Sim) -> Result<(), Box<dyn Error + Send + Sync>> {
    let service = tokio::select! {
        started = Slow.serve(stdio) => match started {
            Ok(service) => service,
            // The client left before its first request.
            Err(_) => return Ok(()),
        },
        () = stop.clone() => return Ok(()),
    };
    let token = service.cancellation_token();
    let signal = tokio::spawn(async {
        stop.await;
        token.cancel()
    });
    service.waiting().await?;
    signal.abort();
    Ok(())
}

/// What `axum::serve(..).with_graceful_shutdown(..)` does, with rmcp's token cancelled at the stop.
async fn serve_http(listener: Listener, mut stop: Stop, _: Sim) {
    let config = StreamableHttpServerConfig::default();
    let token = config.cancellation_token.clone();
    let service = StreamableHttpService::new(
        || Ok(Slow),
        Arc::new(LocalSessionManager::default()),
        config,
    );
    let mut connections = JoinSet::new();
    loop {
        let stream = tokio::select! {
            () = &mut stop => break,
            Ok(stream) = listener.accept() => stream,
        };
        let (service, token) = (service.clone(), token.clone());
        connections.spawn(async move {
            let respond =
                service_fn(|request| async { Ok::<_, Infallible>(service.handle(request).await) });
            let mut builder = http1::Builder::new();
            let connection = builder
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), respond);
            let mut connection = std::pin::pin!(connection);
            if token.run_until_cancelled(&mut connection).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    token.cancel();
    connections.join_all().await;
}
