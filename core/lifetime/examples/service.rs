//! A service on one `Lifetime`: every order that gets a 202 is written out before it exits.
//!
//! Run `cargo run -p lastorders-lifetime --example service`, then `curl -d tea localhost:3000`.

use std::error::Error;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use axum::{Router, http::StatusCode, routing::post};
use lastorders_lifetime::{Lifetime, Signal};
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

const ADDRESS: &str = "127.0.0.1:3000";

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Outcome {
    run(std::env::args().nth(1).as_deref().unwrap_or(ADDRESS)).await
}

/// Serves until Ctrl-C, or until a vital runner ends.
pub async fn run(address: &str) -> Outcome {
    let listener = TcpListener::bind(address).await?;
    let (orders, queue) = mpsc::channel(64);
    let (out, unwritten) = channel();
    let take_order = async move |order: String| match orders.send(order).await {
        Ok(()) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    let app = Router::new().route("/", post(take_order));

    let service = Lifetime::new();
    let vital = || service.supervise().vital();
    vital().consumer().spawn_blocking(|_| flush(unwritten))?;
    vital().consumer().spawn(|done| work(queue, out, done))?;
    vital().spawn(renew_lease)?;
    // In flight, so that the drain waits for axum, which waits for its connections.
    let stop = service.token().cancelled_owned();
    let server = axum::serve(listener, app).with_graceful_shutdown(stop);
    vital().in_flight().spawn(|_| server.into_future())?;

    tokio::select! {
        _ = tokio::signal::ctrl_c() => service.close("Ctrl-C"),
        reason = service.stopping() => eprintln!("stopping: {reason}"),
    }
    match service.dispose().await.report() {
        Some(report) if !report.is_clean() => Err(report.to_string().into()),
        _ => Ok(()),
    }
}

/// `done` fires once no request is left to fill the queue. What is in it by then is still served.
async fn work(mut queue: mpsc::Receiver<String>, out: Sender<String>, done: Signal) -> Outcome {
    while let Some(order) = tokio::select! {
        order = queue.recv() => order,
        _ = done.clone() => queue.try_recv().ok(),
    } {
        sleep(Duration::from_millis(10)).await;
        out.send(format!("served {order}"))?;
    }
    Ok(())
}

/// Ends when the worker has. A failed write closes the service, and is in its report.
fn flush(unwritten: Receiver<String>) -> io::Result<()> {
    for receipt in unwritten {
        writeln!(io::stdout(), "{receipt}")?;
    }
    io::stdout().flush()
}

/// Stands for work that the service must not go on without.
async fn renew_lease(mut stop: Signal) -> Outcome {
    loop {
        tokio::select! {
            () = sleep(Duration::from_secs(10)) => eprintln!("lease renewed"),
            _ = &mut stop => return Ok(()),
        }
    }
}
