//! No delay makes a modern server look legacy, and a legacy one is still reached promptly.

use std::time::Duration;

use lastorders::Profile;
use lastorders_mcp::{ClientBuilder, Era};
use tokio::time::Instant;

use crate::suite::caller::is_greeted;
use crate::suite::rig::{Rig, Running};

/// The shortest time after which an official client gives up and falls back.
const HASTY_TIMER: Duration = Duration::from_secs(5);

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let began = Instant::now();
    let connected = server.client(ClientBuilder::new("lastorders", "1")).await;
    let took = began.elapsed();
    if rig.profile == Profile::Calm {
        rig.window("the probe ends", true);
        rig.expect(
            took < HASTY_TIMER,
            "an idle server is reached promptly",
            format_args!("it took {took:?}"),
        );
    } else {
        rig.window("the probe outlasts a 5 s timer", took > HASTY_TIMER);
    }
    let client = connected
        .inspect_err(|error| rig.expect(false, "the probe finds the server's era", error))
        .ok()?;
    if client.era() == Era::Legacy {
        // The truth comes from a fresh server, and a peer that waits for as long as it takes.
        let patient = rig.start("second server").await.peer(Era::Modern);
        rig.expect(
            !is_greeted(&patient).await,
            "a modern server is reached as modern",
            format_args!("after {took:?} the probe took it for legacy"),
        );
    }
    client.close().await.ok()
}
