//! The example service of `lastorders-lifetime`, unedited.

#[allow(dead_code, reason = "its `main` only reads the address")]
#[path = "../../../../core/lifetime/examples/service.rs"]
mod service;

use field_kit::{Fallible, clean, lenient_lab, ms};
use lastorders::Sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const ADDRESS: &str = "127.0.0.1:3000";
const ORDER: &[u8] =
    b"POST / HTTP/1.1\r\nhost: shop\r\ncontent-length: 3\r\nconnection: close\r\n\r\ntea";

async fn customer(sim: Sim) -> Fallible {
    tokio::time::sleep(ms(1)).await;
    let (mut stream, mut reply) = (TcpStream::connect(ADDRESS).await?, String::new());
    stream.write_all(ORDER).await?;
    stream.read_to_string(&mut reply).await?;
    if !reply.is_empty() {
        assert!(reply.starts_with("HTTP/1.1 202"), "{reply}");
        sim.reached("an order is accepted");
    }
    Ok(())
}

#[test]
fn the_example_service() {
    let lab = lenient_lab().parallel(true).runs(10_000);
    clean(lab.must_reach("an order is accepted"), |sim| async move {
        sim.server("shop", |_| service::run(ADDRESS));
        for name in ["first", "second"] {
            sim.client(name, customer(sim.clone()));
        }
    });
}
