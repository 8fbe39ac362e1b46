//! Streams end as the stop begins, the listener closes first, and no peer holds the stop past its deadline.

use std::future::pending;
use std::io;

use lastorders_mcp::Era;
use proptest::prelude::*;
use tokio::time::sleep;

use crate::ledger::Entry;
use crate::misbehave::Misbehaviour;
use crate::suite::caller::Caller;
use crate::suite::rig::{Rig, Running};
use crate::suite::subject::Transport;

const WINDOW: &str = "the stop lands with a stream open";

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let nuisance = prop::option::weighted(0.4, prop::sample::select(Misbehaviour::ALL));
    if let Some(nuisance) = rig.sim.draw(nuisance) {
        rig.sim
            .client("nuisance", misbehave(rig.clone(), server.clone(), nuisance));
        if rig.transport == Transport::Stdio {
            return None;
        }
    }
    // Legacy stdio has no streams.
    let era = match rig.transport {
        Transport::Stdio => rig.subject.only.unwrap_or(Era::Modern),
        Transport::Http => rig.draw_era(),
    };
    let caller = Caller::greet(rig, server, era).await?;
    caller.start_workload();
    let mut stream = caller.peer.open_stream();
    if let Some(opening) = &stream
        && !is_open(&opening.begun().await)
    {
        stream = None;
    }
    let stop = rig.sim.stop();
    match &stream {
        Some(_) => rig.window(WINDOW, !stop.is_set()),
        None if stop.is_set() => {}
        None => rig.cannot_apply("the server opens no GET stream and no subscription"),
    }

    stop.await;
    sleep(rig.slack()).await;
    if let Some(stream) = stream {
        judge_end(rig, &stream.entry());
    }
    if rig.transport == Transport::Http {
        let is_refused = server.clone().connect().await.is_err();
        rig.expect(
            is_refused,
            "the listener closes as the stop begins",
            "a new connection succeeded",
        );
    }
    Some(())
}

fn is_open(stream: &Entry) -> bool {
    match stream.id {
        Some(_) => stream.notified.is_some(),
        None => stream.is_accepted(),
    }
}

fn judge_end(rig: &Rig, stream: &Entry) {
    let is_cancelled =
        matches!(&stream.notified, Some((method, _)) if method == "notifications/cancelled");
    let has_ended = stream.ended.is_some() || stream.reply.is_some() || is_cancelled;
    let method = &stream.method;
    rig.expect(
        has_ended,
        "a stream ends as the stop begins",
        format_args!("{method} is still open"),
    );
    let is_graceful = match stream.id {
        Some(_) => is_cancelled || matches!(stream.outcome(), Some(Ok(_))),
        None => stream.retry.is_some(),
    };
    rig.expect(
        is_graceful || !has_ended,
        "a stream ends with a retry hint or its result",
        format_args!("{method} got {stream}"),
    );
}

async fn misbehave(rig: Rig, server: Running, nuisance: Misbehaviour) -> io::Result<()> {
    let era = rig.draw_era();
    if let Some(mut stdio) = server.take_stdio() {
        nuisance.on_stdio(&mut stdio, era).await?;
        return pending().await;
    }
    let mut connection = server.connect().await?;
    nuisance
        .on_http(&mut connection, &rig.subject.uri, era)
        .await?;
    pending().await
}
