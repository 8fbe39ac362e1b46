//! A tonic server and client.

use field_kit::{Fallible, lenient_lab};
use lastorders::Stop;
use tonic::transport::{Channel, Server};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

async fn server(_: Stop) -> Fallible {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let signal = async { tokio::signal::ctrl_c().await.unwrap() };
    let router = Server::builder().add_service(health);
    Ok(router
        .serve_with_shutdown("[::1]:50051".parse()?, signal)
        .await?)
}

async fn client() -> Fallible {
    let channel = Channel::from_static("http://[::1]:50051").connect().await?;
    let reply = HealthClient::new(channel)
        .check(HealthCheckRequest::default())
        .await?;
    assert_eq!(reply.get_ref().status(), ServingStatus::Serving);
    Ok(())
}

#[test]
fn a_call() {
    crate::repeat::clean_twice(lenient_lab(), server, client);
}
