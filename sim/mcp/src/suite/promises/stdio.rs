//! EOF, a closed stdout and a signal each end the server in time, with no error. A quiet client is never timed out.

use std::time::Duration;

use proptest::sample::select;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::misbehave::Misbehaviour;
use crate::suite::caller::Caller;
use crate::suite::rig::{Rig, Running, STOP_MAY_COME};

pub(crate) const QUIET: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Eof,
    ClosedStdout,
    /// The lab's stop stands for it, with stdin left open.
    Signal,
    EofAndSignal,
    EofAfterQuiet,
    EofAfter(Misbehaviour),
}

const ENDINGS: &[Ending] = &[
    Ending::Eof,
    Ending::Eof,
    Ending::ClosedStdout,
    Ending::Signal,
    Ending::EofAndSignal,
    Ending::EofAfterQuiet,
    Ending::EofAfter(Misbehaviour::StopsLate),
    Ending::EofAfter(Misbehaviour::NeverReads),
];

pub(crate) async fn run(rig: &Rig, server: &Running) -> Option<()> {
    let (ending, era) = (rig.sim.draw(select(ENDINGS)), rig.draw_era());
    if let Ending::EofAfter(nuisance) = ending {
        let mut stdio = server.take_stdio()?;
        let _ = timeout(rig.slack(), nuisance.on_stdio(&mut stdio, era)).await;
        stdio.shutdown().await.ok()?;
        expect_return(rig, server, "EOF ends the server, whatever came before it").await;
        return Some(());
    }

    let caller = Caller::greet(rig, server, era).await?;
    let list_tools = || {
        caller
            .peer
            .send(caller.peer.request("tools/list", Value::Null))
    };
    if ending == Ending::EofAfterQuiet {
        sleep(QUIET).await;
        let listed = list_tools().settled().await;
        rig.expect(
            listed.reply.is_some(),
            "a quiet client is still served",
            format_args!("tools/list got {listed}"),
        );
    }
    caller.start_workload();
    if matches!(ending, Ending::Signal | Ending::EofAndSignal) {
        rig.sim.reached(STOP_MAY_COME);
    }
    if ending == Ending::ClosedStdout {
        rig.sometime("closes stdout").await;
        caller.peer.close_output().await;
        // Only a write can show a server that its output is closed.
        list_tools();
        rig.window("stdout closes", true);
        expect_return(rig, server, "a closed stdout ends the server").await;
    } else if ending != Ending::Signal {
        rig.sometime("closes stdin").await;
        if caller.is_mid_call() {
            rig.sim.reached("EOF lands during a call");
        }
        rig.window("EOF comes with no signal", !rig.sim.stop().is_set());
        caller.peer.close_input();
        expect_return(rig, server, "EOF ends the server").await;
    }
    Some(())
}

async fn expect_return(rig: &Rig, server: &Running, promise: &str) {
    let has_returned = server.returns_in_time().await;
    rig.expect(
        has_returned,
        promise,
        format_args!("it still runs after {:?}", rig.patience()),
    );
}
