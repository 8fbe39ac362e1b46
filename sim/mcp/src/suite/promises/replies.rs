//! Every accepted request gets exactly one whole reply, which is an error if it was cut off.

use proptest::prelude::*;
use tokio::time::Instant;

use crate::ledger::{Entry, Fate};
use crate::rules;
use crate::suite::caller::Caller;
use crate::suite::rig::{Rig, Running};
use crate::suite::subject::Transport;

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let caller = Caller::greet(rig, server, rig.draw_era()).await?;
    caller.start_workload();
    if rig.transport == Transport::Stdio && rig.sim.draw(prop::bool::weighted(0.3)) {
        let (rig, peer) = (rig.clone(), caller.peer.clone());
        tokio::spawn(async move {
            rig.sometime("closes stdin").await;
            peer.close_input();
        });
    }
    caller.await_stop_during_call().await;

    let (judge, stopped) = (rig.clone(), Instant::now());
    rig.sim.at_end(move || {
        let ledger = caller.peer.ledger();
        for request in ledger.entries() {
            if request.id.is_some() && was_accepted(request, request.sent + judge.slack() < stopped)
            {
                judge.enforce("an accepted request gets a reply", &rules::reply(request));
            }
        }
        if let Some(fault) = ledger.faults().first() {
            judge.expect(false, "each reply is whole, and is sent once", fault);
        }
    });
    Some(())
}

/// A request that crosses the stop on the wire may never be read, so only these are due a reply.
fn was_accepted(request: &Entry, arrived_before_stop: bool) -> bool {
    let is_refused = matches!(request.fate(), Fate::Refused(..500 | 503));
    request.is_accepted() || request.notified.is_some() || arrived_before_stop && !is_refused
}
