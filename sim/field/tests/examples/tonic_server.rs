//! tonic with graceful shutdown: the server stops, whenever the stop lands among its calls.
//! It needs the lab's `tonic` feature.

use std::error::Error;

use lastorders::Sim;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

async fn client(sim: Sim) -> Result<(), Box<dyn Error>> {
    let endpoint = Endpoint::from_static("http://server:50051");
    let mut health = HealthClient::new(endpoint.connect_with_connector(sim.connector()).await?);
    for _ in 0..2 {
        health.check(HealthCheckRequest::default()).await?;
        sim.reached("a call is answered");
    }
    Ok(())
}

#[lastorders::test]
async fn the_server_stops_cleanly(sim: Sim) {
    sim.must_reach("a call is answered");
    sim.clone().server("server", |stop| async move {
        let listener = sim.listen(50051).await?;
        sim.client("client", client(sim.clone())); // only now can it connect
        let (_reporter, health) = tonic_health::server::health_reporter();
        let server = Server::builder().add_service(health);
        server.serve_with_incoming_shutdown(listener, stop).await?;
        Ok::<_, Box<dyn Error>>(())
    });
}
