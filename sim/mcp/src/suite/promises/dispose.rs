//! Nothing outlives the stop, whenever it was registered, and no request is admitted once the stop has begun.

use tokio::time::sleep;

use crate::suite::caller::Caller;
use crate::suite::rig::{Rig, Running};
use crate::suite::subject::Transport;

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let caller = Caller::greet(rig, server, rig.draw_era()).await?;
    caller.start_workload();
    // A closed listener alone does not end admission.
    let early_connection = match rig.transport {
        Transport::Http => server.clone().connect().await.ok(),
        Transport::Stdio => None,
    };
    caller.await_stop_during_call().await;

    sleep(rig.slack()).await;
    server.reuse(early_connection);
    let late = caller.call_any().settled().await;
    let has_succeeded = matches!(late.outcome(), Some(Ok(result)) if result["isError"] != true);
    rig.expect(
        !has_succeeded && late.notified.is_none(),
        "a call that is sent after the stop is refused",
        format_args!("the late call ran, and got {late}"),
    );
    Some(())
}
