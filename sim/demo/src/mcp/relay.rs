//! The plumbing for a front that stands between the clients and our core, where a twin plants its fault.

use std::future::pending;
use std::io;

use lastorders::Sim;
use lastorders_mcp::wire::Message;
use lastorders_mcp::{HttpOptions, Stopped};
use lastorders_sim_mcp::Stdio;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, split};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::ours;

const BUFFER_BYTES: usize = 64 << 10;

/// What a front does with a client's message.
pub(super) enum Route {
    Forward,
    Discard,
    Answer(Message),
}

/// Serves our core behind a front that routes each line.
pub(super) async fn behind_filter(
    sim: &Sim,
    stdio: Stdio,
    stop: impl Future<Output = ()>,
    route: fn(&Message) -> Route,
) {
    let (front, back) = duplex(BUFFER_BYTES);
    let ((stdin, mut stdout), (from_core, mut to_core)) = (stdio.into_inner(), split(front));
    let (answers, mut answered) = unbounded_channel();
    let inward = async {
        let mut lines = BufReader::new(stdin).lines();
        while let Some(line) = lines.next_line().await? {
            match Message::parse(line.as_bytes()).map_or(Route::Forward, |message| route(&message))
            {
                Route::Forward => to_core.write_all(format!("{line}\n").as_bytes()).await?,
                Route::Discard => {}
                Route::Answer(answer) => drop(answers.send(answer.to_string())),
            }
        }
        to_core.shutdown().await
    };
    let outward = async {
        let mut lines = BufReader::new(from_core).lines();
        loop {
            let line = tokio::select! {
                Some(answer) = answered.recv() => Some(answer),
                line = lines.next_line() => line?,
            };
            let Some(line) = line else {
                return io::Result::Ok(());
            };
            stdout.write_all(format!("{line}\n").as_bytes()).await?;
        }
    };
    let front = async {
        tokio::select! {
            _ = outward => {}
            () = async { drop(inward.await); pending().await } => {}
        }
    };
    tokio::join!(front, ours::server(sim).serve(back, stop));
}

/// Where a front opens its connections to the core.
pub(super) struct Upstream(UnboundedSender<DuplexStream>);

impl Upstream {
    pub(super) fn connect(&self) -> DuplexStream {
        let (front, back) = duplex(BUFFER_BYTES);
        let _ = self.0.send(back);
        front
    }
}

/// Our core on HTTP, and the way to it.
pub(super) fn upstream<S: Future<Output = ()>>(
    sim: &Sim,
    stop: S,
) -> (Upstream, impl Future<Output = Stopped> + use<S>) {
    let (upstream, backlog) = unbounded_channel();
    let core = ours::server(sim).serve_http(backlog, HttpOptions::default(), stop);
    (Upstream(upstream), core)
}
