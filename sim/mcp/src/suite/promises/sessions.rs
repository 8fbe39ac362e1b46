//! DELETE ends a session and its work, in a race too. An abandoned session is reclaimed, and one in use is not.

use std::time::Duration;

use lastorders_mcp::{ClientBuilder, Era};
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::ledger::{Entry, Fate};
use crate::peer::{Exchange, Peer};
use crate::rules::{self, Verdict};
use crate::suite::caller::{Caller, is_greeted};
use crate::suite::rig::{Rig, Running};

#[derive(Clone, Copy, Debug)]
enum Ending {
    Deleted,
    ClosedByTheRealClient,
    Abandoned,
}

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let peer = server.peer(Era::Legacy);
    if !is_greeted(&peer).await || peer.session().is_none() {
        // Anything but a clear answer is a broken server, which must not be excused.
        let greeting = peer.ledger().entries().first()?.clone();
        if greeting.reply.is_some() || greeting.status == Some(400) {
            rig.cannot_apply("the server keeps no sessions");
        }
        return None;
    }
    let ending = rig.sim.draw(prop_oneof![
        6 => Just(Ending::Deleted),
        1 => Just(Ending::ClosedByTheRealClient),
        1 => Just(Ending::Abandoned),
    ]);
    match (ending, rig.subject.session_idle) {
        (Ending::ClosedByTheRealClient, _) => close_client(rig, server).await,
        (Ending::Abandoned, Some(idle)) => abandon(rig, server, peer, idle).await,
        _ => delete(rig, server, Caller::new(rig, peer)).await,
    }
}

fn ping(peer: &Peer) -> Exchange {
    peer.send(peer.request("ping", Value::Null))
}

async fn settle(rig: &Rig, exchange: &Exchange) -> Entry {
    let _ = timeout(rig.patience(), exchange.settled()).await;
    exchange.entry()
}

async fn expect_alive(rig: &Rig, peer: &Peer, promise: &str) {
    let answer = settle(rig, &ping(peer)).await;
    rig.expect(
        matches!(answer.outcome(), Some(Ok(_))),
        promise,
        format_args!("ping got {answer}"),
    );
}

async fn delete(rig: &Rig, server: &Running, caller: Caller) -> Option<()> {
    let peer = &caller.peer;
    let (has_stream, has_call, has_bystander) = rig.sim.draw(any::<(bool, bool, bool)>());
    let bystander = has_bystander.then(|| server.peer(Era::Legacy));
    if let Some(bystander) = &bystander {
        bystander.open().await.ok()?;
    }
    let stream = has_stream.then(|| peer.open_stream()).flatten();
    let mut racers = Vec::from_iter(has_call.then(|| caller.call_any()));
    rig.sometime("deletes the session").await;
    let deletion = peer.delete()?;
    racers.extend([ping(peer), caller.call_any()]);

    let ruling = rules::deletion(&settle(rig, &deletion).await);
    rig.enforce("DELETE succeeds, or gets 405", &ruling);
    match ruling.verdict {
        Verdict::Pass => {}
        Verdict::Skip => {
            rig.cannot_apply("the server refuses DELETE with 405, or is too busy for it");
            return None;
        }
        _ => return None,
    }
    for later in [Some(ping(peer)), peer.open_stream()].into_iter().flatten() {
        let _ = timeout(rig.patience(), later.begun()).await;
        let later = later.entry();
        // A server with no GET streams need not look at the session.
        if later.id.is_some() || later.status != Some(405) {
            rig.enforce(
                "a request after DELETE gets 404",
                &rules::after_deletion(&later),
            );
        }
    }
    for racer in racers {
        let racer = settle(rig, &racer).await;
        let was_admitted = racer.is_accepted() && racer.sent >= deletion.entry().sent;
        rig.window("a request that races DELETE is admitted", was_admitted);
        rig.enforce(
            "a request that races DELETE gets a reply or 404",
            &rules::racing_deletion(&racer),
        );
    }
    if let Some(stream) = stream {
        let has_ended = settle(rig, &stream).await.fate() != Fate::Pending;
        rig.expect(
            has_ended,
            "DELETE ends the session's stream",
            "the GET stream is still open",
        );
    }
    expect_alive(rig, &bystander?, "DELETE leaves other sessions alone").await;
    Some(())
}

async fn close_client(rig: &Rig, server: &Running) -> Option<()> {
    let builder = ClientBuilder::new("lastorders", "1")
        .era(Era::Legacy)
        .close_timeout(rig.patience());
    let client = server.client(builder).await.ok()?;
    let (name, arguments) = &rig.subject.tools[rig.sim.draw(0..rig.subject.tools.len())];
    let call = client
        .start(
            "tools/call",
            json!({ "name": name, "arguments": arguments }),
        )
        .await;
    rig.sometime("closes the client").await;
    let closed = client.close().await;
    drop(call);
    rig.expect(
        closed.is_ok(),
        "a client's close ends its session",
        format_args!("{closed:?}"),
    );
    Some(())
}

async fn abandon(rig: &Rig, server: &Running, abandoned: Peer, idle: Duration) -> Option<()> {
    let listening = server.peer(Era::Legacy);
    listening.open().await.ok()?;
    let stream = listening.open_stream()?;
    // Twice over, for a server that sweeps once in each period.
    sleep(2 * idle + rig.slack()).await;
    let late = settle(rig, &ping(&abandoned)).await;
    rig.enforce(
        "an abandoned session is reclaimed",
        &rules::after_deletion(&late),
    );
    if stream.entry().is_accepted() {
        expect_alive(rig, &listening, "a session with an open stream is kept").await;
    }
    Some(())
}
