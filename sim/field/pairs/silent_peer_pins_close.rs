//! A peer connects to an HTTP/2 server and never sends its preface.

use std::convert::Infallible;

use field_kit::Fallible;
use hyper::server::conn::http2;
use hyper::{Response, service::service_fn};
use hyper_util::rt::TokioExecutor;
use hyper_util::server::graceful::GracefulShutdown;
use lastorders::Sim;
use tokio::io::{copy, sink};

pub async fn scenario(sim: Sim) {
    sim.must_reach("a connection is open");
    sim.clone().server("server", |mut stop| async move {
        let listener = sim.listen(80).await?;
        sim.client("peer", say_nothing(sim.clone()));
        let graceful = GracefulShutdown::new();
        loop {
            let (stream, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                () = &mut stop => break,
            };
            sim.reached("a connection is open");
            let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
            let builder = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(graceful.watch(builder.serve_connection(stream, hello)));
        }
        graceful.shutdown().await;
        Fallible::Ok(())
    });
}

async fn say_nothing(sim: Sim) -> Fallible {
    copy(&mut sim.connect("server", 80).await?, &mut sink()).await?;
    Ok(())
}
