//! An MCP service behind hyper's graceful shutdown, and one client of it.

use std::convert::Infallible;
use std::pin::pin;

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use field_kit::Fallible;
use hyper::server::conn::http1;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use lastorders::Sim;
use lastorders_sim_mcp::peer::{Peer, Uri};
use lastorders_sim_mcp::wire::Era;
use tower_service::Service;

/// Accepts until `until`, then drains. The client starts once the port is open.
pub fn host<S, F>(
    sim: &Sim,
    service: S,
    until: impl Future<Output = ()> + Send + 'static,
    era: Era,
    client: impl FnOnce(Sim, Peer) -> F + Send + 'static,
) where
    S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let router = Router::new().fallback_service(service);
    let (sim, node) = (sim.clone(), sim);
    node.server("server", |_| async move {
        let listener = sim.listen(80).await?;
        sim.client("client", client(sim.clone(), peer(sim.clone(), era)));
        let (graceful, mut until) = (GracefulShutdown::new(), pin!(until));
        loop {
            let (stream, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                () = &mut until => break,
            };
            let service = TowerToHyperService::new(router.clone());
            let connection = http1::Builder::new().serve_connection(stream, service);
            tokio::spawn(graceful.watch(connection));
        }
        drop(listener);
        graceful.shutdown().await;
        Fallible::Ok(())
    });
}

fn peer(sim: Sim, era: Era) -> Peer {
    let connect = move || {
        let sim = sim.clone();
        async move { sim.connect("server", 80).await }
    };
    Peer::http(connect, Uri::from_static("http://localhost/mcp"), era)
}
