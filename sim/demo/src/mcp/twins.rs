//! For each promise, our core with one mistake made around it.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders::{Kind, Sim, Stop, TcpStream};
use lastorders_mcp::wire::Message;
use lastorders_mcp::{Tool, ToolResult};
use lastorders_sim_mcp::{Listener, Scenario, Stdio, Suite};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional, duplex};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::ours;
use super::relay::{Route, Upstream, behind_filter, upstream};

/// A faulty server, and how the lab must catch it.
pub struct Twin {
    /// The scenarios, on the transport where the fault is.
    pub suite: Suite,
    /// The kind of the finding.
    pub kind: Kind,
    /// Words that its report has.
    pub says: &'static str,
}

/// The twin that breaks this scenario's promise.
pub fn of(scenario: Scenario) -> Twin {
    let (tools, broken) = (ours::tools(), Kind::BrokenPromise);
    let (suite, kind, says) = match scenario {
        Scenario::RegisterDuringDispose => {
            (tools.stdio(sweeps_before_the_drain), Kind::Leak, "twins.rs")
        }
        Scenario::SlowDiscovery => (
            tools.stdio(answers_pings_in_front),
            broken,
            "a modern server is reached as modern",
        ),
        Scenario::StreamsDrain => (
            tools.http(waits_for_its_connections),
            Kind::Hang,
            "after the stop",
        ),
        Scenario::OneReply => (
            tools.stdio(closes_stdout_at_the_stop),
            broken,
            "an accepted request gets a reply",
        ),
        Scenario::StdioExit => (
            tools.stdio(waits_for_a_signal),
            broken,
            "EOF ends the server",
        ),
        Scenario::Sessions => (
            tools.http(deletes_in_the_background),
            broken,
            "a request after DELETE gets 404",
        ),
        Scenario::Cancellation => (
            tools.stdio(drops_cancellations),
            broken,
            "a cancelled call falls silent",
        ),
        _ => unimplemented!("{scenario} has no twin"),
    };
    Twin { suite, kind, says }
}

/// It keeps its own table of runners and sweeps it at the stop, while a call in flight can still add to it.
async fn sweeps_before_the_drain(stdio: Stdio, stop: Stop, sim: Sim) {
    let runners = Arc::new(Mutex::new(Vec::new()));
    let table = runners.clone();
    let server = ours::server(&sim).tool(Tool::new("timer", "Leaves a runner behind"), move |_| {
        let table = table.clone();
        async move {
            sleep(ours::PREPARATION).await;
            table.lock().unwrap().push(tokio::spawn(pending::<()>()));
            Ok(ToolResult::text("started"))
        }
    });
    let mut swept = Vec::new();
    let sweep = async {
        stop.await;
        swept = std::mem::take(&mut *runners.lock().unwrap());
        swept.iter().for_each(|runner| runner.abort());
    };
    server.serve(stdio, sweep).await;
    for runner in swept {
        let _ = runner.await;
    }
}

/// Its front answers every ping as a legacy server does, and so can overtake the reply to `server/discover`.
async fn answers_pings_in_front(stdio: Stdio, stop: Stop, sim: Sim) {
    let route = |message: &Message| match (message.method(), message.id()) {
        (Some("ping"), Some(id)) => Route::Answer(Message::reply(id.clone(), Ok(json!({})))),
        _ => Route::Forward,
    };
    behind_filter(&sim, stdio, stop, route).await;
}

/// It stops the core only once every connection has closed, which one with a stream never does.
async fn waits_for_its_connections(listener: Listener, stop: Stop, sim: Sim) {
    let (drained, has_drained) = oneshot::channel();
    let (upstream, core) = upstream(&sim, async { has_drained.await.unwrap_or_default() });
    let front = async {
        proxy(listener, stop, upstream, forward)
            .await
            .join_all()
            .await;
        drained.send(())
    };
    let _ = tokio::join!(front, core);
}

/// It stops copying the core's output at the stop, so the replies of the drain go nowhere.
async fn closes_stdout_at_the_stop(mut stdio: Stdio, stop: Stop, sim: Sim) {
    let (mut front, back) = duplex(64 << 10);
    let core = ours::server(&sim).serve(back, stop.clone());
    let front = async move {
        tokio::select! {
            _ = copy_bidirectional(&mut stdio, &mut front) => {}
            () = stop => {}
        }
    };
    tokio::join!(front, core);
}

/// Its `main` joins the server and the signal handler, so EOF alone never ends it.
async fn waits_for_a_signal(stdio: Stdio, stop: Stop, sim: Sim) {
    tokio::join!(ours::server(&sim).serve(stdio, stop.clone()), stop);
}

/// Its front acknowledges DELETE, and passes it on a moment later.
async fn deletes_in_the_background(listener: Listener, stop: Stop, sim: Sim) {
    async fn relay(mut client: TcpStream, mut core: DuplexStream) -> io::Result<()> {
        let mut head = Vec::new();
        while !head.windows(4).any(|bytes| bytes == b"\r\n\r\n")
            && client.read_buf(&mut head).await? > 0
        {}
        if !head.starts_with(b"DELETE") {
            core.write_all(&head).await?;
            return forward(client, core).await;
        }
        client
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .await?;
        sleep(Duration::from_millis(1)).await;
        core.write_all(&head).await?;
        core.read_u8().await.map(drop)
    }
    let (upstream, core) = upstream(&sim, stop.clone());
    let (mut connections, _) = tokio::join!(proxy(listener, stop, upstream, relay), core);
    connections.shutdown().await;
}

/// Its front passes on no cancellation, so no handler hears of one.
async fn drops_cancellations(stdio: Stdio, stop: Stop, sim: Sim) {
    let route = |message: &Message| match message.method() {
        Some("notifications/cancelled") => Route::Discard,
        _ => Route::Forward,
    };
    behind_filter(&sim, stdio, stop, route).await;
}

async fn forward(mut client: TcpStream, mut core: DuplexStream) -> io::Result<()> {
    copy_bidirectional(&mut client, &mut core).await.map(drop)
}

/// Relays each connection until the stop, and gives those that are still open.
async fn proxy<F>(
    listener: Listener,
    mut stop: Stop,
    upstream: Upstream,
    relay: impl Fn(TcpStream, DuplexStream) -> F,
) -> JoinSet<io::Result<()>>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = &mut stop => return connections,
            Ok(client) = listener.accept() => connections.spawn(relay(client, upstream.connect())),
        };
    }
}
