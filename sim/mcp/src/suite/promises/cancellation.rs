//! Nothing is sent for a request after its cancellation, and the server goes on serving.

use std::time::Duration;

use lastorders_mcp::Era;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::ledger::Fate;
use crate::rules;
use crate::suite::caller::{Caller, INSTANT_TOOLS};
use crate::suite::rig::{Rig, Running};

/// How long a cancelled handler has to itself, before the stop may come.
const WATCH: Duration = Duration::from_secs(10);

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let caller = Caller::greet(rig, server, rig.draw_era()).await?;
    let (peer, call) = (&caller.peer, caller.call_any());
    if peer.is_http() && peer.era() == Era::Legacy {
        // A cancellation has its own connection, and one that overtakes its request is rightly ignored.
        let _ = timeout(rig.slack(), call.begun()).await;
    }
    rig.sometime("cancels the call").await;
    let before = call.entry();
    if before
        .reply
        .as_ref()
        .is_some_and(|(_, at)| *at == before.sent)
    {
        rig.cannot_apply(INSTANT_TOOLS);
    } else if !before.sent.elapsed().is_zero() {
        rig.window(
            "the cancellation lands during the call",
            before.fate() == Fate::Pending,
        );
    }
    peer.cancel(&call);

    sleep(WATCH).await;
    let listing = peer.send(peer.request("tools/list", Value::Null));
    let _ = timeout(rig.patience(), listing.settled()).await;
    let listing = listing.entry();
    rig.expect(
        listing.reply.is_some(),
        "the server goes on after a cancellation",
        format_args!("tools/list got {listing}"),
    );

    let (judge, era) = (rig.clone(), peer.era());
    rig.sim.at_end(move || {
        let ruling = rules::cancellation(&call.entry(), era, judge.slack());
        judge.enforce("a cancelled call falls silent", &ruling);
    });
    Some(())
}
